"""Reads Label Studio's own JSON and JSON-MIN exports, and undoes what it does to the names of files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from yolo_trt_ros.evaluation.truth.ground_truth import FrameLabels, GroundTruth
from yolo_trt_ros.evaluation.truth.shapes import Categories, Shape, box_around, box_around_turned
from yolo_trt_ros.media.images import IMAGE_SUFFIXES

# An upload gets eight digits of a UUID and a hyphen, and an export eight of a hash and two underscores.
_PREFIX = re.compile(r"([0-9a-f]{8}__)?([0-9a-f]{8}-)?")


def uploaded_name(name: str) -> str:
    """Returns a file's path as an upload leaves it: with no spaces, and little punctuation."""
    return re.sub(r"[^-\w./]", "", name.strip().replace(" ", "_"))


def original_name(exported: str) -> str | None:
    """Returns the `uploaded_name` that an export's name stands for, if Label Studio has changed it."""
    path = _path_in(exported)
    name = uploaded_name(re.split(r"[/\\]", path)[-1])
    if (bare := _PREFIX.sub("", name, count=1)) != name:
        return bare
    return uploaded_name(path) if path != exported else None


def _path_in(address: str) -> str:
    return unquote(address.rpartition("?d=")[2].partition("?")[0])


def is_export(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and ("annotation_id" in first or {"data", "annotations"} <= first.keys())


def read_tasks(path: Path, tasks: list[dict[str, Any]]) -> GroundTruth:
    """Reads the tasks that have been labelled. A malformed one raises what Python does on it."""
    categories = Categories()
    frames: dict[Any, FrameLabels] = {}
    for at, task in enumerate(tasks):
        if (regions := _regions(task)) is not None:
            image = _image(task.get("data", task))
            try:
                shapes = [shape for region in regions for shape in _shapes(region)]
            except TypeError as error:
                raise ValueError(f"a box of {image} has something that is no number") from error
            frames[task.get("id", at)] = labels = categories.frame(image, shapes, None)
            if not np.isfinite(labels.xyxy).all():
                raise ValueError(f"a box of {labels.name} has something that is no number")
    return GroundTruth(
        str(path), list(frames.values()), categories.names, relative=True, names_are_complete=False
    )


def _image(data: dict[str, Any]) -> str:
    paths = [_path_in(value) for value in data.values() if isinstance(value, str)]
    images = [path for path in paths if Path(path).suffix.lower() in IMAGE_SUFFIXES]
    if len(images) != 1:
        raise ValueError(f"a task names {len(images)} image files, and not one")
    return images[0]


def _regions(task: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Returns the regions of the annotation marked as ground truth, or else of the last one."""
    if "data" not in task:
        lists = (value for value in task.values() if isinstance(value, list))
        regions = [one for value in lists for one in value if isinstance(one, dict)]
        return regions if task.get("annotation_id") else None
    done = [one for one in task["annotations"] if not one.get("was_cancelled")]
    if not done:
        return None
    chosen = next((one for one in done if one.get("ground_truth")), done[-1])
    return [{**result, **result.get("value", {})} for result in chosen["result"]]


def _shapes(region: dict[str, Any]) -> Iterator[Shape]:
    """Yields a region's box, in shares of the frame, for each of its labels."""
    if region.get("brushlabels") or region.get("ellipselabels") or "sequence" in region:
        raise ValueError("it has brush, ellipse or video regions, and only rectangles and polygons are read")
    for label in region.get("rectanglelabels") or region.get("polygonlabels") or region.get("labels") or ():
        if "points" in region:
            box = box_around([(float(x), float(y)) for x, y in region["points"]])
        elif "height" in region:
            # It turns about its first corner, in pixels, so percentages must be brought to one scale.
            degrees = float(region.get("rotation") or 0)
            aspect = float(region["original_width"]) / float(region["original_height"]) if degrees else 1
            x, y, width, height = (float(region[key]) for key in ("x", "y", "width", "height"))
            box = box_around([(x * aspect, y), ((x + width) * aspect, y + height)])
            x1, y1, x2, y2 = box_around_turned(box, degrees, (x * aspect, y))
            box = x1 / aspect, y1, x2 / aspect, y2
        else:
            continue
        yield Shape(str(label).strip(), tuple(value / 100 for value in box))
