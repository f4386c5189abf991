"""Copies the sampled rows of frames into pinned memory."""

import os
import threading
from collections.abc import Callable, Sequence
from itertools import pairwise
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.plugins.pixels import Indices

# A further thread costs 0.1 ms of CPU time, so it must take at least this much off each one's share.
_LEAST_RELIEF_BYTES = 400_000
_MAX_THREADS = 6
# What the caller copies while the others wake. It should end last, or it would have to be woken in turn.
_HEAD_START_BYTES = 500_000

_Share = tuple[Indices, NDArray[np.uint8]]
_Jobs = SimpleQueue[tuple[Any, ...] | None]


class RowCopy(NamedTuple):
    """The copy of one frame's rows. A share is some of them, with their place in pinned memory."""

    frame: int
    own_share: _Share
    helpers_shares: list[_Share]


class RowCopier:
    """Copies on the caller's thread. Threads that sleep in between help where there is much to copy."""

    def __init__(self) -> None:
        self._most = min(_MAX_THREADS, len(os.sched_getaffinity(0)) // 2)
        # Each has a queue of its own: the threads that wait on one queue wake one after the other.
        self._helpers: list[tuple[threading.Thread, _Jobs]] = []

    def divide(self, frame: int, rows: Indices, staged: NDArray[np.uint8]) -> RowCopy:
        """Plans the copy of `rows`, from the batch's frame with that index, into `staged`."""
        threads, shared = 1, staged.nbytes - _HEAD_START_BYTES
        while threads < self._most and shared / threads - shared / (threads + 1) >= _LEAST_RELIEF_BYTES:
            threads += 1
        height = (len(rows) - _HEAD_START_BYTES // staged[0].nbytes) // threads
        cuts = [0, *(len(rows) - height * later for later in reversed(range(threads)))]
        own, *others = ((rows[top:bottom], staged[top:bottom]) for top, bottom in pairwise(cuts))
        return RowCopy(frame, own, others)

    def copy(
        self,
        frames: Sequence[Any],
        copies: Sequence[RowCopy],
        on_copied: Callable[[int], None] | None = None,
    ) -> None:
        """Copies each frame's rows, and gives its index to `on_copied` while the helpers go on."""
        try:
            pending = []
            for frame, _, shares in copies:
                done: SimpleQueue[None] = SimpleQueue()
                pending.append(done)
                while len(self._helpers) < len(shares):
                    self._start_helper()
                for share, (_, jobs) in zip(shares, self._helpers, strict=False):
                    jobs.put((frames[frame], *share, done))
            for (frame, (rows, target), shares), done in zip(copies, pending, strict=True):
                frames[frame].take(rows, 0, target, "clip")
                for _ in shares:
                    done.get()
                if on_copied:
                    on_copied(frame)
        except BaseException:
            self.close()  # Even after Ctrl-C, no helper may write into the next frame's rows.
            raise

    def close(self) -> None:
        """Ends the helpers, once they have done their jobs. `copy` starts new ones."""
        helpers, self._helpers = self._helpers, []
        for _, jobs in helpers:
            jobs.put(None)
        for thread, _ in helpers:
            thread.join()

    def _start_helper(self) -> None:
        jobs = _Jobs()
        thread = threading.Thread(target=_help, args=(jobs,), name="copy rows", daemon=True)
        thread.start()
        self._helpers.append((thread, jobs))


def _help(jobs: _Jobs) -> None:
    while job := jobs.get():
        source, rows, target, done = job
        source.take(rows, 0, target, "clip")
        del job, source, target  # A camera gets its buffer back, and pinned memory is freed by its owner.
        done.put(None)
