"""YOLOv5 as text: enazoe/yolo-tensorrt's cfg and weights, or tensorrtx's wts, which needs no cfg."""

from pathlib import Path

from yolo_trt_ros.formats.cfg import cfg_dialect, hex_form
from yolo_trt_ros.model import Model
from yolo_trt_ros.settings import Settings


def recognises(path: Path, start: bytes) -> bool:
    return cfg_dialect(start) == "yolov5" or hex_form(start) == "named"


def read(path: Path, weights: Path | None, settings: Settings) -> Model:
    from yolo_trt_ros.formats.yolov5.reader import read_model

    return read_model(path, weights, settings)
