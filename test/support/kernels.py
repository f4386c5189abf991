"""The kernels on given head tensors, with no engine between them."""

from contextlib import closing, contextmanager

import numpy as np

from yolo_trt_ros.backends.gpu.batch_runner import BatchRunner
from yolo_trt_ros.backends.gpu.device import Device
from yolo_trt_ros.backends.gpu.kernels import Kernels
from yolo_trt_ros.backends.gpu.upload_plan import batch_of_views
from yolo_trt_ros.core.model import ModelSpec
from yolo_trt_ros.core.selection import Selection
from yolo_trt_ros.core.settings import Settings

BATCH = 3


@contextmanager
def gpu_runner(recipe, head, tensors, input_dtype=np.float32):
    """Yields the runner, and a function that reads the network's input back."""
    device = Device(0)
    with device, closing(device):
        image = device.zeros((BATCH, 3, recipe.height, recipe.width), input_dtype)
        outputs = {name: device.to_device(tensor) for name, tensor in tensors.items()}
        kernels = Kernels(
            device, ModelSpec("test", "test", recipe, head), image, outputs, Settings().cache_path
        )
        yield (
            BatchRunner(device, recipe, kernels, lambda batch: None, [1, BATCH]),
            lambda: device.read(image),
        )


def submit(runner, views, selection):
    return runner.submit(batch_of_views(views, 0), selection)


def selection_of(head, **settings):
    return Selection.resolve(Settings(**settings), head)
