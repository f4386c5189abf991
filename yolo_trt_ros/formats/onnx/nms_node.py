"""Reads the NMS inside an export: what it is given and its options. Our own kernel then takes its place."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from yolo_trt_ros.core.head import Head, Suppression
from yolo_trt_ros.formats.common import heads
from yolo_trt_ros.formats.onnx.decode_tail import NMS_OPERATORS
from yolo_trt_ros.graph.analysis import decode_nodes, downstream, upstream
from yolo_trt_ros.graph.editing import (
    Shapes,
    add_node,
    attributes_of,
    declared_shape,
    rename,
    set_nodes,
    tensor_shapes,
)

BOXES, SCORES, CLASSES = "candidate_boxes", "candidate_scores", "candidate_classes"
FILTERS = NMS_OPERATORS | {"NonZero", "Compress"}

_REARRANGING = frozenset({"Cast", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"})
_RESCORING = frozenset({"Add", "Div", "Pow", "Sqrt", "Sub"})


class NmsNode(NamedTuple):
    """An export's NMS. `best_class` is the ArgMax before it, if it gets each box under one class only."""

    boxes: str
    scores: str
    best_class: str | None
    suppression: Suppression
    takes_logits: bool
    background: int | None
    # The operator that computes the scores, before they are only rearranged.
    score_operator: str

    def takes_scores_of(self, head: Head, shapes: Shapes) -> bool:
        """Tells whether it gets the head's scores. PINTO's may get their root, or only some classes."""
        has_classes = self.best_class or head.class_count in shapes.get(self.scores, (head.class_count,))
        return bool(has_classes) and self.score_operator not in _RESCORING

    def applied_to(self, head: Head) -> Head:
        """Gives a head this node's options as its defaults."""
        head = replace(head, suppression=self.suppression)
        if self.score_operator in ("Slice", "Split"):
            head = heads.scored_as_yolov7(head)
        if self.best_class:
            return head
        return replace(head, classes_per_box=head.class_count, background=self.background)


def find_nms(graph: onnx.GraphProto) -> NmsNode | None:
    """Finds the graph's NMS, if it has just one."""
    found = [node for node in graph.node if node.op_type in NMS_OPERATORS]
    if len(found) != 1 or len(found[0].input) < 2:
        return None
    node, options = found[0], attributes_of(found[0])
    producers = {name: one for one in graph.node for name in one.output}
    after = downstream(graph, node.output)
    tail = [one for one in decode_nodes(graph)[1] if one.output[0] not in after]
    best_class = next((one.output[0] for one in tail if one.op_type == "ArgMax"), None)
    by_class = downstream(graph, [best_class] if best_class else [])
    boxes, scores = node.input[:2]
    # Boxes are moved apart by their class, so that one NMS keeps the classes separate.
    is_shifted = boxes in by_class and (shift := _origin(boxes, producers, _REARRANGING)).op_type == "Add"
    if is_shifted:
        boxes = min(shift.input, key=by_class.__contains__)
    constants = (tensor for tensor in graph.initializer if tensor.name in node.input[3:4])
    given = next((numpy_helper.to_array(tensor).item() for tensor in constants), None)
    iou = options.get("iou_threshold", options.get("iouThreshold", given))
    agnostic = bool(options.get("class_agnostic", best_class and node.input[0] not in by_class))
    background = int(np.ravel(options.get("background_class", options.get("backgroundLabelId", -1)))[0])
    return NmsNode(
        boxes,
        scores,
        best_class,
        Suppression(round(iou, 6) if iou and 0 < iou <= 1 else None, agnostic=agnostic),
        bool(options.get("score_activation")),
        background if background >= 0 else None,
        _origin(scores, producers, _REARRANGING | {"ReduceMax"}).op_type,
    )


def end_before(model: onnx.ModelProto, nms: NmsNode) -> bool:
    """Makes the candidates that the NMS is given the graph's outputs, in place, if their number is fixed."""
    graph = model.graph
    sources = {BOXES: nms.boxes, SCORES: nms.scores, **({CLASSES: nms.best_class} if nms.best_class else {})}
    before = upstream(graph, sources.values())
    nodes = [node for node in graph.node if before.intersection(node.output)]
    if any(node.op_type in FILTERS for node in nodes):
        return False
    shapes, batch = tensor_shapes(model, sources.values()), declared_shape(graph.input[0])[0]
    count = int(np.prod(shapes[nms.boxes])) // (4 * batch)
    if nms.best_class and {np.prod(shapes[name]) for name in (nms.scores, nms.best_class)} != {batch * count}:
        return False
    if nms.takes_logits:
        sources[SCORES] = f"{SCORES}/sigmoid"
        nodes.append(helper.make_node("Sigmoid", [nms.scores], [sources[SCORES]]))
    if nms.best_class:
        sources[CLASSES] = f"{CLASSES}/float"
        nodes.append(helper.make_node("Cast", [nms.best_class], [sources[CLASSES]], to=TensorProto.FLOAT))
    by_class = not nms.best_class and shapes[nms.scores][-1] == count
    for name, source in sources.items():
        shape = (batch, -1, count) if name == SCORES and by_class else (batch, count, -1)
        nodes.append(add_node(graph, "Reshape", [source, np.array(shape, np.int64)], name))
    set_nodes(graph, nodes)
    del graph.output[:]
    graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in sources)
    return True


def put_x_first(graph: onnx.GraphProto) -> None:
    """Swaps the candidates' x and y, in place. ONNX's NMS takes either order."""
    rename(graph, {BOXES: f"{BOXES}/yx"})
    order = np.array([1, 0, 3, 2], np.int64)
    graph.node.append(add_node(graph, "Gather", [f"{BOXES}/yx", order], BOXES, axis=2))


def _origin(tensor: str, producers: Mapping[str, Any], passed: frozenset[str]) -> onnx.NodeProto:
    """Finds the node that computes a tensor, before any of the `passed` operators."""
    node = producers.get(tensor, onnx.NodeProto())
    while node.op_type in passed:
        node = producers.get(node.input[0], onnx.NodeProto())
    return node
