"""Subscribes to a depth topic, raw or compressed, and reads its messages."""

from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import CompressedImage, Image

from yolo_trt_ros.media.image_types import COMPRESSED_IMAGE, IMAGE
from yolo_trt_ros.perception.depth import DepthImage, decode_depth, is_unrectified
from yolo_trt_ros.ros.inputs.subscription import OnMessage, TopicSubscription
from yolo_trt_ros.ros.parameters.topic_names import COMPRESSED, COMPRESSED_DEPTH, CameraTopics


class DepthSubscription(TopicSubscription):
    """Takes whichever of the two types the topic's publishers have."""

    accepted_types = IMAGE, COMPRESSED_IMAGE

    def __init__(self, node: Node, topic: str, on_message: OnMessage, history_depth: int) -> None:
        compressed = node.resolve_topic_name(topic).endswith((COMPRESSED, COMPRESSED_DEPTH))
        super().__init__(
            node, CompressedImage if compressed else Image, topic, "depth_topics", on_message, history_depth
        )

    def why_silent(self) -> str:
        compressed = self.name + COMPRESSED_DEPTH
        if not self.publisher_count and self.node.count_publishers(compressed):
            return f"Only compressed depth has a publisher. Set depth_topics to {compressed}."
        return super().why_silent()


def read_depth(message: Any) -> DepthImage:
    if isinstance(message, CompressedImage):
        return decode_depth(message.data, message.format)
    return DepthImage.from_buffer(
        message.data, message.width, message.height, message.step, message.encoding, message.is_bigendian
    )


def is_rectified(camera: CameraTopics) -> bool:
    return not (camera.address or is_unrectified(camera.name))
