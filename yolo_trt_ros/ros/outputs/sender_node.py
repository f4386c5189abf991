"""A second node in this process, for messages that are too large to share a transport with `detections`.

All publishers of a context write into one shared-memory segment of Fast DDS, of 512 kB by default. A large
message overwrites a small one that has not been read yet, which is then sent again hundreds of ms later.
"""

import threading
import time

from rclpy.context import Context
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.publisher import Publisher

_DISCOVERY_SECONDS = 1.0


class SenderNode:
    """Sends in place of its owner's publishers, under the owner's names and enclave. It is never spun.

    Those still advertise the topics, and count the subscribers. So whoever has found `detections` knows what
    else will come, and the sender starts only when it is needed. One thread at a time may use each publisher.
    """

    def __init__(self, owner: Node, suffix: str) -> None:
        self.owner, self.name = owner, f"{owner.get_name()}_{suffix}"
        self._node: Node | None = None
        self._twins: dict[Publisher, Publisher] = {}
        self._lock = threading.Lock()

    def prepare(self, advertised: Publisher) -> None:
        """Makes a publisher's twin, so that subscribers can find it ahead of the first message."""
        with self._lock:
            self._node = self._node or self._start()
            self._twins[advertised] = self._node.create_publisher(
                advertised.msg_type, advertised.topic_name, advertised.qos_profile
            )

    def twin_of(self, advertised: Publisher) -> Publisher:
        """Returns the publisher to send with. Unless prepared, it awaits its subscriber: ask on a worker."""
        if advertised not in self._twins:
            self.prepare(advertised)
            deadline = time.monotonic() + _DISCOVERY_SECONDS
            while not self._twins[advertised].get_subscription_count() and time.monotonic() < deadline:
                time.sleep(0.01)
        return self._twins[advertised]

    def close(self) -> None:
        """Destroys the node with its publishers."""
        if self._node:
            self._node.destroy_node()
            self._node.context.shutdown()
            self._node, self._twins = None, {}

    def _start(self) -> Node:
        owner, context = self.owner, Context()
        name, namespace = owner.get_name(), owner.get_namespace()
        known = owner.get_node_names_and_namespaces_with_enclaves()
        enclave = next((each[2] for each in known if tuple(each[:2]) == (name, namespace)), "/")
        context.init(
            ["--ros-args", "--enclave", enclave],
            initialize_logging=False,
            domain_id=owner.context.get_domain_id(),
        )
        return Node(
            self.name,
            context=context,
            namespace=namespace,
            enable_rosout=False,
            start_parameter_services=False,
            parameter_overrides=[Parameter("start_type_description_service", value=False)],
        )
