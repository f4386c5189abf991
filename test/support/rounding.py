"""Shows which results FP16 cannot hold, without a GPU."""

import numpy as np
from onnx.numpy_helper import from_array, to_array

from yolo_trt_ros import formats
from yolo_trt_ros.backends.cpu import CpuBackend
from yolo_trt_ros.core.frame import View
from yolo_trt_ros.core.selection import Selection


def with_noisy_weights(settings, frame, count):
    """Yields FP32 results on the CPU, each with new noise in the weights as small as FP16's rounding."""
    model, random = formats.load(settings), np.random.default_rng(0)
    weights = [
        (tensor, to_array(tensor)) for tensor in model.graph.graph.initializer if len(tensor.dims) == 4
    ]
    for _ in range(count):
        for tensor, values in weights:
            noise = np.spacing(np.float16(values)) * random.uniform(-0.5, 0.5, values.shape)
            tensor.CopyFrom(from_array(np.float32(values + noise), tensor.name))
        yield from CpuBackend(model).submit(
            [View.whole(frame)], Selection.resolve(settings, model.spec.head)
        )()
