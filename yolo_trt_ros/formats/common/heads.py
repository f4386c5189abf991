"""Describes the heads of exported models: at their raw convolutions, or at the outputs of their decode."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from yolo_trt_ros.core.head import (
    Activation,
    BoxForm,
    Field,
    Head,
    KeypointCoding,
    Level,
    Prototypes,
    Suppression,
)
from yolo_trt_ros.core.priors import Size, anchor_priors, direct_priors, grid_distance_priors

NO_SUPPRESSION = Suppression(enabled=False)


class Scale(NamedTuple):
    """The convolutions' outputs at one stride. YOLOv5 has one tensor for all roles."""

    stride: int
    boxes: str
    scores: str
    objectness: str = ""
    extras: str = ""

    def grid(self, size_wh: Size) -> Size:
        return size_wh[0] // self.stride, size_wh[1] // self.stride


class Extras(NamedTuple):
    """What follows a candidate's scores: a field of `Level`, its items, and how `Head` decodes them."""

    field: str
    items: int
    coding: dict[str, Any]

    @classmethod
    def masks(cls, prototypes: Prototypes) -> "Extras":
        return cls("mask_coefficients", prototypes.count, {"prototypes": prototypes})

    @classmethod
    def keypoints(cls, coding: KeypointCoding) -> "Extras":
        return cls("keypoints", coding.count * coding.items, {"keypoint_coding": coding})

    @classmethod
    def angles(cls, activation: Activation) -> "Extras":
        return cls("angles", 1, {"angle_activation": activation})

    def add_to(self, head: Head, fields: Sequence[Field]) -> Head:
        """Gives each of the head's levels its field."""
        members: list[dict[str, Any]] = [{self.field: field} for field in fields]
        levels = (replace(level, **member) for level, member in zip(head.levels, members, strict=True))
        return replace(head, levels=tuple(levels), **self.coding)


def anchored(
    scales: Sequence[Scale],
    size_wh: Size,
    classes: int,
    anchors_wh: Sequence[ArrayLike],
    extras: Extras | None = None,
) -> Head:
    """Describes the anchor-based head of YOLOv5 and v7."""
    levels, items = [], 5 + classes + (extras.items if extras else 0)
    for scale, anchors in zip(scales, anchors_wh, strict=True):
        grid = scale.grid(size_wh)
        cells, priors = grid[0] * grid[1], anchor_priors(grid, size_wh, anchors, scale_xy=2)
        fields = (Field.planes(scale.boxes, cells, first, items) for first in (0, 5, 4))
        levels.append(Level(len(priors) // cells, cells, priors, *fields))
    head = Head(tuple(levels), classes, "centre", "sigmoid", "sigmoid_square", score_activation="sigmoid")
    return extras.add_to(head, [from_item(level.scores, classes) for level in levels]) if extras else head


def distances(
    scales: Sequence[Scale], size_wh: Size, classes: int, bins: int, extras: Extras | None = None
) -> Head:
    """Describes the head of YOLOv6, v8 and later, which gives distances from a cell to a box's sides."""
    levels = (_level(scale, grid_distance_priors(scale.grid(size_wh), scale.stride)) for scale in scales)
    head = Head(tuple(levels), classes, "corners", bins=bins, score_activation="sigmoid")
    fields = [
        Field.planes(scale.extras, level.cells) for scale, level in zip(scales, head.levels, strict=True)
    ]
    return extras.add_to(head, fields) if extras else head


def yolox(scales: Sequence[Scale], size_wh: Size, classes: int) -> Head:
    levels = (_level(scale, _yolox_priors(size_wh, scale.stride)) for scale in scales)
    return Head(tuple(levels), classes, size_function="exp", score_activation="sigmoid")


def decoded(
    table: Field,
    count: int,
    classes: int,
    objectness: bool = False,
    form: BoxForm = "centre",
    extras: Extras | None = None,
) -> Head:
    """Describes a table whose items are a box in pixels, perhaps the objectness, the scores and extras."""
    scores, confidence = from_item(table, 4 + objectness), from_item(table, 4) if objectness else None
    head = Head((Level(1, count, direct_priors(count, form), table, scores, confidence),), classes, form)
    return extras.add_to(head, [from_item(scores, classes)]) if extras else head


def undecoded_yolox(table: Field, classes: int, size_wh: Size, strides: Sequence[int]) -> Head:
    """Describes YOLOX's table, whose boxes are still as the convolutions gave them."""
    priors = np.concatenate([_yolox_priors(size_wh, stride) for stride in strides])
    level = Level(1, len(priors), priors, table, from_item(table, 5), from_item(table, 4))
    return Head((level,), classes, size_function="exp")


def ranked(boxes: Field, scores: Field, class_ids: Field, count: int, classes: int) -> Head:
    """Describes an output of final detections, with corners in pixels."""
    level = Level(1, count, direct_priors(count, "corners"), boxes, scores, class_ids=class_ids)
    return Head((level,), classes, "corners", suppression=NO_SUPPRESSION)


def queries(
    boxes: Field, scores: Field, count: int, classes: int, size_wh: Size, activation: Activation = "identity"
) -> Head:
    """Describes DETR's queries, whose boxes are normalised centres and sizes.

    Softmax has a last column for "none"; sigmoid ranks every class.
    """
    return Head(
        (Level(1, count, direct_priors(count, "centre", size_wh), boxes, scores),),
        classes,
        score_activation=activation,
        background=classes if activation == "softmax" else None,
        classes_per_box=classes if activation == "sigmoid" else 1,
        suppression=NO_SUPPRESSION,
    )


def scored_as_yolov7(head: Head) -> Head:
    """Scores a head of one class by its objectness alone, since YOLOv7 does not train that class's score."""
    if head.class_count > 1:
        return head
    levels = (replace(at, scores=at.objectness or at.scores, objectness=None) for at in head.levels)
    return replace(head, levels=tuple(levels))


def with_nms(head: Head) -> Head:
    return replace(head, suppression=Suppression())


def from_item(table: Field, item: int) -> Field:
    return replace(table, offset=table.offset + item * table.item_stride)


def _yolox_priors(size_wh: Size, stride: int) -> np.ndarray:
    return anchor_priors((size_wh[0] // stride, size_wh[1] // stride), size_wh, (stride, stride))


def _level(scale: Scale, priors: np.ndarray) -> Level:
    cells = len(priors)
    objectness = Field.planes(scale.objectness, cells) if scale.objectness else None
    return Level(
        1, cells, priors, Field.planes(scale.boxes, cells), Field.planes(scale.scores, cells), objectness
    )
