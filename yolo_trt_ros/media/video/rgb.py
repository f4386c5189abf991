"""Converts a camera's frames to RGB at its pace, with FFmpeg's swscale, which runs without the GIL."""

from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.core.colour import yuv_matrix
from yolo_trt_ros.core.frame import ENCODINGS, Frame, Layout
from yolo_trt_ros.media.drawing import to_picture
from yolo_trt_ros.media.video.pictures import EXACT_COLOURS, FULL_RANGE, LIMITED_RANGE, ONE_PLANE, STANDARDS
from yolo_trt_ros.media.video.pyav import pyav

_FORMATS = {ENCODINGS[encoding]: name for name, encoding in ONE_PLANE.items() if encoding != "mono16"}
_FORMATS |= {ENCODINGS[name]: name for name in ("nv12", "nv21")}
_COLOURS = {
    yuv_matrix(standard, colour_range == FULL_RANGE): (colour_space, colour_range)
    for colour_space, standard in STANDARDS.items()
    for colour_range in (LIMITED_RANGE, FULL_RANGE)
}
_NEAREST = 0x10  # SWS_POINT, as the model takes chroma.


class RgbConverter:
    """Keeps FFmpeg's tables from frame to frame. One thread at a time may use it."""

    def __init__(self) -> None:
        self._has_pyav = find_spec("av") is not None  # A raw camera needs no video extra.
        self._layout: tuple[object, ...] = ()
        self._picture: Any = None

    def convert(self, frame: Frame) -> NDArray[np.uint8]:
        """Returns [height, width, 3], which holds until the next call. Its rows may be padded."""
        kind, width, height = frame.encoding, frame.width, frame.height
        name, colours = _FORMATS.get(kind), _COLOURS.get(frame.yuv_matrix)
        if not (self._has_pyav and name and colours) or (width | height) & 1:
            return np.asarray(to_picture(frame))
        if self._layout != (layout := (width, height, name, colours)):
            self._layout, self._picture = layout, pyav().VideoFrame(width, height, name)
            self._picture.colorspace, self._picture.color_range = colours
            if kind.layout < Layout.YUV422:
                self._picture.color_range = FULL_RANGE
        picture, row_bytes = self._picture, width * kind.samples
        for plane, top in zip(picture.planes, (0, frame.chroma_row or height), strict=False):
            rows = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)
            rows[:, :row_bytes] = frame.rows[top : top + plane.height, :row_bytes]
        rgb: NDArray[np.uint8] = picture.reformat(
            format="rgb24",
            src_color_range=picture.color_range,
            interpolation=_NEAREST | EXACT_COLOURS,
            threads=1,
        ).to_ndarray()
        return rgb
