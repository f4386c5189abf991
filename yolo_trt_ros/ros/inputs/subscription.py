"""Subscribes to one sensor topic, and counts its messages and the gaps between them."""

from collections.abc import Callable, Collection
from typing import Any, ClassVar

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from yolo_trt_ros.ros.compat.message_types import installed_type
from yolo_trt_ros.ros.compat.subscriptions import create_executor_subscription, create_hidden_subscription
from yolo_trt_ros.ros.compat.zero_copy import Take, make_take
from yolo_trt_ros.ros.inputs.silent_topic import why_silent
from yolo_trt_ros.ros.parameters.settings import NodeSettings

# Called with a message and how many before it never arrived (0 where they are not numbered).
OnMessage = Callable[[Any, int], None]

# Frames are dropped in the node's own queue, where they are counted; the middleware's only absorbs bursts.
_MIN_HISTORY_DEPTH = 5


def history_depth(settings: NodeSettings) -> int:
    """Returns the QoS history depth for an image topic."""
    return max(_MIN_HISTORY_DEPTH, settings.frames_kept)


class TopicSubscription:
    """Holds a subscription whose reliability can change. `setting` is the parameter that names the topic.

    Its receiver subscribes, unsubscribes and takes, never two at once. Any thread may read the counts.
    """

    # It changes to whichever of these its publishers have.
    accepted_types: ClassVar[Collection[str]] = ()

    def __init__(
        self, node: Node, message_type: type, topic: str, setting: str, on_message: OnMessage, depth: int
    ) -> None:
        self.node, self.name = node, node.resolve_topic_name(topic)
        self.reliable = True
        self.paused = False  # Its receiver unsubscribes while this is set.
        self.received = self.publisher_count = 0
        self.ros_subscription: Any = None
        self.make_take = make_take
        self._take: Take = lambda: None
        # For work that no answer needs: the receiver calls it once it has passed a round's messages on.
        self.after_round: Callable[[], None] = lambda: None
        self.published_type, self.message_type = message_type, message_type
        self.topic, self._setting = topic, setting
        self._on_message, self._depth = on_message, depth
        self._last_number = 0

    def check_publishers(self) -> bool:
        """Counts the publishers. Returns whether a reliable subscription would hear them all."""
        publishers = self.node.get_publishers_info_by_topic(self.topic)
        self.publisher_count = len(publishers)
        names = [each.topic_type for each in publishers if each.topic_type in self.accepted_types]
        usable = list(filter(None, map(installed_type, names)))
        if usable and self.published_type not in usable:
            self.published_type = usable[0]  # The next `subscribe` takes it.
        return all(each.qos_profile.reliability != ReliabilityPolicy.BEST_EFFORT for each in publishers)

    @property
    def is_numbered(self) -> bool:
        """Whether the last message had a sequence number that shows gaps. Cyclone DDS gives none."""
        return bool(self._last_number)

    def why_silent(self) -> str:
        return why_silent(self.node, self.topic, self.message_type, self._setting, self.reliable)

    def subscribe(self, reliable: bool, executor_callback: Callable[[Any, int], None] | None) -> None:
        """Subscribes anew. Without a callback for the executor, messages wait for `take`."""
        self.unsubscribe()
        self.reliable, self.message_type = reliable, self.published_type
        policy = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        details = (
            self.node,
            self.message_type,
            self.topic,
            QoSProfile(depth=self._history_depth(), reliability=policy),
        )
        if executor_callback:
            self.ros_subscription = create_executor_subscription(*details, executor_callback)
        else:
            self.ros_subscription = create_hidden_subscription(*details)
            self._take = self.make_take(self.ros_subscription)

    def unsubscribe(self) -> None:
        if self.ros_subscription is not None:
            self.node.destroy_subscription(self.ros_subscription)
        self.ros_subscription, self._take, self._last_number = None, lambda: None, 0

    def take(self) -> bool:
        """Takes one waiting message and delivers it. Returns whether there was one."""
        taken = self._take()
        if taken is None:
            return False
        self.deliver(*taken)
        return True

    def deliver(self, message: Any, number: int) -> None:
        """Counts a message with its sequence number, and passes it to `on_message`."""
        self.received += 1
        if not self.publisher_count:  # It came since `check_publishers`, and its first gaps count too.
            self.publisher_count = self.node.count_publishers(self.name)
        # Each publisher has its own numbers, and rclpy does not tell whose these are.
        number = number if self.publisher_count == 1 else 0
        missed = number - self._last_number - 1 if number and self._last_number else 0
        self._last_number = number
        self._on_message(message, max(missed, 0))

    def _history_depth(self) -> int:
        return self._depth
