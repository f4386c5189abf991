"""Writes a frame's detections as the line that `detect --json` prints. Nothing here needs ROS."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.core.detections import NO_TRACK, Detections

_PIXEL_DIGITS, _FINE_DIGITS = 2, 6


def json_line(image: str, detections: Detections, labels: Sequence[str], **details: Any) -> str:
    """Makes the line, without its end. `details`, such as `frame` and `stamp`, follow `image`."""
    indices = detections.class_indices.tolist()
    columns: dict[str, list[Any]] = {
        "label": [labels[index] for index in indices],
        "class_index": indices,
        "score": _rounded(detections.scores, _FINE_DIGITS),
        "xyxy": _rounded(detections.xyxy, _PIXEL_DIGITS),
    }
    if (masks := detections.masks) is not None:
        columns["mask"] = masks.rles()
    if detections.keypoints is not None:
        columns["keypoints"] = _rounded(detections.keypoints, [_PIXEL_DIGITS] * 2 + [_FINE_DIGITS])
    if detections.xywhr is not None:
        columns["xywhr"] = _rounded(detections.xywhr, [_PIXEL_DIGITS] * 4 + [_FINE_DIGITS])
    if (corners := detections.corners) is not None:
        columns["corners"] = _rounded(corners, _PIXEL_DIGITS)
    if detections.track_ids is not None:
        columns["track_id"] = [None if one == NO_TRACK else one for one in detections.track_ids.tolist()]
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return json.dumps({"image": image, **details, "detections": rows})


def _rounded(values: NDArray[Any], digits: int | list[int]) -> list[Any]:
    """Rounds all values alike, or each place of the last axis to its own digits."""
    scale = 10.0 ** np.array(digits)
    return list((np.rint(values.astype(np.float64) * scale) / scale).tolist())
