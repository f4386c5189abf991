"""Publishes statuses and build progress on /diagnostics, and limits how often they are logged."""

import logging
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.duration import Duration
from rclpy.node import Node

from yolo_trt_ros.util.lifetime import Lifetime

logger = logging.getLogger(__name__)

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR

_REPEAT_WARNING_SECONDS = 30.0
PROGRESS_LOG_SECONDS = 5.0
_PROGRESS_REPORT_SECONDS = 0.5


class Status(NamedTuple):
    subject: str
    level: bytes
    message: str
    values: Mapping[str, object]


class Throttle:
    """Lets each kind of event through once in a period."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._passed: dict[str, float] = {}

    def lets_through(self, kind: str = "") -> bool:
        now = time.monotonic()
        if now - self._passed.get(kind, -self._seconds) < self._seconds:
            return False
        recent = {other: at for other, at in self._passed.items() if now - at < self._seconds}
        self._passed = {**recent, kind: now}
        return True


class WarningLog:
    """Logs each kind of problem when it starts, and now and then while it lasts."""

    def __init__(self) -> None:
        self._throttle = Throttle(_REPEAT_WARNING_SECONDS)

    def log(self, text: str, kind: str | None = None) -> None:
        if self._throttle.lets_through(kind or text):
            logger.warning("%s", text)


class DiagnosticsPublisher:
    """Publishes on /diagnostics while someone subscribes. Any thread may use it."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._name = node.get_fully_qualified_name()
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)

    def publish(self, statuses: Iterable[Status]) -> None:
        if not self._publisher.get_subscription_count():
            return
        message = DiagnosticArray()
        message.header.stamp = self._node.get_clock().now().to_msg()
        message.status = [
            DiagnosticStatus(
                name=f"{self._name.lstrip('/')}: {status.subject}",
                hardware_id=self._name,
                level=status.level,
                message=status.message,
                values=[KeyValue(key=key, value=str(value)) for key, value in status.values.items()],
            )
            for status in statuses
        ]
        self._publisher.publish(message)

    def flush(self) -> None:
        """Gives the last status a moment to arrive before the process ends."""
        self._publisher.wait_for_all_acked(Duration(seconds=1))


def progress_text(stage: str, done: float | None) -> str:
    return stage if done is None else f"{stage}: {done:.0%}"


class ProgressReport:
    """Logs and publishes a build's progress, and cancels the build when the process is to end."""

    def __init__(self, diagnostics: DiagnosticsPublisher, lifetime: Lifetime, model: str) -> None:
        self._diagnostics, self._lifetime, self._model = diagnostics, lifetime, model
        self._logs, self._reports = Throttle(PROGRESS_LOG_SECONDS), Throttle(_PROGRESS_REPORT_SECONDS)
        self._started = time.monotonic()
        self.status = Status("model", WARN, "Loading", {"model": model})

    def __call__(self, stage: str, done: float | None) -> None:
        self._lifetime.raise_if_ending()
        text = progress_text(stage, done)
        seconds = round(time.monotonic() - self._started)
        self.status = Status("model", WARN, text, {"model": self._model, "seconds": seconds})
        if self._logs.lets_through(stage):
            logger.info("%s (%d s)", text, seconds)
        if self._reports.lets_through(stage):
            self._diagnostics.publish([self.status])
