"""Turns a TFLite file into a model."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import helper

from yolo_trt_ros.core.model import InputRecipe, LayerSummary, Model, ModelSpec
from yolo_trt_ros.core.settings import Settings
from yolo_trt_ros.formats.common.checked_builder import MAX_WEIGHT_BYTES, CheckedBuilder
from yolo_trt_ros.formats.common.errors import errors_at, require
from yolo_trt_ros.formats.common.limits import check_file_size
from yolo_trt_ros.formats.common.stem import rescaled
from yolo_trt_ros.formats.common.tasks import prototypes_output
from yolo_trt_ros.formats.onnx.load import as_export
from yolo_trt_ros.formats.onnx.reader import read_graph
from yolo_trt_ros.formats.tflite.box_decode import (
    MOVERS,
    before_top_k,
    has_rounded_constants,
    with_float_decode,
)
from yolo_trt_ros.formats.tflite.detection import post_process
from yolo_trt_ros.formats.tflite.flatbuffer import POST_PROCESS, Operator, Subgraph, read_subgraph
from yolo_trt_ros.formats.tflite.importer import TfliteImporter
from yolo_trt_ros.formats.tflite.metadata import normalisation, packed_labels, ultralytics_metadata
from yolo_trt_ros.formats.tflite.operators import FUSED_LIMITS, OPERATORS
from yolo_trt_ros.util.errors import ModelError, SettingError

_REMEDY = "Give a whole SSD or YOLO as TensorFlow's converter writes it, or an ONNX export of the model."
# Pixels from -1 to 1, as TensorFlow's MobileNet detectors take them.
_USUAL_NORMALISATION = 127.5, 127.5
_WITH_ANY_FIRST_AXIS = (
    "BATCH_MATMUL",
    "DEQUANTIZE",
    "MUL",
    "QUANTIZE",
    "RESHAPE",
    "SLICE",
    "SOFTMAX",
    "TRANSPOSE",
)


def read_tflite(path: Path, settings: Settings) -> Model:
    with errors_at(path, _REMEDY):
        check_file_size(path, MAX_WEIGHT_BYTES)
        data = path.read_bytes()
        subgraph = read_subgraph(data)
        kinds = [op.kind for op in subgraph.operators]
        require(
            "edgetpu-custom-op" not in kinds, "it is compiled for the Edge TPU, and holds no weights to read"
        )
        require(kinds.count(POST_PROCESS) < 2, f"it does not end in one {POST_PROCESS}, as an SSD does")
        recipe = _recipe(subgraph)
        table = before_top_k(subgraph)
        if POST_PROCESS in kinds:
            _check_size(recipe, settings, path)
        else:
            subgraph = with_float_decode(table or subgraph)
        # Narrower floats cannot tell which way TFLite rounds, so there it would only cost time.
        rounds = settings.precision == "fp32"
        net = TfliteImporter(CheckedBuilder(recipe.width, recipe.height), subgraph.inputs[0], rounds)
    layers = []
    operators = subgraph.operators[: [*kinds, POST_PROCESS].index(POST_PROCESS)]
    for index, op in enumerate(operators):
        with errors_at(f"{path}, operator {index} ({op.kind})", _REMEDY):
            # A split is converted one part at a time.
            for part in range(len(op.outputs) if op.kind.startswith("SPLIT") else 1):
                layers += _add_operator(net, op._replace(outputs=op.outputs[part:]))
    if POST_PROCESS not in kinds:
        return replace(_read_yolo(path, data, net, subgraph, settings, bool(table)), layers=tuple(layers))
    with errors_at(f"{path}, operator {len(operators)} ({POST_PROCESS})", _REMEDY):
        head, tensors = post_process(net, subgraph.operators[len(operators)])
        graph = net.graph.finish(tensors)
    with errors_at(path, _REMEDY):
        labels = packed_labels(data, head.class_count, head.levels[0].scores.offset)
    layers.append(LayerSummary("detections", POST_PROCESS, (head.candidate_count, head.class_count)))
    model = Model(ModelSpec("tflite", "ssd", recipe, head, labels), graph, tuple(layers))
    is_assumed = subgraph.inputs[0].dtype.kind == "f" and not normalisation(subgraph.metadata)
    return rescaled(model, settings) if is_assumed else model


def _read_yolo(
    path: Path, data: bytes, net: TfliteImporter, subgraph: Subgraph, settings: Settings, is_end_to_end: bool
) -> Model:
    """Reads a network that decodes its own boxes, just as its ONNX export would be."""
    with errors_at(path, _REMEDY):
        require(
            subgraph.outputs and all(tensor in net.tensors for tensor in subgraph.outputs),
            "its outputs are not computed from the image",
        )
        masks = prototypes_output({tensor.name: len(tensor.shape) for tensor in subgraph.outputs})
        # Prototypes stay channels first, whichever order the file gives them in.
        outputs = [net.computed(t).value if t.name == masks else net.nhwc(t) for t in subgraph.outputs]
        graph = net.graph.finish(outputs)
        helper.set_model_props(
            graph, ultralytics_metadata(data) | ({"end2end": "True"} if is_end_to_end else {})
        )
    try:
        export = as_export(graph, path, settings)._replace(is_rounded=has_rounded_constants(subgraph))
        model = read_graph(export, settings)
    except ModelError as error:
        raise ModelError(
            f"{path} does not end in one {POST_PROCESS}, as an SSD does, and cannot be read as a YOLO: "
            + str(error).replace(str(path), "it")
        ) from error
    labels = model.spec.labels or packed_labels(data, model.spec.head.class_count)
    return replace(model, spec=replace(model.spec, format="tflite", labels=labels))


def _check_size(recipe: InputRecipe, settings: Settings, path: Path) -> None:
    for name, size in (("input_width", recipe.width), ("input_height", recipe.height)):
        if getattr(settings, name) not in (None, size):
            raise SettingError(
                f"{name}: the anchors in {path} fit only {recipe.width}x{recipe.height}. "
                f"Leave {name} unset, or export the model at the size that you want."
            )


def _recipe(subgraph: Subgraph) -> InputRecipe:
    shapes = [list(tensor.shape) for tensor in subgraph.inputs]
    require(
        len(shapes) == 1 and len(shapes[0]) == 4 and shapes[0][0] == 1 and {1, 3} & {*shapes[0][1::2]},
        f"its inputs are {shapes}, not one image with 1 or 3 channels",
    )
    image = subgraph.inputs[0]
    if image.dtype.kind == "f":
        mean, deviation = normalisation(subgraph.metadata) or _USUAL_NORMALISATION
    else:
        require(
            image.dtype.itemsize == image.scales.size == 1 and image.scales[0],
            "its input is not quantised to 8 bits",
        )
        # A pixel is the stored number itself, less 128 for int8.
        mean, deviation = int(image.zero_points[0]) - np.iinfo(image.dtype).min, 1 / float(image.scales[0])
    means, scales = (tuple(np.broadcast_to(part, 3).astype(float).tolist()) for part in (mean, 1 / deviation))
    height, width = image.shape[1:3] if image.shape[3] in (1, 3) else image.shape[2:]
    return InputRecipe(width, height, "rgb", means, scales, "stretch")


def _add_operator(net: TfliteImporter, op: Operator) -> list[LayerSummary]:
    require(op.kind in OPERATORS, "this operator is not supported")
    convert, fewest, most = OPERATORS[op.kind]
    require(
        fewest <= len(op.inputs) <= most and (len(op.outputs) == 1 or op.kind.startswith("SPLIT")),
        f"it cannot have {len(op.inputs)} inputs and {len(op.outputs)} outputs",
    )
    output, constants = op.outputs[0], [stored for tensor in op.inputs if (stored := net.stored(tensor))]
    if op.kind == "DEQUANTIZE" and constants:
        net.aliases[output] = constants[0]
        return []
    require(
        op.kind in _WITH_ANY_FIRST_AXIS
        or all(t.shape[:1] <= (1,) for t in op.inputs if t in net.tensors and t),
        "its input does not begin with a batch of 1",
    )
    fused = op.options.get("FusedActivationFunction", 0)
    require(fused in FUSED_LIMITS, f"its fused activation, number {fused}, is not supported")
    require(
        output.dtype.kind == "f" or (output.scales.size == 1 and output.scales[0]),
        "its output is neither float nor quantised",
    )
    # Converters drop a ReLU6 that the range of a quantised tensor makes redundant.
    result = net.clipped(convert(net, op), FUSED_LIMITS[fused], output.limits)
    net.tensors[output] = result if op.kind in MOVERS else net.rounded(result, output)
    is_weights = [tensor for tensor in constants if tensor.dtype.kind == "f" or tensor.scales.size]
    return [LayerSummary(output.name, op.kind, result.shape, sum(int(np.prod(w.shape)) for w in is_weights))]
