"""Reads where another library's array lies in a GPU's memory, through DLPack."""

import ctypes
import struct
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

_ON_GPU = (2, 13)  # kDLCUDA and kDLCUDAManaged
_DEFAULT_STREAM = 1
# DLPackExchangeAPI: the major and minor version, four pointers, and then the two functions that we call.
_EXCHANGE_TABLE = struct.Struct("II4PPP")
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Exported(NamedTuple):
    """An array in a GPU's memory, which `owner` keeps allocated. Strides count items; None is row-major."""

    address: int
    dtype: str
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    gpu_id: int
    owner: object


def import_array(array: Any) -> Exported | np.ndarray[Any, Any]:
    """Views a DLPack array, as a NumPy array if it is on the host.

    For one on a GPU, its library makes CUDA's default stream wait for the work that fills it.
    """
    kind: Any = type(array)
    describe = _quick_describer(kind)
    if describe and (tensor := describe(array)):
        return _exported(tensor, array)
    if array.__dlpack_device__()[0] not in _ON_GPU:
        return np.from_dlpack(array)
    capsule = array.__dlpack__(stream=_DEFAULT_STREAM)
    return _exported(_DLTensor.from_address(_capsule_pointer(capsule, b"dltensor")), capsule)


@cache
def _quick_describer(kind: Any) -> Callable[[Any], _DLTensor | None] | None:
    """Wraps a library's table of C functions, since PyTorch's `__dlpack__` takes as long as an engine runs.

    The function returns the DLTensor of an array that is on a GPU and is being filled on the default stream.
    """
    if not hasattr(kind, "__dlpack_c_exchange_api__"):
        return None
    table = _capsule_pointer(kind.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
    major, *_, view_address, stream_address = _EXCHANGE_TABLE.unpack(
        ctypes.string_at(table, _EXCHANGE_TABLE.size)
    )
    if major != 1 or not view_address:
        return None
    view = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(_DLTensor))(view_address)
    current_stream = ctypes.PYFUNCTYPE(
        ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_void_p)
    )(stream_address)

    def describe(array: Any) -> _DLTensor | None:
        view(array, tensor := _DLTensor())
        if tensor.device_type not in _ON_GPU:
            return None
        current_stream(tensor.device_type, tensor.device_id, stream := ctypes.c_void_p())
        return None if stream else tensor

    return describe


def _exported(tensor: _DLTensor, owner: object) -> Exported:
    rank, bits, strides = tensor.ndim, tensor.bits, tensor.strides
    return Exported(
        tensor.data + tensor.byte_offset,
        f"{_KINDS.get(tensor.code, 'other')}{bits}",
        bits // 8,
        tuple(tensor.shape[:rank]),
        tuple(strides[:rank]) if strides else None,
        tensor.device_id,
        owner,
    )
