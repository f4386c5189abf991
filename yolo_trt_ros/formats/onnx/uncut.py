"""Reads an export that is run uncut, as its outputs' layout says."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from yolo_trt_ros.core.model import Model, ModelSpec
from yolo_trt_ros.core.settings import Settings
from yolo_trt_ros.formats.common.errors import errors_at
from yolo_trt_ros.formats.common.families import family_of_modules
from yolo_trt_ros.formats.common.known_layouts import Trial
from yolo_trt_ros.formats.common.labels import MAX_CLASSES
from yolo_trt_ros.formats.common.layouts import infer_spec
from yolo_trt_ros.formats.onnx.load import Export
from yolo_trt_ros.formats.onnx.nms_node import BOXES, FILTERS, NmsNode, end_before, put_x_first
from yolo_trt_ros.formats.onnx.output_values import fitted_head, trend
from yolo_trt_ros.graph.analysis import decode_nodes
from yolo_trt_ros.graph.canonical_form import add_batch_axis, float_outputs
from yolo_trt_ros.graph.dynamic_shapes import Reshaper
from yolo_trt_ros.graph.editing import (
    attributes_of,
    declare,
    declared_shape,
    inferred_shapes,
    noise,
    run,
    subgraph,
    tensor_shapes,
)
from yolo_trt_ros.graph.runtime import open_session
from yolo_trt_ros.util.errors import ModelError, SettingError

_REMEDY = "Export the model so that it gives only decoded boxes and their scores."


def read_uncut(export: Export, settings: Settings, nms: NmsNode | None) -> Model:
    model, image = export.model, export.model.graph.input[0]
    inputs = {image.name: declared_shape(image)}
    if not (nms and end_before(model, nms)):
        nms = None
        if not export.fixed_outputs and any(node.op_type in FILTERS for node in model.graph.node):
            raise ModelError(
                f"{export.path} gives a varying number of boxes, after a decode that is not known. "
                "Export it without NMS."
            )
    outputs = _trial_outputs(model, after_nms_removal=bool(nms))
    shapes = {name: np.shape(values) for name, values in outputs.items()}
    spec = _model_spec(export, outputs, settings, nms)
    if export.wanted_wh != export.size_wh:
        raise fixed_size_error(export)

    if export.any_batch or settings.batch_size > 1:
        network = subgraph(model, inputs, spec.head.tensors)
        # A graph that was exported for any batch needs no constant changed.
        known = inputs | shapes if export.any_batch else inferred_shapes(network) | shapes
        if Reshaper(network, known).works_at(export.size_wh):
            return Model(spec, network)
    network = subgraph(model, inputs, spec.head.tensors)
    for value in network.graph.output:
        declare(value, shapes[value.name])
    return Model(spec, network)


def fixed_size_error(export: Export) -> SettingError:
    (width, height), (wanted_width, wanted_height) = export.size_wh, export.wanted_wh
    return SettingError(
        f"{export.path} is fixed at {width}x{height}, and its graph cannot be rewritten for another size. "
        f"Unset input_width and input_height, or export it again at {wanted_width}x{wanted_height}."
    )


def _trial_outputs(model: onnx.ModelProto, after_nms_removal: bool) -> dict[str, NDArray[Any]]:
    """Runs the graph, and makes its outputs standard: float, with a batch axis, and x before y."""
    graph, image = model.graph, model.graph.input[0]
    float_outputs(graph)
    outputs = run(open_session(model), {image.name: noise(declared_shape(image))})
    if declared_shape(image)[0] == 1:
        unbatched = {name: values.shape for name, values in outputs.items() if values.shape[:1] != (1,)}
        add_batch_axis(graph, unbatched)
        outputs |= {name: outputs[name][None] for name in unbatched}
    if after_nms_removal and trend(outputs[BOXES][0, :, 0]) > max(trend(outputs[BOXES][0, :, 1]), 0) + 0.4:
        put_x_first(graph)
        outputs[BOXES] = outputs[BOXES][..., [1, 0, 3, 2]]
    return outputs


def _model_spec(
    export: Export, outputs: dict[str, NDArray[Any]], settings: Settings, nms: NmsNode | None
) -> ModelSpec:
    graph = export.model.graph
    layers, tail = decode_nodes(graph)
    known = inferred_shapes(export.model)
    # The last convolutions' outputs. One whose size only a run would tell is taken for a grid.
    sizes = [known.get(node.output[0], (0,) * 4) for node in layers if node.op_type.startswith("Conv")]
    grids = [size for size in sizes if np.prod(size[2:]) != 1]
    best_class = next((node for node in tail if node.op_type == "ArgMax"), None)
    names = " ".join(item.name for item in (*graph.node, *graph.initializer))
    is_yolox = len(grids) >= 9 and all(sum(size[1] == n for size in grids) >= len(grids) / 3 for n in (1, 4))
    trial = Trial(
        {name: values[0] for name, values in outputs.items()},
        has_queries=any(n.op_type == "GridSample" for n in graph.node) or bool(layers and not (grids or nms)),
        picks_classes=best_class is not None,
        picks_rows=not nms and any(node.op_type in FILTERS | {"TopK"} for node in tail),
        family=family_of_modules(names) or ("yolox-decoded" if is_yolox and (nms or best_class) else None),
    )
    shapes = {name: values.shape for name, values in outputs.items()}
    # The overrides come last, once the recipe has been fitted to the graph.
    plain = replace(settings, model=str(export.path), mean=None, scale=None, channel_order=None)
    spec = infer_spec(declared_shape(graph.input[0]), shapes, export.metadata, plain, trial)
    if spec.family == "yolo-nas" and not settings.family and "p2o." in names:
        raise SettingError(
            f"{export.path} is from Paddle, whose detectors take different inputs. "
            "Set family to ppyoloe or ppyoloe+."
        )
    head = spec.head
    if head.levels[0].class_ids and not spec.labels:
        if best_class:
            shape = known.get(scores := best_class.input[0]) or tensor_shapes(export.model, [scores])[scores]
            head = replace(head, class_count=shape[attributes_of(best_class).get("axis", 0)])
        elif classes := _ranked_classes(graph):
            head = replace(head, class_count=classes)
    with errors_at(f"{export.path} has the shape of {spec.family}", _REMEDY):
        head = fitted_head(head, trial.outputs, export.size_wh)
    return replace(spec, head=nms.applied_to(head) if nms else head)


def _ranked_classes(graph: onnx.GraphProto) -> int | None:
    """Finds the class count as the divisor of the indices from a top-k over boxes and classes."""
    indices: set[str] = set()
    constants = {tensor.name: tensor for tensor in graph.initializer if not any(n != 1 for n in tensor.dims)}
    for node in graph.node:
        if node.op_type == "TopK" or (node.op_type == "Cast" and node.input[0] in indices):
            indices.add(node.output[-1])
        elif node.op_type in ("Div", "Mod") and node.input[0] in indices and node.input[1] in constants:
            count = numpy_helper.to_array(constants[node.input[1]]).item()
            return int(count) if 1 <= count <= MAX_CLASSES else None
    return None
