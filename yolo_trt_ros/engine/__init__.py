"""TensorRT engines: building, storing and caching them."""

from dataclasses import dataclass, field

from yolo_trt_ros.model import ModelSpec


@dataclass(frozen=True, eq=False)
class Engine:
    """A TensorRT plan and what is needed around it. Its input is [batch, 3, height, width], FP32 or FP16."""

    plan: bytes | memoryview = field(repr=False)
    spec: ModelSpec
    precision: str
