"""Runs a model on ONNX Runtime: the backend for hosts without a GPU, and the reference for engines."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.backends import Pending
from yolo_trt_ros.core.detections import Detections
from yolo_trt_ros.core.frame import Array, Frame, View
from yolo_trt_ros.core.model import Model
from yolo_trt_ros.core.selection import Selection
from yolo_trt_ros.graph.runtime import open_session
from yolo_trt_ros.media.images import decode_image
from yolo_trt_ros.plugins.decode import Tensors
from yolo_trt_ros.plugins.postprocess import survivors, to_detections
from yolo_trt_ros.plugins.preprocess import preprocess


class CpuBackend:
    name = "cpu"

    def __init__(self, model: Model, max_batch: int = 1) -> None:
        self.spec = model.spec
        self.max_batch = max_batch
        self._copies = model.fixed_batch or 1
        self._input_name = model.graph.graph.input[0].name
        self._session = open_session(model.graph)

    def decode(self, data: Any, wait: bool = True) -> Frame:
        return decode_image(data)

    def submit(self, views: Sequence[View], selection: Selection) -> Pending:
        results = [self._detect_view(view, selection) for view in views]
        return lambda: results

    def detect(self, array: Array, selection: Selection) -> Detections:
        return self._detect_view(View.whole(Frame.from_array(array)), selection)

    def infer(self, inputs: NDArray[np.float32]) -> dict[str, NDArray[np.float32]]:
        outputs = [self._infer_one(one) for one in inputs]
        return {name: np.stack([tensors[name] for tensors in outputs]) for name in self.spec.head.tensors}

    def close(self) -> None:
        self._session = None

    def _infer_one(self, network_input: NDArray[np.float32]) -> Tensors:
        # One at a time: a batch is no faster on a CPU, and takes more memory.
        names = self.spec.head.tensors
        batch = np.broadcast_to(network_input, (self._copies, *network_input.shape))
        outputs = self._session.run(names, {self._input_name: batch})
        return {name: output[0] for name, output in zip(names, outputs, strict=True)}

    def _detect_view(self, view: View, selection: Selection) -> Detections:
        recipe, head = self.spec.recipe, self.spec.head
        tensors = self._infer_one(preprocess(view, recipe))
        kept, size_wh = survivors(head, tensors, selection), (view.frame.width, view.frame.height)
        return to_detections(head, tensors, kept, size_wh, view.crop, recipe, selection.masks)
