"""Calibration: measures a model on the user's pictures, and keeps the result as a table."""

from yolo_trt_ros.building.calibration_source import QUANTISED
from yolo_trt_ros.errors import SettingError
from yolo_trt_ros.model import Model
from yolo_trt_ros.progress import Progress
from yolo_trt_ros.settings import Settings


def quantised(model: Model, settings: Settings, progress: Progress) -> Model:
    if settings.precision in QUANTISED:
        raise SettingError(f"precision {settings.precision} is not available yet. Use fp16.")
    return model
