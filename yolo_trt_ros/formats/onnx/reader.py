"""Reads an ONNX export. It is cut at its head convolutions if a known head matches, and else runs uncut."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import onnx
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

from yolo_trt_ros.core.head import Prototypes
from yolo_trt_ros.core.model import LayerSummary, Model, ModelSpec
from yolo_trt_ros.core.settings import Settings
from yolo_trt_ros.formats.common import heads
from yolo_trt_ros.formats.common.families import BASE_FAMILY, named_family, recipe_for
from yolo_trt_ros.formats.common.layouts import (
    metadata_family,
    metadata_labels,
)
from yolo_trt_ros.formats.common.stem import fit_recipe
from yolo_trt_ros.formats.common.tasks import model_task, prototypes_output
from yolo_trt_ros.formats.onnx.decode_tail import DecodeTail, find_tail
from yolo_trt_ros.formats.onnx.head_matching import HeadMatch, Levels, group_levels, match_head
from yolo_trt_ros.formats.onnx.load import USUAL_STRIDE, Export, check_stride, open_export
from yolo_trt_ros.formats.onnx.nms_node import NmsNode, find_nms
from yolo_trt_ros.formats.onnx.uncut import fixed_size_error, read_uncut
from yolo_trt_ros.formats.onnx.undecoded import match_undecoded
from yolo_trt_ros.graph.analysis import decode_nodes, image_tensors, upstream
from yolo_trt_ros.graph.dynamic_shapes import Reshaper
from yolo_trt_ros.graph.editing import (
    Shapes,
    declare,
    inferred_shapes,
    subgraph,
    tensor_shapes,
)
from yolo_trt_ros.graph.focus import fold_focus
from yolo_trt_ros.util.errors import ModelError, SettingError

logger = logging.getLogger(__name__)

# What ONNX and NumPy raise on a graph that parses but makes no sense.
_INVALID = (InferenceError, ValidationError, ValueError, LookupError, TypeError)
# The base families whose outputs differ from those of another, but whose convolutions do not.
_DECODES_AS = {"yolox-decoded": "yolox", "yolo-nas": "yolov8"}


def read_export(path: Path, settings: Settings) -> Model:
    named_family(settings.family)
    return read_graph(open_export(path, settings), settings)


def read_graph(export: Export, settings: Settings) -> Model:
    path = export.path
    model_task({}, export.metadata, settings.family, str(path))
    try:
        nms = find_nms(export.model.graph)
        model = _read_cut(export, settings, nms) or read_uncut(
            export, settings, nms if _detects(export, settings) else None
        )
        return Model(
            fit_recipe(model.spec, export.model, settings, export.takes_bytes),
            model.graph,
            _layers(model.graph),
        )
    except SettingError:
        raise
    except _INVALID as error:
        raise ModelError(f"{path} is not a valid ONNX model ({error}). Export it again.") from error
    except ModelError as error:
        if str(path) in str(error):
            raise
        if export.size_wh == export.wanted_wh and (settings.input_width or settings.input_height):
            # A dynamic export need not state its stride, and then fails at a size that it does not divide.
            for stride in (USUAL_STRIDE, 2 * USUAL_STRIDE):
                check_stride(export.size_wh, stride, path)
        raise ModelError(f"{path}: {error}") from error


def _detects(export: Export, settings: Settings) -> bool:
    """Tells whether nothing shows the model to give more than boxes."""
    task = model_task({}, export.metadata, settings.family, str(export.path))
    return task == "detect" and not prototypes_output(export.output_ranks)


def _read_cut(export: Export, settings: Settings, nms: NmsNode | None) -> Model | None:
    graph = export.model.graph
    masks = prototypes_output(export.output_ranks)
    # Integer convolutions take their scales from the data, through the whole network.
    if any(node.op_type == "ConvInteger" for node in graph.node) or not (tail := find_tail(graph, masks)):
        return None
    measured = image_tensors(graph) & upstream(graph, (*tail.heads, *tail.dense, *filter(None, [masks])))
    shapes = tensor_shapes(export.model, sorted(measured))
    if not (levels := group_levels(tail, shapes, export.size_wh)):
        return None
    match, picks_classes = None, any(node.op_type == "ArgMax" for node in decode_nodes(graph)[1])
    if picks_classes:  # Then no output holds every class's score.
        outputs = {value.name for value in graph.output}
        tail = replace(tail, dense=tuple(name for name in tail.dense if name not in outputs))
    with suppress(ModelError):
        prototypes = Prototypes(masks, *shapes[masks][1:]) if masks else None
        match = match_head(export, shapes, tail, levels, prototypes)
    if match and settings.anchors:
        logger.warning("anchors has no effect on %s, which holds its own decode.", export.path)
    if not match and _detects(export, settings):
        match = match_undecoded(export, shapes, levels, settings)
    if not match:
        if _detects(export, settings) and not (nms or picks_classes):
            _refuse_third_branch(export, shapes, levels)
        return None
    check_stride(export.wanted_wh, max(levels), export.path)
    spec = _model_spec(export, match, tail, settings)
    if nms:
        if not nms.takes_scores_of(spec.head, shapes):
            return None
        spec = replace(spec, head=nms.applied_to(spec.head))
    return Model(spec, _cut_graph(export, shapes, spec.head.tensors, max(levels)))


def _refuse_third_branch(export: Export, shapes: Shapes, levels: Levels) -> None:
    """Refuses a head with three branches, except YOLOX's: keypoints and angles would pass for classes."""
    first = next(iter(levels.values()))
    cells = sum(math.prod(shapes[names[0]][2:]) for names in levels.values())
    yolox_table = (cells, sum(shapes[name][1] for name in first))
    if len(first) > 2 and shapes.get(export.model.graph.output[0].name, ())[1:] != yolox_table:
        channels = ", ".join(str(shapes[name][1]) for name in first)
        is_table = [*export.output_ranks.values()] == [3]
        raise ModelError(
            f"{export.path} has a head with a third branch (of {channels} channels), and a decode of no "
            "known family, so it is unknown which numbers are boxes and which are classes. Export it so that "
            "it gives only decoded boxes and their scores"
            + (", or set family to yolov8-pose or yolov8-obb if it is one." if is_table else ".")
        )


