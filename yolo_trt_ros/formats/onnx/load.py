"""Opens an ONNX file as a graph with one float32 image input of a fixed shape."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, external_data_helper, helper, numpy_helper

from yolo_trt_ros.core.priors import Size
from yolo_trt_ros.core.settings import MAX_BATCH, MAX_INPUT_SIDE, Settings
from yolo_trt_ros.formats.common.families import USUAL_SIDE
from yolo_trt_ros.formats.onnx.external_data import data_file
from yolo_trt_ros.graph.analysis import with_nested
from yolo_trt_ros.graph.canonical_form import normalise
from yolo_trt_ros.graph.dequantise import dequantise, is_quantised_for_cpus, unquantise_decode
from yolo_trt_ros.graph.editing import declare, declared_shape
from yolo_trt_ros.graph.image_input import image_form, standardise
from yolo_trt_ros.util.errors import ModelError, SettingError

USUAL_STRIDE = 32
_MAX_BYTES = 2**31 - 1  # Protobuf's own limit.


class Export(NamedTuple):
    """An opened ONNX file. `size_wh` is the graph's input now, and `wanted_wh` what the settings ask for."""

    path: Path
    model: onnx.ModelProto
    metadata: dict[str, str]
    size_wh: Size
    wanted_wh: Size
    any_batch: bool
    fixed_outputs: bool
    output_ranks: dict[str, int]
    takes_bytes: bool
    # Whether the decode's constants are stored in 8 or 16 bits.
    is_rounded: bool = False


def open_export(path: Path, settings: Settings) -> Export:
    return as_export(_parse(path), path, settings)


def as_export(model: onnx.ModelProto, path: Path, settings: Settings) -> Export:
    """Gives a graph the standard input at a fixed size, and takes out harmful quantisation."""
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    graph = model.graph
    image = max(graph.input, key=lambda value: len(declared_shape(value)))
    if not (form := image_form(image)):
        kinds = {number: name.lower() for name, number in TensorProto.DataType.items()}
        kind, shape = image.type.tensor_type.elem_type, declared_shape(image)
        raise ModelError(
            f"{path} takes {kinds.get(kind, kind)} {[side or '?' for side in shape]}, not a float or uint8 "
            "image with 1 or 3 channels. Export it for colour or grey images."
        )
    batch, height, width = form[:3]
    default = _default_size(metadata)
    wanted = settings.input_width or width or default[0], settings.input_height or height or default[1]
    size = width or wanted[0], height or wanted[1]
    if batch > 4 * MAX_BATCH or max(size) > MAX_INPUT_SIDE:
        raise ModelError(
            f"{path} takes {batch or 1} images of {size[0]}x{size[1]}, above the limits of {4 * MAX_BATCH} "
            f"images and {MAX_INPUT_SIDE} pixels. Export it smaller."
        )
    if not (width and height) and (stride := _numbers(metadata, "stride")):
        check_stride(size, max(stride), path)
    standardise(graph, image, form, (batch or 1, 3, size[1], size[0]))
    _bind_other_inputs(graph, image.name, size, path)
    fixed_outputs = all(shape and all(shape[1:]) for shape in map(declared_shape, graph.output))
    ranks = {value.name: len(declared_shape(value)) for value in graph.output}
    for value in graph.output:
        declare(value, None)
    operators = {node.op_type for node in graph.node}
    if "QuantizeLinear" in operators:
        unquantise_decode(graph)
    # The CPU runs it as written, unless its quantised input has just become a float.
    if (settings.backend != "cpu" or form.is_bytes) and is_quantised_for_cpus(graph):
        dequantise(model)
    return Export(path, model, metadata, size, wanted, not batch, fixed_outputs, ranks, form.is_bytes)


def check_stride(size_wh: Size, stride: int, path: Path) -> None:
    for name, side in zip(("input_width", "input_height"), size_wh, strict=True):
        if side % stride:
            nearest = max(round(side / stride), 1) * stride
            raise SettingError(
                f"{name} must be a multiple of {stride}, the stride of {path}, not {side}. Use {nearest}."
            )


def _parse(path: Path) -> onnx.ModelProto:
    try:
        _check_size(path.stat().st_size, path)
        model = onnx.load(path, "protobuf", load_external_data=False)
        _check_names(model)
        _load_external_data(model.graph, path)
        normalise(model)
        if not (model.graph.input and model.graph.output and all(node.output for node in model.graph.node)):
            raise ValueError("it has no input or no output")
    except (DecodeError, ValueError, LookupError) as error:
        raise ModelError(
            f"{path} is not a whole ONNX model ({error}). Download or export it again."
        ) from error
    return model


def _check_names(model: onnx.ModelProto) -> None:
    """Refuses names that are not text: protobuf hands over a damaged name as bytes."""
    graph = model.graph
    names = [item.name for item in (graph, *graph.input, *graph.output, *graph.initializer)]
    names += (text for entry in model.metadata_props for text in (entry.key, entry.value))
    for node in graph.node:
        names += (node.name, node.op_type, node.domain, *node.input, *node.output)
        names += (attribute.name for attribute in node.attribute)
    if not all(isinstance(name, str) for name in names):
        raise ValueError("one of its names is damaged")


def _check_size(size: int, path: Path) -> None:
    if size > _MAX_BYTES:
        raise ModelError(
            f"{path} has {size / 2**30:.1f} GiB of weights, and the limit is 2. Use a smaller model."
        )


def _load_external_data(graph: onnx.GraphProto, path: Path) -> None:
    attributes = [item for outer in graph.node for node in with_nested(outer) for item in node.attribute]
    inner = (tensor for item in attributes for tensor in (item.t, *item.g.initializer))
    total = 0
    for tensor in filter(external_data_helper.uses_external_data, (*graph.initializer, *inner)):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file, offset = data_file(path, entries.get("location", "")), int(entries.get("offset", 0))
        available = file.stat().st_size - offset
        length = int(entries.get("length", available))
        if not 0 <= length <= available or offset < 0:
            raise ValueError(f"{file} ends before the tensor {tensor.name} does")
        total += length
        _check_size(total, path)
        with file.open("rb") as stream:
            stream.seek(offset)
            tensor.raw_data = stream.read(length)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def _numbers(metadata: Mapping[str, str], key: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"(?<![\d.])[1-9]\d{0,4}", metadata.get(key, ""))]


def _default_size(metadata: Mapping[str, str]) -> Size:
    height, width = (_numbers(metadata, "imgsz") * 2)[:2] or (USUAL_SIDE, USUAL_SIDE)
    stride = max(_numbers(metadata, "stride"), default=USUAL_STRIDE)
    return math.ceil(width / stride) * stride, math.ceil(height / stride) * stride


def _bind_other_inputs(graph: onnx.GraphProto, image: str, size_wh: Size, path: Path) -> None:
    """Turns DETR's mask of real pixels and RT-DETR's target size from inputs into constants."""
    for value in [value for value in graph.input if value.name != image]:
        shape = declared_shape(value)
        if value.name == "pixel_mask" and len(shape) == 3:
            sides = (1, size_wh[1], size_wh[0])
            values = np.ones([min(fixed or side, side) for fixed, side in zip(shape, sides, strict=True)])
        elif value.name == "orig_target_sizes":
            values = np.array([size_wh])
        else:
            raise ModelError(
                f"{path} needs a second input, {value.name}. Export it with the image as its only input."
            )
        dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        graph.initializer.append(numpy_helper.from_array(values.astype(dtype), value.name))
        graph.input.remove(value)
