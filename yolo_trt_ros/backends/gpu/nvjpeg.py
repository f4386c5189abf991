"""Decodes JPEG on the GPU's own decoder (A100, H100 and the like), several times as fast as a core does."""

import ctypes
import logging
import threading
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import Any

from yolo_trt_ros.backends.gpu.device import Device
from yolo_trt_ros.core.frame import ENCODINGS, Frame
from yolo_trt_ros.util.cuda.memory import Block, BlockPool, DeviceRows, allocate_on_device
from yolo_trt_ros.util.errors import GpuError

logger = logging.getLogger(__name__)

_DECODERS = 4
# Smaller images are done sooner by a few cores.
_FROM_PIXELS = 1280 * 720
_END_OF_IMAGE = b"\xff\xd9"
# From nvjpeg.h. The flags are BITSTREAM_STRICT and UPSAMPLING_WITH_INTERPOLATION.
_BACKEND_HARDWARE, _OUTPUT_BGRI, _FLAGS = 3, 6, 1 << 2 | 1 << 5


class HardwareJpeg:
    """A pool of nvJPEG decoders that threads may share. It opens with the first large image."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._pool = BlockPool(device, allocate_on_device)
        self._lock = threading.Lock()
        self._opened = False
        self._idle: SimpleQueue[_Decoder] | None = None
        self._resources = ExitStack()

    def decode(self, data: Any, width: int, height: int, wait: bool = True) -> Frame | None:
        """Decodes into device memory. None leaves the image to the CPU, which also names any fault in it.

        Without `wait`, it returns while the GPU decodes, and CUDA's default stream waits in its place.
        """
        if width * height < _FROM_PIXELS:
            return None
        with self._lock:
            if not self._opened:
                self._opened = True
                with self._device:
                    self._idle = self._open()
            if self._idle is None:
                return None
            idle, decoder = self._idle, self._idle.get()
        try:
            step = 3 * width
            block = self._pool.take(height * step)
            with self._device:
                if not block or not decoder.decode(bytes(data), block, step, wait):
                    return None
        finally:
            idle.put(decoder)
        rows = DeviceRows(block.address, (height, step), step, self._device.gpu_id, block)
        return Frame(rows, width, height, ENCODINGS["bgr8"])

    def close(self) -> None:
        """Waits for the decoders in use, and destroys all. Call it inside `with device:`."""
        with self._lock:
            if self._idle:
                for _ in range(_DECODERS):
                    with suppress(GpuError), self._device:  # After a fault, no work is left.
                        self._idle.get().finish()
            self._opened, self._idle = True, None
            self._resources.close()
            del self._pool

    def _open(self) -> "SimpleQueue[_Decoder] | None":
        try:
            from cuda import pathfinder

            library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("nvjpeg").abs_path)
        except (ImportError, RuntimeError, OSError):
            logger.debug("nvJPEG is not installed, so the CPU decodes JPEG.")
            return None
        handle = ctypes.c_void_p()
        if library.nvjpegCreateEx(_BACKEND_HARDWARE, None, None, _FLAGS, ctypes.byref(handle)):
            logger.debug("This GPU has no JPEG decoder, so the CPU decodes JPEG.")
            return None
        self._resources.callback(library.nvjpegDestroy, handle)
        idle: SimpleQueue[_Decoder] = SimpleQueue()
        for _ in range(_DECODERS):
            state = ctypes.c_void_p()
            if library.nvjpegJpegStateCreate(handle, ctypes.byref(state)):
                return None
            self._resources.callback(library.nvjpegJpegStateDestroy, state)
            idle.put(_Decoder(self._device, library, handle, state))
        return idle


class _Decoder:
    def __init__(self, device: Device, library: Any, *handle_and_state: ctypes.c_void_p) -> None:
        self._device, self._library, self._session = device, library, handle_and_state
        self._stream, self._done = device.new_stream(), device.event(sleeps=True)
        self._ready = False
        self._in_use: tuple[bytes, Block] | None = None  # Kept from reuse, even if the frame is dropped.

    def decode(self, data: bytes, block: Block, step: int, wait: bool) -> bool:
        """Writes BGR pixels into the block, and tells whether it can."""
        self.finish()
        # The hardware would not notice that the end is missing.
        if not data.rstrip(b"\0").endswith(_END_OF_IMAGE):
            return False
        if not self._ready and self._library.nvjpegDecodeBatchedInitialize(
            *self._session, 1, 1, _OUTPUT_BGRI
        ):
            return False
        planes_and_pitches = (ctypes.c_size_t * 8)(block.address, 0, 0, 0, step, 0, 0, 0)
        self._in_use = data, block
        self._ready = not self._library.nvjpegDecodeBatched(
            *self._session,
            (ctypes.c_char_p * 1)(data),
            (ctypes.c_size_t * 1)(len(data)),
            planes_and_pitches,
            ctypes.c_void_p(self._stream.handle),
        )
        self._done.record(self._stream)
        if wait or not self._ready:
            self.finish()
        else:
            self._device.lead_default_stream(self._stream)
        return self._ready

    def finish(self) -> None:
        """Waits for the last image."""
        if self._in_use:
            self._done.synchronize()
            self._in_use = None
