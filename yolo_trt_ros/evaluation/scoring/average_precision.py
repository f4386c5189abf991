"""Computes COCO's average precision with faster-coco-eval."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.core.head import Task
from yolo_trt_ros.core.oriented import upright_corners
from yolo_trt_ros.evaluation.request import SCORING_MAX_DETECTIONS
from yolo_trt_ros.evaluation.scoring.scored_frames import ScoredFrame
from yolo_trt_ros.evaluation.scoring.shape_overlaps import load_evaluator, mask_ious, oriented_ious, to_rle
from yolo_trt_ros.util.progress import Progress

_OVERLAPS, RECALL_STEPS, _SIZES = 10, 101, 4
AT_50, AT_75 = 0, 5
_SLICES: dict[str, tuple[int | slice, int]] = {
    "ap": (slice(None), 0),
    "ap50": (AT_50, 0),
    "ap75": (AT_75, 0),
    "ap_small": (slice(None), 1),
    "ap_medium": (slice(None), 2),
    "ap_large": (slice(None), 3),
}
AP_KEYS = tuple(_SLICES)
SHAPE_PREFIXES: dict[Task, str] = {"segment": "mask", "pose": "keypoint", "obb": "oriented"}
_SHAPE_FIGURES = ("ap", "ap50", "ap75")
SHAPE_KEYS = tuple(f"{prefix}_{key}" for prefix in SHAPE_PREFIXES.values() for key in _SHAPE_FIGURES)
# COCO scores the best 20 people of a picture, by tolerances that it has for its own 17 keypoints.
_COCO_PEOPLE, _COCO_KEYPOINTS = 20, 17


@dataclass(eq=False)
class PrecisionCurves:
    """Precision-recall curves, as precision by [class, IoU, recall, size]; negative without a true box."""

    precision: NDArray[np.float64]

    def summary(self, which: int | slice = slice(None)) -> dict[str, float | None]:
        """Returns the AP figures of one class, or their mean over all classes."""
        parts = {
            key: self.precision[which][..., overlap, :, size] for key, (overlap, size) in _SLICES.items()
        }
        return {
            key: float(part[part >= 0].mean()) if (part >= 0).any() else None for key, part in parts.items()
        }

    def shape_summary(self, task: Task, which: int | slice = slice(None)) -> dict[str, float | None]:
        """Like `summary`, for the curves of masks, keypoints or oriented boxes."""
        figures = self.summary(which)
        return {f"{SHAPE_PREFIXES[task]}_{key}": figures[key] for key in _SHAPE_FIGURES}

    def curve(self, overlap: int, which: int | None = None) -> NDArray[np.float64]:
        curves = self.precision[:, overlap, :, 0]
        return curves[curves[:, 0] >= 0].mean(axis=0) if which is None else curves[which]


def average_precision(
    frames: Sequence[ScoredFrame], class_count: int, progress: Progress, task: Task = "detect"
) -> PrecisionCurves:
    """Computes the precision-recall curves of every class, by the likeness that suits the task.

    It does a class at a time, on the frames that have it, since the evaluator takes a dictionary for every
    box.
    """
    # Equal scores are ranked by image id, so the order is that of the ground truth's ids.
    if all(isinstance(frame.image_id, int) for frame in frames):
        frames = sorted(frames, key=lambda frame: frame.image_id or 0)
    frames_with: dict[int, list[ScoredFrame]] = defaultdict(list)
    for frame in frames:
        for place in {*frame.truth.classes.tolist(), *frame.found.class_indices.tolist()}:
            frames_with[place].append(frame)
    most_boxes = max(SCORING_MAX_DETECTIONS, *(len(frame.found) for frame in frames))
    if task == "pose" and max(map(_most_posed, frames)) <= _COCO_PEOPLE:
        most_boxes = _COCO_PEOPLE
    precision = np.full((class_count, _OVERLAPS, RECALL_STEPS, _SIZES), -1.0)
    labelled = {place for frame in frames for place in frame.truth.classes.tolist()}
    for done, place in enumerate(labelled):
        progress("Scoring", done / len(labelled))
        curves = _class_precision(frames_with[place], place, most_boxes, task)
        precision[place, ..., : curves.shape[2]] = curves
    return PrecisionCurves(precision)


def _most_posed(frame: ScoredFrame) -> int:
    """Counts the objects with a labelled keypoint, of the class that has most."""
    assert frame.truth.keypoints is not None
    return int(np.bincount(frame.truth.classes[frame.truth.keypoints[..., 2].any(axis=1)]).max(initial=0))


def _class_precision(
    frames: Sequence[ScoredFrame], place: int, most_boxes: int, task: Task
) -> NDArray[np.float64]:
    library = load_evaluator()
    true: list[dict[str, Any]] = []
    found: list[dict[str, Any]] = []
    for image_id, frame in enumerate(frames, 1):
        truth = frame.truth
        for at in np.flatnonzero(truth.classes == place).tolist():
            fields: dict[str, Any] = {"area": float(truth.areas[at]), "iscrowd": int(truth.crowd[at])}
            if task == "pose" and truth.keypoints is not None:
                fields |= coco_keypoints(truth.keypoints[at])
            elif task != "detect" and truth.outlines and not truth.outlines[at]:
                fields["iscrowd"] = 1  # It cannot be found, and its box excuses what lies on it.
            true.append(_annotation(len(true) + 1, image_id, truth.xyxy[at].tolist(), **fields))
        own = frame.found.class_indices == place
        first = len(found)
        for box, confidence in zip(
            frame.found.xyxy[own].tolist(), frame.found.scores[own].tolist(), strict=True
        ):
            found.append(_annotation(len(found) + 1, image_id, box, score=confidence))
        if task == "pose" and frame.found.keypoints is not None:
            for annotation, points in zip(found[first:], frame.found.keypoints[own], strict=True):
                annotation["keypoints"] = points.ravel().astype(np.float64)
    common = {
        "images": [{"id": image_id} for image_id in range(1, len(frames) + 1)],
        "categories": [{"id": 1}],
    }
    sides = (library.COCO({**common, "annotations": annotations}) for annotations in (true, found))
    evaluator = library.COCOeval_faster(*sides, "keypoints" if task == "pose" else "bbox")
    params = evaluator.params
    params.maxDets = [most_boxes]
    if task != "detect":
        params.areaRng, params.areaRngLbl = params.areaRng[:1], params.areaRngLbl[:1]
    if task in ("segment", "obb"):
        # The evaluator knows no oriented boxes, and would hold a copy of every mask.
        evaluator.computeIoU = lambda image_id, _: _shape_ious(frames[image_id - 1], place, task)
    elif task == "pose" and (count := len(true[0]["keypoints"]) // 3) != _COCO_KEYPOINTS:
        params.kpt_oks_sigmas = np.full(count, 1 / count)  # As Ultralytics has it.
    evaluator.evaluate()
    evaluator.accumulate()
    return np.asarray(evaluator.eval["precision"])[:, :, 0, :, 0]


def coco_keypoints(points: NDArray[np.float64]) -> dict[str, Any]:
    """Returns the fields of a COCO annotation for a true object's keypoints."""
    return {"keypoints": points.ravel().tolist(), "num_keypoints": int((points[:, 2] > 0).sum())}


