"""Imports PyAV, which comes with the video extra."""

from functools import cache
from typing import Any

from yolo_trt_ros.util.extras import require_extra


@cache
def pyav() -> Any:
    return require_extra("av", "Reading video", "video")
