"""Picks the worst frames for the report, and reads their pixels again from the source."""

import base64
import io
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from yolo_trt_ros.core.detections import NO_TRACK, Detections
from yolo_trt_ros.core.frame import Frame
from yolo_trt_ros.core.oriented import upright_corners
from yolo_trt_ros.evaluation.report.captions import Caption, place_captions
from yolo_trt_ros.evaluation.results import Results
from yolo_trt_ros.evaluation.runs.run import Run, frame_name
from yolo_trt_ros.evaluation.scoring.counts import Counts, mistakes
from yolo_trt_ros.evaluation.scoring.scored_frames import ScoredFrame, Scoring
from yolo_trt_ros.media.bit_depth import BitDepthEstimator
from yolo_trt_ros.media.drawing import caption_of, draw_shapes, line_thickness, to_picture
from yolo_trt_ros.media.sources import Source
from yolo_trt_ros.media.sources.parallel_decoding import decode_again
from yolo_trt_ros.util.errors import UserError

_COUNT = 9
_DRAWING_THREADS = 4
_LONGEST_SIDE = 1600
_DOUBT_MARGIN = 0.15
# In the gallery and enlarged: how many type sizes wide the frame is, and how many boxes may get a caption.
_VIEWS = {"small": (32, 8), "large": (80, 300)}

COLOURS = {"hit": (47, 214, 255), "false": (255, 84, 112), "missed": (255, 210, 31)}


@dataclass(eq=False)
class GalleryBox:
    """A box or an outline, of one of the kinds in `COLOURS`."""

    kind: str
    caption: str
    corners: NDArray[Any]

    @property
    def points(self) -> str:
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in self.corners.tolist())

    @property
    def xyxy(self) -> list[float]:
        return [*self.corners.min(axis=0).tolist(), *self.corners.max(axis=0).tolist()]

    @property
    def area(self) -> float:
        return float(np.ptp(self.corners, axis=0).prod())


@dataclass(eq=False)
class GalleryFrame:
    """One frame of the gallery, with the boxes to draw over it, the most telling first.

    `jpeg` is in base 64. The masks and skeletons of `shapes`, which are listed by kind, are drawn into it.
    """

    run: Run
    position: int
    remark: str
    boxes: list[GalleryBox] = field(default_factory=list)
    shapes: list[tuple[str, Detections]] = field(default_factory=list)
    name: str = ""
    jpeg: str = ""

    def add(self, kind: str, captions: Sequence[str], found: Detections) -> None:
        corners = upright_corners(found.xyxy) if found.corners is None else found.corners
        self.boxes += [GalleryBox(kind, *pair) for pair in zip(captions, corners, strict=True)]
        self.shapes.append((kind, found.replace(xywhr=None)))

    def captions(self) -> Iterator[tuple[str, float, list[Caption]]]:
        """Yields each view's name, its type size, and the captions that find room in it."""
        texts, places = [box.caption for box in self.boxes], [box.xyxy for box in self.boxes]
        for view, (sizes, most) in _VIEWS.items():
            type_size = max(self.size[0], self.size[1] * 4 / 3) / sizes
            yield view, type_size, place_captions(texts[:most], places[:most], self.size, type_size)

    @property
    def size(self) -> tuple[int, int]:
        return self.run.size(self.position)


def worst_frames(results: Results) -> list[GalleryFrame]:
    """Picks the frames with most mistakes, else most changes from a baseline, else most doubtful boxes."""
    threshold = results.metrics["working_threshold"]
    if results.accuracy:
        pictures = _most_mistaken(
            results.accuracy.scoring, results.accuracy.counts, threshold, "{} false, {} missed"
        )
    elif comparison := results.comparison:
        pictures = _most_mistaken(
            comparison.scoring, comparison.counts, comparison.summary["threshold"], "{} new, {} lost"
        )
    else:
        pictures = _most_doubtful(results.runs, threshold)
    for source, run in zip(results.sources, results.runs, strict=True):
        if own := [picture for picture in pictures if picture.run.boxes is run.boxes]:
            # The figures are worth having even if the source has gone meanwhile.
            with suppress(UserError, OSError):
                _add_pixels(source, own)
    for picture in pictures:
        picture.name = frame_name(results.runs, picture.run, picture.run.info.names[picture.position])
    return pictures


