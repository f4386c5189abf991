"""The pinned memory into which the kernels write one batch's results, and how it is read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from yolo_trt_ros.backends.gpu.device import Device
from yolo_trt_ros.core.detections import Detections
from yolo_trt_ros.core.head import Head
from yolo_trt_ros.core.masks import Masks
from yolo_trt_ros.core.selection import Selection
from yolo_trt_ros.plugins import structs

# 16 masks of a whole 1080p frame, or about 500 of people in it.
_FIRST_MASK_BYTES = 4 << 20
_MASK_ALIGNMENT = 4096


class ResultBuffers:
    """The kernels write straight into host memory, so only what was kept crosses the bus.

    Each detection has a row of extras: its keypoints, its oriented box or the place of its mask. The
    addresses are kept in `control`, a copy of the kernels' control block.
    """

    def __init__(self, device: Device, head: Head, control: Any) -> None:
        self._device, self._task, self._output = device, head.task, control["extras"]
        memory, address = device.pinned(len(control["slots"]) * structs.RESULT.itemsize)
        results = memory.view(structs.RESULT)
        self.addresses = address + structs.RESULT.itemsize * np.arange(len(results))
        self._xyxy, self._scores, self._classes, self._counts, self._mask_ends = (
            results[name] for name in results.dtype.names or ()
        )
        self._row = _row_type(head)
        self._rows = np.empty((len(results), 0), self._row)
        self._bits = np.empty(0, np.uint8)
        self._device_bits = device.zeros((0,), np.uint8)
        self._with_masks = False
        # For each view of the batch, the width and height of its frame.
        self.frame_sizes: list[tuple[int, int]] = []
        if self._task == "segment":
            self._allocate_bits(_FIRST_MASK_BYTES)

    def prepare(self, selection: Selection) -> None:
        """Makes room for what this selection can give."""
        self._with_masks = self._task == "segment" and selection.masks
        if self._task != "detect" and selection.max_detections > self._rows.shape[1]:
            shape = len(self._rows), selection.max_detections
            memory, address = self._device.pinned(shape[0] * shape[1] * self._row.itemsize)
            self._rows = np.ndarray(shape, self._row, memory)
            self._output["rows"], self._output["rows_per_image"] = address, shape[1]

    def grow_for_masks(self) -> bool:
        """Enlarges the buffer if the masks did not fit. The batch must then run again."""
        needed = int(self._mask_ends[len(self.frame_sizes) - 1]) if self._with_masks else 0
        if needed <= len(self._bits):
            return False
        self._allocate_bits(needed + needed // 2)
        return True

    def read(self) -> list[Detections]:
        results = self._read_boxes(self._counts[: len(self.frame_sizes)].tolist())
        if self._task != "detect":
            self._read_extras(results)
        return results

    def warm_up(self) -> None:
        """Reads a box and drops it. Done while the GPU works, that brings `read`'s code into the caches."""
        self._read_boxes([1])

    def _read_boxes(self, counts: list[int]) -> list[Detections]:
        return [
            Detections(
                self._xyxy[at, :size].copy(), self._scores[at, :size].copy(), self._classes[at, :size].copy()
            )
            for at, size in enumerate(counts)
        ]

    def _read_extras(self, results: Sequence[Detections]) -> None:
        end = 0
        for at, found in enumerate(results):
            rows = self._rows[at, : len(found.scores)]
            if self._task == "pose":
                found.keypoints = rows.copy()
            elif self._task == "obb":
                found.xywhr = rows.copy()
            elif self._with_masks:
                start, end = end, int(self._mask_ends[at])
                regions, starts = rows["region"].copy(), rows["start"].astype(np.int64)
                found.masks = Masks(self.frame_sizes[at], regions, starts, self._bits[start:end].copy())

    def _allocate_bits(self, size: int) -> None:
        size += -size % _MASK_ALIGNMENT
        bits, address = self._device.pinned(size)
        outgrown, self._device_bits = self._device_bits, self._device.zeros((size,), np.uint8)
        self._output["host_bits"], self._output["device_bits"] = address, self._device_bits.address
        self._bits, self._output["bits_capacity"] = bits, size
        self._device.free(outgrown)


def _row_type(head: Head) -> np.dtype[Any]:
    if head.prototypes:
        return structs.MASK_ROW
    return np.dtype((np.float32, (head.keypoint_coding.count, 3) if head.keypoint_coding else (5,)))
