"""Draws 3D boxes, their names, ids, velocities and skeletons as RViz markers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from builtin_interfaces.msg import Duration, Time
from geometry_msgs.msg import Point, Pose, Quaternion, Vector3
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from yolo_trt_ros.core.detections import NO_TRACK, VISIBLE_CONFIDENCE, Detections3D
from yolo_trt_ros.core.pose import to_quaternions
from yolo_trt_ros.media.drawing import colour_of, limbs_of
from yolo_trt_ros.media.stamps import FrameHeader

# Each array replaces the last. This clears the view when no further one comes.
_LIFETIME = Duration(sec=1)
_BOX_OPACITY = 0.35
_TEXT_HEIGHT, _LINE_WIDTH, _JOINT_SIZE = 0.08, 0.02, 0.04
_SLOWEST_ARROW = 0.1  # m/s


def make_markers(
    header: FrameHeader, boxes: Detections3D, labels: Sequence[str], up: Sequence[float]
) -> MarkerArray:
    """Returns the markers of one frame. A name is written beyond its box in the direction `up`."""
    stamped = Header(stamp=Time(sec=header.stamp.sec, nanosec=header.stamp.nanosec), frame_id=header.frame_id)
    markers = [Marker(header=stamped, action=Marker.DELETEALL)]
    source, upwards = boxes.source, np.array(up)
    tracks = [NO_TRACK] * len(boxes) if source.track_ids is None else source.track_ids.tolist()
    heights = (np.abs(upwards @ boxes.rotations) * boxes.sizes).sum(axis=1, keepdims=True)
    tops = boxes.centers + upwards * (heights / 2 + _TEXT_HEIGHT)

    def add(namespace: str, kind: int, scale: Sequence[float], opacity: float = 1.0, **fields: Any) -> None:
        colour = ColorRGBA(r=red / 255, g=green / 255, b=blue / 255, a=opacity)
        size = Vector3(x=scale[0], y=scale[1], z=scale[2])
        markers.append(
            Marker(
                header=stamped,
                ns=namespace,
                id=row,
                type=kind,
                scale=size,
                color=colour,
                lifetime=_LIFETIME,
                **fields,
            )
        )

    for row, (x, y, z, w) in enumerate(to_quaternions(boxes.rotations).tolist()):
        index, track, center = int(source.class_indices[row]), tracks[row], boxes.centers[row]
        red, green, blue = colour_of(index if track == NO_TRACK else track)
        pose = Pose(position=_point(center), orientation=Quaternion(x=x, y=y, z=z, w=w))
        add("boxes", Marker.CUBE, boxes.sizes[row].clip(0.001).tolist(), _BOX_OPACITY, pose=pose)
        # No space, which RViz would make very wide.
        name = labels[index] if track == NO_TRACK else f"{labels[index]}#{track}"
        add(
            "names",
            Marker.TEXT_VIEW_FACING,
            (0.0, 0.0, _TEXT_HEIGHT),
            pose=Pose(position=_point(tops[row])),
            text=name,
        )
        if boxes.velocities is not None and np.linalg.norm(boxes.velocities[row]) >= _SLOWEST_ARROW:
            ends = [_point(center), _point(center + boxes.velocities[row])]
            add("velocities", Marker.ARROW, (_LINE_WIDTH, 3 * _LINE_WIDTH, 0.0), points=ends)
        if boxes.keypoints is not None and source.keypoints is not None:
            shown = (source.keypoints[row, :, 2] >= VISIBLE_CONFIDENCE) & np.isfinite(
                boxes.keypoints[row, :, 2]
            )
            joints = {joint: _point(boxes.keypoints[row, joint]) for joint in shown.nonzero()[0].tolist()}
            if joints:
                add("joints", Marker.SPHERE_LIST, [_JOINT_SIZE] * 3, points=list(joints.values()))
            if ends := [
                joints[end] for limb in limbs_of(len(shown)) if joints.keys() >= set(limb) for end in limb
            ]:
                add("skeletons", Marker.LINE_LIST, (_LINE_WIDTH, 0.0, 0.0), points=ends)
    return MarkerArray(markers=markers)


def _point(xyz: Any) -> Point:
    x, y, z = xyz.tolist()
    return Point(x=x, y=y, z=z)
