"""Holds the detections of one source in compact arrays, and saves and loads them as frames.npz."""

import json
import zipfile
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from sys import intern
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.core.detections import Detections
from yolo_trt_ros.core.head import Task
from yolo_trt_ros.core.masks import Masks
from yolo_trt_ros.evaluation.runs.encoded_masks import EncodedMasks, MaskEncoder
from yolo_trt_ros.media.sources.source import FrameKey, SampleHeader
from yolo_trt_ros.util.errors import UserError
from yolo_trt_ros.util.files import atomic_write

FORMAT_VERSION = 1

# `end` is where the frame's boxes end among the run's.
_FRAME = np.dtype([(name, "<i8") for name in ("stamp", "log_time", "width", "height", "latency_ns", "end")])
_COLUMNS = {
    "xyxy": np.float32,
    "scores": np.float32,
    "class_indices": np.int32,
    "keypoints": np.float32,
    "xywhr": np.float32,
    "track_ids": np.int64,
    "confirmed": np.bool_,
}

Failed = tuple[int, str, int, int, str]


@dataclass
class RunInfo:
    """A run's metadata: its source, settings, class names, frame names and warnings.

    `failed` has each frame that gave no result: how many with a result came before it, then its header's
    fields. `damaged` says that the source may have lost frames.
    """

    source: str
    topic: str | None
    labels: list[str]
    settings: dict[str, Any]
    wanted_classes: list[int] | None = None
    seconds: float | None = None
    names: list[str] = field(default_factory=list)
    frame_ids: list[str] = field(default_factory=list)
    unreadable: list[dict[str, str]] = field(default_factory=list)
    unanswered: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failed: list[Failed] = field(default_factory=list)
    damaged: bool = False
    camera: str | None = None  # The topic, in an evaluation of several cameras.
    task: Task = "detect"
    calibration: str | None = None  # The digest of its pictures, for resuming.


@dataclass(eq=False)
class Run:
    """The detections of one source: a row of `frames` for each frame, and all their boxes in `boxes`.

    Masks are not a column of `boxes`, since frames may differ in size.
    """

    info: RunInfo
    frames: NDArray[Any]
    boxes: Detections
    masks: EncodedMasks | None = None

    def __len__(self) -> int:
        return len(self.frames)

    def rows(self, position: int) -> range:
        """Returns the places of a frame's boxes among the run's."""
        ends = self.frames["end"]
        return range(ends[position - 1] if position else 0, ends[position])

    def detections(self, position: int, with_masks: bool = False) -> Detections:
        rows = self.rows(position)
        found = self.boxes[rows.start : rows.stop]
        if with_masks and self.masks:
            found.masks = Masks.from_rle(self.rles(position, rows), self.size(position))
        return found

    def rles(self, position: int, rows: Iterable[int]) -> list[dict[str, Any]]:
        """Returns the masks of some of a frame's `rows`, as COCO's RLE."""
        return self.masks.rles(rows, self.size(position)) if self.masks else []

    def header(self, position: int) -> SampleHeader:
        stamp, log_time = self.frames[position].item()[:2]
        return SampleHeader(self.info.names[position], stamp, log_time, self.info.frame_ids[position])

    def key(self, position: int) -> FrameKey:
        header, earlier = self.header(position), self.frames[:position]
        at_once = np.flatnonzero((earlier["log_time"] == header.log_time_ns) & (earlier["width"] > 0))
        repeat = sum(self.info.names[at] == header.name for at in at_once.tolist())
        return FrameKey(header.name, header.log_time_ns, repeat)

    def size(self, position: int) -> tuple[int, int]:
        return int(self.frames["width"][position]), int(self.frames["height"][position])

    def with_failed_frames(self, failed: Sequence[Failed]) -> "Run":
        """Returns the run with those frames in their places, each with no detections and no size."""
        if not failed:
            return self
        places, names, stamps, log_times, frame_ids = zip(*failed, strict=True)
        rows = np.zeros(len(failed), _FRAME)
        rows["stamp"], rows["log_time"] = stamps, log_times
        rows["end"] = np.r_[0, self.frames["end"]][list(places)]
        info = replace(
            self.info,
            names=np.insert(np.array(self.info.names, object), places, names).tolist(),
            frame_ids=np.insert(np.array(self.info.frame_ids, object), places, frame_ids).tolist(),
        )
        return Run(info, np.insert(self.frames, places, rows), self.boxes, self.masks)

    def sum_by_frame(self, values: NDArray[Any]) -> NDArray[Any]:
        """Sums a value of each box over the boxes of each frame."""
        return np.diff(np.concatenate([[0], np.cumsum(values)])[self.frames["end"]], prepend=0)


