"""Counts one camera's frames, and turns the counts into its status for /diagnostics."""

import logging
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from yolo_trt_ros.media.stamps import NANOSECONDS, FrameHeader, stamp_nanoseconds
from yolo_trt_ros.ros.health.diagnostics import ERROR, OK, WARN, Status, Throttle, WarningLog
from yolo_trt_ros.ros.health.empty_arrays import EmptyArrays
from yolo_trt_ros.ros.health.silence import MonitoredSource, SilenceMonitor

logger = logging.getLogger(__name__)

_BAD_FRAME_LOG_SECONDS = 5.0
_REPORTS_IN_WINDOW = 4
_LATENCIES_KEPT = 512
_NOTABLE_LOSS = 0.05
_HEAVY_DROPPING, _FEWEST_DROPPED = 0.5, 5
_NEARLY = 0.9
_SHORTEST_WINDOW_SECONDS = 1.5
# A stamp further back than this, or one ahead, is from another clock.
_OLDEST_CREDIBLE_AGE = 60.0
_SPEED_REMEDY = "Use a smaller model or input, fewer tiles or cameras, or set max_rate."


class MonitoredCamera(MonitoredSource, Protocol):
    """What a camera's status needs of its source, of whatever kind."""

    @property
    def loss_remedy(self) -> str:
        """What to do when frames are lost before they reach the node."""

    def diagnostic_values(self) -> Mapping[str, object]:
        """Returns the source's own values for its status."""


class _Totals(NamedTuple):
    time: float
    received: int
    answered: int
    dropped: int
    lost: int
    bad_frames: int
    skipped: int


class Limits(NamedTuple):
    """The settings of these names."""

    max_rate: float | None = None
    max_latency: float | None = None
    min_rate: float | None = None


