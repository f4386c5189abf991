"""The buffers that a driver fills, and their loan to whoever uses a frame."""

import mmap
import weakref
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.media.cameras.v4l2 import ioctls as v4l2
from yolo_trt_ros.util.cuda.memory import FrameBuffers, PinnedBlock, is_pinned, pinned_address

_COUNT = 8
# One to fill and one to follow, or the driver drops frames.
_FEWEST_QUEUED = 2


class _Loan:
    """Stands between a buffer and its views, so that a weak reference tells when the last is dropped."""

    def __init__(self, memory: NDArray[np.uint8]) -> None:
        self.memory = memory

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return self.memory.__array_interface__


class _PinnedLoan(PinnedBlock):
    """A loan that the GPU reads in place."""

    def __init__(self, memory: NDArray[np.uint8]) -> None:
        super().__init__(pinned_address(memory), memory.nbytes)
        self.memory = memory


class BufferRing:
    """Streams into the buffers of `own` (USERPTR) if the driver takes them, else into the driver's.

    A buffer goes back to the driver only once nothing refers to its frame, so no frame changes while in use.
    """

    def __init__(self, descriptor: int, size: int, own: FrameBuffers | None) -> None:
        self._descriptor = descriptor
        self._memory: list[NDArray[np.uint8]] = []
        self._requests: list[v4l2.Buffer] = []
        self._loans: dict[int, weakref.ref[_Loan | _PinnedLoan]] = {}
        self.kind = v4l2.MEMORY_USERPTR
        if own:
            try:
                self._start(own, size)
                return
            except OSError:  # Many drivers take only memory of their own.
                self.close()
        self.kind = v4l2.MEMORY_MMAP
        try:
            self._start(None, size)
        except OSError:
            self.close()
            raise

    @property
    def is_pinned(self) -> bool:
        return is_pinned(self._memory[0])

    @property
    def queued(self) -> int:
        """How many buffers the driver has, full or empty."""
        return len(self._memory) - len(self._loans)

    def dequeue(self) -> v4l2.Buffer:
        return v4l2.call(self._descriptor, v4l2.DQBUF, v4l2.Buffer(type=v4l2.VIDEO_CAPTURE, memory=self.kind))

    def requeue(self, index: int) -> None:
        v4l2.call(self._descriptor, v4l2.QBUF, v4l2.Buffer.from_buffer_copy(self._requests[index]))

    def copy(self, index: int, size: int) -> bytes:
        """Returns a dequeued buffer's first bytes, and gives it back to the driver."""
        data = self._memory[index][:size].tobytes()
        self.requeue(index)
        return data

    def lend(self, index: int) -> NDArray[np.uint8] | bytes:
        """Lends a dequeued buffer, or gives a copy if the driver would be left with too few."""
        memory = self._memory[index]
        if self.queued <= _FEWEST_QUEUED:
            return self.copy(index, len(memory))
        loan = _PinnedLoan(memory) if is_pinned(memory) else _Loan(memory)
        self._loans[index] = weakref.ref(loan)
        return np.asarray(loan)

    def reclaim(self) -> None:
        """Gives the driver the buffers whose frames have been dropped."""
        for index in [index for index, loan in self._loans.items() if loan() is None]:
            del self._loans[index]
            self.requeue(index)

    def close(self) -> None:
        """Stops the stream and frees the device for others. Frames on loan stay valid."""
        with suppress(OSError):  # It may be unplugged.
            v4l2.switch_stream(self._descriptor, v4l2.STREAMOFF)
        self._memory, self._requests = [], []
        with suppress(OSError):
            self._request(0)

    def _request(self, count: int) -> int:
        asked = v4l2.RequestBuffers(count, v4l2.VIDEO_CAPTURE, self.kind)
        return int(v4l2.call(self._descriptor, v4l2.REQBUFS, asked).count)

    def _start(self, own: FrameBuffers | None, size: int) -> None:
        for index in range(self._request(_COUNT)):
            request = v4l2.Buffer(index, v4l2.VIDEO_CAPTURE, memory=self.kind)
            if own:
                length = size + -size % mmap.PAGESIZE
                memory = own.take(length + mmap.PAGESIZE)
                memory = memory[-memory.ctypes.data % mmap.PAGESIZE :][:length]
                request.place, request.length = memory.ctypes.data, length
            else:
                v4l2.call(self._descriptor, v4l2.QUERYBUF, request)
                mapped = mmap.mmap(self._descriptor, request.length, offset=request.place & 0xFFFFFFFF)
                memory = np.frombuffer(mapped, np.uint8)
            self._memory.append(memory)
            self._requests.append(request)
            self.requeue(index)
        v4l2.switch_stream(self._descriptor, v4l2.STREAMON)
