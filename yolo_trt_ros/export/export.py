"""Runs an export from start to end: surveys every frame, picks some, and reads those again to write them."""

import json
import logging
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from yolo_trt_ros.core.detections import Detections
from yolo_trt_ros.core.frame import Frame
from yolo_trt_ros.core.settings import Settings
from yolo_trt_ros.detector import Detector
from yolo_trt_ros.evaluation.cameras import open_cameras
from yolo_trt_ros.evaluation.request import SCORING_NMS_THRESHOLD, PerCamera, Request
from yolo_trt_ros.evaluation.runs.inference import detect_source, open_detector
from yolo_trt_ros.evaluation.runs.run import Run, mark_cameras, require_frames
from yolo_trt_ros.evaluation.scoring.baseline import Baseline, load_baseline
from yolo_trt_ros.evaluation.scoring.metrics import describe_runs
from yolo_trt_ros.evaluation.truth.export_manifest import MANIFEST
from yolo_trt_ros.export import worth
from yolo_trt_ros.export.draft import Draft
from yolo_trt_ros.export.file_names import file_stems
from yolo_trt_ros.export.image_files import encode_png, own_jpeg
from yolo_trt_ros.export.new_folder import filling
from yolo_trt_ros.export.picking import CELLS, fingerprint, pick
from yolo_trt_ros.export.writers import coco, label_studio, yolo
from yolo_trt_ros.media.bit_depth import BitDepthEstimator
from yolo_trt_ros.media.drawing import to_picture
from yolo_trt_ros.media.sources import Sample, Source
from yolo_trt_ros.media.sources.image_files import ImageFileSource
from yolo_trt_ros.media.sources.parallel_decoding import decode_again
from yolo_trt_ros.media.sources.source import FrameKey
from yolo_trt_ros.util.errors import SettingError, UserError
from yolo_trt_ros.util.progress import Progress, ignore_progress

logger = logging.getLogger(__name__)

MAX_FRAMES = 20_000

_WRITERS = {"yolo": yolo, "coco": coco}


@dataclass(frozen=True)
class ExportRequest:
    """The options of `yolo-trt export`. `settings` has only the detector settings that the user chose."""

    sources: Sequence[str | Path]
    output: Path
    frames: int
    format: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    topic: PerCamera = None
    baseline: Path | None = None


@dataclass(eq=False)
class _Picked:
    run: Run
    position: int
    stem: str
    reasons: dict[str, Any]


def export(request: ExportRequest, progress: Progress = ignore_progress) -> tuple[Draft, int]:
    """Writes the dataset. Returns its labels, and how many frames they were picked from."""
    if not 1 <= request.frames <= MAX_FRAMES:
        raise SettingError(f"--frames must be from 1 to {MAX_FRAMES:,}, not {request.frames}.")
    settings = Settings.from_mapping(request.settings)
    threshold = settings.confidence_threshold
    sources = _open_sources(request)
    baseline = load_baseline(request.baseline) if request.baseline else None
    survey = _survey_request(request, threshold, baseline)
    with filling(request.output) as folder, open_detector(survey, progress, with_masks=False) as detector:
        runs, fingerprints = _survey(detector, sources, survey, progress)
        progress("Picking frames", None)
        picked = _pick(sources, runs, fingerprints, request.frames, threshold, baseline)
        # Under the NMS of scoring, a draft that nobody corrects has an AP of 1.
        has_own_nms = detector.spec.head.suppression.iou_threshold is not None
        nms = (
            SCORING_NMS_THRESHOLD
            if settings.nms_threshold is None and not has_own_nms
            else settings.nms_threshold
        )
        detector.update(confidence_threshold=threshold, nms_threshold=nms)
        detector.with_masks = True
        draft = _write(folder, request.format, detector, sources, runs, picked, progress)
    return draft, sum(map(len, runs))


def _open_sources(request: ExportRequest) -> list[Source]:
    sources = open_cameras(request.sources, request.topic)
    for source in sources:
        if isinstance(source, ImageFileSource) and request.output.resolve().is_relative_to(
            source.path.resolve()
        ):
            raise UserError(
                f"--output: {request.output} is in {source.path}, where its images would count as that "
                "source's. Give a folder outside it."
            )
    return sources


def _survey_request(request: ExportRequest, threshold: float, baseline: Baseline | None) -> Request:
    """Asks for weak boxes and tracks. The NMS is the baseline's, so that it causes no disagreement."""
    chosen = {"nms_threshold": baseline.runs[0].info.settings.get("nms_threshold")} if baseline else {}
    chosen |= {**request.settings, "confidence_threshold": worth.weakest_score(threshold)}
    return Request(request.sources, settings=chosen, working_threshold=threshold, tracking=True)


