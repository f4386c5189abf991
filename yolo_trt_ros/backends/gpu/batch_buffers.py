"""The buffers of one batch in flight."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.backends.gpu.device import Device
from yolo_trt_ros.backends.gpu.kernels import Kernels
from yolo_trt_ros.backends.gpu.result_buffers import ResultBuffers
from yolo_trt_ros.backends.gpu.row_copier import RowCopier, RowCopy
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
        self._uploaded, self._filled = device.event(), device.event(sleeps=True)
        control = kernels.control.dtype
        control_bytes, self.control_address = device.pinned(control.itemsize)
        self._control = control_bytes.view(control)[0]
        # Quicker to write than an array, when the code has left the caches.
        self._pixel_addresses = memoryview(self._control["slots"]["pixels"])
        self.results = ResultBuffers(device, kernels.head, self._control)
        self._capacity, self._buffer = 0, device.zeros((0,), np.uint8)
        self._layout: tuple[Sequence[Geometry], Any] | None = None
        self._selection: Selection | None = None
        self._copies: list[RowCopy] = []
        self._uploads: dict[int, tuple[int, NDArray[np.uint8], Any]] = {}  # By the frame's index.
        self._in_place: list[tuple[int, int]] = []  # Slots, each with its frame's index.
        self._reads_device_frames = False
        # An event to sleep on, if others are still filling the batch's device frames.
        self.filling: Any = None

    def load(
        self, pixels: Sequence[Any], geometries: Sequence[Geometry], selection: Selection, stream: Any
    ) -> None:
        """Fills the control block, and uploads frames on `stream`, ahead of the device's own."""
        if (layout := (geometries, stream)) != self._layout:
            self._layout = None  # In case of an error or Ctrl-C.
            self._lay_out(geometries, stream)
            self._layout = layout
        if selection is not self._selection:
            self._selection = None
            self._control["selection"] = tuple(
                getattr(selection, name) for name in structs.SELECTION.names or ()
            )
            self._control["lowest_scores"] = selection.lowest_scores
            self.results.prepare(selection)
            self._selection = selection
        device = self._device
        if self._copies:
            self._copier.copy(pixels, self._copies, self._upload if self._uploads else None)
            if stream is not device.stream:
                device.stream.wait_for_event(self._uploaded.record(stream))
        for slot, frame in self._in_place:
            self._pixel_addresses[slot] = pixels[frame]
        self.filling = self._reads_device_frames and device.follow_default_stream(self._filled)

    def _upload(self, frame: int) -> None:
        self._device.upload_async(*self._uploads[frame])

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
            self._host, self._host_address = self._device.pinned(capacity)
            outgrown, self._buffer = self._buffer, self._device.zeros((capacity,), np.uint8)
            self._capacity = capacity
            self._device.free(outgrown)

        base, slots, used = self._buffer.address, self._control["slots"], 0
        slots["pixels"], self._copies, self._uploads, self._in_place = 0, [], {}, []
        # An upload pays only while other work goes on, or where several views read the same rows.
        uploads = stream is not self._device.stream or sum(len(plan.slots) for plan in plans) > 1
        for index, (plan, geometry) in enumerate(zip(plans, geometries, strict=True)):
            own = slice(used, used := used + len(plan.slots))
            slots[own] = plan.slots
            if geometry.access != "copy":
                self._in_place += ((slot, index) for slot in range(own.start, own.stop))
                continue
            map_start, start = starts[index], starts[len(plans) + index]
            self._host[map_start : map_start + plan.row_map.nbytes] = plan.row_map.view(np.uint8)
            slots["row_map"][own] = base + map_start
            slots["pixels"][own] = (base if uploads else self._host_address) + start
            staged = self._host[start : start + sizes[len(plans) + index]].reshape(-1, *geometry.shape[1:])
            self._copies.append(self._copier.divide(index, plan.rows, staged))
            if uploads:
                self._uploads[index] = base + start, staged, stream
        slots["result"] = self.results.addresses
        self.results.frame_sizes = [(at.width, at.height) for at in geometries for _ in at.crops]
        self._reads_device_frames = any(at.access == "device" for at in geometries)
        if self._copies:
            self._device.upload_async(base, self._host[: starts[len(plans)]], stream)
