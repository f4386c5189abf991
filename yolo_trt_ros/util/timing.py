"""Times work on frames as a camera would deliver them: never from the processor's caches."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle, islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")

_ROTATING_BYTES = 384 << 20
_FRAME_COUNTS = (2, 512)
_WARM_UP_SHARE = 0.15


def rotating_copies(image: NDArray[Any]) -> list[NDArray[Any]]:
    """Makes copies that together take more memory than caches hold: 65 of a 1080p frame."""
    return [image.copy() for _ in range(np.clip(math.ceil(_ROTATING_BYTES / image.nbytes), *_FRAME_COUNTS))]


class Timing(NamedTuple):
    """The time of each call, and the whole process's CPU time for one, pauses and other threads included."""

    milliseconds: NDArray[np.float64]
    cpu_milliseconds: float


def time_calls(work: Callable[[T], object], inputs: Iterable[T], seconds: float, period: float = 0) -> Timing:
    """Times calls after a warm-up: one each `period` seconds, as a camera's frames come, or back to back."""
    turns = cycle(inputs)
    for duration in (_WARM_UP_SHARE * seconds, seconds):
        times: list[float] = []
        start, cpu_start = time.perf_counter(), time.process_time()
        deadline = start + duration
        for item in turns:
            if period:
                time.sleep(max(0, start + period - time.perf_counter()))
            start = time.perf_counter()
            work(item)
            end = time.perf_counter()
            times.append(end - start)
            if end > deadline:
                break
    return Timing(1e3 * np.array(times), 1e3 * (time.process_time() - cpu_start) / len(times))


def frames_per_second(
    stream: Callable[[Any], Any], inputs: Sequence[Any], seconds: float, batch: int = 1
) -> float:
    """Measures the rate of a function that maps a stream of inputs to a stream of results."""
    results = stream(cycle(inputs))
    times = time_calls(lambda _: list(islice(results, batch)), [None], seconds).milliseconds
    return float(1e3 * batch / times.mean())