def _survey(
    detector: Detector, sources: Sequence[Source], request: Request, progress: Progress
) -> tuple[list[Run], bytearray]:
    """Detects in every frame. Returns the boxes, and the frames' fingerprints one after another."""
    fingerprints, depths = bytearray(), BitDepthEstimator(detector.settings.bit_depth)

    def observe(frame: Frame) -> None:
        fingerprints.extend(fingerprint(depths.apply(frame)).tobytes())

    runs = [detect_source(detector, source, request, progress, observe) for source in sources]
    require_frames(runs)
    mark_cameras(runs)
    for warning in describe_runs(runs, request.thresholds[1])["warnings"]:
        logger.warning("%s", warning)
    return runs, fingerprints


def _pick(
    sources: Sequence[Source],
    runs: Sequence[Run],
    fingerprints: bytearray,
    count: int,
    threshold: float,
    baseline: Baseline | None,
) -> list[_Picked]:
    """Returns the frames to export, in the order of the sources."""
    starts = [0, *accumulate(map(len, runs))]

    def place(index: int) -> tuple[Run, int]:
        at = bisect(starts, index) - 1
        return runs[at], index - starts[at]

    def detections(index: int) -> Detections:
        return Run.detections(*place(index))

    stems = file_stems(runs, [isinstance(source, ImageFileSource) for source in sources])
    if not any(stems):
        raise UserError(
            f"The frames of {sources[0].path} share their stamps or names, so labels could not find them "
            "again. Give frames that differ in those."
        )
    if nameless := stems.count(None):
        logger.warning("%d frames share their stamp or name with another, and are passed over.", nameless)
    signals = worth.measure(runs, threshold, baseline)
    total = sum(worth.WEIGHTS[name] * values for name, values in signals.items())
    total = np.where([stem is not None for stem in stems], np.maximum(total, 0), -1)
    ranked = pick(
        total, count, np.frombuffer(fingerprints, np.int8).reshape(-1, CELLS), detections, threshold
    )
    return [
        _Picked(
            *place(index),
            str(stems[index]),
            {"rank": rank} | {name: round(values[index].item(), 2) for name, values in signals.items()},
        )
        for index, rank in sorted((index, rank) for rank, index in enumerate(ranked, 1))
    ]


def _write(
    folder: Path,
    form: str,
    detector: Detector,
    sources: Sequence[Source],
    runs: Sequence[Run],
    picked: Sequence[_Picked],
    progress: Progress,
) -> Draft:
    writer, head = _WRITERS[form], detector.spec.head
    model = Path(detector.settings.model or detector.settings.engine or "").name
    draft = Draft(
        model, head.task, detector.labels, head.keypoint_coding.count if head.keypoint_coding else 0, []
    )
    manifest: list[dict[str, Any]] = []
    for source, run in zip(sources, runs, strict=True):
        depths = BitDepthEstimator(detector.settings.bit_depth)
        for one, sample, frame in _read_again(source, [one for one in picked if one.run is run]):
            progress("Writing the frames", len(manifest) / len(picked))
            frame = depths.apply(frame)
            picture = to_picture(frame)
            jpeg = own_jpeg(sample, picture)
            path = f"{writer.image_folder(len(manifest), len(picked))}/{one.stem}.{'jpg' if jpeg else 'png'}"
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            with (folder / path).open("xb") as file:
                file.write(jpeg or encode_png(picture))
            # `evaluate` decodes a bag's JPEGs on the GPU, which rounds in its own way.
            found = detector.detect(detector.decode_as_stored(jpeg) if jpeg and source.topic else frame)
            draft.add(path, picture.size, sample.stamp_ns, detector.selection.without_weak_boxes(found))
            origin = {"source": run.info.source, "topic": run.info.topic, "frame": sample.name}
            manifest.append({"image": path, "model_labelled_by": model, **origin, **one.reasons})
    writer.write(folder, draft)
    label_studio.write(folder, draft)
    (folder / MANIFEST).write_text("".join(f"{json.dumps(entry)}\n" for entry in manifest), "utf-8")
    return draft


def _read_again(source: Source, picked: Sequence[_Picked]) -> Iterator[tuple[_Picked, Sample, Frame]]:
    headers = (one.run.header(one.position) for one in picked)
    # No frame that shares its name was picked.
    waiting = {FrameKey(at.name, at.log_time_ns, 0): one for at, one in zip(headers, picked, strict=True)}
    yield from decode_again(source, waiting)
    if waiting:
        raise UserError(
            f"{source.path} no longer gives frame {next(iter(waiting)).name}. Export again once it has "
            "stopped changing."
        )
