"""Gives narrow convolutions channels of zeros, which change no result but let faster kernels run them."""

from collections import defaultdict

import numpy as np
import onnx
from onnx import numpy_helper

from yolo_trt_ros.graph.analysis import pixel_count, reads, tensor_types
from yolo_trt_ros.graph.editing import attributes_of

_ACTIVATIONS = frozenset({"Sigmoid", "Mul", "Relu", "LeakyRelu", "HardSwish"})


def widen_narrow_convolutions(
    source: onnx.ModelProto, narrow: int, wide: int, most_pixels: int
) -> onnx.ModelProto:
    """Copies the graph, so that few convolutions both read and write only `narrow` channels or fewer.

    A feature map grows to `wide` channels if it goes from one convolution to others through nothing but an
    activation, and has at most `most_pixels`.
    """
    model = onnx.ModelProto()
    model.CopyFrom(source)
    graph, types = model.graph, tensor_types(model)
    constants = {tensor.name: tensor for tensor in graph.initializer}
    readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    for node in graph.node:
        for name in reads(node):
            readers[name].append(node)
    outputs = {value.name for value in graph.output}

    def is_plain(node: onnx.NodeProto) -> bool:
        own_weights = all(name in constants and len(readers[name]) == 1 for name in node.input[1:])
        return node.op_type == "Conv" and own_weights and attributes_of(node).get("group", 1) == 1

    def is_narrow(node: onnx.NodeProto) -> bool:
        return max(constants[node.input[1]].dims[:2]) <= narrow

    def pad(name: str, axis: int) -> None:
        values = numpy_helper.to_array(constants[name])
        margins = [(0, wide - size if at == axis else 0) for at, size in enumerate(values.shape)]
        constants[name].CopyFrom(numpy_helper.from_array(np.pad(values, margins), name))

    for writer in filter(is_plain, graph.node):
        if (
            constants[writer.input[1]].dims[0] > narrow
            or not 0 < pixel_count(types, writer.output[0]) <= most_pixels
        ):
            continue
        maps, ends = _through_activation(writer.output[0], readers)
        if not maps & outputs and all(map(is_plain, ends)) and any(map(is_narrow, [writer, *ends])):
            for name in writer.input[1:]:
                pad(name, 0)
            for reader in ends:
                pad(reader.input[1], 1)
    del graph.value_info[:]
    return model


def _through_activation(
    start: str, readers: dict[str, list[onnx.NodeProto]]
) -> tuple[set[str], list[onnx.NodeProto]]:
    """Returns a tensor with those that activations make of it alone, and the other nodes that read them."""
    maps = [start]
    for name in maps:
        for node in readers[name]:
            if node.op_type in _ACTIVATIONS and reads(node) <= set(maps) and node.output[0] not in maps:
                maps.append(node.output[0])
    return set(maps), [node for name in maps for node in readers[name] if node.output[0] not in maps]
