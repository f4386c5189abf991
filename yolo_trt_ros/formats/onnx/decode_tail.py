"""Finds where an export's network ends and its own decode, the tail, begins."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper

from yolo_trt_ros.graph.analysis import image_tensors, probabilities, reads
from yolo_trt_ros.graph.editing import Shapes, subgraph

NMS_OPERATORS = frozenset(
    {"NonMaxSuppression", "EfficientNMS_TRT", "BatchedNMS_TRT", "BatchedNMSDynamic_TRT"}
)
_SELECTING = NMS_OPERATORS | {"TopK", "ArgMax", "NonZero"}
# ONNX has no NMS for oriented boxes, so Ultralytics spells one out after a top-k. These operators show it.
_PROBIOU = frozenset({"Log", "Sqrt", "Exp"})
_UNFUSED = frozenset({"Add", "Mul", "BatchNormalization", "Clip", "Div", "Round"})
_MOST_HEAD_TENSORS = 24


@dataclass(frozen=True)
class DecodeTail:
    """The nodes after an export's last convolutions, which decode boxes.

    `heads` are the last convolutions' outputs, in the order in which the tail joins them. `dense` are the
    tensors that hold all of those before any are selected, the last first.
    """

    heads: tuple[str, ...]
    dense: tuple[str, ...]
    ranks_without_nms: bool


def find_tail(graph: onnx.GraphProto, prototypes: str | None = None) -> DecodeTail | None:
    """Finds the decode behind all outputs but a segmentation model's `prototypes`, which have none."""
    live = image_tensors(graph)
    last = _convolution_outputs(graph, live)
    producers = {name: node for node in graph.node for name in node.output}
    seen: dict[str, None] = {}
    stack = [value.name for value in reversed(graph.output) if value.name != prototypes]
    while stack:
        name = stack.pop()
        if name in live and name not in seen:
            seen[name] = None
            if name not in producers:
                return None
            if name not in last:
                stack += [*sorted(reads(producers[name])), *reversed(producers[name].input)]
    heads = tuple(name for name in seen if name in last)
    if not 0 < len(heads) <= _MOST_HEAD_TENSORS:
        return None
    sources = {name: {name} for name in heads}
    selected: set[str] = set()
    nodes = [node for node in graph.node if seen.keys() & node.output and node.output[0] not in last]
    for node in nodes:
        if node.op_type in _SELECTING or node.domain not in ("", "ai.onnx") or reads(node) & selected:
            selected.update(node.output)
        else:
            joined = set().union(*(sources.get(name, ()) for name in reads(node)))
            sources.update(dict.fromkeys(filter(None, node.output), joined))
    dense = tuple(name for name in reversed(sources) if len(sources[name]) == len(heads))
    operators = {node.op_type for node in nodes}
    suppresses = operators & NMS_OPERATORS or operators >= _PROBIOU
    return DecodeTail(heads, dense, "TopK" in operators and not suppresses)


def tail_graph(
    model: onnx.ModelProto, shapes: Shapes, tail: DecodeTail, outputs: Iterable[str]
) -> onnx.ModelProto:
    """Copies the decode into a graph of its own, with the head tensors as its inputs."""
    outputs = list(outputs)
    # Its grids come from the shapes of tensors further up, which must not pull the network in.
    measured = [node for node in model.graph.node if node.op_type == "Shape" and node.input[0] in shapes]
    heads = {name: shapes[name] for name in tail.heads}
    part = subgraph(model, {**heads, **{node.output[0]: () for node in measured}}, outputs)
    del part.graph.input[len(heads) :]
    for node in measured:
        bounds = {attribute.name: attribute.i for attribute in node.attribute}
        sizes = shapes[node.input[0]][bounds.get("start") : bounds.get("end")]
        part.graph.initializer.append(numpy_helper.from_array(np.array(sizes, np.int64), node.output[0]))
    return part


def _convolution_outputs(graph: onnx.GraphProto, live: set[str]) -> set[str]:
    """Finds the outputs of convolutions, and of a scale, a bias or 8-bit steps that follow one.

    The convolution that averages distance bins does not count.
    """
    found: set[str] = set()
    softmaxed = probabilities(graph)
    for node in graph.node:
        data = [name for name in node.input if name in live]
        unfused = node.op_type in _UNFUSED and len(data) == 1 and data[0] in found
        if unfused or (node.op_type == "Conv" and not softmaxed.intersection(node.input[:1])):
            found.add(node.output[0])
    return found
