"""Decodes and stamps the pictures of a network stream as they arrive."""

import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from yolo_trt_ros.media.cameras.packets import PacketDecoder
from yolo_trt_ros.media.cameras.reader import Capture, Captures, Reader
from yolo_trt_ros.media.cameras.stream_clock import StreamClock
from yolo_trt_ros.util.errors import FrameError


class CodedPicture(NamedTuple):
    """A picture's av.Packet or bytes, its time on the stream's clock, and when it began to arrive."""

    data: Any
    pts_ns: int | None
    begun_ns: int


def live_captures(
    reader: Reader, decoder: PacketDecoder, clock: StreamClock, pictures: Iterable[CodedPicture | None]
) -> Captures:
    """Yields the captures of a stream's pictures, among which None stands for a loss."""
    video, asked = decoder.video, time.monotonic_ns()
    for picture in pictures:
        if picture is None:
            reader.lost += not (video and video.waiting)
            images = decoder.skip_to_key_frame("a packet was lost")
        elif picture.pts_ns is not None and clock.observe(
            picture.pts_ns, asked, picture.begun_ns, time.monotonic_ns()
        ):
            reader.lost += 1
            decoder.skip_to_key_frame("decoding fell behind the stream")
            images = []
        else:
            images = decoder.decode(picture.data, picture.pts_ns)
        for shown_ns, image in images:
            if isinstance(image, FrameError):
                yield image
            # What was buffered while the stream was opened is old.
            elif shown_ns is not None and clock.caught_up:
                yield Capture(image, clock.time_of(shown_ns))
        clock.has_b_frames = bool(video and video.has_b_frames)
        asked = time.monotonic_ns()
