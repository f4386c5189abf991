"""A folder of YOLO text labels: a file for each frame, a line for each object."""

import re
from pathlib import Path

import numpy as np

from yolo_trt_ros.errors import UserError
from yolo_trt_ros.evaluation.truth.labelled import GroundTruth, Labelled
from yolo_trt_ros.formats.labels import MAX_CLASSES, read_labels
from yolo_trt_ros.sources.layout import natural_order

_NAME_FILES = re.compile(r".*\.names|(classes|labels)\.txt|data(set)?\.ya?ml|_darknet\.labels", re.IGNORECASE)
_OTHER_TEXT = re.compile(r"\..*|(readme|licen[cs]e).*|(train|val|valid|test)\.txt", re.IGNORECASE)
# Boxes may reach somewhat past the frame's edge.
_LOWEST, _HIGHEST = -0.5, 1.5


def read_yolo(folder: Path, names: tuple[str, ...]) -> GroundTruth:
    files = [
        file
        for file in folder.rglob("*.[tT][xX][tT]")
        if not _NAME_FILES.fullmatch(file.name) and not _OTHER_TEXT.fullmatch(file.name)
    ]
    if not files:
        raise UserError(
            f"--ground-truth: {folder} holds no .txt labels. Give a folder of YOLO labels, "
            "or a COCO JSON file."
        )
    frames = [_read_file(file, folder) for file in sorted(files, key=natural_order)]
    names = names or _names_near(folder)
    seen = sorted({index for frame in frames for index in frame.categories})
    # A class past the end of the names keeps its index, and is reported as unmatched.
    table = {index: str(index) for index in seen} | dict(enumerate(names))
    return GroundTruth(str(folder), frames, table, by_index=not names, relative=True)


def _names_near(folder: Path) -> tuple[str, ...]:
    """In the folder, or in the dataset's own above it, as in dataset/labels/val."""
    folder = folder.resolve()
    levels = (
        3
        if "labels" in (part.lower() for part in folder.parts[-2:])
        else 2
        if folder.name.startswith("obj")
        else 1
    )
    for place in [folder, *folder.parents][:levels]:
        files = sorted(file for file in place.iterdir() if _NAME_FILES.fullmatch(file.name))
        found = {read_labels(file) for file in files}
        if len(found) > 1:
            raise UserError(
                f"{' and '.join(map(str, files))} name the classes differently. "
                "Choose with --ground-truth-labels."
            )
        if found:
            return found.pop()
    return ()


def _read_file(file: Path, folder: Path) -> Labelled:
    try:
        lines = file.read_text("utf-8-sig").splitlines()
    except UnicodeError as error:
        raise UserError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    categories, boxes = [], []
    for number, line in enumerate(lines, 1):
        if fields := line.partition("#")[0].split():
            try:
                index, *values = map(float, fields)
                boxes.append(_box(values))
                if not (index.is_integer() and 0 <= index < MAX_CLASSES):
                    raise ValueError("the class is not an index")
            except ValueError as error:
                raise UserError(
                    f"{file}, line {number}: {error}. Write `class x y width height` with spaces between, "
                    "the centre and the size being from 0 to 1."
                ) from error
            categories.append(int(index))
    return Labelled(
        file.relative_to(folder).as_posix(), np.array(boxes, np.float64).reshape(-1, 4), categories
    )


def _box(values: list[float]) -> tuple[float, ...]:
    """Six or more numbers in pairs are an outline. A score or keypoints after a box are not needed."""
    if len(values) < 4:
        raise ValueError(f"it has only {len(values) + 1} fields")
    is_outline = len(values) >= 6 and len(values) % 2 == 0
    if not all(_LOWEST <= value <= _HIGHEST for value in (values if is_outline else values[:4])):
        raise ValueError("its numbers are not shares of the frame's size")
    if is_outline:
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    x, y, width, height = values[:4]
    if min(width, height) < 0:
        raise ValueError("its size is negative")
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
