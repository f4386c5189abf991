"""Serialises results to CDR bytes, which rclpy's `publish` and bag writers take as they are.

Building the same messages as Python objects takes longer than detecting. Nothing here needs ROS.
"""

import struct
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.core.detections import Detections, Detections3D
from yolo_trt_ros.core.pose import to_quaternions

# CDR aligns each number to its own size, counting from the end of this prefix.
_LITTLE_ENDIAN_CDR = b"\x00\x01\x00\x00"
_pack_count = struct.Struct("<I").pack
_pack_stamp = struct.Struct("<iI").pack
# The score, the hypothesis's pose and covariance, then the box. Skipped bytes read as 0.0.
_pack_numbers_2d = struct.Struct("<d 48x d 288x 5d").pack
_IDENTITY_W = 1.0
POINT_FIELD_FLOAT32 = 7
KEYPOINT_FIELDS = ("x", "y", "confidence")


def pack_detections_2d(
    stamp_sec: int, stamp_nanosec: int, frame_id: str, detections: Detections, class_ids: Sequence[str]
) -> bytes:
    """Serialises a vision_msgs/Detection2DArray, with the header on the array and on each detection.

    `class_ids` is the model's table, a text for each class index. `id` is the track id, or empty.
    """
    scores = detections.scores.tolist()
    if detections.xywhr is None:
        numbers = [
            _pack_numbers_2d(score, _IDENTITY_W, (x0 + x1) / 2, (y0 + y1) / 2, 0.0, x1 - x0, y1 - y0)
            for score, (x0, y0, x1, y1) in zip(scores, detections.xyxy.tolist(), strict=True)
        ]
    else:  # Pose2D's theta is counterclockwise in the picture, and the rotation of `xywhr` clockwise.
        numbers = [
            _pack_numbers_2d(score, _IDENTITY_W, x, y, -rotation, width, height)
            for score, (x, y, width, height, rotation) in zip(scores, detections.xywhr.tolist(), strict=True)
        ]
    return _pack_array(_pack_stamp(stamp_sec, stamp_nanosec), frame_id, detections, class_ids, numbers)


def pack_detections_3d(
    stamp_sec: int, stamp_nanosec: int, frame_id: str, detections: Detections3D, class_ids: Sequence[str]
) -> bytes:
    """Serialises a vision_msgs/Detection3DArray. The box's pose is also the hypothesis's."""
    source = detections.source
    pose = detections.centers, to_quaternions(detections.rotations)
    table = np.column_stack(
        (source.scores, *pose, detections.covariances.reshape(-1, 36), *pose, detections.sizes)
    )
    numbers = [row.tobytes() for row in table.astype("<f8")]
    return _pack_array(_pack_stamp(stamp_sec, stamp_nanosec), frame_id, source, class_ids, numbers)


def pack_point_cloud(
    stamp_sec: int, stamp_nanosec: int, frame_id: str, points: NDArray[Any], fields: tuple[str, ...]
) -> bytes:
    """Serialises [rows, columns, fields] as an organised sensor_msgs/PointCloud2 of float32."""
    rows, columns, _ = points.shape
    data, step = points.astype("<f4", copy=False).tobytes(), 4 * len(fields)
    is_dense = b"\0" if np.isnan(points).any() else b"\1"
    header = _LITTLE_ENDIAN_CDR + _pack_stamp(stamp_sec, stamp_nanosec) + _pack_string(frame_id)
    layout = struct.pack("<4x 3I", step, step * columns, len(data))  # After is_bigendian.
    return b"".join([header, struct.pack("<2I", rows, columns), _pack_fields(fields), layout, data, is_dense])


class ImagePacker:
    """Serialises sensor_msgs/Images in one buffer, into which their pixels are written directly."""

    def __init__(self, encoding: str, pixel: np.dtype[Any]) -> None:
        self._pixel = pixel
        text = encoding.encode() + b"\0"
        # is_bigendian is the first byte after the text.
        self._encoding = _pack_count(len(text)) + text + bytes(4 - len(text) % 4)
        self._buffer = np.empty(0, np.uint8)

    def prepare(
        self, stamp_sec: int, stamp_nanosec: int, frame_id: str, size_wh: tuple[int, int]
    ) -> tuple[NDArray[np.uint8], NDArray[Any]]:
        """Returns a message, and the view of its pixels that is to be filled. The next call reuses both."""
        width, height = size_wh
        step = width * self._pixel.itemsize
        opening = _LITTLE_ENDIAN_CDR + _pack_stamp(stamp_sec, stamp_nanosec) + _pack_string(frame_id)
        opening += (
            struct.pack("<2I", height, width) + self._encoding + struct.pack("<2I", step, step * height)
        )
        size = len(opening) + step * height
        if size > len(self._buffer):
            self._buffer = np.empty(size, np.uint8)
        self._buffer[: len(opening)] = np.frombuffer(opening, np.uint8)
        return self._buffer[:size], np.ndarray((height, width), self._pixel, self._buffer, len(opening))


@cache
def _pack_fields(names: tuple[str, ...]) -> bytes:
    return _pack_count(len(names)) + b"".join(
        _pack_string(name) + struct.pack("<I B3x I", 4 * index, POINT_FIELD_FLOAT32, 1)
        for index, name in enumerate(names)
    )


@lru_cache(maxsize=1024)
def _pack_string(text: str) -> bytes:
    """Serialises a string, padded to a multiple of 4 bytes."""
    data = text.encode()
    return _pack_count(len(data) + 1) + data + bytes(4 - len(data) % 4)


def _pack_array(
    stamp: bytes, frame_id: str, detections: Detections, class_ids: Sequence[str], numbers: list[bytes]
) -> bytes:
    header = stamp + _pack_string(frame_id)
    one_result = header + _pack_count(1)
    indices = detections.class_indices.tolist()
    openings = {index: one_result + _pack_string(class_ids[index]) for index in set(indices)}
    ids: Iterable[bytes]
    if detections.track_ids is None:
        ids = [_pack_string("")] * len(indices)
    else:
        ids = map(_pack_string, map(str, detections.track_ids.tolist()))
    parts = [_LITTLE_ENDIAN_CDR, header, _pack_count(len(indices))]
    since_aligned = len(header) + 4
    for index, doubles, track_id in zip(indices, numbers, ids, strict=True):
        opening = openings[index]
        parts += (opening, b"\0\0\0\0" if (since_aligned + len(opening)) % 8 else b"", doubles, track_id)
        since_aligned = len(track_id)
    return b"".join(parts)
