"""The families of exported models, and the input that each was trained on."""

import re
from dataclasses import replace

from yolo_trt_ros.errors import SettingError
from yolo_trt_ros.model import InputRecipe
from yolo_trt_ros.priors import Size

# The families that decode alike, under the name of the first.
_KINS = {
    "yolov5": ("yolov5", "yolov7"),
    "yolov6": ("yolov6",),
    "yolov8": ("yolov8", "yolov9", "yolo11", "yolo12"),
    "yolov10": ("yolov10", "yolo26"),
    "yolox": ("yolox",),
    "yolox-decoded": ("yolox-decoded",),
    "detr": ("detr",),
    "rt-detr": ("rt-detr", "d-fine"),
}
KIN = {name: kin for kin, names in _KINS.items() for name in names}

_YOLO = InputRecipe(0, 0)
_YOLOX = replace(_YOLO, channel_order="bgr", scale=(1.0, 1.0, 1.0), fit="pad")
_RECIPES = {
    "yolox": _YOLOX,
    "yolox-decoded": _YOLOX,
    "rt-detr": replace(_YOLO, fit="stretch"),
    "detr": replace(
        _YOLO, mean=(123.675, 116.28, 103.53), scale=(1 / 58.395, 1 / 57.12, 1 / 57.375), fit="stretch"
    ),
}


def recipe_for(family: str, size_wh: Size) -> InputRecipe:
    return replace(_RECIPES.get(KIN[family], _YOLO), width=size_wh[0], height=size_wh[1])


def named_family(setting: str | None) -> str | None:
    """The `family` setting in its usual spelling."""
    if not setting:
        return None
    if family := _SPELLINGS.get(_plain(setting)):
        return family
    raise SettingError(f"family must be one of {', '.join(KIN)} for this model, not {setting!r}.")


def described_family(description: str) -> str | None:
    """The family that Ultralytics' description of an export names."""
    match = re.search(r"yolov?\d+|rt-?detr", description.lower().split(" trained on")[0])
    return _SPELLINGS.get(_plain(match[0])) if match else None


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]|v(?=\d)", "", name.lower())


_SPELLINGS = {_plain(name): name for name in KIN}
