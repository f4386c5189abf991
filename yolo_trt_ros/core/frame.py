"""A camera frame as it lies in memory, in any of ROS's image encodings."""

from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.core.colour import BT601, YuvMatrix
from yolo_trt_ros.util.cuda.dlpack import Exported, import_array
from yolo_trt_ros.util.cuda.memory import DeviceRows
from yolo_trt_ros.util.errors import FrameError

MAX_PIXELS = 1 << 27
MAX_SIDE = 1 << 15


class Layout(IntEnum):
    PACKED = 0  # offsets: the red, green and blue samples of a pixel
    BAYER = 1  # offsets: the column and row of red in a 2x2 block
    YUV422 = 2  # offsets: the first Y, U and V among a pixel pair's four bytes
    YUV420 = 3  # offsets: unused, then U and V in a pair of the plane below the Y plane


class Encoding(NamedTuple):
    layout: Layout
    samples: int
    sample_bytes: int
    offsets: tuple[int, int, int]


_PACKED = {
    "rgb": (3, (0, 1, 2)),
    "bgr": (3, (2, 1, 0)),
    "rgba": (4, (0, 1, 2)),
    "bgra": (4, (2, 1, 0)),
    "mono": (1, (0, 0, 0)),
}
_BAYER = {"rggb": (0, 0, 0), "grbg": (1, 0, 0), "gbrg": (0, 1, 0), "bggr": (1, 1, 0)}

ENCODINGS = {
    "uyvy": Encoding(Layout.YUV422, 2, 1, (1, 0, 2)),
    "yuyv": Encoding(Layout.YUV422, 2, 1, (0, 1, 3)),
    "nv12": Encoding(Layout.YUV420, 1, 1, (0, 0, 1)),
    "nv21": Encoding(Layout.YUV420, 1, 1, (0, 1, 0)),
}
for _size in (1, 2):
    ENCODINGS |= {f"{n}{8 * _size}": Encoding(Layout.PACKED, k, _size, at) for n, (k, at) in _PACKED.items()}
    ENCODINGS |= {f"bayer_{n}{8 * _size}": Encoding(Layout.BAYER, 1, _size, at) for n, at in _BAYER.items()}
# 16UC1 is left out: it is depth, and a detector on it would find nothing without saying why.
_ALIASES = {"yuv422": "uyvy", "yuv422_yuy2": "yuyv", "8uc1": "mono8", "8uc3": "bgr8", "8uc4": "bgra8"}
_ALIASES |= {"16uc3": "bgr16", "16uc4": "bgra16"}
ENCODINGS |= {alias: ENCODINGS[name] for alias, name in _ALIASES.items()}

# NumPy's on the host, or another library's on a GPU.
Array = NDArray[Any] | Exported

_ARRAY_ENCODINGS = {1: "mono", 3: "bgr", 4: "bgra"}


def check_size(width: int, height: int) -> None:
    if width <= 0 or height <= 0:
        raise FrameError(f"The frame is empty ({width}x{height}). Check the camera's driver.")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise FrameError(
            f"The frame is {width}x{height}; the limit is {MAX_PIXELS:,} pixels and {MAX_SIDE:,} a side. "
            "Scale it down."
        )


def _encoding(name: str) -> Encoding:
    encoding = ENCODINGS.get(name.lower())
    if encoding is None:
        raise FrameError(
            f"The encoding {name!r} is not supported. Use one of: {', '.join(sorted(ENCODINGS))}."
        )
    return encoding


@lru_cache(maxsize=256)
def _checked_layout(width: int, height: int, step: int, encoding: str) -> tuple[Encoding, int]:
    """Checks that a frame of this shape can exist. Returns its encoding, and its number of rows in memory."""
    check_size(width, height)
    kind = _encoding(encoding)
    if kind.layout == Layout.BAYER and min(width, height) < 3:
        raise FrameError(f"A Bayer frame must be at least 3x3, not {width}x{height}.")
    subsampled_rows = kind.layout == Layout.YUV420
    if kind.layout >= Layout.YUV422 and (width % 2 or (subsampled_rows and height % 2)):
        raise FrameError(f"A {encoding} frame cannot have the odd size {width}x{height}. Check the driver.")
    row_bytes = width * kind.samples * kind.sample_bytes
    if step < row_bytes:
        raise FrameError(
            f"The step is {step} bytes, but a row of {width} {encoding} pixels takes {row_bytes}. "
            "Check the driver's step and encoding."
        )
    return kind, height * 3 // 2 if subsampled_rows else height


