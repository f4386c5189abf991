"""Reads ground truth from YOLO text labels: a file for each frame, a line for each object."""

import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from yolo_trt_ros.evaluation.truth.export_manifest import MANIFEST
from yolo_trt_ros.evaluation.truth.ground_truth import FrameLabels, GroundTruth, Outline
from yolo_trt_ros.evaluation.truth.yolo_lines import Layout, Line, find_layout, read_lines
from yolo_trt_ros.formats.common.labels import read_labels
from yolo_trt_ros.media.bags.discovery import natural_order
from yolo_trt_ros.media.sources import Source
from yolo_trt_ros.media.sources.dataset_yaml import Dataset, is_dataset, label_path_of
from yolo_trt_ros.util.errors import UserError
from yolo_trt_ros.util.files import user_path

logger = logging.getLogger(__name__)

_NAME_FILES = re.compile(r".*\.names|(classes|labels)\.txt|data(set)?\.ya?ml|_darknet\.labels", re.IGNORECASE)
_OTHER_TEXT = re.compile(
    r"((readme|licen[cs]e)(\D*|.*\d\.\d)|train|val|valid|trainval|test)\.txt", re.IGNORECASE
)
# Folders whose dataset has its class names one level up.
_PARTS_OF_A_DATASET = re.compile(r"obj.*|(train|val|valid|validation|test)\d*", re.IGNORECASE)
_LABEL_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*\d[\d.]*([ \t]+[-+.\de]+){4}")


def label_files(folder: Path) -> list[Path]:
    """Lists the label files in a folder. One with the name of another text counts if it holds labels."""
    return [
        file
        for file in folder.rglob("[!.]*.[tT][xX][tT]")
        if not _is_names_file(file)
        and (not _OTHER_TEXT.fullmatch(file.name) or holds_labels(file) or not file.stat().st_size)
    ]


def holds_labels(file: Path) -> bool:
    with file.open("rb") as stream:
        return bool(_LABEL_LINE.match(stream.read(4096)))


def _is_names_file(file: Path) -> bool:
    return bool(_NAME_FILES.fullmatch(file.name)) and file.is_file() and not holds_labels(file)


def read_yolo(folder: Path, files: Sequence[Path], names_file: str | None) -> GroundTruth:
    """Reads a folder's label files. Without `names_file`, one is looked for in and above the folder."""
    description = names_file or _find_names_file(folder)
    if not description:
        logger.info("No class names were found for %s, so its indices are taken for the model's.", folder)
    elif not names_file:
        logger.info("The labels' class names are from %s.", description)
    return _read(str(folder), folder, files, [description] if description else [])


def read_dataset(path: Path, sources: Sequence[Source], names_file: str | None) -> GroundTruth:
    """Reads the labels of the sources' images, from where Ultralytics looks for them."""
    twins = (label_path_of(image.with_suffix(".txt")) for source in sources for image in source.files)
    files = [file for file in dict.fromkeys(twins) if file.is_file()]
    if path.with_name(MANIFEST).exists():  # Labels beside the images that it came from are not its own.
        files = [file for file in files if file.resolve().is_relative_to(path.parent.resolve())]
    if not files:  # The dataset may have been exported from the source.
        folders = [
            label_path_of(place)
            for split in ("train", "val", "test")
            for place in Dataset(path).images(split)
        ]
        files = [file for folder in dict.fromkeys(folders) if folder.is_dir() for file in label_files(folder)]
    if not files:
        raise UserError(
            f"{path}: no image of {sources[0].path} has a .txt file beside it, or under labels/ for images/. "
            f"Give the folder of labels as --ground-truth, and {path} as --ground-truth-labels."
        )
    folder = Path(os.path.commonpath([file.parent for file in files]))
    return _read(str(path), folder, files, [names_file, path] if names_file else [path])


