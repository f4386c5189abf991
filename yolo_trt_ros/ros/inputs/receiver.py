"""Receives sensor messages on a thread of its own, or through rclpy's executor where that is not possible.

The executor spends about as long on a message as the GPU on a frame, and Humble has no faster one.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from yolo_trt_ros.ros.compat.subscriptions import WaitSet
from yolo_trt_ros.ros.compat.zero_copy import is_supported
from yolo_trt_ros.ros.inputs.subscription import TopicSubscription
from yolo_trt_ros.util.queue_worker import OnFault

logger = logging.getLogger(__name__)


class Receiver:
    """Takes messages from its subscriptions in turn, and matches their reliability to the publishers'.

    After each round it calls `after_round(busy)`; if `busy`, that call must not hold the thread up.
    Call its methods from the executor's thread, or once the executor has stopped.
    """

    def __init__(
        self,
        name: str,
        subscriptions: list[TopicSubscription],
        reliability: str,
        on_fault: OnFault,
        after_round: Callable[[bool], None] = lambda busy: None,
    ) -> None:
        self._name, self._subscriptions, self._reliability = name, subscriptions, reliability
        self._after_round, self._on_fault = after_round, on_fault
        self._uses_executor = not is_supported()
        self._thread_stack = ExitStack()
        self._receiving = False

    def follow_publishers(self) -> bool:
        """Subscribes, anew where the reliability or type must change. Tells if a publisher is awaited."""
        changed = {}
        wanted = [each for each in self._subscriptions if not each.paused]
        for each in self._subscriptions:
            if each.paused and each.ros_subscription is not None:
                self._stop_thread()
                each.unsubscribe()
        for each in wanted:
            # Reliable while there is no publisher: a reliable one then loses no frame to a switch.
            all_reliable = each.check_publishers()
            reliable = all_reliable if self._reliability == "auto" else self._reliability == "reliable"
            still_fits = reliable == each.reliable and each.published_type is each.message_type
            if each.ros_subscription is None or not still_fits:
                self._stop_thread()
                if each.ros_subscription is not None and reliable != each.reliable:
                    logger.info(
                        "%s: now subscribed as %s.", each.name, "reliable" if reliable else "best effort"
                    )
                each.unsubscribe()  # All first: a process can have a topic with only one type at a time.
                changed[each] = reliable
        for each, reliable in changed.items():
            each.subscribe(reliable, partial(self._on_executor, each) if self._uses_executor else None)
        if wanted and not self._uses_executor and not self._receiving:
            self._start_thread(wanted)
        return not all(each.publisher_count for each in wanted)

    def close(self) -> None:
        """Unsubscribes. No message is delivered once this has returned."""
        self._stop_thread()
        for each in self._subscriptions:
            each.unsubscribe()

    def _on_executor(self, subscription: TopicSubscription, message: Any, number: int) -> None:
        try:
            subscription.deliver(message, number)
            self._after_round(True)  # The executor has services and timers to serve.
            subscription.after_round()
        except Exception as error:
            self._on_fault(error)

    def _start_thread(self, subscriptions: list[TopicSubscription]) -> None:
        context = subscriptions[0].node.context
        wait_set = WaitSet(context, [each.ros_subscription for each in subscriptions])
        self._thread_stack.enter_context(closing(wait_set))
        self._receiving = True
        thread = threading.Thread(
            target=self._receive, args=[wait_set, subscriptions], name=self._name, daemon=True
        )
        thread.start()
        self._thread_stack.callback(thread.join)
        self._thread_stack.callback(wait_set.interrupt)

    def _stop_thread(self) -> None:
        self._receiving = False
        self._thread_stack.close()

    def _receive(self, wait_set: WaitSet, subscriptions: list[TopicSubscription]) -> None:
        try:
            while self._receiving:
                ready, piling_up = wait_set.wait(), False
                for index in ready:
                    subscription = subscriptions[index]
                    piling_up |= subscription.take() and subscription.take()
                self._after_round(piling_up)
                for index in ready:
                    subscriptions[index].after_round()
        except Exception as error:
            self._on_fault(error)