@lru_cache(maxsize=256)
def array_layout(shape: tuple[int, ...], dtype: Any, encoding: str | None) -> tuple[int, int, int, Encoding]:
    """Checks that an array can be a frame. Returns the width, the height, a row's bytes and the encoding."""
    channels, name = shape[2] if len(shape) == 3 else 1, getattr(dtype, "name", dtype)
    sample_bytes = {"uint8": 1, "uint16": 2}.get(name)
    if (
        len(shape) not in (2, 3)
        or not sample_bytes
        or (encoding is None and channels not in _ARRAY_ENCODINGS)
    ):
        raise FrameError(
            "A frame must be a uint8 or uint16 array of [height, width] or [height, width, 3 or 4], "
            f"not {name} {list(shape)}."
        )
    encoding = encoding or f"{_ARRAY_ENCODINGS[channels]}{8 * sample_bytes}"
    kind = _encoding(encoding)
    if (kind.samples, kind.sample_bytes) != (channels, sample_bytes):
        raise FrameError(f"An array of {name} {list(shape)} cannot hold {encoding}.")
    width, height = shape[1], shape[0] * 2 // 3 if kind.layout == Layout.YUV420 else shape[0]
    row_bytes = width * channels * sample_bytes
    _checked_layout(width, height, row_bytes, encoding)
    return width, height, row_bytes, kind


@dataclass(eq=False, slots=True)
class Frame:
    """An image in pageable, pinned or device memory, which must not change while it is in use.

    `memory` is a contiguous [rows, step] view of the bytes. `bit_depth` is how many low bits of a 16-bit
    sample are used; None counts as all. YUV 4:2:0 has its chroma from `chroma_row` on, or else from `height`.
    """

    memory: NDArray[np.uint8] | DeviceRows
    width: int
    height: int
    encoding: Encoding
    big_endian: bool = False
    bit_depth: int | None = None
    yuv_matrix: YuvMatrix = BT601
    chroma_row: int | None = None
    is_file: bool = False  # Unlike a camera's frames, the files of one folder may differ in depth.
    _downloaded: NDArray[np.uint8] | None = None

    @property
    def rows(self) -> NDArray[np.uint8]:
        """The bytes on the host. Those of a frame in device memory are downloaded on first use."""
        if not isinstance(self.memory, DeviceRows):
            return self.memory
        if self._downloaded is None:
            self._downloaded = self.memory.download()
        return self._downloaded

    @classmethod
    def from_buffer(
        cls, data: Any, width: int, height: int, step: int, encoding: str, big_endian: bool = False
    ) -> "Frame":
        """Makes a frame from the fields of a sensor_msgs/Image, without a copy."""
        kind, row_count = _checked_layout(width, height, step, encoding)
        flat = np.frombuffer(data, np.uint8)
        if len(flat) < row_count * step:
            raise FrameError(
                f"The frame has {len(flat):,} bytes, but {width}x{height} {encoding} with step {step} takes "
                f"{row_count * step:,}. Check the driver's size and encoding."
            )
        return cls(np.ndarray((row_count, step), np.uint8, flat), width, height, kind, bool(big_endian))

    @classmethod
    def from_array(cls, array: Any, encoding: str | None = None) -> "Frame":
        """Makes a frame from an array as OpenCV holds it: BGR, BGRA or grey, unless `encoding` differs.

        The array is NumPy's, or one that has DLPack, such as PyTorch's or CuPy's, which may be on a GPU.
        """
        array = as_array(array)
        if isinstance(array, Exported):
            return cls._from_device(array, encoding)
        width, height, step, kind = array_layout(array.shape, array.dtype, encoding)
        rows = array.ravel()  # A copy only if the array is not contiguous.
        if kind.sample_bytes == 1:
            return cls(rows.reshape(-1, step), width, height, kind)
        return cls(rows.view(np.uint8).reshape(-1, step), width, height, kind, array.dtype.byteorder == ">")

    @classmethod
    def _from_device(cls, array: Exported, encoding: str | None) -> "Frame":
        width, height, row_bytes, kind = array_layout(array.shape, array.dtype, encoding)
        packed = (width * kind.samples, kind.samples, 1)
        # The stride of an axis with one item means nothing.
        strides = [
            stride if size > 1 else usual
            for stride, size, usual in zip(array.strides or packed, array.shape, packed, strict=False)
        ]
        if strides[0] < packed[0] or strides[1:] != list(packed[1 : len(strides)]):
            raise FrameError(
                "The pixels of a row must lie side by side in the GPU's memory. "
                "Give a copy made by tensor.contiguous() or cupy.ascontiguousarray(array)."
            )
        shape = array.shape[0], strides[0] * kind.sample_bytes
        return cls(
            DeviceRows(array.address, shape, row_bytes, array.gpu_id, array.owner), width, height, kind
        )


def as_array(array: Any) -> Array:
    """Views any library's array, without a copy."""
    if isinstance(array, (np.ndarray, Exported)):
        return array
    if not hasattr(array, "__dlpack__"):
        raise FrameError(
            f"A frame must be a NumPy array, or PyTorch's or CuPy's, not {type(array).__name__}. "
            "Was the image read?"
        )
    try:
        return import_array(array)
    except (BufferError, RuntimeError) as error:
        raise FrameError(f"The array cannot be read in place ({error}). Give a NumPy copy of it.") from error


class Crop(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class View(NamedTuple):
    """The part of a frame that becomes one input of the network."""

    frame: Frame
    crop: Crop

    @classmethod
    def whole(cls, frame: Frame) -> "View":
        return cls(frame, Crop(0, 0, frame.width, frame.height))