class CameraHealth:
    """Holds the counts. The threads that carry frames only add to them; the executor calls `status`."""

    def __init__(self, source: MonitoredCamera, drops_expected: bool, now_ns: Callable[[], int]) -> None:
        self.answered = self.dropped = self.lost = self.bad_frames = self.skipped = 0
        self.limits = Limits()
        self._now_ns = now_ns
        self.bit_depth: int | None = None
        self.empty_arrays = EmptyArrays()
        # Of each answer: the seconds since its frame's receipt, and the nanoseconds since its stamp.
        self._delays: deque[tuple[float, int]] = deque(maxlen=_LATENCIES_KEPT)
        self._source, self._drops_expected = source, drops_expected
        self._silence = SilenceMonitor(source)
        self._warnings = WarningLog()
        self._bad_frame_logs = Throttle(_BAD_FRAME_LOG_SECONDS)
        self._last_fault = ""
        self._history = deque([self._totals()], maxlen=_REPORTS_IN_WINDOW)

    @property
    def keeps_up(self) -> bool:
        """Whether no frame has been dropped in the last few seconds."""
        return self.dropped == self._history[0].dropped

    def restart_window(self) -> None:
        """Judges rates from now on only, as after a pause."""
        self._history = deque([self._totals()], maxlen=_REPORTS_IN_WINDOW)

    def why_unanswered(self) -> str:
        """Returns the likely cause when no frame has been answered for some seconds."""
        now, old, name = self._totals(), self._history[0], self._source.name
        if now.bad_frames != old.bad_frames:
            return f"The frames on {name} are bad. {self._last_fault}"
        if now.received != old.received:
            return f"Frames arrive on {name}, but the model has answered no new one yet. {_SPEED_REMEDY}"
        return f"Nothing arrives on {name}. {self._source.why_silent()}"

    def count_answer(self, received_at: float, header: FrameHeader) -> None:
        self._delays.append((time.monotonic() - received_at, self._now_ns() - stamp_nanoseconds(header)))
        self.answered += 1  # Last: a status that finds an answer counts on its delay.

    def count_bad_frame(self, error: Exception) -> None:
        self.bad_frames += 1
        self._last_fault = str(error)
        if self._bad_frame_logs.lets_through():
            logger.warning(
                "%s: skipped a bad frame (%d so far). %s", self._source.name, self.bad_frames, error
            )

    def status(self) -> Status:
        now = self._totals()
        self._history.append(now)
        recent = _Totals._make(new - old for new, old in zip(now, self._history[0], strict=True))
        values: dict[str, object] = {
            "rate_in": f"{recent.received / recent.time:.1f}",
            "rate_out": f"{recent.answered / recent.time:.1f}",
            **{name: getattr(now, name) for name in _Totals._fields[1:]},
        }
        if self._source.paused:
            self._silence.check()
            return Status(self._source.name, OK, "Paused", values)
        values |= self._source.diagnostic_values()
        if self.bit_depth:
            values["bit_depth"] = self.bit_depth
        if self._delays:
            for name, seconds in zip(("latency", "age"), self._sorted_delays(), strict=True):
                for percent in (50, 95, 99):
                    values[f"{name}_p{percent}_ms"] = f"{1000 * _percentile(seconds, percent):.2f}"
        return Status(self._source.name, *self._level_and_message(recent), values)

    def _sorted_delays(self, count: int = _LATENCIES_KEPT) -> tuple[list[float], list[float]]:
        """Returns the latencies and the ages of the last answers, in seconds."""
        delays = list(self._delays.copy())[-count:]
        return sorted(each[0] for each in delays), sorted(each[1] / NANOSECONDS for each in delays)

    def _totals(self) -> _Totals:
        counts = (
            self._source.received,
            self.answered,
            self.dropped,
            self.lost,
            self.bad_frames,
            self.skipped,
        )
        return _Totals(time.monotonic(), *counts)

    def _level_and_message(self, recent: _Totals) -> tuple[bytes, str]:
        if cause := self._silence.check():
            self._warnings.log(cause)
            return ERROR, cause
        if recent.bad_frames:
            return WARN if recent.answered else ERROR, f"Bad frames are skipped. {self._last_fault}"
        sent = recent.lost + recent.received
        if recent.lost > _NOTABLE_LOSS * sent:
            text = (
                f"{recent.lost / sent:.0%} of the frames on {self._source.name} are being lost. "
                f"{self._source.loss_remedy}"
            )
            self._warnings.log(text, "lost")
            return WARN, text
        # Once `max_rate` is reached, frames that went missing would have been skipped anyway.
        max_rate = self.limits.max_rate
        dropped = 0 if max_rate and recent.answered >= _NEARLY * max_rate * recent.time else recent.dropped
        if dropped and not self._drops_expected:
            text = (
                f"Frames on {self._source.name} are dropped, since its queue is full. "
                "Slow the source down, or raise queue_size or the publisher's depth."
            )
            self._warnings.log(text)
            return WARN, text
        if too_slow := self._too_slow(recent, dropped):
            self._warnings.log(too_slow[1], too_slow[0])
            return WARN, too_slow[1]
        if empty := self.empty_arrays.cause(self.answered):
            if empty[0] != OK:
                self._warnings.log(f"{self._source.name}: {empty[1]}", "empty")
            return empty
        if dropped:
            return OK, "Answering the newest frames; older ones are dropped"
        return OK, "Answering" if self._source.received else "Waiting for the first frame"

    def _too_slow(self, recent: _Totals, dropped: int) -> tuple[str, str] | None:
        """Returns the kind and the text of a warning about heavy dropping, `max_latency` or `min_rate`."""
        name, (max_rate, max_latency, min_rate) = self._source.name, self.limits
        share = dropped / max(1, dropped + recent.answered)
        if share > _HEAVY_DROPPING and dropped >= _FEWEST_DROPPED:
            text = f"{share:.0%} of the frames on {name} are dropped, since the node is too slow for them."
            return "dropped", f"{text} {_SPEED_REMEDY}"
        if max_latency and recent.answered:
            latency, age = (_percentile(seconds, 95) for seconds in self._sorted_delays(recent.answered))
            limit = f"max_latency is {max_latency:g} s."
            if latency > max_latency:
                return "latency", f"Answers on {name} take {latency:.3g} s, and {limit} {_SPEED_REMEDY}"
            if max_latency < age < _OLDEST_CREDIBLE_AGE:
                return "latency", (
                    f"Answers on {name} are {age:.3g} s older than their stamps, and {limit} The node's "
                    f"share is {latency:.3g} s. Check the camera's driver, its link and its clock."
                )
        # A window may have missed one answer by a hair.
        if (
            min_rate
            and recent.time > _SHORTEST_WINDOW_SECONDS
            and recent.answered + 1 < min_rate * recent.time
        ):
            remedy = _SPEED_REMEDY
            if recent.received < min_rate * recent.time:
                remedy = f"The camera sends only {recent.received / recent.time:.1f}."
            elif max_rate and max_rate < min_rate:
                remedy = "max_rate is lower still. Raise it."
            rate = recent.answered / recent.time
            return "rate", f"{name} gets {rate:.1f} answers a second, and min_rate is {min_rate:g}. {remedy}"
        return None


def _percentile(ordered: Sequence[float], percent: int) -> float:
    return ordered[len(ordered) * percent // 100]
