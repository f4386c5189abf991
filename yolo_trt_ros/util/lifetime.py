"""Lets any thread or signal handler ask the process to end, with an exit code."""

from contextlib import suppress
from queue import Empty, SimpleQueue

from yolo_trt_ros.util.errors import Cancelled

# A signal that lands on another thread does not wake the main one, which alone runs its handler.
_SIGNAL_CHECK_SECONDS = 0.25


class Lifetime:
    """Records that the process is to end. The first caller of `end` decides the exit code."""

    def __init__(self) -> None:
        self.ending = False
        self._codes: SimpleQueue[int] = SimpleQueue()  # Unlike an Event, safe in a signal handler.

    def end(self, code: int) -> None:
        self.ending = True
        self._codes.put(code)

    def wait(self) -> int:
        """Blocks until `end` is called, and returns the exit code. For the main thread."""
        while True:
            with suppress(Empty):
                return self._codes.get(timeout=_SIGNAL_CHECK_SECONDS)

    def raise_if_ending(self) -> None:
        if self.ending:
            raise Cancelled
