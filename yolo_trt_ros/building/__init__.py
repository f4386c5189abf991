"""From settings to something that runs: a graph for the CPU, or a TensorRT engine."""

from yolo_trt_ros import formats
from yolo_trt_ros.building.engines import build_engine, provide_engine
from yolo_trt_ros.building.named import engine_stands_alone, open_engine
from yolo_trt_ros.errors import ModelError
from yolo_trt_ros.model import Model
from yolo_trt_ros.progress import Progress, ignore_progress
from yolo_trt_ros.settings import Settings

__all__ = ["build_engine", "open_engine", "prepare_model", "provide_engine"]


def prepare_model(settings: Settings, progress: Progress = ignore_progress) -> Model:
    """The model as the CPU backend runs it: in float32, with the engine's Q/DQ nodes for int8 and fp8."""
    from yolo_trt_ros.building.calibration import quantised

    if engine_stands_alone(settings):
        raise ModelError(
            f"engine is {settings.engine}, which only the tensorrt backend can run. "
            "Use backend tensorrt, or set model to what the engine was built from."
        )
    return quantised(formats.load(settings, progress), settings, progress)
