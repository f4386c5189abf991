"""Runs an evaluation from start to end. Options and inputs are checked before the first frame runs."""

import logging
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from yolo_trt_ros.core.settings import Settings
from yolo_trt_ros.evaluation import output_folder
from yolo_trt_ros.evaluation.cameras import open_cameras, read_for_each_camera
from yolo_trt_ros.evaluation.exports.coco import write_coco
from yolo_trt_ros.evaluation.request import Request, each
from yolo_trt_ros.evaluation.results import Accuracy, Results
from yolo_trt_ros.evaluation.runs.cluster import detect_on_cluster
from yolo_trt_ros.evaluation.runs.inference import detect_source, open_detector, wanted_classes
from yolo_trt_ros.evaluation.runs.mot_sequences import open_blank_sequence
from yolo_trt_ros.evaluation.runs.resume import FILE_SETTINGS, ResumeStore
from yolo_trt_ros.evaluation.runs.run import Run, mark_cameras, require_frames, save_runs
from yolo_trt_ros.evaluation.scoring.average_precision import average_precision
from yolo_trt_ros.evaluation.scoring.baseline import compare, load_baseline
from yolo_trt_ros.evaluation.scoring.counts import Counts
from yolo_trt_ros.evaluation.scoring.metrics import describe_cameras, describe_runs, describe_scoring
from yolo_trt_ros.evaluation.scoring.scored_frames import score
from yolo_trt_ros.evaluation.scoring.scored_tracks import describe_tracks
from yolo_trt_ros.evaluation.scoring.shape_overlaps import load_evaluator
from yolo_trt_ros.evaluation.scoring.true_shapes import check_readable, has_outlines
from yolo_trt_ros.evaluation.truth import GroundTruth, load_ground_truth
from yolo_trt_ros.evaluation.truth.class_mapping import match_classes
from yolo_trt_ros.evaluation.truth.export_manifest import exported_topics
from yolo_trt_ros.media.sources import Source
from yolo_trt_ros.util.errors import SettingError, UserError
from yolo_trt_ros.util.extras import require_extra
from yolo_trt_ros.util.progress import Progress, ignore_progress

logger = logging.getLogger(__name__)


def evaluate(request: Request, progress: Progress = ignore_progress) -> Results:
    """Detects in the sources and scores the result. Writes the results if the request names a folder."""
    _check(request)
    progress("Opening the sources", None)
    sources = open_cameras(
        request.sources,
        request.topic,
        lambda path: open_blank_sequence(path, request),
        exported_topics(each(request.ground_truth)),
    )
    truth = None
    if request.ground_truth:
        truth = read_for_each_camera(
            "--ground-truth",
            request.ground_truth,
            request.ground_truth_topic,
            request.topic,
            sources,
            lambda where, topic, own: load_ground_truth(
                where, topic, request.ground_truth_labels, own, request.first_frame
            ),
        )
    baseline = load_baseline(request.baseline) if request.baseline else None

    kept = ResumeStore(request)
    if request.detections:
        from yolo_trt_ros.evaluation.runs.recorded_detections import recorded_runs

        runs = recorded_runs(request, sources, truth, progress)
    else:
        compared = baseline and any(run.masks for run in baseline.runs)
        with_masks = bool(request.output or compared or (truth and has_outlines(truth)))
        runs = _detect(request, sources, truth, with_masks, kept, progress)
    require_frames(runs)

    mark_cameras(runs)
    detected = time.perf_counter()
    results = Results(sources, runs, describe_runs(runs, request.thresholds[1]))
    if truth:
        _add_accuracy(results, truth, request, progress)
    if any(run.info.camera for run in runs):
        scoring = results.accuracy.scoring if results.accuracy else None
        results.metrics["cameras"] = describe_cameras(runs, scoring, request.thresholds[1], progress)
    if baseline:
        results.comparison = compare(runs, results.metrics, baseline)
        results.metrics["baseline"] = results.comparison.summary
        results.metrics["warnings"] += results.comparison.warnings
    if request.output:
        progress("Writing the results", None)
        with output_folder.staged(request.output, request.overwrite) as staging:
            _write(staging, results, detected)
        kept.discard()
    return results


