"""Runs an engine on the GPU, between the preprocess, decode and NMS kernels."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.backends import Pending
from yolo_trt_ros.backends.gpu.batch_runner import BatchRunner
from yolo_trt_ros.backends.gpu.device import Device
from yolo_trt_ros.backends.gpu.kernels import Kernels
from yolo_trt_ros.backends.gpu.loaded_plan import LoadedPlan
from yolo_trt_ros.backends.gpu.nvjpeg import HardwareJpeg
from yolo_trt_ros.backends.gpu.upload_plan import batch_of_array, batch_of_views
from yolo_trt_ros.core.detections import Detections
from yolo_trt_ros.core.engine import Engine
from yolo_trt_ros.core.frame import Array, Frame, View
from yolo_trt_ros.core.selection import Selection
from yolo_trt_ros.core.settings import Settings
from yolo_trt_ros.media.images import decode_image


class TensorRTBackend:
    name = "tensorrt"

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.spec = engine.spec
        self._device = device = Device(settings.gpu_id)
        self._jpeg = HardwareJpeg(device)
        try:
            with device:
                self._plan = plan = LoadedPlan(device, engine, settings.cache_path)
                kernels = Kernels(device, self.spec, plan.input, plan.outputs, settings.cache_path)
                self._runner = BatchRunner(device, self.spec.recipe, kernels, plan.enqueue, plan.batch_sizes)
                plan.save_compiled_kernels()
        except BaseException:
            device.close()
            raise
        self.max_batch = plan.batch_sizes[-1]

    def decode(self, data: Any, wait: bool = True) -> Frame:
        return decode_image(data, partial(self._jpeg.decode, wait=wait))

    def submit(self, views: Sequence[View], selection: Selection) -> Pending:
        with self._device:
            ticket = self._runner.submit(batch_of_views(views, self._device.gpu_id), selection)

        def wait() -> list[Detections]:
            with self._device:
                return list(self._runner.wait(ticket))

        return wait

    def detect(self, array: Array, selection: Selection) -> Detections:
        batch, runner = batch_of_array(array, self._device.gpu_id), self._runner
        with self._device:
            return runner.wait(runner.submit(batch, selection))[0]

    def infer(self, inputs: NDArray[np.float32]) -> dict[str, NDArray[np.float32]]:
        plan, device = self._plan, self._device
        with device:
            device.write(plan.input, inputs)
            plan.enqueue(min(size for size in plan.batch_sizes if size >= len(inputs)))
            outputs = {name: device.read(plan.outputs[name]) for name in self.spec.head.tensors}
        return {name: tensor[: len(inputs)].astype(np.float32) for name, tensor in outputs.items()}

    def close(self) -> None:
        with self._device:
            self._jpeg.close()
            self._device.close()
            del self._runner  # Its events, too, must go in the context.
