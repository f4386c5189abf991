"""Writes INT8 or FP8 into a graph as symmetric Q/DQ pairs, placed as TensorRT fuses them."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from yolo_trt_ros.graph.analysis import image_tensors, pixel_count, tensor_types, weight_layers
from yolo_trt_ros.graph.editing import attributes_of
from yolo_trt_ros.util.errors import ModelError

# The first with FP8, and with float16 scales.
OPSET = 19
_IR_VERSION = 9
_KEEP_SCALE = frozenset({"Concat", "Split", "Slice", "MaxPool", "Resize"})
_SMALLEST_SCALE = 2.0**-14


def _round_to_fp8(values: NDArray[Any]) -> NDArray[Any]:
    """Rounds to FP8 E4M3, which has three fraction bits and is subnormal below 2 ** -6."""
    steps = np.exp2(np.maximum(np.frexp(values)[1], -5) - 4, dtype=np.float32)
    return np.rint(values / steps) * steps


class Format(NamedTuple):
    element_type: int
    largest: float
    round: Callable[[NDArray[Any]], NDArray[Any]]

    def steps(self, limits: float | NDArray[Any]) -> NDArray[np.float32]:
        """Returns the scales for these ranges, exact in float16 so that the CPU and the engine agree."""
        return np.asarray(np.maximum(np.divide(limits, self.largest), _SMALLEST_SCALE), np.float16).astype(
            np.float32
        )


FORMATS = {
    "int8": Format(TensorProto.INT8, 127.0, np.rint),
    "fp8": Format(TensorProto.FLOAT8E4M3FN, 448.0, _round_to_fp8),
}


class Convolution(NamedTuple):
    """A convolution that may be quantised, known by its `output`.

    `work` is its multiplications for one image.
    """

    input: str
    output: str
    work: int
    channels_in: int
    channels_out: int
    groups: int


def upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Returns the graph in an opset that has Q/DQ for both precisions."""
    if next(at.version for at in model.opset_import if at.domain in ("", "ai.onnx")) >= OPSET:
        return model
    try:
        result = onnx.version_converter.convert_version(model, OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise ModelError(f"The model cannot be quantised ({error}). Export it with opset {OPSET}.") from error
    result.ir_version = max(result.ir_version, _IR_VERSION)
    return result


def convolutions(model: onnx.ModelProto) -> list[Convolution]:
    """Lists the convolutions that have stored weights, in order."""
    weights = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    types, live = tensor_types(model), image_tensors(model.graph)
    found = []
    for node in weight_layers(model.graph):
        if node.op_type == "Conv" and node.input[0] in live and (kernel := weights.get(node.input[1])):
            work = math.prod(kernel) * (pixel_count(types, node.output[0]) or 1)
            groups = attributes_of(node).get("group", 1)
            found.append(Convolution(node.input[0], node.output[0], work, kernel[1], kernel[0], groups))
    return found


def shared_ranges(model: onnx.ModelProto, ranges: Mapping[str, float]) -> dict[str, float]:
    """Gives one range to tensors that are joined, split or pooled into each other.

    TensorRT then has each convolution write its 8-bit result once, straight to where it is read.
    """
    groups: dict[str, set[str]] = {}
    for node in model.graph.node:
        if node.op_type in _KEEP_SCALE:
            names = [*(node.input if node.op_type == "Concat" else node.input[:1]), *node.output]
            group = set(names).union(*(groups.get(name, ()) for name in names))
            groups |= dict.fromkeys(group, group)
    return {name: max(ranges.get(other, 0) for other in groups.get(name, [name])) for name in ranges}


def quantise(
    source: onnx.ModelProto,
    precision: str,
    ranges: Mapping[str, float],
    layers: Collection[str],
    means: Mapping[str, Sequence[float]] | None = None,
) -> onnx.ModelProto:
    """Quantises the convolutions whose outputs are `layers`, by the `ranges` and `means` of their inputs."""
    result = onnx.ModelProto()
    result.CopyFrom(source)
    graph = result.graph
    del graph.node[:]
    writer = _QdqWriter(graph, FORMATS[precision])
    activations = {node.input[0] for node in source.graph.node if node.output[0] in layers}
    for original in source.graph.node:
        inputs = list(original.input)
        if original.output[0] in layers:
            image = inputs[0]
            inputs = [
                writer.pair(image, ranges[image]),
                *writer.parameters(original, (means or {}).get(image)),
            ]
        elif original.op_type == "Add":
            # A shortcut reads what its block reads, so the layer before need not also write float16.
            inputs = [writer.pair(name, ranges[name]) if name in activations else name for name in inputs]
        graph.node.append(original)
        graph.node[-1].input[:] = inputs
    return result


class _QdqWriter:
    def __init__(self, graph: onnx.GraphProto, number_format: Format) -> None:
        self._graph, self._format = graph, number_format
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._done: set[str] = set()

    def parameters(self, node: onnx.NodeProto, means: Sequence[float] | None) -> list[str]:
        """Quantises a convolution's kernel, and takes the mean error of rounding it out of the bias."""
        name, *bias = filter(None, node.input[1:])
        kernel = numpy_helper.to_array(self._constants[name])
        kernel = kernel.reshape(*kernel.shape[:2], -1)
        limits = np.abs(kernel).max(axis=(1, 2))
        if means is not None and len(means) == kernel.shape[1] and all(at in self._constants for at in bias):
            steps = self._format.steps(limits)[:, None, None]
            shift = (kernel - self._format.round(kernel / steps) * steps).sum(axis=2) @ np.array(means)
            shift += sum(numpy_helper.to_array(self._constants[at]) for at in bias)
            bias = [f"{node.output[0]}/bias"]
            self._graph.initializer.append(numpy_helper.from_array(shift.astype(np.float32), bias[0]))
        return [self.pair(name, limits), *bias]

    def pair(self, name: str, limits: float | NDArray[Any]) -> str:
        """Adds a Q/DQ pair after a tensor, and returns its output.

        `limits` is one range, or one for each output channel.
        """
        scale, zero, quantised, restored = (f"{name}/{part}" for part in ("scale", "zero", "q", "dq"))
        if name not in self._done:
            self._done.add(name)
            steps = self._format.steps(limits)
            zeros = helper.make_tensor(
                zero, self._format.element_type, steps.shape, bytes(steps.size), raw=True
            )
            self._graph.initializer.extend([numpy_helper.from_array(steps, scale), zeros])
            axis: dict[str, Any] = {"axis": 0} if steps.ndim else {}
            for operator, given, made in (
                ("QuantizeLinear", name, quantised),
                ("DequantizeLinear", quantised, restored),
            ):
                self._graph.node.append(
                    helper.make_node(operator, [given, scale, zero], [made], made, **axis)
                )
        return restored
