"""Explains why nothing arrives on a topic, from what the ROS graph shows."""

import difflib
from typing import Any

from rclpy.node import Node
from rclpy.qos import ReliabilityPolicy

from yolo_trt_ros.media.image_types import IMAGE_TYPES
from yolo_trt_ros.media.topic_names import IMAGE_OUTPUTS
from yolo_trt_ros.ros.compat.message_types import installed_type, type_name
from yolo_trt_ros.ros.inputs.loss_remedy import loss_remedy
from yolo_trt_ros.ros.parameters.topic_names import TRANSPORTS

_MOST_LISTED = 12


def why_silent(node: Node, topic: str, message_type: type, setting: str, reliable: bool) -> str:
    """Returns the cause and its remedy. `setting` is the parameter that names the topic."""
    wanted = type_name(message_type)
    publishers = node.get_publishers_info_by_topic(topic)
    if not publishers:
        return _no_publisher(node, node.resolve_topic_name(topic), setting, wanted)
    matching = [each for each in publishers if each.topic_type == wanted]
    if not matching:
        return _wrong_type(publishers[0], setting, wanted)
    who = _node_of(matching[0])
    best_effort = [each.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT for each in matching]
    if reliable and all(best_effort):
        return (
            f"Incompatible QoS: {who} publishes as best effort, and the subscription is reliable. "
            "Set input_reliability to auto."
        )
    if reliable:
        return (
            f"{who} is a reliable publisher, but no messages arrive: it has stopped sending, or they are "
            "lost on the way. Check it with `ros2 topic hz` on its own host, then check the network."
        )
    remedy = loss_remedy() if any(best_effort) else "Set input_reliability to auto."
    return (
        f"{who} is a publisher, but no messages arrive: it has stopped sending, or they are being lost, "
        f"as large best-effort images often are. {remedy}"
    )


def _no_publisher(node: Node, topic: str, setting: str, wanted: str) -> str:
    kinds = set(IMAGE_TYPES) if setting == "image_topics" else {wanted}
    published = [
        name
        for name, types in node.get_topic_names_and_types()
        if kinds.intersection(types)
        and name.rpartition("/")[2] not in IMAGE_OUTPUTS
        and node.count_publishers(name)
    ]
    if compressed := [topic + ending for ending in TRANSPORTS if topic + ending in published]:
        return (
            f"There is no publisher of raw images, only a compressed one. Set {setting} to {compressed[0]}."
        )
    what = "CameraInfo" if wanted.endswith("CameraInfo") else "image"
    if not published:
        return (
            f"There is no publisher, nor any other {what} topic. Start the camera, "
            "and check that it has the same ROS_DOMAIN_ID."
        )
    nearest = difflib.get_close_matches(topic, published, _MOST_LISTED, cutoff=0)
    more = f" and {len(published) - len(nearest)} more" if len(published) > len(nearest) else ""
    listed = ", ".join(nearest) + more
    return f"There is no publisher. Set {setting} to one of the {what} topics that exist: {listed}."


def _wrong_type(publisher: Any, setting: str, wanted: str) -> str:
    who, kind = _node_of(publisher), publisher.topic_type
    if setting == "image_topics" and kind in IMAGE_TYPES and not installed_type(kind):
        package = kind.partition("/")[0].replace("_", "-")
        return (
            f"{who} publishes {kind}, which is not installed here. "
            f"Run `sudo apt install ros-$ROS_DISTRO-{package}`, and start this node again."
        )
    return f"Wrong type: {who} publishes {kind}, not {wanted}. Set {setting} to a topic of the right type."


def _node_of(publisher: Any) -> str:
    return f"{publisher.node_namespace.rstrip('/')}/{publisher.node_name}"
