"""Pinned and device memory that lasts while anything refers to it, so frames can outlive their makers."""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.util.cuda.driver import Context, check, libraries
from yolo_trt_ros.util.errors import GpuError

_POOL_BYTES = 512 << 20
# A pool's buffers are whole multiples of this, so that frames of nearly one size share them.
_POOL_STEP = 1 << 16


@dataclass(eq=False)
class Block:
    """A run of device memory."""

    address: int
    size: int


class PinnedBlock(Block):
    """A run of page-locked host memory, which kernels reach at the same address. `np.asarray` views it."""

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return {"version": 3, "data": (self.address, False), "shape": (self.size,), "typestr": "|u1"}


class DeviceRows(NamedTuple):
    """Bytes [rows, step] in a GPU's memory, which `owner` keeps allocated.

    They are complete once the work now queued on CUDA's default stream is done. Only the first `row_bytes`
    of a row belong to them.
    """

    address: int
    shape: tuple[int, int]
    row_bytes: int
    gpu_id: int
    owner: object

    @property
    def nbytes(self) -> int:
        return self.shape[0] * self.shape[1]

    def download(self) -> NDArray[np.uint8]:
        """Copies the rows to the host."""
        rows = np.zeros(self.shape, np.uint8)
        with Context(self.gpu_id):
            used = self.nbytes - self.shape[1] + self.row_bytes
            libraries()[0].memcpy_dtoh(rows.reshape(-1)[:used], self.address)
        return rows

    def download_every(self, step: int, count: int) -> NDArray[np.uint8]:
        """Copies `count` rows to the host, `step` apart from the first on, as [count, row_bytes]."""
        rows = np.empty((count, self.row_bytes), np.uint8)
        api = libraries()[1]
        copy = api.CUDA_MEMCPY2D()
        copy.srcMemoryType, copy.srcDevice = api.CUmemorytype.CU_MEMORYTYPE_DEVICE, self.address
        copy.dstMemoryType, copy.dstHost = api.CUmemorytype.CU_MEMORYTYPE_HOST, rows.ctypes.data
        copy.srcPitch, copy.dstPitch = step * self.shape[1], self.row_bytes
        copy.WidthInBytes, copy.Height = self.row_bytes, count
        with Context(self.gpu_id):
            check(api.cuMemcpy2D(copy))
        return rows


def allocate_pinned(context: Context, size: int) -> PinnedBlock:
    api = libraries()[1]
    with context:
        flags = api.CU_MEMHOSTALLOC_PORTABLE | api.CU_MEMHOSTALLOC_DEVICEMAP
        block = PinnedBlock(int(check(api.cuMemHostAlloc(max(size, 1), flags))), size)
    weakref.finalize(block, _free, context, api.cuMemFreeHost, block.address).atexit = False
    return block


def allocate_on_device(context: Context, size: int) -> Block:
    api = libraries()[1]
    with context:
        block = Block(int(check(api.cuMemAlloc(max(size, 1)))), size)
    weakref.finalize(block, _free, context, api.cuMemFree, block.address).atexit = False
    return block


def _free(context: Context, free: Callable[[int], Any], address: int) -> None:
    with suppress(GpuError), context:  # After a fault, the driver has let go of everything.
        free(address)


def pinned_address(array: Any) -> int:
    """Returns the address of a contiguous array that is a view of a `PinnedBlock`, or else 0."""
    block = array
    while isinstance(block, np.ndarray):
        block = block.base
    if not isinstance(block, PinnedBlock):
        return 0
    # Asking NumPy takes 20 microseconds when its code has left the caches.
    return block.address if array.nbytes == block.size else int(array.__array_interface__["data"][0])


def is_pinned(array: Any) -> bool:
    return bool(pinned_address(array))


class BlockPool:
    """Lends blocks, since allocating one takes milliseconds. Threads may share it.

    A block comes back when nothing refers to it any more.
    """

    def __init__(
        self, context: Context, allocate: Callable[[Context, int], Block], limit: int = _POOL_BYTES
    ) -> None:
        self._context, self._allocate, self._room = context, allocate, limit
        self._idle: deque[Block] = deque()
        self._lock = threading.Lock()

    def take(self, size: int) -> Block | None:
        """Lends a block of `size` bytes, or returns None if the blocks on loan would pass the limit."""
        with self._lock:
            while self._idle and self._idle[0].size < size:
                self._room += self._idle.popleft().size
            if self._idle:
                block = self._idle.popleft()
            elif (capacity := size + -size % _POOL_STEP) <= self._room:
                block = self._allocate(self._context, capacity)
                self._room -= capacity
            else:
                return None
        loan = type(block)(block.address, size)
        weakref.finalize(loan, self._idle.append, block).atexit = False
        return loan


class FrameBuffers:
    """Lends host buffers for a camera to fill: pinned ones for a GPU, which then reads them in place."""

    def __init__(self, gpu_id: int | None) -> None:
        self._pool = None if gpu_id is None else BlockPool(Context(gpu_id), allocate_pinned)

    def take(self, size: int) -> NDArray[np.uint8]:
        """Lends `size` bytes, until the array and all its views are dropped."""
        block = self._pool and self._pool.take(size)
        return np.empty(size, np.uint8) if block is None else np.asarray(block)
