"""Reads the `masks` and `keypoints` topics that were recorded beside a topic of detections."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from yolo_trt_ros.core.masks import Masks
from yolo_trt_ros.evaluation.truth.ground_truth import FrameLabels
from yolo_trt_ros.media.bags.message_types import POINT_CLOUD, parse
from yolo_trt_ros.media.bags.reader import Bag
from yolo_trt_ros.media.cdr import KEYPOINT_FIELDS, POINT_FIELD_FLOAT32
from yolo_trt_ros.media.image_types import IMAGE
from yolo_trt_ros.media.stamps import stamp_nanoseconds
from yolo_trt_ros.media.topic_names import companion_topic
from yolo_trt_ros.util.errors import FrameError


def add_companions(bag: Bag, detections_topic: str, frames: Sequence[FrameLabels]) -> None:
    """Gives each frame the masks or keypoints of the message with its header, if the bag has such a topic."""
    for name, kind, add in _COMPANIONS:
        topic = companion_topic(detections_topic, name)
        if not bag.counts.get((topic, kind)):
            continue
        waiting: dict[tuple[int, str], deque[FrameLabels]] = defaultdict(deque)
        for frame in frames:
            waiting[frame.stamp_ns, frame.frame_id].append(frame)
        lacking = len(frames)
        for channel, _, data in bag.messages(topic):
            try:
                message = parse(channel, data)
                if twins := waiting.get((stamp_nanoseconds(message.header), str(message.header.frame_id))):
                    add(twins.popleft(), message)
                    lacking -= 1
            except (FrameError, AttributeError, KeyError, TypeError, ValueError):
                continue
        if lacking:
            bag.warnings.append(
                f"{lacking:,} of {len(frames):,} messages on {detections_topic} in {bag.path} have no "
                f"message on {topic} that fits them, so their objects have no {name}."
            )


def _add_masks(frame: FrameLabels, image: Any) -> None:
    if image.encoding != "mono16":
        raise FrameError
    pixel = np.dtype(">u2" if image.is_bigendian else "<u2")
    labels = np.ndarray((image.height, image.width), pixel, image.data, 0, (image.step, 2))
    masks = Masks.from_label_image(labels, len(frame.xyxy))
    frame.outlines = [*masks.rles()]


def _add_keypoints(frame: FrameLabels, cloud: Any) -> None:
    offsets = {field.name: field.offset for field in cloud.fields if field.datatype == POINT_FIELD_FLOAT32}
    if cloud.height != len(frame.xyxy):
        raise FrameError
    if cloud.height:
        number = np.dtype(">f4" if cloud.is_bigendian else "<f4")
        shape, strides = (cloud.height, cloud.width), (cloud.row_step, cloud.point_step)
        columns = [np.ndarray(shape, number, cloud.data, offsets[name], strides) for name in KEYPOINT_FIELDS]
        frame.keypoints = list(np.nan_to_num(np.dstack(columns)).astype(np.float64))


_COMPANIONS: tuple[tuple[str, str, Callable[[FrameLabels, Any], None]], ...] = (
    ("masks", IMAGE, _add_masks),
    ("keypoints", POINT_CLOUD, _add_keypoints),
)
