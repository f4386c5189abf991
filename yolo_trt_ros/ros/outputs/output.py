"""The interface of every output, and the result that each is given."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from rclpy.node import Node

from yolo_trt_ros.core.detections import Detections
from yolo_trt_ros.core.frame import Frame
from yolo_trt_ros.core.head import Task
from yolo_trt_ros.media.stamps import FrameHeader
from yolo_trt_ros.ros.health.diagnostics import Status
from yolo_trt_ros.ros.inputs.subscription import TopicSubscription
from yolo_trt_ros.ros.inputs.transforms import Transforms
from yolo_trt_ros.ros.parameters.settings import NodeSettings
from yolo_trt_ros.ros.parameters.topic_names import CameraTopics
from yolo_trt_ros.util.queue_worker import OnFault

_MIN_HISTORY_DEPTH = 10


class FrameResult(NamedTuple):
    """One frame's detections, with the class names of the model that found them."""

    camera: int
    header: FrameHeader
    frame: Frame
    detections: Detections
    labels: Sequence[str]
    class_ids: Sequence[str]  # What a message's class_id holds, for each class index.
    received_at: float  # By time.monotonic().


class Output(ABC):
    """Publishes one kind of message, on a topic for each camera. It lives from configure to cleanup.

    `publish` runs on the inference path, one call at a time, so slow work goes to a thread that `start`
    makes and `stop` ends. Any thread may call `has_subscribers`. The node calls the rest.
    """

    message_type: ClassVar[type]
    uses_masks: ClassVar[bool] = False  # Masks are assembled only while such an output has a subscriber.

    def __init__(
        self,
        node: Node,
        settings: NodeSettings,
        cameras: Sequence[CameraTopics],
        transforms: Transforms | None = None,
    ) -> None:
        self.node, self.settings, self.cameras, self.transforms = node, settings, cameras, transforms
        self.publishers: dict[int, Any] = {}
        self.advertise()

    def advertise(self) -> None:
        self.publishers = {
            index: self.node.create_publisher(self.message_type, topic, self.history_depth())
            for index, camera in enumerate(self.cameras)
            if (topic := self.topic_of(camera))
        }

    def follow_model(self, task: Task) -> None:  # noqa: B027 - most outputs suit any model.
        """Takes note of the current model's task."""

    @abstractmethod
    def topic_of(self, camera: CameraTopics) -> str | None:
        """Returns the camera's topic for this output, or None if it has none."""

    @abstractmethod
    def publish(self, result: FrameResult) -> None:
        """Publishes a result, or queues it. But for `detections`, only while the topic has a subscriber."""

    def history_depth(self) -> int:
        """Returns the publishers' QoS history depth."""
        return max(_MIN_HISTORY_DEPTH, self.settings.frames_kept)

    def has_subscribers(self, camera: int) -> bool:
        publisher = self.publishers.get(camera)
        return publisher is not None and publisher.get_subscription_count() > 0

    def start(self, on_fault: OnFault) -> list[TopicSubscription]:
        """Starts the output's threads, at activate. Returns the subscriptions that it needs received."""
        return []

    def stop(self) -> None:  # noqa: B027 - most outputs have no thread.
        """Ends the threads of `start`, at deactivate. Nothing is published once this has returned."""

    def statuses(self) -> list[Status]:
        """Returns the output's entries for /diagnostics."""
        return []

    def close(self) -> None:
        while self.publishers:
            self.node.destroy_publisher(self.publishers.popitem()[1])
