"""Plans how a batch's pixels reach the GPU: in place, or else as a copy of the rows that are sampled."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.core.colour import BT601, YuvMatrix
from yolo_trt_ros.core.frame import Array, Crop, Encoding, Frame, View, array_layout
from yolo_trt_ros.core.model import InputRecipe
from yolo_trt_ros.plugins import structs
from yolo_trt_ros.plugins.pixels import Indices, rows_read, sample_divisor
from yolo_trt_ros.plugins.preprocess import place, taps
from yolo_trt_ros.util.cuda.memory import DeviceRows, pinned_address

# How the GPU gets at a frame: by a copy, or in place.
Access = Literal["copy", "pinned", "device"]


class Geometry(NamedTuple):
    """All of a frame and its views but the pixels. `shape` is that of its bytes, with the rows first."""

    shape: tuple[int, ...]
    access: Access
    crops: tuple[Crop, ...]
    width: int
    height: int
    encoding: Encoding
    big_endian: bool = False
    bit_depth: int | None = None
    yuv_matrix: YuvMatrix = BT601
    chroma_row: int = 0

    @property
    def step(self) -> int:
        return math.prod(self.shape[1:])


# Each frame's pixels (an array to copy from, or an address) and geometry, and what keeps those allocated.
Batch = tuple[Sequence[Any], Sequence[Geometry], object]


class FramePlan(NamedTuple):
    """The rows to copy, where each row of the frame then is, and the views' slots without their addresses."""

    rows: Indices
    row_map: NDArray[np.int32]
    slots: NDArray[Any]


def batch_of_views(views: Sequence[View], gpu_id: int) -> Batch:
    """Groups views of one frame that follow each other, which then share its upload."""
    pixels: list[Any] = []
    geometries: list[Geometry] = []
    previous = None
    for frame, crop in views:
        if frame is previous:
            geometries[-1] = geometries[-1]._replace(crops=(*geometries[-1].crops, crop))
            continue
        previous, memory = frame, frame.memory
        access, address = _access(memory, gpu_id)
        pixels.append(address or frame.rows)
        geometries.append(
            Geometry(
                memory.shape,
                access,
                (crop,),
                frame.width,
                frame.height,
                frame.encoding,
                frame.big_endian,
                frame.bit_depth,
                frame.yuv_matrix,
                frame.chroma_row or frame.height,
            )
        )
    return pixels, geometries, views


def batch_of_array(array: Array, gpu_id: int) -> Batch:
    """Makes a batch of one whole 8-bit array, if it can without the `Frame` that would take 0.1 ms."""
    access, address = _access(array, gpu_id)
    geometry = _packed_geometry(array.shape, array.strides, array.dtype, access)
    if geometry and (address or type(array) is np.ndarray):
        return (address or array,), (geometry,), array
    return batch_of_views([View.whole(Frame.from_array(array))], gpu_id)


def _access(memory: Array | DeviceRows, gpu_id: int) -> tuple[Access, int]:
    """Tells how the GPU gets at the memory, and its address if that is in place."""
    if isinstance(memory, np.ndarray):
        address = pinned_address(memory)
        return "pinned" if address else "copy", address
    return ("device", memory.address) if memory.gpu_id == gpu_id else ("copy", 0)


@lru_cache(maxsize=256)
def _packed_geometry(
    shape: tuple[int, ...], strides: tuple[int, ...] | None, dtype: Any, access: Access
) -> Geometry | None:
    """Returns the geometry of an array, or None if its bytes are not side by side and in order."""
    width, height, step, encoding = array_layout(shape, dtype, None)
    if strides and strides != (step, encoding.samples, 1)[: len(shape)]:
        return None
    return Geometry(shape, access, (Crop(0, 0, width, height),), width, height, encoding)


@lru_cache(maxsize=256)
def plan_frame(geometry: Geometry, recipe: InputRecipe) -> FramePlan:
    slots = np.zeros(len(geometry.crops), structs.SLOT)
    slots["sample_divisor"] = sample_divisor(geometry.bit_depth)
    for name in ("step", "width", "height", "big_endian", "yuv_matrix", "chroma_row"):
        slots[name] = getattr(geometry, name)
    for name, value in geometry.encoding._asdict().items():
        slots[name] = value
    sampled: list[Indices] = []
    for slot, crop in zip(slots, geometry.crops, strict=True):
        placed = place(crop, recipe)
        slot["crop"], slot["placed"], slot["ratio"] = crop, placed[:4], placed[4:]
        sampled += taps(crop.y, crop.height, placed.height)[:2]
    if geometry.access != "copy":
        return FramePlan(np.empty(0, np.intp), np.empty(0, np.int32), slots)
    rows = rows_read(geometry.encoding, geometry.height, geometry.chroma_row, np.concatenate(sampled))
    row_map = np.zeros(geometry.shape[0], np.int32)
    row_map[rows] = np.arange(len(rows))
    return FramePlan(rows, row_map, slots)
