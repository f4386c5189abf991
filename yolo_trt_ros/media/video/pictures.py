"""Turns PyAV's decoded pictures into frames, with the stream's colour matrix and range."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.core.colour import Standard, yuv_matrix
from yolo_trt_ros.core.frame import ENCODINGS, Frame, check_size
from yolo_trt_ros.media.video.pyav import pyav
from yolo_trt_ros.util.cuda.memory import DeviceRows
from yolo_trt_ros.util.errors import FrameError

# By AVColorSpace. A stream that names no matrix (2) counts as BT.601, as in FFmpeg and OpenCV.
STANDARDS: dict[int, Standard] = {1: "bt709", 2: "bt601", 5: "bt601", 6: "bt601", 9: "bt2020"}
LIMITED_RANGE, FULL_RANGE = 1, 2  # As an AVColorRange.
_NV12 = ENCODINGS["nv12"]
ONE_PLANE = {"rgb24": "rgb8", "bgr24": "bgr8", "rgba": "rgba8", "bgra": "bgra8", "gray": "mono8"}
ONE_PLANE |= {"gray16le": "mono16", "yuyv422": "yuyv", "uyvy422": "uyvy"}
ONE_PLANE |= {name: name for name in ENCODINGS if name.startswith("bayer_") and name.endswith("8")}
# SWS_FULL_CHR_H_INT | SWS_ACCURATE_RND. FFmpeg's quick conversion darkens by a level or two.
EXACT_COLOURS = 0x2000 | 0x40000
_BILINEAR = 0x2


def picture_to_frame(picture: Any) -> Frame:
    """Makes a frame of any av.VideoFrame. It may raise FrameError.

    NVDEC's 8-bit 4:2:0 stays on the device. What no kernel reads (10 bits, 4:4:4, odd sizes) becomes BGR.
    """
    width, height, name = picture.width, picture.height, picture.format.name
    check_size(width, height)
    standard = STANDARDS.get(picture.colorspace)
    frame = None
    if standard and not (width | height) & 1:
        if name == "cuda":
            frame = _on_device(picture, width, height)
        elif name in ("yuv420p", "yuvj420p", "nv12"):
            frame = _as_nv12(picture, width, height)
    if frame is None:
        in_place = name in ONE_PLANE and picture.planes[0].line_size > 0
        if not in_place or (name.endswith("422") and (width & 1 or not standard)):
            picture, name = _converted(picture), "bgr24"
        plane = picture.planes[0]
        frame = Frame.from_buffer(plane, width, height, plane.line_size, ONE_PLANE[name])
    if standard:
        frame.yuv_matrix = yuv_matrix(standard, picture.color_range == FULL_RANGE or name == "yuvj420p")
    return frame


def upright_frame(picture: Any) -> Frame:
    """Makes a frame that is turned as a player would show it. Phones only note the turn in the file."""
    quarter_turns = round(picture.rotation / 90) % 4
    if not quarter_turns:
        return picture_to_frame(picture)
    return Frame.from_array(np.rot90(_converted(picture).to_ndarray(), quarter_turns))


def _on_device(picture: Any, width: int, height: int) -> Frame | None:
    """Views NV12 in place. FFmpeg has copied it out of NVDEC's surface, so holding it stalls no decoder."""
    planes = picture.planes
    if len(planes) != 2:
        return None
    luma, chroma = planes
    step, address = luma.line_size, luma.buffer_ptr
    chroma_row, rest = divmod(chroma.buffer_ptr - address, step)
    if rest or chroma_row < height or chroma.line_size != step or not _is_nv12(picture, luma, chroma):
        return None
    shape = chroma_row + height // 2, step
    memory = DeviceRows(address, shape, width, luma.__dlpack_device__()[1], picture)
    return Frame(memory, width, height, _NV12, chroma_row=chroma_row)


def _is_nv12(picture: Any, luma: Any, chroma: Any) -> bool:
    if hasattr(picture, "sw_format"):
        return bool(picture.sw_format.name == "nv12")
    return bool(luma.line_size < 2 * luma.width and chroma.height < luma.height)  # PyAV 17


def _as_nv12(picture: Any, width: int, height: int) -> Frame:
    luma, *chroma = map(_plane_rows, picture.planes)
    rows = np.empty((height * 3 // 2, width), np.uint8)
    rows[:height] = luma[:, :width]
    for offset, plane in enumerate(chroma):
        rows[height:, offset :: len(chroma)] = plane[:, : width // len(chroma)]
    return Frame(rows, width, height, _NV12)


def _plane_rows(plane: Any) -> NDArray[np.uint8]:
    rows = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)
    return rows if plane.line_size > 0 else rows[::-1]


def _converted(picture: Any) -> Any:
    try:
        return picture.reformat(
            format="bgr24",
            src_color_range=picture.color_range,
            interpolation=_BILINEAR | EXACT_COLOURS,
            threads=1,
        )
    except pyav().FFmpegError as error:
        raise FrameError(
            f"The video's {picture.format.name} pictures cannot be converted ({error.strerror}). "
            "Encode it as yuv420p."
        ) from error
