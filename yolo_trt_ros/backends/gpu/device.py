"""The streams, memory and CUDA graphs of one engine."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from yolo_trt_ros.util.cuda.driver import Context, check, describe_gpu
from yolo_trt_ros.util.cuda.memory import allocate_pinned
from yolo_trt_ros.util.errors import GpuError

logger = logging.getLogger(__name__)


class DeviceArray(NamedTuple):
    """An array in device memory, which its `Device` owns."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Device(Context):
    """One user's share of a GPU: its streams, memory, kernels and graphs, which last until `close`.

    Any thread may use it inside `with device:`. It waits only for its own streams, so that other users of
    the GPU in this process are not held up.
    """

    def __init__(self, gpu_id: int) -> None:
        super().__init__(gpu_id)
        self.gpu = describe_gpu(gpu_id)
        self.upload_async = self._driver.memcpy_htod_async
        self._default_stream = self._bindings.CUstream(self._bindings.CU_STREAM_LEGACY)
        self.resources = ExitStack()
        self._allocations: dict[int, Any] = {}
        self._streams: list[Any] = []
        self._modules: list[Any] = []
        with self:
            self.stream = self.new_stream()

    def close(self) -> None:
        """Waits for the work in flight, closes `resources` and frees the memory."""
        with self:
            while self._streams:
                with suppress(self._driver.Error):  # After a fault, no work is left.
                    self._streams.pop().synchronize()
            self.resources.close()
            # pycuda frees what it made when the last reference goes, which must be in the context.
            self._allocations.clear()
            self._modules.clear()
            self.stream = None

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        size = max(1, int(np.prod(shape)) * np.dtype(dtype).itemsize)
        memory = self._driver.mem_alloc(size)
        self._allocations[int(memory)] = memory
        self._driver.memset_d8_async(memory, 0, size, self.stream)
        self.stream.synchronize()
        return DeviceArray(int(memory), shape, np.dtype(dtype))

    def free(self, array: DeviceArray) -> None:
        self._allocations.pop(array.address).free()

    def to_device(self, array: NDArray[Any]) -> DeviceArray:
        result = self.zeros(array.shape, array.dtype)
        self.write(result, array)
        return result

    def write(self, target: DeviceArray, array: NDArray[Any]) -> None:
        """Fills the first `len(array)` items, and waits."""
        data = np.ascontiguousarray(array, target.dtype).view(np.uint8)
        self.upload_async(target.address, data, self.stream)
        self.stream.synchronize()

    def read(self, source: DeviceArray, stream: Any = None) -> NDArray[Any]:
        """Copies an array to the host, after the work on `stream`, and waits."""
        result, stream = np.empty(source.shape, source.dtype), stream or self.stream
        self._driver.memcpy_dtoh_async(result, source.address, stream)
        stream.synchronize()
        return result

    def pinned(self, size: int) -> tuple[NDArray[np.uint8], int]:
        """Allocates zeroed, page-locked memory. Returns it, and the address at which kernels reach it."""
        block = allocate_pinned(self, size)
        array = np.asarray(block)
        array[:] = 0
        return array, block.address

    def new_stream(self) -> Any:
        self._streams.append(self._driver.Stream(int(self._bindings.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        return self._streams[-1]

    def event(self, sleeps: bool = False) -> Any:
        """Makes an event whose `synchronize` spins, which is quickest, unless it `sleeps`."""
        flags = self._driver.event_flags
        return self._driver.Event(flags.DISABLE_TIMING | (flags.BLOCKING_SYNC if sleeps else 0))

    def follow_default_stream(self, event: Any) -> Any:
        """Makes `stream` wait for the work on CUDA's default stream, on which others fill device frames.

        Returns `event`, recorded at the end of that work, or None if there is none.
        """
        if not self._bindings.cuStreamQuery(self._default_stream)[0]:
            return None
        self.stream.wait_for_event(event.record())
        return event

    def lead_default_stream(self, stream: Any) -> None:
        """Makes CUDA's default stream wait for the work that is now on `stream`."""
        api = self._bindings  # pycuda has no object for the default stream, nor a handle of its events.
        event = check(api.cuEventCreate(api.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        try:
            check(api.cuEventRecord(event, stream.handle))
            check(api.cuStreamWaitEvent(self._default_stream, event, 0))
        finally:
            api.cuEventDestroy(event)

    def load_module(self, cubin: bytes) -> Any:
        """Loads kernels until `close`: a captured graph runs them, but does not keep them loaded."""
        self._modules.append(self._driver.module_from_buffer(cubin))
        return self._modules[-1]

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Records what `enqueue` puts on `stream` as a CUDA graph. Returns the function that launches it.

        That is `enqueue` itself for work that cannot be captured: an engine with NMS inside, for one, waits
        in mid-run to learn how many boxes there are.
        """
        try:
            return self._record_graph(enqueue)
        except (GpuError, self._driver.Error) as error:
            logger.info("This engine cannot be captured as a CUDA graph, so it runs without one.")
            logger.debug("The capture failed: %s", error)
        # TensorRT's CUDA runtime may still hold the capture's error, and report it once more.
        with suppress(GpuError):
            enqueue()
        self.stream.synchronize()
        return enqueue

    def _record_graph(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        api, stream = self._bindings, self.stream
        check(
            api.cuStreamBeginCapture(
                stream.handle, api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
            )
        )
        try:
            enqueue()
        except BaseException:
            # Only the end of a capture, even a failed one, makes the stream usable again.
            status, partial = api.cuStreamEndCapture(stream.handle)
            if not status:
                api.cuGraphDestroy(partial)
            raise
        graph = check(api.cuStreamEndCapture(stream.handle))
        try:
            executable = check(api.cuGraphInstantiate(graph, 0))
        finally:
            api.cuGraphDestroy(graph)
        self.resources.callback(api.cuGraphExecDestroy, executable)
        handle = api.CUstream(stream.handle)
        return lambda: check(api.cuGraphLaunch(executable, handle))
