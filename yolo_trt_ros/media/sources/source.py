"""The base class of all frame sources, and the samples that they yield."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from yolo_trt_ros.core.frame import Frame
from yolo_trt_ros.media.stamps import NANOSECONDS
from yolo_trt_ros.util.errors import FrameError


@dataclass(slots=True)
class SampleHeader:
    """A frame's name, stamps and frame_id.

    `name` is an image's path within its folder, a bag message's stamp, or `frame_000012` in a video.
    `stamp_ns` is the header's stamp, and `log_time_ns` the time of recording.
    """

    name: str
    stamp_ns: int
    log_time_ns: int
    frame_id: str


class FrameKey(NamedTuple):
    """Finds a frame in its source again. `repeat` counts the readable ones before it that share the rest."""

    name: str
    log_time_ns: int
    repeat: int


@dataclass(slots=True)
class Sample(SampleHeader):
    """A frame that is not yet decoded, so that skipping it costs little. `decode` may raise FrameError."""

    decode: Callable[[], Frame]
    stored: Callable[[], bytes] | None = None  # Reads the image file that `decode` decodes, if there is one.

    def header(self) -> SampleHeader:
        """Returns the header alone, which does not keep the frame's data in memory."""
        return SampleHeader(self.name, self.stamp_ns, self.log_time_ns, self.frame_id)


class Source(ABC):
    """A sequence of samples that can be read more than once.

    `count` is how many samples to expect, if known. Reading adds any damage that it finds to `warnings`.
    """

    def __init__(self, path: Path, count: int | None, topic: str | None = None) -> None:
        self.path = path
        self.count = count
        self.topic = topic
        self.files = [path]
        self.warnings: list[str] = []

    @abstractmethod
    def __iter__(self) -> Iterator[Sample]: ...

    def samples_at(self, log_times: Collection[int]) -> Iterator[Sample]:
        """Yields only the samples at these log times, in order, reading no more than it must."""
        last = max(log_times, default=-1)
        for sample in takewhile(lambda sample: sample.log_time_ns <= last, self):
            if sample.log_time_ns in log_times:
                yield sample


def fail(error: FrameError) -> Frame:
    """Serves as the `decode` of a sample that has no frame."""
    raise error


def stamp_name(stamp_ns: int) -> str:
    seconds, nanoseconds = divmod(stamp_ns, NANOSECONDS)
    return f"{seconds}.{nanoseconds:09}"


def position_name(position: int) -> str:
    return f"frame_{position:06}"