def _check(request: Request) -> None:
    if request.working_threshold is not None and not 0 <= request.working_threshold <= 1:
        raise SettingError(f"--working-threshold must be from 0 to 1, not {request.working_threshold}.")
    lowest = Settings.from_mapping(request.settings).confidence_threshold
    if "confidence_threshold" in request.settings and request.thresholds[1] < lowest:
        raise SettingError(
            f"--working-threshold is below --confidence-threshold {lowest:g}, under which no box is kept. "
            "Raise the one or lower the other."
        )
    if request.detections_topic and not request.detections:
        raise SettingError("--detections-topic picks a topic of the --detections bag. Give that too.")
    if request.detections:
        unused = [name for name in request.settings if name not in ("labels", "confidence_threshold")]
        unused += [name for name in ("tracking", "cluster") if getattr(request, name)]
        if unused:
            raise SettingError(
                f"--detections runs no model, so --{unused[0].replace('_', '-')} has no effect. Leave it out."
            )
    if request.ground_truth:
        load_evaluator()
    if request.output:
        for module in ("jinja2", "rosbags"):
            require_extra(module, "--output", "evaluate")
        inputs = [
            *request.sources,
            *each(request.ground_truth),
            request.ground_truth_labels,
            *each(request.detections),
        ]
        inputs += [request.settings.get(name) for name in FILE_SETTINGS]
        if request.baseline:
            inputs += [request.baseline, request.baseline / output_folder.FRAMES]
        output_folder.check_output(request.output, request.overwrite, inputs)


def _detect(
    request: Request,
    sources: Sequence[Source],
    truth: GroundTruth | None,
    with_masks: bool,
    kept: ResumeStore,
    progress: Progress,
) -> list[Run]:
    runs = {source: run for source in sources if (run := kept.load(source)) is not None}
    if runs:
        logger.info("Going on from an earlier try, which finished %d of %d sources.", len(runs), len(sources))
    if left := [source for source in sources if source not in runs]:
        fresh = (
            detect_on_cluster(request, left, with_masks, progress)
            if request.cluster
            else _detect_locally(request, left, truth, with_masks, progress)
        )
        for source, runs[source] in fresh:
            kept.save(source, runs[source])
    return [runs[source] for source in sources]


def _detect_locally(
    request: Request,
    sources: Sequence[Source],
    truth: GroundTruth | None,
    with_masks: bool,
    progress: Progress,
) -> Iterator[tuple[Source, Run]]:
    with open_detector(request, progress, with_masks) as detector:
        if truth:
            match_classes(detector.labels, wanted_classes(detector), truth)
            check_readable(detector.spec.head.task, truth)
        for source in sources:
            yield source, detect_source(detector, source, request, progress)


def _add_accuracy(results: Results, truth: GroundTruth, request: Request, progress: Progress) -> None:
    runs, metrics = results.runs, results.metrics
    progress("Scoring", None)
    classes = match_classes(runs[0].info.labels, runs[0].info.wanted_classes, truth)
    scoring = score(runs, truth, classes, request)
    counts = Counts(scoring, metrics["working_threshold"])
    if not any(counts.true):
        raise UserError(
            f"{truth.origin} has no box of the model's classes in these frames, so there is nothing to score."
        )
    if classes.order_is_assumed and (swapped := counts.swapped_classes()):
        true, reported = swapped
        raise UserError(
            f"The model has no class names, and its classes are not in the order of {truth.origin}: "
            f"most boxes of {classes.names[true]!r} are found as {classes.names[reported]!r}. "
            "Give the model's names with --labels."
        )
    curves = average_precision(scoring.frames, len(classes.names), progress)
    results.accuracy = Accuracy(scoring, curves, counts)
    metrics["ground_truth"] = truth.origin
    metrics["warnings"] += [warning for warning in truth.warnings if warning not in metrics["warnings"]]
    metrics |= describe_scoring(scoring, curves, counts, runs, metrics, request.score_unlabelled, progress)
    metrics |= describe_tracks(scoring, metrics["warnings"])


def _write(staging: Path, results: Results, since: float) -> None:
    from yolo_trt_ros.evaluation.exports.bag import write_bags
    from yolo_trt_ros.evaluation.report import render_report

    with ThreadPoolExecutor(1, "report") as thread:  # It mostly waits for its pictures to be decoded.
        report = thread.submit(render_report, results)
        write_coco(staging, results.runs, results.accuracy.scoring if results.accuracy else None)
        write_bags(staging / output_folder.BAG, results.runs)
        save_runs(staging / output_folder.FRAMES, results.runs)
    (staging / output_folder.REPORT).write_text(report.result(), "utf-8", "replace")
    results.metrics["speed"]["scoring_and_writing_seconds"] = time.perf_counter() - since
    output_folder.write_metrics(staging, results.metrics)