class RunBuilder:
    """Collects frames without keeping an object for each of their arrays."""

    def __init__(self, info: RunInfo) -> None:
        self.info = info
        self._frames = array("q")
        self._count = 0
        # Each column's bytes, and the shape of a row.
        self._columns: dict[str, tuple[bytearray, tuple[int, ...]]] = {}
        self._masks: MaskEncoder | None = None

    def add(
        self, sample: SampleHeader, size: tuple[int, int], detections: Detections, latency_ns: int
    ) -> None:
        for name, dtype in _COLUMNS.items() if len(detections) else ():
            if (column := getattr(detections, name)) is not None:
                if name not in self._columns:
                    self._columns[name] = bytearray(), column.shape[1:]
                self._columns[name][0].extend(column.astype(dtype, copy=False).tobytes())
        if detections.masks is not None:
            self._masks = self._masks or MaskEncoder()
            self._masks.add(detections.masks)
        self._count += len(detections)
        self._frames.extend((sample.stamp_ns, sample.log_time_ns, *size, latency_ns, self._count))
        self.info.names.append(sample.name)
        self.info.frame_ids.append(intern(sample.frame_id))

    def skip(self, sample: SampleHeader, error: Exception) -> None:
        self.info.unreadable.append({"frame": sample.name, "reason": str(error)})
        self.fail(sample)

    def fail(self, sample: SampleHeader) -> None:
        self.info.failed.append(
            (
                len(self.info.names),
                sample.name,
                sample.stamp_ns,
                sample.log_time_ns,
                sample.frame_id,
            )
        )

    def finish(self) -> Run:
        columns: dict[str, Any] = {
            name: np.frombuffer(data, _COLUMNS[name]).reshape(self._count, *shape)
            for name, (data, shape) in self._columns.items()
        }
        masks = self._masks.finish() if self._masks else None
        return Run(
            self.info, np.frombuffer(self._frames, _FRAME), Detections.empty().replace(**columns), masks
        )


def require_frames(runs: Sequence[Run]) -> None:
    """Refuses runs in which no frame gave a result."""
    if not any(map(len, runs)):
        reasons = [entry["reason"] for run in runs for entry in run.info.unreadable] or ["It is empty."]
        raise UserError(f"No frame of {runs[0].info.source} can be read. {reasons[0]}")


def mark_cameras(runs: Sequence[Run]) -> None:
    """Sets each run's `camera`, if some bag has a run for more than one topic."""
    if len({run.info.source for run in runs}) < len(runs):
        for run in runs:
            run.info.camera = run.info.topic


def frame_name(runs: Sequence[Run], run: Run, name: str) -> str:
    """Returns a frame's name, prefixed with its source and camera if there are several."""
    camera = [run.info.camera.strip("/")] if run.info.camera else []
    return name if len(runs) == 1 else "/".join([run.info.source, *camera, name])


def save_runs(path: Path, runs: Sequence[Run]) -> None:
    header = {"format_version": FORMAT_VERSION, "runs": [vars(run.info) for run in runs]}
    arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    for index, run in enumerate(runs):
        columns = {"frames": run.frames} | run.boxes.columns()
        if run.masks:
            columns |= {"mask_text": run.masks.text, "mask_bounds": run.masks.bounds}
        arrays |= {f"{index}.{name}": column for name, column in columns.items()}
    with atomic_write(path) as file:
        np.savez(file, **arrays)


def load_runs(path: Path) -> list[Run]:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes())
            if header["format_version"] > FORMAT_VERSION:
                raise UserError(f"{path} was written by a later release of yolo_trt_ros. Upgrade it.")
            return [
                Run(
                    RunInfo(**info),
                    arrays[f"{index}.frames"],
                    Detections(**{name: arrays.get(f"{index}.{name}") for name in _COLUMNS}),
                    EncodedMasks(arrays[f"{index}.mask_text"], arrays[f"{index}.mask_bounds"])
                    if f"{index}.mask_text" in arrays
                    else None,
                )
                for index, info in enumerate(header["runs"])
            ]
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(
            f"{path} is damaged, or holds no results of `yolo-trt evaluate`. Run that again."
        ) from error
