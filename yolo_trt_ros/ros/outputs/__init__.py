"""The detector node's publishers. To add a topic, subclass `Output` and list it in `OUTPUT_TYPES`."""

from yolo_trt_ros.ros.outputs.debug_image import DebugImageOutput
from yolo_trt_ros.ros.outputs.detections_2d import Detections2DOutput
from yolo_trt_ros.ros.outputs.detections_3d import Detections3DOutput
from yolo_trt_ros.ros.outputs.keypoints import KeypointsOutput
from yolo_trt_ros.ros.outputs.masks import MasksOutput
from yolo_trt_ros.ros.outputs.output import Output
from yolo_trt_ros.ros.outputs.tracks import TracksOutput

# In the order of publishing: the most urgent first. A whole batch's `detections` go before all else.
OUTPUT_TYPES: tuple[type[Output], ...] = (
    Detections2DOutput,
    TracksOutput,
    KeypointsOutput,
    Detections3DOutput,
    MasksOutput,
    DebugImageOutput,
)
