"""What Darknet, DeepStream-Yolo and YOLOv5 text models share: cfg files, hexadecimal weights and layers."""

import re
from typing import Literal

Dialect = Literal["darknet", "deepstream", "yolov5"]
HexForm = Literal["named", "ordered"]

_SECTION = re.compile(rb"^[ \t]*\[[ \t]*([\w.]+)[ \t]*\]", re.MULTILINE)
_ONLY_DEEPSTREAM = {b"c2f", b"shuffle", b"cls", b"reg", b"detect_v8", b"detect_x"}
_ONLY_YOLOV5 = {b"focus", b"c3", b"bottleneckcsp", b"nn.upsample", b"concat", b"detect"}
_FIRST_TENSOR = re.compile(rb"\s*(?:\d+\s+)?([a-z_][\w.]*)(?:[ \t]+\d+)?[ \t]+[0-9a-f]{8}\s")


def _tidy(start: bytes) -> bytes:
    return start.removeprefix(b"\xef\xbb\xbf").replace(b"\r", b"\n").lower()


def cfg_dialect(start: bytes) -> Dialect | None:
    """Whose cfg begins with these bytes. A DeepStream-Yolo cfg of Darknet's sections alone counts as Darknet."""
    kinds = _SECTION.findall(_tidy(start))
    if b"\0" in start or not kinds or kinds[0] not in (b"net", b"network"):
        return None
    if _ONLY_YOLOV5.intersection(kinds):
        return "yolov5"
    return "deepstream" if _ONLY_DEEPSTREAM.intersection(kinds) else "darknet"


def hex_form(start: bytes) -> HexForm | None:
    """Whether these bytes begin text weights with a state dict's names, or DeepStream-Yolo's stream."""
    match = _FIRST_TENSOR.match(_tidy(start))
    if not match:
        return None
    return "named" if match[1].startswith((b"model.", b"module_list.")) else "ordered"
