"""Launches one model's kernels: preprocess, decode, NMS, and those of masks, keypoints or oriented boxes."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from yolo_trt_ros.backends.gpu.device import Device, DeviceArray
from yolo_trt_ros.core.head import Field, Head, Level
from yolo_trt_ros.core.model import ModelSpec
from yolo_trt_ros.core.settings import MAX_DETECTIONS
from yolo_trt_ros.plugins import structs
from yolo_trt_ros.plugins.compiler import compile_kernels
from yolo_trt_ros.plugins.nms import classes_per_detection
from yolo_trt_ros.plugins.structs import record
from yolo_trt_ros.util.errors import ModelError

_PIXEL_BLOCK = (64, 4, 1)
_FETCH_THREADS = 256
_DECODE_THREADS = 64
# A graph's grids are fixed, so these blocks take as many turns as the masks need.
_ASSEMBLING_BLOCKS, _SENDING_BLOCKS = 512, 32
_MAX_SCORES = 1 << 31


class Kernels:
    """Launches the kernels.

    `control` is the device memory that may change between launches: the slots, the selection, where
    the extras go, and each class's lowest score.
    """

    def __init__(
        self,
        device: Device,
        spec: ModelSpec,
        image: DeviceArray,
        outputs: Mapping[str, DeviceArray],
        cache: Path,
    ) -> None:
        self._device, self._spec = device, spec
        self._module = device.load_module(compile_kernels(device.gpu.compute_capability, cache))
        head, recipe, batch = spec.head, spec.recipe, image.shape[0]
        members = [
            ("slots", structs.SLOT, (batch,)),
            ("selection", structs.SELECTION),
            ("extras", structs.EXTRAS_OUTPUT),
        ]
        control = np.dtype([*members, ("lowest_scores", "f4", (head.class_count,))], align=True)
        self.control = device.zeros((), control)
        slots, selection, extras, lowest_scores = (
            self.control.address + field[1] for field in (control.fields or {}).values()
        )
        self.head = head
        candidates = self._allocate_candidates(head, batch)
        tables = record(
            structs.HEAD_TABLES,
            levels=device.to_device(_level_records(head, outputs)).address,
            priors=device.to_device(np.vstack([at.priors for at in head.levels], dtype=np.float32)).address,
            corners=head.box_form == "corners",
            angle_activation=structs.FUNCTIONS.index(head.angle_activation),
        )
        kept = record(
            structs.KEPT,
            counts=device.zeros((batch,), np.int32).address,
            boxes=device.zeros((batch, MAX_DETECTIONS, structs.KEPT_BYTES), np.uint8).address,
        )

        self._preprocess = record(
            structs.PREPROCESS_JOB,
            slots=slots,
            input=image.address,
            half=image.dtype == np.float16,
            bgr=recipe.channel_order == "bgr",
            **_attributes(recipe, "width", "height", "mean", "scale", "pad_value"),
        )
        self._decode = record(
            structs.DECODE_JOB,
            slots=slots,
            selection=selection,
            lowest_scores=lowest_scores,
            levels=tables["levels"],
            priors=tables["priors"],
            out=candidates,
            corners=tables["corners"],
            centre_activation=structs.FUNCTIONS.index(head.centre_activation),
            size_function=structs.FUNCTIONS.index(head.size_function),
            score_activation=structs.FUNCTIONS.index(head.score_activation),
            background=-1 if head.background is None else head.background,
            **_attributes(head, "candidate_count", "bins", "score_columns", "classes_per_box"),
        )
        self._nms = record(
            structs.NMS_JOB,
            slots=slots,
            selection=selection,
            head=tables,
            kept=kept,
            class_tallies=device.zeros((batch, head.class_count), np.int32).address,
            candidates=candidates,
            classes_per_detection=classes_per_detection(head),
            **_attributes(
                head.suppression, "distance_power", "eta", "candidates_per_class", "detections_per_class"
            ),
        )
        self._extras = record(
            structs.EXTRAS_JOB,
            slots=slots,
            selection=selection,
            output=extras,
            head=tables,
            candidates=candidates,
            kept=kept,
            **self._task_members(outputs, batch),
        )

    def enqueue_preprocess(self, batch: int, control_address: int) -> None:
        """Fetches the control block from that address in pinned memory, then fills the network's input."""
        recipe, words = self._spec.recipe, self.control.dtype.itemsize // 8
        fetch = record(structs.FETCH_JOB, source=control_address, target=self.control.address, words=words)
        self._launch(
            "fetch_control", fetch, (math.ceil(words / _FETCH_THREADS), 1, 1), (_FETCH_THREADS, 1, 1)
        )
        grid = (math.ceil(recipe.width / _PIXEL_BLOCK[0]), math.ceil(recipe.height / _PIXEL_BLOCK[1]), batch)
        self._launch("preprocess", self._preprocess, grid, _PIXEL_BLOCK)

    def enqueue_postprocess(self, batch: int) -> None:
        blocks = math.ceil(self._spec.head.candidate_count / _DECODE_THREADS)
        self._launch("decode", self._decode, (blocks, batch, 1), (_DECODE_THREADS, 1, 1))
        task = self.head.task
        nms = "rotated_nms" if task == "obb" else "nms"
        self._launch(nms, self._nms, (batch, 1, 1), (structs.NMS_THREADS, 1, 1))
        extras = {
            "detect": {},
            "pose": {"keypoints": batch},
            "obb": {"oriented_boxes": batch},
            "segment": {"plan_masks": 1, "assemble_masks": _ASSEMBLING_BLOCKS, "send_masks": _SENDING_BLOCKS},
        }
        self._extras["batch"] = batch
        for name, blocks in extras[task].items():
            self._launch(name, self._extras, (blocks, 1, 1), (structs.EXTRAS_THREADS, 1, 1))

    def _task_members(self, outputs: Mapping[str, DeviceArray], batch: int) -> dict[str, Any]:
        """Gives the members of the extras' job that only keypoints or masks have."""
        if coding := self.head.keypoint_coding:
            activation = structs.FUNCTIONS.index(coding.confidence_activation)
            members = vars(coding) | {"confidence_activation": activation}
            return {"keypoint_coding": record(structs.KEYPOINT_CODING, **members)}
        if not (grid := self.head.prototypes):
            return {}
        return {
            "prototypes": _field_record(*grid.as_field(), outputs[grid.tensor]),
            "prototype_count": grid.count,
            "prototype_size": (grid.width, grid.height),
            "input_size": (self._spec.recipe.width, self._spec.recipe.height),
            "mask_plans": self._device.zeros((batch, MAX_DETECTIONS), structs.MASK_PLAN).address,
            "mask_totals": self._device.zeros((), structs.MASK_TOTALS).address,
        }

    def _launch(self, name: str, job: Any, grid: tuple[int, ...], block: tuple[int, ...]) -> None:
        self._module.get_function(name)(
            np.void(job.tobytes()), grid=grid, block=block, stream=self._device.stream
        )

    def _allocate_candidates(self, head: Head, batch: int) -> Any:
        if head.candidate_count * head.class_count >= _MAX_SCORES:
            raise ModelError(f"The model gives over {_MAX_SCORES:,} class scores. Lower its input size.")
        # Room for every candidate, so that none is ever lost.
        keys = head.candidate_count * min(head.classes_per_box, head.class_count)
        boxes = head.candidate_count * (head.class_count if head.boxes_per_class else 1)
        return record(
            structs.CANDIDATES,
            counts=self._device.zeros((batch,), np.int32).address,
            keys=self._device.zeros((batch, keys), np.uint64).address,
            boxes=self._device.zeros((batch, boxes, 4), np.float32).address,
            keys_per_image=keys,
            boxes_per_image=boxes,
            **_attributes(head, "class_count", "boxes_per_class"),
        )


def _attributes(source: object, *names: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def _level_records(head: Head, outputs: Mapping[str, DeviceArray]) -> np.ndarray[Any, Any]:
    table = np.zeros(len(head.levels), structs.LEVEL)
    table["cells"] = [level.cells for level in head.levels]
    table["end"] = np.cumsum([level.anchors * level.cells for level in head.levels])
    for index, level in enumerate(head.levels):
        for name, (field, items) in head.fields(level).items():
            table[name][index] = _field_record(level, field, items, outputs[field.tensor])
    return table


def _field_record(level: Level, field: Field, items: int, tensor: DeviceArray) -> Any:
    size = math.prod(tensor.shape[1:])
    strides = _attributes(field, "anchor_stride", "cell_stride", "item_stride")
    last = field.offset + np.dot([level.anchors - 1, level.cells - 1, items - 1], list(strides.values()))
    if last >= size:
        raise ModelError(
            f"The engine's output {field.tensor!r} is too small for its head. Build the engine again."
        )
    data = tensor.address + field.offset * tensor.dtype.itemsize
    return record(structs.FIELD, data=data, half=tensor.dtype == np.float16, image_stride=size, **strides)
