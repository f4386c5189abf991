"""Darknet's cfg and weights."""

from pathlib import Path

from yolo_trt_ros.formats.cfg import cfg_dialect
from yolo_trt_ros.model import Model
from yolo_trt_ros.settings import Settings


def recognises(path: Path, start: bytes) -> bool:
    return cfg_dialect(start) == "darknet"


def read(path: Path, weights: Path | None, settings: Settings) -> Model:
    from yolo_trt_ros.formats.darknet.reader import read_model

    return read_model(path, weights, settings)
