"""What every source gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from yolo_trt_ros.frame import Frame

NANOSECONDS = 10**9
NOMINAL_FRAME_RATE = 30


@dataclass(slots=True)
class Sample:
    """One frame, not yet decoded, so that skipping it costs little. `decode` may raise FrameError.

    `name` is an image's path within its folder, a bag message's stamp, or `frame_000012` in a video.
    `stamp_ns` is the header's stamp, and `log_time_ns` the time of recording.
    """

    name: str
    stamp_ns: int
    log_time_ns: int
    frame_id: str
    decode: Callable[[], Frame]


class Source(ABC):
    """`count` is how many samples to expect, if known. Reading adds to `warnings` what it found amiss."""

    def __init__(self, path: Path, count: int | None, topic: str | None = None) -> None:
        self.path = path
        self.count = count
        self.topic = topic
        self.warnings: list[str] = []

    @abstractmethod
    def __iter__(self) -> Iterator[Sample]: ...


def stamp_name(stamp_ns: int) -> str:
    seconds, nanoseconds = divmod(stamp_ns, NANOSECONDS)
    return f"{seconds}.{nanoseconds:09}"


def position_name(position: int) -> str:
    return f"frame_{position:06}"
