"""Computes 3D boxes from a depth image that is aligned to the colour image.

    intrinsics = Intrinsics.from_camera_info(info)
    depth = DepthImage.from_buffer(m.data, m.width, m.height, m.step, m.encoding, m.is_bigendian)
    boxes = locate(detections, (frame.width, frame.height), depth, intrinsics)

Each of these raises FrameError for a message that cannot be used. A `StampMatcher` for each camera
finds the depth image that belongs to a frame, and a `DepthUnit` finds its unit.
"""

from yolo_trt_ros.perception.depth.boxes_3d import ALIGNMENT_REMEDY, locate
from yolo_trt_ros.perception.depth.camera import DepthImage, Intrinsics
from yolo_trt_ros.perception.depth.compressed import decode_depth
from yolo_trt_ros.perception.depth.distortion import is_unrectified
from yolo_trt_ros.perception.depth.stamp_matching import Match, MatchingClock, StampMatcher
from yolo_trt_ros.perception.depth.units import DepthUnit

__all__ = [
    "ALIGNMENT_REMEDY",
    "DepthImage",
    "DepthUnit",
    "Intrinsics",
    "Match",
    "MatchingClock",
    "StampMatcher",
    "decode_depth",
    "is_unrectified",
    "locate",
]
