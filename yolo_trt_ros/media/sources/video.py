"""Reads a video file as a source of frames."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from yolo_trt_ros.media.sources.source import Sample, Source, fail, position_name
from yolo_trt_ros.media.stamps import NANOSECONDS, NOMINAL_FRAME_RATE
from yolo_trt_ros.media.video.files import open_video
from yolo_trt_ros.media.video.pictures import upright_frame
from yolo_trt_ros.media.video.pyav import pyav
from yolo_trt_ros.util.errors import FrameError

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".flv"}
    | {".h264", ".h265", ".hevc"}
)
# Some containers only estimate their length.
_COMPLETE_SHARE = 0.98
_MICROSECONDS = 10**6
_DAMAGED = "The video is damaged here, up to its next key frame."


class VideoSource(Source):
    """Numbers the pictures from 0 as they are shown, and stamps them with their time from the start."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, None)
        with open_video(path) as (container, stream):
            self.count = stream.frames or _estimated_count(container, stream) or None

    def __iter__(self) -> Iterator[Sample]:
        count, stamp = 0, -1
        with open_video(self.path) as (container, stream):
            start, tick = stream.start_time or 0, float(stream.time_base) * NANOSECONDS
            for picture, is_damaged in _pictures(container, stream):
                shown_at = 0 if picture.pts is None else round((picture.pts - start) * tick)
                stamp = shown_at if shown_at > stamp else stamp + NANOSECONDS // NOMINAL_FRAME_RATE
                decode = (
                    partial(fail, FrameError(_DAMAGED)) if is_damaged else partial(upright_frame, picture)
                )
                yield Sample(position_name(count), stamp, stamp, "video", decode)
                count += 1
        if self.count and count + 1 < self.count * _COMPLETE_SHARE:
            self.warnings[:] = [f"{self.path} is cut short: {count} of its {self.count} frames were read."]


def _estimated_count(container: Any, stream: Any) -> int:
    seconds = (container.duration or 0) / _MICROSECONDS
    if stream.duration:  # The sound may last longer.
        seconds = stream.duration * float(stream.time_base)
    return max(round(seconds * float(stream.average_rate or 0)), 0)


def _pictures(container: Any, stream: Any) -> Iterator[tuple[Any, bool]]:
    """Yields each picture, and whether it or one since the last key frame is damaged."""
    decoder, is_damaged, has_begun = stream.codec_context, False, False
    decoder.thread_type = "AUTO"
    last_key = key_before_error = None
    for packet in _packets(container, stream):
        if packet is not None and packet.is_keyframe:
            last_key = packet.pts
        try:
            pictures = decoder.decode(packet)
        except pyav().FFmpegError:
            if has_begun:  # A recording may begin between key frames.
                is_damaged, key_before_error = True, last_key
            continue
        for picture in pictures:
            # Pictures come out late, so this key frame may be from before the error.
            is_fresh = picture.key_frame and (key_before_error is None or picture.pts != key_before_error)
            is_damaged, has_begun = picture.is_corrupt or (is_damaged and not is_fresh), True
            yield picture, is_damaged


def _packets(container: Any, stream: Any) -> Iterator[Any]:
    """Yields the packets that can be read, then the None that makes a decoder give its last pictures."""
    with suppress(pyav().FFmpegError):
        yield from (packet for packet in container.demux(stream) if packet.size)
    yield None
