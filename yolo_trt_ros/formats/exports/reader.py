"""Reads an ONNX export."""

from pathlib import Path

import onnx

from yolo_trt_ros.formats.layouts import infer_spec
from yolo_trt_ros.model import Model
from yolo_trt_ros.settings import Settings


def read_export(path: Path, settings: Settings) -> Model:
    model = onnx.load(path, "protobuf")
    values = (*model.graph.input[:1], *model.graph.output)
    shapes = {value.name: tuple(d.dim_value for d in value.type.tensor_type.shape.dim) for value in values}
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    return Model(infer_spec(shapes.pop(values[0].name), shapes, metadata, settings), model)
