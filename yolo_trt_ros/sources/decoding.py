"""Decoding samples on several threads, in bounded memory."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from yolo_trt_ros.errors import FrameError
from yolo_trt_ros.frame import Frame
from yolo_trt_ros.sources.source import Sample

_MAX_THREADS = 12
_AHEAD_PER_THREAD = 3
_MAX_BYTES_AHEAD = 256 << 20


def decode_in_order(samples: Iterable[Sample]) -> Iterator[tuple[Sample, Frame | FrameError]]:
    """Each sample with its frame, or with the reason why it has none."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, _MAX_THREADS)
    ahead = 1  # until the size of a frame is known
    waiting: deque[tuple[Sample, Future[Frame | FrameError]]] = deque()
    with ThreadPoolExecutor(threads, "decode") as pool:
        for sample in samples:
            waiting.append((sample, pool.submit(_decode, sample)))
            while len(waiting) > ahead:
                oldest, future = waiting.popleft()
                frame = future.result()
                if isinstance(frame, Frame):
                    ahead = min(threads * _AHEAD_PER_THREAD, 1 + _MAX_BYTES_AHEAD // frame.rows.nbytes)
                yield oldest, frame
        while waiting:
            oldest, future = waiting.popleft()
            yield oldest, future.result()


def _decode(sample: Sample) -> Frame | FrameError:
    try:
        return sample.decode()
    except FrameError as error:
        return error