def _shape_ious(frame: ScoredFrame, place: int, task: Task) -> Any:
    """Returns the IoUs of a class's masks or oriented boxes, best first, with its true ones."""
    found, truth = frame.found, frame.truth
    rows, columns = np.flatnonzero(found.class_indices == place), np.flatnonzero(truth.classes == place)
    if not (len(rows) and len(columns) and truth.outlines):
        return []
    rows = rows[np.argsort(-found.scores[rows], kind="stable")]
    outlines: list[Any] = [truth.outlines[at] or [upright_corners(truth.xyxy[at])] for at in columns]
    if task == "obb" and found.xywhr is not None:
        return oriented_ious(found.xywhr[rows], np.array([outline[0][:4] for outline in outlines]))
    size = frame.run.size(frame.position)
    crowd = [truth.crowd[at] or not truth.outlines[at] for at in columns]
    return mask_ious(frame.rles(rows), [to_rle(outline, size) for outline in outlines], crowd)


def _annotation(number: int, image_id: int, xyxy: list[float], **fields: Any) -> dict[str, Any]:
    x, y, width, height = xyxy[0], xyxy[1], xyxy[2] - xyxy[0], xyxy[3] - xyxy[1]
    box = {"bbox": [x, y, width, height], "area": width * height, "iscrowd": 0}
    return {"id": number, "image_id": image_id, "category_id": 1, **box, **fields}