def _read(
    origin: str, folder: Path, files: Sequence[Path], descriptions: Sequence[str | Path]
) -> GroundTruth:
    """Reads the files. The first description names the classes, and any may say that there are keypoints."""
    names = read_labels(descriptions[0]) if descriptions else ()
    datasets = [Dataset(path) for path in map(user_path, descriptions) if is_dataset(path)]
    lines = {file: read_lines(file) for file in sorted(files, key=natural_order)}
    layout = find_layout(
        [line for own in lines.values() for line in own],
        any(dataset.has_keypoints for dataset in datasets) if datasets else None,
    )
    frames = [_frame_labels(file.relative_to(folder).as_posix(), own, layout) for file, own in lines.items()]
    seen = sorted({index for frame in frames for index in frame.categories})
    if names and seen and seen[-1] >= len(names):
        line = next(line for own in lines.values() for line in own if line.category == seen[-1])
        raise UserError(
            f"{line.file}, line {line.number}: there is no class {line.category}, as {descriptions[0]} has "
            f"{len(names)} names and classes count from 0. Correct the labels or the names."
        )
    table = dict(enumerate(names)) or {index: str(index) for index in seen}
    truth = GroundTruth(origin, frames, table, by_index=not names, relative=True)
    if layout is Layout.KEYPOINTS:
        dimensions = next((one.keypoint_dimensions for one in datasets if one.has_keypoints), 3)
        _add_keypoints(truth, list(lines.values()), dimensions)
    return truth


def _add_keypoints(truth: GroundTruth, lines: Sequence[Sequence[Line]], dimensions: int) -> None:
    count = max((len(line.values) for own in lines for line in own), default=0)
    for frame, own in zip(truth.frames, lines, strict=True):
        frame.keypoints = []
        for line in own:
            if (points := line.keypoints(dimensions)) is None or len(line.values) not in (4, count):
                truth.faults["keypoints"] = (
                    f"{line.file}, line {line.number}: the box must be followed by {dimensions} numbers for "
                    "each of the dataset's keypoints, with x and y as shares of the frame's size"
                )
                return
            frame.keypoints.append(points)


def _find_names_file(folder: Path) -> Path | None:
    """Finds the file of class names in the folder, or at the dataset's root, as for dataset/labels/val."""
    folder = folder.resolve()
    if "labels" in (part.lower() for part in folder.parts[-2:]):
        levels = 3
    else:
        levels = 2 if _PARTS_OF_A_DATASET.fullmatch(folder.name) else 1
    for place in [folder, *folder.parents][:levels]:
        entries = sorted(place.iterdir())
        files = [file for file in entries if _is_names_file(file)] or [
            file for file in entries if is_dataset(file) and _is_dataset_of(file, folder)
        ]
        if len({read_labels(file) for file in files}) > 1:
            raise UserError(
                f"{' and '.join(map(str, files))} name the classes differently. "
                "Choose with --ground-truth-labels."
            )
        if files:
            return files[0]
    return None


def _is_dataset_of(file: Path, labels: Path) -> bool:
    """Tells whether a YAML file of any name is that of the dataset with these labels."""
    with suppress(UserError, OSError):
        dataset = Dataset(file)
        places = [place for split in ("train", "val", "test") for place in dataset.images(split)]
        own = [label_path_of(place.parent if place.is_file() else place).resolve() for place in places]
        if any(one.is_relative_to(labels) or labels.is_relative_to(one) for one in own):
            return bool(read_labels(file))
    return False


def _frame_labels(name: str, lines: Sequence[Line], layout: Layout) -> FrameLabels:
    boxes = np.array([line.box(layout) for line in lines], np.float64).reshape(-1, 4)
    outlines: list[Outline] = [
        [np.reshape(line.values, (-1, 2))] if line.is_outline(layout) else [] for line in lines
    ]
    categories = [line.category for line in lines]
    return FrameLabels(name, boxes, categories, outlines=outlines if any(outlines) else None)
