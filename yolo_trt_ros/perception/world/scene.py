"""Turns a camera's detections and depth into boxes in the target frame."""

from dataclasses import replace

from yolo_trt_ros.core.detections import Detections, Detections3D
from yolo_trt_ros.core.pose import Pose
from yolo_trt_ros.perception.depth import DepthImage, Intrinsics, locate
from yolo_trt_ros.perception.world.motion_filter import MotionFilter


def z_is_up(target_frame: str | None, image_frame: str = "") -> bool:
    """Tells whether z is up in the 3D outputs' frame. By REP 103, it is in all frames but optical ones."""
    return bool(target_frame and "optical" not in target_frame and target_frame != image_frame.lstrip("/"))


class Scene:
    """What one camera sees. Without a `target_frame`, boxes stay in the optical frame."""

    def __init__(self, target_frame: str | None = None) -> None:
        self._in_target = bool(target_frame)
        self._z_is_up = z_is_up(target_frame)
        self._motion = MotionFilter()

    def update(
        self,
        detections: Detections,
        size_wh: tuple[int, int],
        depth: DepthImage,
        intrinsics: Intrinsics,
        stamp_seconds: float,
        camera: Pose | None = None,
    ) -> Detections3D:
        """Returns a frame's boxes. `camera` is the optical frame's pose in the target frame."""
        up = camera.rotation[2] if camera and self._z_is_up else None
        boxes = locate(detections, size_wh, depth, intrinsics, up)
        if camera:
            boxes = boxes.transformed(camera)
        if detections.track_ids is None:
            return boxes
        filtered = self._motion.update(boxes, stamp_seconds)
        return filtered if self._in_target else replace(boxes, velocities=filtered.velocities)
