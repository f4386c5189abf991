"""Writes detections as MCAP bags, with the topics that the node would publish."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer

from yolo_trt_ros.core.detections import NO_TRACK
from yolo_trt_ros.evaluation.runs.run import Run
from yolo_trt_ros.media.bags.message_types import DETECTIONS, POINT_CLOUD, standard_types
from yolo_trt_ros.media.cdr import KEYPOINT_FIELDS, ImagePacker, pack_detections_2d, pack_point_cloud
from yolo_trt_ros.media.image_types import IMAGE
from yolo_trt_ros.media.sources.source import SampleHeader
from yolo_trt_ros.media.stamps import NANOSECONDS
from yolo_trt_ros.util.files import naming_full_disk

TOPIC, MASKS_TOPIC, KEYPOINTS_TOPIC = "/detections", "/masks", "/keypoints"
# The newest that Humble's rosbag2 reads.
_BAG_VERSION: Any = 8
_IMAGES_AHEAD = 3

Write = Callable[[str, str, int, bytes | memoryview], None]


@contextmanager
def bag_writer(path: Path, compressed: bool = False) -> Iterator[Write]:
    """Opens a new MCAP bag, and yields `write(topic, message_type, log_time, serialised_message)`."""
    with naming_full_disk(path), _new_writer(path, compressed) as writer:
        if compressed:  # rosbags has no setting for the level. The lowest packs masks a third faster.
            storage: Any = writer.storage
            storage.compressor = partial(storage.compressor, level=1)

        @cache
        def connection(topic: str, message_type: str) -> Any:
            return writer.add_connection(topic, message_type, typestore=standard_types())

        yield lambda topic, message_type, time, data: writer.write(
            connection(topic, message_type), time, data
        )


def _new_writer(path: Path, compressed: bool) -> Writer:
    writer = Writer(path, version=_BAG_VERSION, storage_plugin=StoragePlugin.MCAP)
    if compressed:
        writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
    return writer


def write_bags(path: Path, runs: Sequence[Run]) -> None:
    """Writes one bag at `path`, or one below it for each source, since their times may overlap."""
    for number, run in enumerate(runs, 1):
        own = (
            path if len(runs) == 1 else path / f"{number:0{len(str(len(runs)))}}_{Path(run.info.source).stem}"
        )
        with bag_writer(own, compressed=run.masks is not None) as write:
            _write_run(write, run)


def _write_run(write: Write, run: Run) -> None:
    if not run.masks:
        for position in range(len(run)):
            _write_frame(write, run, position)
        return
    frames = ((_published_rows(run, at), math.prod(run.size(at))) for at in range(len(run)))
    packers = cycle([ImagePacker("mono16", np.dtype("<u2")) for _ in range(_IMAGES_AHEAD + 1)])
    pending: deque[Future[None]] = deque()
    # Compressing takes as long as painting, and lets go of Python's lock.
    with ThreadPoolExecutor(1, "bag") as thread:
        for position, runs in enumerate(run.masks.label_runs(frames)):
            message, pixels = next(packers).prepare(*_opening(run.header(position)), run.size(position))
            runs.paint(pixels)
            pending.append(thread.submit(_write_frame, write, run, position, message.data))
            if len(pending) > _IMAGES_AHEAD:
                pending.popleft().result()
    for task in pending:
        task.result()


def _write_frame(write: Write, run: Run, position: int, masks: memoryview | None = None) -> None:
    header, is_tracked = run.header(position), run.boxes.track_ids is not None
    found = run.boxes[_published_rows(run, position)] if is_tracked else run.detections(position)
    opening, time = _opening(header), header.log_time_ns
    write(TOPIC, DETECTIONS, time, pack_detections_2d(*opening, found, run.info.labels))
    if found.keypoints is not None:
        write(
            KEYPOINTS_TOPIC, POINT_CLOUD, time, pack_point_cloud(*opening, found.keypoints, KEYPOINT_FIELDS)
        )
    if masks is not None:
        write(MASKS_TOPIC, IMAGE, time, masks)


def _published_rows(run: Run, position: int) -> NDArray[np.intp]:
    """Returns the places of a frame's boxes, less the untracked ones that only scoring needs."""
    own, track_ids = run.rows(position), run.boxes.track_ids
    rows = np.arange(own.start, own.stop)
    return rows if track_ids is None else rows[track_ids[rows] != NO_TRACK]


def _opening(header: SampleHeader) -> tuple[int, int, str]:
    return *divmod(header.stamp_ns, NANOSECONDS), header.frame_id
