"""Decodes samples on several threads, in order and in bounded memory."""

import os
from collections import Counter, deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from typing import TypeVar

from yolo_trt_ros.core.frame import Frame
from yolo_trt_ros.media.sources.source import FrameKey, Sample, Source
from yolo_trt_ros.util.errors import FrameError

Decoded = tuple[Sample, Frame | FrameError]
_Item = TypeVar("_Item")

MAX_AHEAD = 64
_MAX_BYTES_AHEAD = 256 << 20
_MAX_THREADS = 10
# Handing work to a thread costs about as much as all else that is done with a frame.
_MAX_PER_TASK = 4


def decode_in_order(samples: Iterable[Sample]) -> Generator[Decoded, None, None]:
    """Yields each sample with its decoded frame, or with the error that decoding raised."""
    threads = min(usable_cores(), _MAX_THREADS)
    per_task, tasks_ahead = 1, 1  # until the size of a frame is known
    remaining = iter(samples)
    tasks: deque[Future[list[Decoded]]] = deque()
    with ThreadPoolExecutor(threads, "decode") as pool:
        while True:
            while len(tasks) < tasks_ahead and (group := list(islice(remaining, per_task))):
                tasks.append(pool.submit(_decode, group))
            if not tasks:
                return
            decoded = tasks.popleft().result()
            if isinstance(frame := decoded[-1][1], Frame):
                room = min(MAX_AHEAD, 2 + _MAX_BYTES_AHEAD // frame.memory.nbytes)
                per_task = max(1, min(_MAX_PER_TASK, room // threads))
                tasks_ahead = min(room // per_task, 2 * threads + 2)
            yield from decoded


def decode_again(source: Source, waiting: dict[FrameKey, _Item]) -> Iterator[tuple[_Item, Sample, Frame]]:
    """Moves items out of `waiting`, each with its sample and frame.

    Those whose frame the source no longer gives stay there.
    """
    if not waiting:
        return
    seen: Counter[tuple[str, int]] = Counter()
    with closing(decode_in_order(source.samples_at({key.log_time_ns for key in waiting}))) as decoded:
        for sample, frame in decoded:
            if isinstance(frame, Frame):
                key = FrameKey(sample.name, sample.log_time_ns, seen[sample.name, sample.log_time_ns])
                seen[sample.name, sample.log_time_ns] += 1
                if key in waiting:
                    yield waiting.pop(key), sample, frame


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def decode_sample(sample: Sample) -> Decoded:
    try:
        return sample, sample.decode()
    except FrameError as error:
        return sample, error


def _decode(samples: list[Sample]) -> list[Decoded]:
    return list(map(decode_sample, samples))
