"""Converts TFLite's operators, with one function for each. The reader applies their fused activations."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from yolo_trt_ros.formats.common.checked_builder import check_window, inner_axis
from yolo_trt_ros.formats.common.errors import require
from yolo_trt_ros.formats.tflite import slicing
from yolo_trt_ros.formats.tflite.flatbuffer import Operator
from yolo_trt_ros.formats.tflite.importer import UNLIMITED, ComputedTensor, Limits, TfliteImporter
from yolo_trt_ros.formats.tflite.resize import resize
from yolo_trt_ros.graph import layers
from yolo_trt_ros.graph.builder import Value

_SAME = 0
# By number: NONE, RELU, RELU_N1_TO_1, RELU6.
FUSED_LIMITS = dict(enumerate([UNLIMITED, (0, math.inf), (-1, 1), (0, 6)]))


def _window(op: Operator, source: Value, kernel_hw: Sequence[int]) -> tuple[list[int], list[int]]:
    """Returns the strides and ONNX's pads of a sliding window."""
    strides = [op.options.get(name, 0) for name in ("StrideH", "StrideW")]
    check_window(*kernel_hw, *strides)
    same = op.options.get("Padding") == _SAME
    before, after = [], []
    for size, kernel, stride in zip(source.shape[1:], kernel_hw, strides, strict=True):
        steps = (size - (1 if same else kernel)) // stride
        padding = max(steps * stride + kernel - size, 0)
        before.append(padding // 2)
        after.append(padding - padding // 2)
    return strides, before + after


def convolution(net: TfliteImporter, op: Operator) -> ComputedTensor:
    source, stored = net.nchw(op.inputs[0]), net.constant(op.inputs[1], 4)
    order = (3, 0, 1, 2) if op.kind == "DEPTHWISE_CONV_2D" else (0, 3, 1, 2)
    kernel = stored.astype(np.float32, copy=False).transpose(order)
    outputs, group_inputs, *kernel_hw = kernel.shape
    has_bias = len(op.inputs) > 2 and op.inputs[2]
    bias = net.constant(op.inputs[2], 1).astype(np.float32) if has_bias else np.zeros(outputs, np.float32)
    groups, rest = divmod(source.shape[0], group_inputs)
    require(
        not rest and outputs % groups == 0 and len(bias) == outputs,
        f"its kernel {list(stored.shape)} and {len(bias)} biases do not fit {source.shape[0]} input channels",
    )
    dilations = [op.options.get(name, 1) for name in ("DilationHFactor", "DilationWFactor")]
    check_window(*dilations)
    strides, pads = _window(op, source, list(map(layers.dilated_size, kernel_hw, dilations)))
    result = layers.convolution(source, kernel, bias, strides, pads, dilations=dilations, group=groups)
    return ComputedTensor(net.graph.add(result), True)


def transposed_convolution(net: TfliteImporter, op: Operator) -> ComputedTensor:
    source, kernel = net.nchw(op.inputs[2]), net.constant(op.inputs[1], 4).astype(np.float32)
    outputs, *kernel_hw, inputs = kernel.shape
    has_bias = len(op.inputs) > 3 and op.inputs[3]
    bias = net.constant(op.inputs[3], 1).astype(np.float32) if has_bias else np.zeros(outputs, np.float32)
    require(
        inputs == source.shape[0] and len(bias) == outputs,
        f"its kernel {list(kernel.shape)} and {len(bias)} biases do not fit {source.shape[0]} input channels",
    )
    sides = np.multiply(source.shape[1:], kernel_hw).tolist()
    require(
        [op.options.get(name) for name in ("StrideH", "StrideW")] == kernel_hw
        and net.constant(op.inputs[0], 1).tolist() == [1, *sides, outputs],
        "only a stride of the kernel's size, without padding, is supported",
    )
    weights = net.graph.constant(kernel.transpose(3, 0, 1, 2)), net.graph.constant(bias)
    result = net.graph.node("ConvTranspose", [source, *weights], (outputs, *sides), strides=kernel_hw)
    return ComputedTensor(result, True)


def pool(onnx_op: str, net: TfliteImporter, op: Operator) -> ComputedTensor:
    source = net.nchw(op.inputs[0])
    kernel_hw = [op.options.get(name, 0) for name in ("FilterHeight", "FilterWidth")]
    pooled = net.graph.add(layers.pool(onnx_op, source, kernel_hw, *_window(op, source, kernel_hw)))
    return ComputedTensor(pooled, True, net.computed(op.inputs[0]).limits)


def mean(net: TfliteImporter, op: Operator) -> ComputedTensor:
    source, axes = net.nchw(op.inputs[0]), net.constant(op.inputs[1]).ravel()
    require(len(axes) == 2 and set(axes % 4) == {1, 2}, "only a mean over height and width is supported")
    pooled = net.graph.add(layers.global_average(source))
    if op.options.get("KeepDims"):
        return ComputedTensor(pooled, True)
    return ComputedTensor(net.graph.reshape(pooled, source.shape[:1]), False)


def arithmetic(onnx_op: str, net: TfliteImporter, op: Operator) -> ComputedTensor:
    computed = [tensor for tensor in op.inputs if not net.stored(tensor)]
    require(computed, "both of its inputs are constants")
    values, is_nchw = net.in_one_layout(computed)
    rank = len(values[0].shape)
    operands: list[Value | str] = []
    shapes = []
    for tensor in op.inputs:
        if net.stored(tensor):
            array = net.constant(tensor).astype(np.float32)
            array = array.reshape((1,) * (rank + 1 - array.ndim) + array.shape)
            require(array.shape[:-rank] == (1,), f"its constant {list(array.shape)} would change the batch")
            array = np.moveaxis(array, -1, 1) if is_nchw else array
            operands.append(net.graph.constant(array))
            shapes.append(array.shape[1:])
        else:
            operands.append(values[computed.index(tensor)])
            shapes.append(values[computed.index(tensor)].shape)
    left, right = shapes
    shape = layers.broadcast_shape(left, right) or ()
    require(shape, f"its inputs {list(left)} and {list(right)} do not fit each other")
    return ComputedTensor(net.graph.node(onnx_op, operands, shape), is_nchw)


def pointwise(
    onnx_op: str, limits: Limits, net: TfliteImporter, op: Operator, **attributes: Any
) -> ComputedTensor:
    value, is_nchw, _ = net.computed(op.inputs[0])
    return ComputedTensor(net.graph.pointwise(onnx_op, value, **attributes), is_nchw, limits)


def leaky_relu(net: TfliteImporter, op: Operator) -> ComputedTensor:
    alpha = float(op.options.get("Alpha", 0))
    require(math.isfinite(alpha), f"its alpha is {alpha}")
    return pointwise("LeakyRelu", UNLIMITED, net, op, alpha=alpha)


def hard_swish(net: TfliteImporter, op: Operator) -> ComputedTensor:
    value, is_nchw, _ = net.computed(op.inputs[0])
    return ComputedTensor(net.graph.add(layers.hard_swish(value)), is_nchw)


def softmax(net: TfliteImporter, op: Operator) -> ComputedTensor:
    source, beta = net.nhwc(op.inputs[0]), float(op.options.get("Beta", 0))
    if beta != 1:
        source = net.graph.pointwise("Mul", source, beta)
    return ComputedTensor(
        net.graph.pointwise("Softmax", source, axis=len(source.shape)), False, _probability(op)
    )


def _probability(op: Operator) -> Limits:
    # Quantised, it ends at 255/256. That is not worth a Clip, which would keep it from the head.
    return 0, min(1, op.outputs[0].limits[1])


def clip(limits: Limits, net: TfliteImporter, op: Operator) -> ComputedTensor:
    return net.clipped(net.computed(op.inputs[0]), limits, op.outputs[0].limits)


def reshape(net: TfliteImporter, op: Operator) -> ComputedTensor:
    shape = op.outputs[0].shape
    # A first axis above 1 holds one image's attention heads, so the batch goes in front of it.
    return ComputedTensor(
        net.graph.reshape(net.nhwc(op.inputs[0]), shape[1:] if shape[:1] == (1,) else shape),
        False,
        _joint_limits(net, op.inputs[:1]),
    )


def _joint_limits(net: TfliteImporter, tensors: Sequence[Any]) -> Limits:
    lows, highs = zip(*(net.computed(tensor).limits for tensor in tensors), strict=True)
    return min(lows), max(highs)


def concatenation(net: TfliteImporter, op: Operator) -> ComputedTensor:
    parts, is_nchw = net.in_one_layout(op.inputs)
    axis = inner_axis(op.options.get("Axis", 0), len(parts[0].shape))
    return ComputedTensor(
        net.graph.concat(parts, (axis + 1) % 3 if is_nchw else axis),
        is_nchw,
        _joint_limits(net, op.inputs),
    )


def pack(net: TfliteImporter, op: Operator) -> ComputedTensor:
    parts = [net.nhwc(tensor) for tensor in op.inputs]
    axis = inner_axis(op.options.get("Axis", 0), len(parts[0].shape) + 1)
    parts = [net.graph.reshape(part, (*part.shape[:axis], 1, *part.shape[axis:])) for part in parts]
    return ComputedTensor(net.graph.concat(parts, axis), False, _joint_limits(net, op.inputs))


def pad(net: TfliteImporter, op: Operator) -> ComputedTensor:
    source, amounts = net.nchw(op.inputs[0]), net.constant(op.inputs[1], 2)
    require(
        amounts.shape == (4, 2) and amounts.dtype.kind == "i" and amounts.min() >= 0 and not amounts[0].any(),
        "its padding must be four pairs of whole numbers from 0, with none for the batch",
    )
    before, after = amounts[[3, 1, 2]].T.tolist()
    return ComputedTensor(net.graph.add(layers.pad(source, before, after)), True)


def matrix_product(net: TfliteImporter, op: Operator) -> ComputedTensor:
    factors = [net.nhwc(tensor) for tensor in op.inputs]
    require(min(len(factor.shape) for factor in factors) > 1, "it takes matrices")
    for index, option in enumerate(("AdjX", "AdjY")):
        if op.options.get(option):
            *outer, rows, columns = range(len(factors[index].shape))
            factors[index] = net.graph.add(layers.transpose(factors[index], (*outer, columns, rows)))
    left, right = (factor.shape for factor in factors)
    require(
        left[:-2] == right[:-2] and left[-1] == right[-2],
        f"its inputs {list(left)} and {list(right)} do not fit each other",
    )
    return ComputedTensor(net.graph.node("MatMul", factors, (*left[:-1], right[-1])), False)


class Converter(NamedTuple):
    """The function that converts an operator, and how many inputs the operator may have."""

    convert: Callable[[TfliteImporter, Operator], ComputedTensor]
    fewest: int = 1
    most: int = 1


OPERATORS = {
    "ADD": Converter(partial(arithmetic, "Add"), 2, 2),
    "AVERAGE_POOL_2D": Converter(partial(pool, "AveragePool")),
    "BATCH_MATMUL": Converter(matrix_product, 2, 2),
    "CONCATENATION": Converter(concatenation, 1, 256),
    "CONV_2D": Converter(convolution, 2, 3),
    "DEPTHWISE_CONV_2D": Converter(convolution, 2, 3),
    "DEQUANTIZE": Converter(partial(clip, UNLIMITED)),
    "EXP": Converter(partial(pointwise, "Exp", (0, math.inf))),
    "HARD_SWISH": Converter(hard_swish),
    "LEAKY_RELU": Converter(leaky_relu),
    "LOGISTIC": Converter(lambda net, op: pointwise("Sigmoid", _probability(op), net, op)),
    "MAX_POOL_2D": Converter(partial(pool, "MaxPool")),
    "MEAN": Converter(mean, 2, 2),
    "MUL": Converter(partial(arithmetic, "Mul"), 2, 2),
    "PACK": Converter(pack, 1, 256),
    "PAD": Converter(pad, 2, 2),
    "QUANTIZE": Converter(partial(clip, UNLIMITED)),
    "RELU": Converter(partial(clip, (0, math.inf))),
    "RELU6": Converter(partial(clip, (0, 6))),
    "RESHAPE": Converter(reshape, 1, 2),
    "RESIZE_BILINEAR": Converter(partial(resize, "linear"), 2, 2),
    "RESIZE_NEAREST_NEIGHBOR": Converter(partial(resize, "nearest"), 2, 2),
    "SLICE": Converter(slicing.plain_slice, 3, 3),
    "SOFTMAX": Converter(softmax),
    "SPLIT": Converter(slicing.split, 2, 2),
    "SPLIT_V": Converter(slicing.split, 3, 3),
    "SQUEEZE": Converter(reshape),
    "STRIDED_SLICE": Converter(slicing.strided_slice, 4, 4),
    "SUB": Converter(partial(arithmetic, "Sub"), 2, 2),
    "TRANSPOSE": Converter(slicing.transpose, 2, 2),
    "TRANSPOSE_CONV": Converter(transposed_convolution, 3, 4),
}
