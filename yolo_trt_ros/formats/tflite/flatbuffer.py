"""Reads a TFLite file into plain records. Nothing after this module meets a damaged offset."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tflite
from flatbuffers import flexbuffers, number_types
from numpy.typing import NDArray

from yolo_trt_ros.formats.common.checked_builder import MAX_RANK, finite
from yolo_trt_ros.formats.common.errors import FormatError, require
from yolo_trt_ros.formats.common.limits import MAX_LAYERS
from yolo_trt_ros.graph.lazy import Floats

POST_PROCESS = "TFLite_Detection_PostProcess"

_MAX_OPERANDS = 256
_BUILTIN_CODE_SLOT = 10
_TYPES = {
    "FLOAT32": "<f4",
    "FLOAT16": "<f2",
    "UINT8": "u1",
    "INT8": "i1",
    "INT16": "<i2",
    "INT32": "<i4",
    "INT64": "<i8",
    "BOOL": "?",
}
_BUILTIN_OPTIONS = (
    "AlignCorners Alpha Axis Beta DilationHFactor DilationWFactor FilterHeight FilterWidth "
    "FusedActivationFunction HalfPixelCenters KeepDims Padding StrideH StrideW AdjX AdjY NumSplits "
    "BeginMask EndMask EllipsisMask NewAxisMask ShrinkAxisMask Offset"
)
_POST_PROCESS_OPTIONS = {
    "AsFloat": "y_scale x_scale h_scale w_scale nms_iou_threshold",
    "AsInt": "num_classes max_detections max_classes_per_detection detections_per_class use_regular_nms",
}


def _names(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


_TYPE_NAMES, _OPERATOR_NAMES = _names(tflite.TensorType), _names(tflite.BuiltinOperator)
_OPTION_TABLES = _names(tflite.BuiltinOptions)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor as the file stores it.

    `data` is None unless it is a constant. `scales` is empty unless it is quantised.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    data: NDArray[Any] | None
    scales: Floats
    zero_points: NDArray[np.int64]
    quantised_axis: int

    @property
    def limits(self) -> tuple[float, float]:
        """Returns the least and the greatest real number that it can hold."""
        if not self.scales.size:
            return -math.inf, math.inf
        steps, scale, zero = np.iinfo(self.dtype), float(self.scales[0]), int(self.zero_points[0])
        return (steps.min - zero) * scale, (steps.max - zero) * scale

    def dequantise(self, stored: NDArray[Any]) -> NDArray[Any]:
        if not self.scales.size:
            return stored if self.dtype.kind in "iu" else finite(stored, "weights")
        along = [-1 if axis == self.quantised_axis else 1 for axis in range(stored.ndim)]
        scales, zeros = (
            part.reshape(along if part.size > 1 else ()) for part in (self.scales, self.zero_points)
        )
        return finite((stored.astype(np.float32) - zeros.astype(np.float32)) * scales, "weights")


class Operator(NamedTuple):
    """An operator as the file stores it. An optional input that is left out is None."""

    kind: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any]


class Subgraph(NamedTuple):
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]
    metadata: bytes


@contextmanager
def refuse_damage(what: str) -> Iterator[None]:
    try:
        yield
    # The flatbuffers package verifies nothing, and fails in all of these ways.
    except (struct.error, AssertionError, AttributeError, LookupError, OverflowError, TypeError, ValueError):
        raise FormatError(f"{what} is cut short or damaged") from None


def read_subgraph(data: bytes) -> Subgraph:
    """Reads the file's main subgraph."""
    with refuse_damage("the file"):
        model = tflite.Model.GetRootAs(data)
        graph = model.Subgraphs(0)
        require(graph.OperatorsLength() <= MAX_LAYERS, f"it has over {MAX_LAYERS} operators")
        tensors: dict[int, Tensor] = {}

        def tensor(index: int) -> Tensor:
            if index not in tensors:
                tensors[index] = _tensor(data, model, _item(graph, "Tensors", index))
            return tensors[index]

        operators = []
        for operator in map(graph.Operators, range(graph.OperatorsLength())):
            kind = _kind(_item(model, "OperatorCodes", operator.OpcodeIndex()))
            inputs = [None if index == -1 else tensor(index) for index in _integers(operator, "Inputs")]
            outputs = [tensor(index) for index in _integers(operator, "Outputs")]
            options = _post_process_options(operator) if kind == POST_PROCESS else _options(operator)
            operators.append(Operator(kind, inputs, outputs, options))
        entries = map(model.Metadata, range(min(model.MetadataLength(), _MAX_OPERANDS)))
        found = (
            _buffer(data, model, entry.Buffer()) for entry in entries if entry.Name() == b"TFLITE_METADATA"
        )
        ends = ([tensor(index) for index in _integers(graph, name)] for name in ("Inputs", "Outputs"))
        return Subgraph(next(ends), next(ends), operators, bytes(next(found, b"")))


