"""3D boxes from a depth camera."""

from yolo_trt_ros.depth.boxes import Detections3D

__all__ = ["Detections3D"]
