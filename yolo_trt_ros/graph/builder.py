"""Writes an ONNX graph node by node, for the formats that are not ONNX."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

OPSET = 17
IR_VERSION = 8
BATCH = "batch"

Floats = NDArray[np.float32]


class Value(NamedTuple):
    """A tensor of the graph, and its shape without the batch."""

    name: str
    shape: tuple[int, ...]


class GraphBuilder:
    """Callers give each output's shape: they know it, and need it for their own error messages."""

    def __init__(self, width: int, height: int) -> None:
        # Filled in place: `helper.make_model` would copy every weight twice more.
        self._model = onnx.ModelProto(ir_version=IR_VERSION, opset_import=[helper.make_opsetid("", OPSET)])
        self._graph = self._model.graph
        self._graph.name = "network"
        self.input = Value("images", (3, height, width))
        self._graph.input.append(_describe(self.input))

    def constant(self, array: NDArray[Any] | Sequence[int] | float) -> str:
        """Adds an initializer: float32 for floats, int64 for Python integers."""
        values = np.asarray(array)
        if values.dtype.kind == "f":
            values = values.astype(np.float32, copy=False)
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def node(self, op: str, inputs: Sequence[Value | str], shape: Sequence[int], **attributes: Any) -> Value:
        """Adds a node with one output."""
        name = f"{op}_{len(self._graph.node)}"
        names = [item.name if isinstance(item, Value) else item for item in inputs]
        self._graph.node.append(helper.make_node(op, names, [name], name, **attributes))
        return Value(name, tuple(int(size) for size in shape))

    def reshape(self, source: Value, shape: Sequence[int]) -> Value:
        return self.node("Reshape", [source, self.constant([0, *shape])], shape)

    def transpose(self, source: Value, order: Sequence[int]) -> Value:
        """`order` does not count the batch."""
        shape = [source.shape[axis] for axis in order]
        return self.node("Transpose", [source], shape, perm=[0, *(axis + 1 for axis in order)])

    def finish(self, outputs: Sequence[Value]) -> onnx.ModelProto:
        self._graph.output.extend(_describe(value) for value in dict.fromkeys(outputs))
        return self._model


def _describe(value: Value) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(value.name, onnx.TensorProto.FLOAT, [BATCH, *value.shape])