def _item(table: Any, vector: str, index: int) -> Any:
    if not 0 <= index < getattr(table, f"{vector}Length")():
        raise IndexError(index)
    return getattr(table, vector)(index)


def _array(table: Any, vector: str) -> NDArray[Any]:
    present = table is not None and getattr(table, f"{vector}Length")()
    return getattr(table, f"{vector}AsNumpy")() if present else np.empty(0, np.uint8)


def _integers(table: Any, vector: str, limit: int = _MAX_OPERANDS) -> list[int]:
    values = _array(table, vector)
    if len(values) > limit:
        raise ValueError(vector)
    return list(values.tolist())


def _text(raw: bytes | None) -> str:
    return (raw or b"")[:200].decode(errors="replace")


def _kind(code: Any) -> str:
    # The schema says to take the larger of the two fields. `BuiltinCode()` prefers the older one, which
    # LiteRT's quantiser leaves at 0.
    number = max(
        code.DeprecatedBuiltinCode(), code._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, number_types.Int32Flags)
    )
    name = _OPERATOR_NAMES.get(number, f"number {number}")
    return _text(code.CustomCode()) if name == "CUSTOM" else name


def _buffer(data: bytes, model: Any, index: int) -> memoryview:
    buffer = _item(model, "Buffers", index)
    # Recent converters may put the bytes after the flatbuffer.
    if buffer.Offset() > 1:
        return memoryview(data)[buffer.Offset() : buffer.Offset() + buffer.Size()]
    return _array(buffer, "Data").data


def _tensor(data: bytes, model: Any, table: Any) -> Tensor:
    name, shape = _text(table.Name()), tuple(_integers(table, "Shape", MAX_RANK))
    type_name = _TYPE_NAMES.get(table.Type(), "unknown")
    require(type_name in _TYPES, f"tensor {name!r} has the type {type_name}, which is not supported")
    require(table.Sparsity() is None, f"tensor {name!r} is sparse, which is not supported")
    dtype, stored = np.dtype(_TYPES[type_name]), _buffer(data, model, table.Buffer())
    values = None
    if stored.nbytes:
        require(
            min(shape, default=1) > 0 and stored.nbytes == math.prod(shape) * dtype.itemsize,
            f"tensor {name!r} takes {math.prod(shape):,} weights, "
            f"but has {stored.nbytes // dtype.itemsize:,}",
        )
        values = np.frombuffer(stored, dtype).reshape(shape)
    quantisation = table.Quantization() if dtype.kind in "iu" else None
    scales, zero_points = _array(quantisation, "Scale"), _array(quantisation, "ZeroPoint")
    # Some converters give a bias the axis of its kernel.
    axis = quantisation.QuantizedDimension() if quantisation and len(shape) > 1 else 0
    require(
        len(zero_points) == len(scales)
        and (len(scales) <= 1 or (axis >= 0 and (len(scales),) == shape[axis : axis + 1]))
        and ((scales >= 0) & (scales < np.inf)).all(),
        f"tensor {name!r} has scales and zero points that do not fit it",
    )
    return Tensor(name, shape, dtype, values, scales, zero_points, axis)


def _options(operator: Any) -> dict[str, Any]:
    table, kind = operator.BuiltinOptions(), _OPTION_TABLES.get(operator.BuiltinOptionsType(), "NONE")
    if table is None or not hasattr(tflite, kind):
        return {}
    options = getattr(tflite, kind)()
    options.Init(table.Bytes, table.Pos)
    return {name: getattr(options, name)() for name in _BUILTIN_OPTIONS.split() if hasattr(options, name)}


def _post_process_options(operator: Any) -> dict[str, Any]:
    given = flexbuffers.GetRoot(_array(operator, "CustomOptions").tobytes()).AsMap
    options = {}
    for reader, names in _POST_PROCESS_OPTIONS.items():
        for name in names.split():
            with suppress(KeyError):
                options[name] = getattr(given[name], reader)
    return options
