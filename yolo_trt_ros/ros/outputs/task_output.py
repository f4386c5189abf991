"""The base of the outputs that only a model of one task has."""

from functools import cached_property
from typing import ClassVar

from yolo_trt_ros.core.head import Task
from yolo_trt_ros.ros.health.diagnostics import WARN, Status, WarningLog
from yolo_trt_ros.ros.outputs.output import Output


class TaskOutput(Output):
    """Advertises its topics once a model of its task is loaded, and tells a subscriber who waits in vain."""

    task: ClassVar[Task]
    model_kind: ClassVar[str]  # For a message, as in "a pose model".
    _model_fits = False

    def advertise(self) -> None:
        """Does nothing, since the task is not known yet."""

    def advertise_for_task(self) -> None:
        super().advertise()

    def follow_model(self, task: Task) -> None:
        self._model_fits = task == self.task
        if self._model_fits and not self.publishers:
            self.advertise_for_task()

    def node_names(self) -> list[str]:
        """Returns the nodes on which the output has its publishers."""
        return [self.node.get_name()]

    def statuses(self) -> list[Status]:
        if self._model_fits:
            return []
        node = self.node
        topics = map(node.resolve_topic_name, filter(None, map(self.topic_of, self.cameras)))
        return [
            self.warn(topic, f"{topic} has a subscriber, but `model` is not {self.model_kind}.")
            for topic in topics
            if node.count_subscribers(topic) and not self._others_publish(topic)
        ]

    def warn(self, topic: str, text: str, **values: object) -> Status:
        """Logs a problem of a topic, and returns it as a status."""
        self._warnings.log(text)
        return Status(topic, WARN, text, values)

    def _others_publish(self, topic: str) -> bool:
        own = [(self.node.get_namespace(), name) for name in self.node_names()]
        publishers = self.node.get_publishers_info_by_topic(topic)
        return any((each.node_namespace, each.node_name) not in own for each in publishers)

    @cached_property
    def _warnings(self) -> WarningLog:
        return WarningLog()
