"""Encodes pictures as H.264 in an MP4 file, each at its own time."""

from fractions import Fraction
from typing import Any, BinaryIO

from PIL import Image, ImageOps

from yolo_trt_ros.media.stamps import NANOSECONDS, NOMINAL_FRAME_RATE
from yolo_trt_ros.media.video.pictures import LIMITED_RANGE
from yolo_trt_ros.media.video.pyav import pyav
from yolo_trt_ros.util.errors import UserError

_TICKS_PER_SECOND = 90_000
# Any other step between two stamps is a clock that stood still or jumped.
_STEP_RANGE_NS = NANOSECONDS // 10_000, 10 * NANOSECONDS
_BT601 = 6  # The AVColorSpace that FFmpeg converts RGB to.


class VideoWriter:
    """Writes a video of the first picture's size. Pictures of another size are fitted into it."""

    def __init__(self, file: BinaryIO, comment: str) -> None:
        self._container = pyav().open(file, "w", format="mp4")
        self._container.metadata["comment"] = comment
        self._stream: Any = None
        self._size_wh = 0, 0
        self._last_stamp_ns = self._shown_at_ns = 0
        self._step_ns = NANOSECONDS // NOMINAL_FRAME_RATE

    def write(self, picture: Image.Image, stamp_ns: int) -> None:
        if self._stream is None:
            self._start(*picture.size)
        else:
            if _STEP_RANGE_NS[0] <= stamp_ns - self._last_stamp_ns <= _STEP_RANGE_NS[1]:
                self._step_ns = stamp_ns - self._last_stamp_ns
            self._shown_at_ns += self._step_ns
        self._last_stamp_ns = stamp_ns
        if picture.size != self._size_wh:
            picture = ImageOps.pad(picture, self._size_wh)
        encoder = self._stream.codec_context
        if picture.size != (even := (encoder.width, encoder.height)):
            picture = picture.crop((0, 0, *even))
        frame = pyav().VideoFrame.from_image(picture)
        frame.pts, frame.time_base = _ticks(self._shown_at_ns), encoder.time_base
        self._encode(frame)

    def close(self) -> None:
        """Ends the video, which cannot be played before."""
        with self._container:
            if self._stream is not None:
                self._encode(None)

    def _start(self, width: int, height: int) -> None:
        self._size_wh = width, height
        # Without B-frames, the packets' order is the pictures', so that uneven steps keep their lengths.
        options = {"preset": "veryfast", "crf": "20", "bf": "0"}
        self._stream = self._container.add_stream("libx264", NOMINAL_FRAME_RATE, options)
        encoder = self._stream.codec_context
        encoder.width, encoder.height = width + width % 2, height + height % 2  # As 4:2:0 needs.
        encoder.pix_fmt, encoder.colorspace, encoder.color_range = "yuv420p", _BT601, LIMITED_RANGE
        encoder.time_base = self._stream.time_base = Fraction(1, _TICKS_PER_SECOND)

    def _encode(self, frame: Any) -> None:
        try:
            packets = self._stream.encode(frame)
        except pyav().FFmpegError as error:
            raise UserError(
                f"Frames of {self._size_wh[0]}x{self._size_wh[1]} cannot be encoded as H.264 "
                f"({error.strerror}). Save them as pictures, in a folder."
            ) from error
        for packet in packets:
            packet.duration = _ticks(self._step_ns)  # Only the last one's is used.
            self._container.mux(packet)


def _ticks(nanoseconds: int) -> int:
    return round(nanoseconds * _TICKS_PER_SECOND / NANOSECONDS)