def _model_spec(export: Export, match: HeadMatch, tail: DecodeTail, settings: Settings) -> ModelSpec:
    head, base = match.head_at(export.wanted_wh), match.family
    is_end_to_end = export.metadata.get("end2end") == "True" or "one2one" in tail.heads[0]
    if base == "yolov8" and (tail.ranks_without_nms or is_end_to_end):
        # Its own top-k ranks every class of a box. The best class alone would cost YOLO26n 1.7 AP points.
        head = replace(head, suppression=heads.NO_SUPPRESSION, classes_per_box=head.class_count)
        base = "yolov10"
    named = named_family(settings.family)
    described = metadata_family(export.metadata)
    if named and named != described and _DECODES_AS.get(BASE_FAMILY[named], BASE_FAMILY[named]) != base:
        raise SettingError(f"family is {named}, but {export.path} decodes as {base} does. Unset family.")
    if named == "yolov7":
        head = heads.scored_as_yolov7(head)
    labels = metadata_labels(export.metadata)
    recipe = recipe_for(named or base, export.wanted_wh)
    return ModelSpec(
        "onnx", named or described or base, recipe, head, labels if len(labels) == head.class_count else ()
    )


def _cut_graph(export: Export, shapes: Shapes, outputs: Sequence[str], stride: int) -> onnx.ModelProto:
    """Cuts the graph at its head tensors, at the wanted size, and for any batch if a trial run allows it."""
    image = export.model.graph.input[0].name
    fold_focus(export.model.graph)
    network = subgraph(export.model, {image: shapes[image]}, outputs)
    reshaper = Reshaper(network, shapes)
    same_size = export.wanted_wh == export.size_wh
    # Small, to be quick, and unlike the export's own size on both sides.
    width, height = export.size_wh
    probe = (5 if width == 3 * stride else 3) * stride, (4 if height == 2 * stride else 2) * stride
    if reshaper.works_at(probe) or (same_size and reshaper.works_at(export.size_wh)):
        reshaper.resize(export.wanted_wh)
        return network
    if not same_size:
        raise fixed_size_error(export)
    network = subgraph(export.model, {image: shapes[image]}, outputs)
    for value in network.graph.output:
        declare(value, shapes[value.name])
    return network


def _layers(model: onnx.ModelProto) -> tuple[LayerSummary, ...]:
    """Lists the nodes that work on the image. A shape that only a run would tell is left empty."""
    graph = model.graph
    batch = graph.input[0].type.tensor_type.shape.dim[0]
    declared = onnx.TensorShapeProto.Dimension()
    declared.CopyFrom(batch)
    batch.dim_value = batch.dim_value or 1
    shapes = inferred_shapes(model)
    batch.CopyFrom(declared)
    live = image_tensors(graph)
    weights = {t.name: math.prod(t.dims) for t in graph.initializer if t.data_type != onnx.TensorProto.INT64}
    layers = []
    for node in graph.node:
        name, used = node.output[0], sum(weights.get(name, 0) for name in node.input)
        if name in live:
            layers.append(LayerSummary(node.name or name, node.op_type, shapes.get(name, ())[1:], used))
        else:
            weights[name] = used
    return tuple(layers)
