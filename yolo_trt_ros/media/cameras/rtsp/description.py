"""Finds the video track in a stream's description (SDP, RFC 8866)."""

import base64
from contextlib import suppress
from typing import NamedTuple

from yolo_trt_ros.media.video.bitstream import with_start_codes

_CODECS = {"H264": "h264", "H265": "hevc", "HEVC": "hevc"}
_SETS = ("sprop-parameter-sets", "sprop-vps", "sprop-sps", "sprop-pps")


class Track(NamedTuple):
    """`url` sets the track up, and `session_url` plays it. The parameter sets have start codes."""

    codec: str
    payload_type: int
    parameter_sets: bytes
    url: str
    session_url: str


def video_track(description: str, base_url: str) -> Track | None:
    """Returns the first track of H.264 or H.265 that is sent in the order of decoding, if there is one."""
    sections: list[tuple[str, dict[str, str]]] = [("", {})]
    for line in description.splitlines():
        kind, _, text = line.strip().partition("=")
        if kind == "m":
            sections.append((text, {}))
        elif kind == "a":
            name, _, value = text.partition(":")
            name, value = name.lower(), value.strip()
            if name in ("rtpmap", "fmtp"):
                payload_type, _, value = value.partition(" ")
                name = f"{name} {payload_type}"
            sections[-1][1][name] = value.strip()
    control = sections[0][1].get("control", "")
    session_url = control if "://" in control else base_url
    for media, attributes in sections:
        for payload_type in media.split()[3:] if media.startswith("video") else ():
            codec = _CODECS.get(attributes.get(f"rtpmap {payload_type}", "").partition("/")[0].upper())
            pairs = (each.partition("=") for each in attributes.get(f"fmtp {payload_type}", "").split(";"))
            options = {name.strip().lower(): value.strip() for name, _, value in pairs}
            in_order = (
                options.get("packetization-mode") != "2" and options.get("sprop-max-don-diff", "0") == "0"
            )
            if codec and in_order and payload_type.isdecimal() and len(payload_type) <= 3:
                url = _track_url(session_url, attributes.get("control", "*"))
                return Track(codec, int(payload_type), _parameter_sets(options), url, session_url)
    return None


def _track_url(base: str, control: str) -> str:
    """Appends, as servers expect. RFC 3986 would drop the base's query and last segment."""
    if "://" in control:
        return control
    return base if control in ("", "*") else f"{base.removesuffix('/')}/{control.removeprefix('/')}"


def _parameter_sets(options: dict[str, str]) -> bytes:
    units = []
    for text in ",".join(options.get(name, "") for name in _SETS).split(","):
        with suppress(ValueError):  # The stream mostly has them too.
            units.append(base64.b64decode(text + "=="))
    return with_start_codes(filter(None, units))
