"""Brings the graphs of all exporters into one form."""

import graphlib
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from yolo_trt_ros.graph.analysis import reads, with_nested
from yolo_trt_ros.graph.editing import add_node, rename

_FIRST_IR_WITH_PLAIN_CONSTANTS = 4


def normalise(model: onnx.ModelProto) -> None:
    """Puts a graph into the canonical form, in place.

    That is float32 for float16, constants as initializers, nodes in order, and no stale shapes.
    """
    graph = model.graph
    model.ir_version = max(model.ir_version, _FIRST_IR_WITH_PLAIN_CONSTANTS)
    del graph.value_info[:]
    _to_float32(graph)
    constants = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    # ONNX GraphSurgeon leaves constants that have lost their output.
    for node in _in_order([node for node in graph.node if node.output or node.op_type != "Constant"]):
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            graph.initializer.append(node.attribute[0].t)
        elif node.op_type == "Identity" and node.input[0] in constants:
            graph.initializer.append(constants[node.input[0]])
        else:
            nodes.append(node)
            continue
        graph.initializer[-1].name = node.output[0]
        constants[node.output[0]] = graph.initializer[-1]
    inputs = [value for value in graph.input if value.name not in constants]
    for field, items in ((graph.node, nodes), (graph.input, inputs)):
        del field[:]
        field.extend(items)


def float_outputs(graph: onnx.GraphProto) -> None:
    """Casts outputs such as class indices to float32, under their own names."""
    for value in graph.output:
        if value.type.tensor_type.elem_type != TensorProto.FLOAT:
            inner = f"{value.name}/uncast"
            rename(graph, {value.name: inner})
            graph.node.append(helper.make_node("Cast", [inner], [value.name], to=TensorProto.FLOAT))
            value.type.tensor_type.elem_type = TensorProto.FLOAT


def add_batch_axis(graph: onnx.GraphProto, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Puts a batch of 1 before these outputs' shapes, under their own names."""
    rename(graph, {name: f"{name}/unbatched" for name in shapes})
    for name, shape in shapes.items():
        graph.node.append(
            add_node(graph, "Reshape", [f"{name}/unbatched", np.array((1, *shape), np.int64)], name)
        )


def _in_order(nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Sorts the nodes topologically, since float16 converters append their casts at the end."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = {
        index: sorted(producers[name] for name in reads(node) if name in producers)
        for index, node in enumerate(nodes)
    }
    if all(needed < index for index in needs for needed in needs[index]):
        return nodes
    return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]


def _to_float32(graph: onnx.GraphProto) -> None:
    attributes = [item for outer in graph.node for node in with_nested(outer) for item in node.attribute]
    graphs = [graph, *(item.g for item in attributes if item.HasField("g"))]
    tensors = [item.t for item in attributes if item.HasField("t")]
    for tensor in (*tensors, *(tensor for one in graphs for tensor in one.initializer)):
        if tensor.data_type == TensorProto.FLOAT16:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for attribute in attributes:
        if attribute.name in ("to", "output_dtype") and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
    for value in (value for one in graphs for value in (*one.input, *one.output, *one.value_info)):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
