"""What runs a model: TensorRT on a GPU, or ONNX Runtime on the CPU."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.core.detections import Detections
from yolo_trt_ros.core.frame import Array, Frame, View
from yolo_trt_ros.core.model import ModelSpec
from yolo_trt_ros.core.selection import Selection

Pending = Callable[[], list[Detections]]


class Backend(Protocol):
    name: str
    spec: ModelSpec
    max_batch: int

    def decode(self, data: Any, wait: bool = True) -> Frame:
        """Decodes a compressed image. Any number of threads may call it, at any time.

        Without `wait`, a GPU may still be decoding the frame. All that reads device frames then waits for it.
        """

    def submit(self, views: Sequence[View], selection: Selection) -> Pending:
        """Starts on up to `max_batch` views, and returns the function that waits for their results.

        It is done with pageable frames at once, but reads pinned and device ones until then.
        """

    def detect(self, array: Array, selection: Selection) -> Detections:
        """Detects in the whole of an 8-bit array, by the shortest way that it has."""

    def infer(self, inputs: NDArray[np.float32]) -> dict[str, NDArray[np.float32]]:
        """Computes the head tensors for up to `max_batch` preprocessed inputs."""

    def close(self) -> None: ...
