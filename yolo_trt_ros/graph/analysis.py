"""Answers the rewrites' questions about a graph: its tensors' types, and what depends on what."""

import math
from collections.abc import Iterable, Iterator, Mapping

import onnx
from onnx import helper

_WEIGHT_LAYERS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
_LARGEST_SHAPE_CONSTANT = 64

QDQ = frozenset({"QuantizeLinear", "DequantizeLinear"})
# Operators that only move numbers about.
MOVERS = frozenset(
    {"Concat", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
)


def tensor_types(model: onnx.ModelProto) -> dict[str, onnx.TypeProto.Tensor]:
    """Returns the type and shape of each tensor that ONNX can infer, without copying the weights."""
    graph = model.graph
    small = [tensor for tensor in graph.initializer if math.prod(tensor.dims) <= _LARGEST_SHAPE_CONSTANT]
    constants = [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer]
    inputs = {value.name: value for value in (*graph.input, *constants)}
    outline = helper.make_model(
        helper.make_graph(graph.node, "outline", list(inputs.values()), graph.output, small),
        opset_imports=model.opset_import,
        functions=model.functions,
    )
    inferred = onnx.shape_inference.infer_shapes(outline, data_prop=True).graph
    values = (*inferred.input, *inferred.value_info, *inferred.output)
    return {value.name: value.type.tensor_type for value in values}


def pixel_count(types: Mapping[str, onnx.TypeProto.Tensor], name: str) -> int:
    """Returns a feature map's height times its width, or 0 if they are not known."""
    sides = types[name].shape.dim[2:] if name in types else []
    return math.prod(side.dim_value for side in sides) if sides else 0


def with_nested(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """Yields a node, and those in its branches or loop body."""
    yield node
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from with_nested(inner)


def reads(node: onnx.NodeProto) -> set[str]:
    return {name for one in with_nested(node) for name in one.input if name}


def image_tensors(graph: onnx.GraphProto) -> set[str]:
    """Returns the tensors that depend on the input's pixels, not only on its shape."""
    return downstream(graph, [graph.input[0].name])


def downstream(graph: onnx.GraphProto, tensors: Iterable[str]) -> set[str]:
    """Returns the tensors, and all that are computed from their values."""
    found = set(tensors)
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and reads(node) & found:
            found.update(node.output)
    return found - {""}


def upstream(graph: onnx.GraphProto, tensors: Iterable[str]) -> set[str]:
    """Returns the tensors, and all that they are computed from."""
    found = set(tensors)
    for node in reversed(graph.node):
        if found.intersection(node.output):
            found.update(reads(node), filter(None, node.output))
    return found


def probabilities(graph: onnx.GraphProto) -> set[str]:
    """Returns the tensors that hold a softmax's result."""
    found: set[str] = set()
    for node in graph.node:
        if node.op_type == "Softmax" or (node.op_type in MOVERS | QDQ and found.intersection(node.input[:1])):
            found.update(node.output)
    return found


def weight_layers(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Returns the network's convolutions and matrix products, without those that are part of a box decode."""
    constants, softmaxed = {tensor.name for tensor in graph.initializer}, probabilities(graph)
    # A softmax times fixed weights is the expected distance of YOLOv8's head.
    return [
        node
        for node in graph.node
        if node.op_type in _WEIGHT_LAYERS and not (node.input[0] in softmaxed and node.input[1] in constants)
    ]


def decode_nodes(graph: onnx.GraphProto) -> tuple[list[onnx.NodeProto], list[onnx.NodeProto]]:
    """Returns the network's last weight layers, and the nodes between those and the outputs."""
    live, softmaxed = image_tensors(graph), probabilities(graph)
    # Such a matrix turns centres and sizes into corners.
    conversions = {tensor.name for tensor in graph.initializer if tuple(tensor.dims) == (4, 4)}
    needed, layers, nodes = {value.name for value in graph.output}, [], []
    for node in reversed(graph.node):
        if not needed.intersection(live.intersection(node.output)) or node.op_type == "DynamicQuantizeLinear":
            continue
        has_weights = node.op_type.removesuffix("Integer") in _WEIGHT_LAYERS and node.input[1] not in live
        if has_weights and node.input[0] not in softmaxed and node.input[1] not in conversions:
            layers.append(node)
        else:
            nodes.append(node)
            needed.update(reads(node))
    return layers[::-1], nodes[::-1]


def quantised_precision(model: onnx.ModelProto) -> str | None:
    """Returns "int8" or "fp8" if the graph has Q/DQ nodes, and None if not."""
    if not any(node.op_type == "DequantizeLinear" for node in model.graph.node):
        return None
    types = {tensor.elem_type for tensor in tensor_types(model).values()}
    return "fp8" if onnx.TensorProto.FLOAT8E4M3FN in types else "int8"
