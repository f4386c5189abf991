"""The records that the writers take: a model's draft labels for the frames of a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.core.detections import VISIBLE_CONFIDENCE, Detections
from yolo_trt_ros.core.head import Task
from yolo_trt_ros.core.oriented import upright_corners
from yolo_trt_ros.export.outlines import Points, outlines

_VISIBLE_FLAG = 2  # In COCO's and YOLO's labels; 0 is a point that is not labelled.
_SIDED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
PERSON_KEYPOINTS = ["nose", *(f"{side}_{part}" for part in _SIDED for side in ("left", "right"))]


@dataclass(eq=False, slots=True)
class DraftObject:
    """One object, in pixels. `keypoints` has rows of x, y and visibility; `outlines` one for each part."""

    category: int
    score: float
    xyxy: list[float]
    outlines: list[Points] | None = None
    keypoints: NDArray[Any] | None = None
    xywhr: NDArray[Any] | None = None
    corners: Points | None = None


@dataclass(eq=False, slots=True)
class DraftFrame:
    """One image of the dataset. `path` is within the dataset's folder."""

    path: str
    size: tuple[int, int]
    stamp_ns: int
    objects: list[DraftObject]


@dataclass(eq=False)
class Draft:
    """A dataset's frames, and what the model that labelled them says of its classes and keypoints."""

    model: str
    task: Task
    labels: Sequence[str]
    keypoint_count: int
    frames: list[DraftFrame]

    @property
    def notice(self) -> str:
        return f"Model-labelled by {self.model} with yolo-trt export: a draft for a person to correct."

    @cached_property
    def first_indices(self) -> dict[str, int]:
        """The index at which each name first occurs. A model may list one twice."""
        return {label: index for index, label in reversed(list(enumerate(self.labels)))}

    @cached_property
    def names(self) -> list[str]:
        """The classes' names, made distinct as labelling tools demand."""
        return [
            label if self.first_indices[label] == index else f"{label} ({index})"
            for index, label in enumerate(self.labels)
        ]

    @property
    def keypoint_names(self) -> list[str]:
        if self.keypoint_count == len(PERSON_KEYPOINTS):
            return PERSON_KEYPOINTS
        return [f"point_{index}" for index in range(self.keypoint_count)]

    def add(self, path: str, size: tuple[int, int], stamp_ns: int, found: Detections) -> None:
        objects, corners = [], found.corners
        for row, (x1, y1, x2, y2) in enumerate(found.xyxy.tolist()):
            if x2 <= x1 or y2 <= y1:
                continue
            category = self.first_indices[self.labels[found.class_indices[row]]]
            objects.append(one := DraftObject(category, float(found.scores[row]), [x1, y1, x2, y2]))
            if found.masks is not None:
                box = upright_corners(np.array(one.xyxy))
                one.outlines = outlines(found.masks.crop(row), found.masks.regions[row, :2]) or [box]
            if found.keypoints is not None:
                one.keypoints = _with_visibility(found.keypoints[row], size)
            if found.xywhr is not None and corners is not None:
                one.xywhr, one.corners = found.xywhr[row].astype(float), corners[row].astype(float)
        self.frames.append(DraftFrame(path, size, stamp_ns, objects))


def _with_visibility(keypoints: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    """Marks the points that are confident and in the frame as visible, and sets the others to zeros."""
    points = keypoints[:, :2].astype(float)
    visible = (keypoints[:, 2] >= VISIBLE_CONFIDENCE) & ((points >= 0) & (points <= size)).all(axis=1)
    return np.where(visible[:, None], np.column_stack([points, np.full(len(points), _VISIBLE_FLAG)]), 0)