def _spaced_maxima(weights: Sequence[float], gap: int) -> list[int]:
    """Returns the indices of the largest weights, more than `gap` apart: neighbours show the same scene."""
    left = np.array(weights, float)
    chosen: list[int] = []
    while len(chosen) < _COUNT and left.max() > 0:
        chosen.append(at := int(left.argmax()))
        left[max(at - gap, 0) : at + gap + 1] = 0
    return chosen


def _min_frame_gap(run: Run, frames: int) -> int:
    return min(frames // (4 * _COUNT), 30) if run.info.topic else 0


def _most_mistaken(scoring: Scoring, counts: Counts, threshold: float, remark: str) -> list[GalleryFrame]:
    places = _spaced_maxima(
        counts.mistakes_by_frame, _min_frame_gap(scoring.frames[0].run, len(scoring.frames))
    )
    return [_mark_mistakes(scoring.frames[at], scoring.classes.names, threshold, remark) for at in places]


def _mark_mistakes(frame: ScoredFrame, names: Sequence[str], threshold: float, remark: str) -> GalleryFrame:
    false, missed = mistakes(frame, threshold)
    found, truth = frame.found, frame.truth
    picture = GalleryFrame(frame.run, frame.position, remark.format(len(false), len(missed)))
    hits = np.flatnonzero((frame.matches >= 0) & (found.scores >= np.float32(threshold)))

    shown = frame.run.detections(frame.position, with_masks=True)
    shown = shown if frame.kept is None else shown[frame.kept]

    def add_found(kind: str, rows: NDArray[Any]) -> None:
        captions = [caption_of(names[found.class_indices[at]], found.scores[at]) for at in rows.tolist()]
        picture.add(kind, captions, shown[rows])

    add_found("false", false)
    picture.boxes += [
        GalleryBox("missed", names[truth.classes[at]], _true_corners(frame, at)) for at in missed
    ]
    add_found("hit", hits)
    return picture


def _true_corners(frame: ScoredFrame, index: int) -> NDArray[Any]:
    """Returns a true object's turned box or outline if it has just one, and else its upright box."""
    outline = frame.truth.outlines[index] if frame.truth.outlines else []
    return (
        outline[0]
        if isinstance(outline, list) and len(outline) == 1
        else upright_corners(frame.truth.xyxy[index])
    )


def _most_doubtful(runs: Sequence[Run], threshold: float) -> list[GalleryFrame]:
    weights = []
    for run in runs:
        above = run.boxes.scores - np.float32(threshold)
        # Of frames with as many doubtful boxes, the fuller one.
        weights.append(run.sum_by_frame((above >= 0) * np.where(above < _DOUBT_MARGIN, 1, 1e-4)) + 1e-6)
    starts = np.cumsum([0, *map(len, runs)])
    pictures = []
    for at in _spaced_maxima(np.concatenate(weights).tolist(), _min_frame_gap(runs[0], starts[-1])):
        index = int(np.searchsorted(starts, at, "right")) - 1
        run, position = runs[index], at - int(starts[index])
        picture = GalleryFrame(
            run, position, f"{int(weights[index][position])} below {threshold + _DOUBT_MARGIN:.2g}"
        )
        found = run.detections(position, with_masks=True)
        found = found[found.scores >= np.float32(threshold)][::-1]  # The doubtful ones get captions first.
        captions = []
        for row in range(len(found)):
            track = NO_TRACK if found.track_ids is None else found.track_ids[row]
            captions.append(caption_of(run.info.labels[found.class_indices[row]], found.scores[row], track))
        picture.add("hit", captions, found)
        pictures.append(picture)
    return pictures


def _add_pixels(source: Source, pictures: Sequence[GalleryFrame]) -> None:
    waiting = {picture.run.key(picture.position): picture for picture in pictures}
    depths = BitDepthEstimator(pictures[0].run.info.settings.get("bit_depth"))
    with ThreadPoolExecutor(_DRAWING_THREADS, "gallery") as pool:
        drawn = [
            pool.submit(_draw, picture, depths.apply(frame))
            for picture, _, frame in decode_again(source, waiting)
        ]
    for task in drawn:
        task.result()


def _draw(picture: GalleryFrame, frame: Frame) -> None:
    image, file = to_picture(frame), io.BytesIO()
    for kind, found in reversed(picture.shapes):
        draw_shapes(image, found, [COLOURS[kind]] * len(found), line_thickness(image))
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), Image.Resampling.HAMMING)
    image.save(file, "JPEG", quality=80)
    picture.jpeg = base64.b64encode(file.getvalue()).decode()
