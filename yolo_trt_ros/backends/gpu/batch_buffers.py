"""The buffers of one batch in flight."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from yolo_trt_ros.backends.gpu.device import Device
from yolo_trt_ros.backends.gpu.kernels import Kernels
from yolo_trt_ros.backends.gpu.result_buffers import ResultBuffers
from yolo_trt_ros.backends.gpu.row_copier import Piece, RowCopier
from yolo_trt_ros.backends.gpu.upload_plan import Geometry, plan_frame
from yolo_trt_ros.core.model import InputRecipe
from yolo_trt_ros.core.selection import Selection
from yolo_trt_ros.plugins import structs

_ALIGNMENT = 256


class BatchBuffers:
    """Pinned and device memory for frames, a copy of the kernels' control block, and the results.

    The memory for frames and for masks grows to the largest batch seen.
    """

    def __init__(self, device: Device, recipe: InputRecipe, kernels: Kernels, copier: RowCopier) -> None:
        self._device, self._recipe, self._copier = device, recipe, copier
        self._uploaded = device.event()
        control = kernels.control.dtype
        control_bytes, self.control_address = device.pinned(control.itemsize)
        self._control = control_bytes.view(control)[0]
        # Quicker to write than an array, when the code has left the caches.
        self._pixel_addresses = memoryview(self._control["slots"]["pixels"])
        self.results = ResultBuffers(device, kernels.head, self._control)
        self._capacity, self._buffer = 0, device.zeros((0,), np.uint8)
        self._geometries: Sequence[Geometry] = ()
        self._selection: Selection | None = None
        self._pieces: list[Piece] = []
        self._in_place: list[tuple[int, int]] = []  # Slots, each with its frame's index.
        self._reads_device_frames = False

    def load(
        self, pixels: Sequence[Any], geometries: Sequence[Geometry], selection: Selection, stream: Any
    ) -> None:
        """Fills the control block, and uploads frames on `stream`, ahead of the device's own."""
        if geometries != self._geometries:
            self._geometries = ()  # In case of an error or Ctrl-C.
            self._lay_out(geometries, stream)
            self._geometries = geometries
        if selection is not self._selection:
            self._selection = None
            self._control["selection"] = tuple(
                getattr(selection, name) for name in structs.SELECTION.names or ()
            )
            self._control["lowest_scores"] = selection.lowest_scores
            self.results.prepare(selection)
            self._selection = selection
        device = self._device
        if self._pieces:
            self._copier.send(pixels, self._pieces, stream)
            if stream is not device.stream:
                device.stream.wait_for_event(self._uploaded.record(stream))
        for slot, frame in self._in_place:
            self._pixel_addresses[slot] = pixels[frame]
        if self._reads_device_frames:
            device.follow_default_stream(self._uploaded)

    def _lay_out(self, geometries: Sequence[Geometry], stream: Any) -> None:
        """Places the row maps of all frames in the buffer, then their rows, and fills the slots."""
        plans = [plan_frame(geometry, self._recipe) for geometry in geometries]
        sizes = [plan.row_map.nbytes for plan in plans]
        sizes += [len(plan.rows) * at.step for plan, at in zip(plans, geometries, strict=True)]
        starts = [0]
        for size in sizes:
            starts.append(starts[-1] + size + -size % _ALIGNMENT)
        if starts[-1] > self._capacity:
            capacity = starts[-1] + self._capacity // 2
            self._host, _ = self._device.pinned(capacity)
            outgrown, self._buffer = self._buffer, self._device.zeros((capacity,), np.uint8)
            self._capacity = capacity
            self._device.free(outgrown)

        base, slots, used = self._buffer.address, self._control["slots"], 0
        slots["pixels"], self._pieces, self._in_place = 0, [], []
        for index, (plan, geometry) in enumerate(zip(plans, geometries, strict=True)):
            own = slice(used, used := used + len(plan.slots))
            slots[own] = plan.slots
            if geometry.access != "copy":
                self._in_place += ((slot, index) for slot in range(own.start, own.stop))
                continue
            map_start, start = starts[index], starts[len(plans) + index]
            self._host[map_start : map_start + plan.row_map.nbytes] = plan.row_map.view(np.uint8)
            slots["row_map"][own], slots["pixels"][own] = base + map_start, base + start
            staged = self._host[start : start + sizes[len(plans) + index]].reshape(-1, *geometry.shape[1:])
            self._pieces += self._copier.divide(index, plan.rows, staged, base + start)
        slots["result"] = self.results.addresses
        self.results.frame_sizes = [(at.width, at.height) for at in geometries for _ in at.crops]
        self._reads_device_frames = any(at.access == "device" for at in geometries)
        if self._pieces:
            self._device.upload_async(base, self._host[: starts[len(plans)]], stream)
