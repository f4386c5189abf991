"""Ground truth: COCO JSON, a folder of YOLO text labels, or a Detection2DArray topic."""

from collections.abc import Sequence
from pathlib import Path

from yolo_trt_ros.errors import UserError
from yolo_trt_ros.evaluation.truth.coco import read_coco
from yolo_trt_ros.evaluation.truth.labelled import GroundTruth, Labelled
from yolo_trt_ros.evaluation.truth.yolo import read_yolo
from yolo_trt_ros.formats.labels import read_labels
from yolo_trt_ros.sources import Source, is_bag

__all__ = ["GroundTruth", "Labelled", "load_ground_truth"]


def load_ground_truth(
    where: str | Path, topic: str | None, labels: str | None, sources: Sequence[Source]
) -> GroundTruth:
    """`where` is a path, or a topic of the sources. `labels` names classes that are given as indices."""
    path = Path(where).expanduser()
    names = read_labels(labels) if labels else ()
    if is_bag(path) or names_a_topic(where, sources):
        from yolo_trt_ros.evaluation.truth.topic import read_topic

        truth = read_topic(where, topic, sources, "--ground-truth", names)
    elif path.is_dir():
        truth = read_yolo(path, names)
    elif path.exists():
        truth = read_coco(path)
    else:
        raise UserError(f"--ground-truth: {path} does not exist. Check the path.")
    if not any(len(frame.xyxy) for frame in truth.frames):
        raise UserError(f"--ground-truth: {where} holds no box. Give labels with at least one.")
    return truth


def names_a_topic(where: str | Path, sources: Sequence[Source]) -> bool:
    path = Path(where).expanduser()
    if not all(source.topic for source in sources):
        return False
    return not path.exists() and not path.suffix
