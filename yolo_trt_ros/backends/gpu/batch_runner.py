"""Frames to boxes on the GPU: an upload, then one CUDA graph launch."""

import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from yolo_trt_ros.backends.gpu.batch_buffers import BatchBuffers
from yolo_trt_ros.backends.gpu.device import Device
from yolo_trt_ros.backends.gpu.kernels import Kernels
from yolo_trt_ros.backends.gpu.row_copier import RowCopier
from yolo_trt_ros.backends.gpu.upload_plan import Batch
from yolo_trt_ros.core.detections import Detections
from yolo_trt_ros.core.model import InputRecipe
from yolo_trt_ros.core.selection import Selection

# Waking from sleep costs a tenth of a millisecond. Past this time, a free core is worth more.
_LONGEST_SPIN_SECONDS = 0.002
_AWAKE_BY_SHARE = 0.85
_SHORTEST_NAP_SECONDS, _TRIAL_NAPS = 0.00005, 5


@dataclass(slots=True)
class Ticket:
    """A submitted batch. It holds the frames, which the GPU may read in place, until its results are in."""

    frames: object
    results: list[Detections] | None = None


class BatchRunner:
    """Runs batches on two sets of buffers in turn, so one is uploaded while the last one runs.

    One thread at a time may use it, inside `with device:`.
    """

    def __init__(
        self,
        device: Device,
        recipe: InputRecipe,
        kernels: Kernels,
        enqueue_network: Callable[[int], None],
        batch_sizes: Sequence[int],
    ) -> None:
        self._device = device
        self.stream, self._upload_stream = device.stream, device.new_stream()

        copier = device.resources.enter_context(closing(RowCopier()))
        self._buffer_sets = [BatchBuffers(device, recipe, kernels, copier) for _ in range(2)]

        def enqueue(batch: int, buffers: BatchBuffers) -> None:
            kernels.enqueue_preprocess(batch, buffers.control_address)
            enqueue_network(batch)
            kernels.enqueue_postprocess(batch)

        def capture(buffers: BatchBuffers) -> dict[int, Callable[[], None]]:
            """Returns the launch for each number of views: that of the next batch size."""
            graphs = {batch: device.capture(partial(enqueue, batch, buffers)) for batch in batch_sizes}
            for launch in graphs.values():
                launch()
            self.stream.synchronize()
            return {
                count: graphs[min(s for s in graphs if s >= count)] for count in range(1, max(graphs) + 1)
            }

        for batch in batch_sizes:
            # TensorRT does set-up work on a first run, which a capture does not allow.
            enqueue(batch, self._buffer_sets[0])
            self.stream.synchronize()
        self._graphs = {buffers: capture(buffers) for buffers in self._buffer_sets}
        seconds = min(self._time_one_image() for _ in range(3))
        self._nap = _nap_within(seconds) if seconds <= _LONGEST_SPIN_SECONDS else 0.0
        self._done = {buffers: device.event(seconds > _LONGEST_SPIN_SECONDS) for buffers in self._buffer_sets}
        self._busy: dict[BatchBuffers, Ticket] = {}
        self._launched_at = 0.0

    def submit(self, batch: Batch, selection: Selection) -> Ticket:
        if len(self._busy) == len(self._buffer_sets):
            self._collect_oldest()
        pixels, geometries, frames = batch
        buffers = self._buffer_sets[self._buffer_sets[0] in self._busy]
        buffers.load(pixels, geometries, selection, self._upload_stream if self._busy else self.stream)
        self._graphs[buffers][len(buffers.results.frame_sizes)]()
        self._launched_at = time.perf_counter()
        self._done[buffers].record(self.stream)
        self._busy[buffers] = ticket = Ticket(frames)
        return ticket

    def wait(self, ticket: Ticket) -> list[Detections]:
        while ticket.results is None:
            self._collect_oldest()
        return ticket.results

    def _collect_oldest(self) -> None:
        buffers = next(iter(self._busy))
        results = buffers.results
        if buffers.filling:
            buffers.filling.synchronize()  # The engine's own time covers the waking.
        nap = self._launched_at + self._nap - time.perf_counter()
        if len(self._busy) == 1 and nap > _SHORTEST_NAP_SECONDS:
            time.sleep(nap)
        results.warm_up()
        self._done[buffers].synchronize()
        ticket = self._busy.pop(buffers)
        while results.grow_for_masks():
            # All of it runs again, since a later batch may have overwritten the network's outputs.
            self._graphs[buffers][len(results.frame_sizes)]()
            self.stream.synchronize()
        ticket.results = results.read()

    def _time_one_image(self) -> float:
        start = time.perf_counter()
        self._graphs[self._buffer_sets[0]][1]()
        self.stream.synchronize()
        return time.perf_counter() - start


def _nap_within(seconds: float) -> float:
    """Returns until when after a launch to sleep, so as to be awake well before that time has passed.

    It is below 0 on a host whose timers are too coarse for that.
    """
    awake_by, taken = seconds * _AWAKE_BY_SHARE, []
    for _ in range(_TRIAL_NAPS):
        start = time.perf_counter()
        time.sleep(awake_by)
        taken.append(time.perf_counter() - start)
    return awake_by - (statistics.median(taken) - awake_by)
