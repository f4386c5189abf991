"""Tells the trackers which way each camera looks, where TF and a CameraInfo say so."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo

from yolo_trt_ros.core.frame import Frame
from yolo_trt_ros.media.stamps import FrameHeader
from yolo_trt_ros.perception.depth import Intrinsics
from yolo_trt_ros.perception.tracking import CameraOrientation
from yolo_trt_ros.ros.health.diagnostics import OK, Status
from yolo_trt_ros.ros.inputs.depth_topic import is_rectified
from yolo_trt_ros.ros.inputs.transforms import Transforms
from yolo_trt_ros.ros.parameters.topic_names import CameraTopics
from yolo_trt_ros.util.errors import FrameError

# REP 105's frames that stand still. odom comes first, since it never jumps.
_FIXED_FRAMES = ("odom", "map", "world")


class CameraOrientations:
    """`at` runs on the inference path, and never waits. The executor runs the rest."""

    def __init__(
        self, node: Node, transforms: Transforms, cameras: Sequence[CameraTopics], target_frame: str | None
    ) -> None:
        self._node, self._transforms, self._cameras = node, transforms, cameras
        self._candidates = (*_FIXED_FRAMES, target_frame) if target_frame else _FIXED_FRAMES
        self._frame_ids = [""] * len(cameras)
        self._fixed_frames: list[str | None] = [None] * len(cameras)
        self._intrinsics: list[Intrinsics | None] = [None] * len(cameras)
        self._found = [0] * len(cameras)
        self._subscriptions: dict[int, Any] = {}
        self._timer = node.create_timer(1.0, self._search, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def at(self, camera: int, header: FrameHeader, frame: Frame) -> CameraOrientation | None:
        self._frame_ids[camera] = header.frame_id
        fixed, intrinsics = self._fixed_frames[camera], self._intrinsics[camera]
        if not (fixed and intrinsics):
            return None
        try:
            pose = self._transforms.pose_at(fixed, header)
        except FrameError:
            return None
        self._found[camera] += 1
        return CameraOrientation(pose.quaternion_xyzw, intrinsics.camera_matrix((frame.width, frame.height)))

    def statuses(self) -> list[Status]:
        statuses = []
        for camera, topics in enumerate(self._cameras):
            if fixed := self._fixed_frames[camera]:
                text = f"Following {self._frame_ids[camera]} in {fixed}"
                if not self._intrinsics[camera]:
                    text = f"Only the pictures tell its turns, until {topics.image_info} has a calibration"
                statuses.append(
                    Status(
                        self._node.resolve_topic_name(topics.tracks),
                        OK,
                        text,
                        {"frames_with_tf": self._found[camera]},
                    )
                )
        return statuses

    def close(self) -> None:
        self._node.destroy_timer(self._timer)
        while self._subscriptions:
            self._node.destroy_subscription(self._subscriptions.popitem()[1])

    def _search(self) -> None:
        """Finds the frame in which each camera moves. A static transform would claim that it never turns."""
        for camera, frame_id in enumerate(self._frame_ids):
            moving = (
                name
                for name in self._candidates
                if frame_id and self._transforms.latest_stamp(name, frame_id)
            )
            self._fixed_frames[camera] = fixed = next(moving, None)
            subscribed = camera in self._subscriptions
            if fixed and not self._intrinsics[camera] and not subscribed:
                self._subscriptions[camera] = self._node.create_subscription(
                    CameraInfo,
                    self._cameras[camera].image_info,
                    partial(self._on_info, camera),
                    qos_profile_sensor_data,
                )
            elif self._intrinsics[camera] and subscribed:
                # Each further message would compete with its frame.
                self._node.destroy_subscription(self._subscriptions.pop(camera))

    def _on_info(self, camera: int, message: CameraInfo) -> None:
        with suppress(FrameError):
            self._intrinsics[camera] = Intrinsics.from_camera_info(
                message, is_rectified(self._cameras[camera])
            )
