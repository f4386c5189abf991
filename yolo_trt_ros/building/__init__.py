"""From settings to something that runs: a graph for the CPU, or a TensorRT engine."""

from yolo_trt_ros import formats
from yolo_trt_ros.model import Model
from yolo_trt_ros.progress import Progress, ignore_progress
from yolo_trt_ros.settings import Settings


def prepare_model(settings: Settings, progress: Progress = ignore_progress) -> Model:
    """The model as the CPU backend runs it."""
    return formats.load(settings, progress)
