"""Pairs a camera's results with its depth images by nearest stamp, whichever of the two comes first."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

MAX_BUFFERED = 64
MAX_WAIT_SECONDS = 1.0
# A coarse simulated clock repeats a stamp now and then.
_MOST_REPEATS = 2

ResultT = TypeVar("ResultT")
DepthT = TypeVar("DepthT")


@dataclass(slots=True)
class Match(Generic[ResultT, DepthT]):
    """A result and its depth image. `depth` is None if there was none within the tolerance.

    `offset` is the nearest depth's time minus the result's, even beyond the tolerance; None without depth.
    """

    result: ResultT
    depth: DepthT | None
    offset: float | None


class MatchingClock:
    """Gives a stream's messages the time to match by: their stamp or, if it is zero or stuck, their arrival.

    Equal stamps would pair a frame with depth of any age.
    """

    def __init__(self) -> None:
        self._last_stamp, self._repeats = 0.0, 0
        self.by_arrival = False

    def time_of(self, stamp: float, arrival: float) -> float:
        self._repeats = self._repeats + 1 if stamp == self._last_stamp else 0
        self._last_stamp = stamp
        self.by_arrival = not stamp or self._repeats > _MOST_REPEATS
        return arrival if self.by_arrival else stamp


class _Time(NamedTuple):
    """A stamp, when its stream first gave it, and for how long it had been repeated since."""

    stamp: float
    first_seen: float = 0.0
    repeated_for: float = 0.0

    def followed_by(self, stamp: float, now: float) -> "_Time":
        first_seen = self.first_seen if stamp == self.stamp else now
        return _Time(stamp, first_seen, now - first_seen)

    def offset_of(self, depth: "_Time") -> float:
        """Returns the depth's time minus this. While this stamp stands still, earlier depth grows older."""
        offset = depth.stamp - self.stamp
        return offset if offset > 0 else offset - max(0, self.repeated_for - depth.repeated_for)


class StampMatcher(Generic[ResultT, DepthT]):
    """Pairs each result with the depth image of the nearest stamp, without blocking.

    Every result is returned once, in order, by the call that settles it.
    Stamps are in seconds. A result is settled once no nearer depth can come, or after MAX_WAIT_SECONDS.
    One thread at a time may use it.
    """

    def __init__(self, tolerance: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._tolerance = tolerance
        self._clock = clock
        self._waiting: deque[tuple[_Time, float, ResultT]] = deque()  # time, deadline, result
        self._depths: deque[tuple[_Time, DepthT]] = deque(maxlen=MAX_BUFFERED)
        self._last_result = self._last_depth = _Time(-math.inf)
        self._depth_interval = 0.0

    def add_result(self, stamp: float, result: ResultT) -> list[Match[ResultT, DepthT]]:
        settled, now = [], self._clock()
        if stamp < self._last_result.stamp:
            settled = self._settle(everything=True)
            # Depth that is nearer to the old time has not jumped back yet.
            if self._depths and self._depths[0][0].stamp > (stamp + self._last_result.stamp) / 2:
                self._depths.clear()
        self._last_result = self._last_result.followed_by(stamp, now)
        self._waiting.append((self._last_result, now + MAX_WAIT_SECONDS, result))
        return settled + self._settle()

    def add_depth(self, stamp: float, depth: DepthT) -> list[Match[ResultT, DepthT]]:
        settled, interval = [], stamp - self._last_depth.stamp
        if self._depths and interval < 0:
            settled = self._settle(everything=True)
            self._depths.clear()
        elif self._depths:
            self._depth_interval = min(self._depth_interval or interval, interval)
        self._last_depth = self._last_depth.followed_by(stamp, self._clock())
        self._depths.append((self._last_depth, depth))
        return settled + self._settle()

    def expire(self) -> list[Match[ResultT, DepthT]]:
        """Settles the results that have waited too long. Call it from a timer, in case both streams stop."""
        return self._settle()

    def _settle(self, everything: bool = False) -> list[Match[ResultT, DepthT]]:
        settled = []
        while self._waiting:
            at, deadline, result = self._waiting[0]
            overdue = everything or len(self._waiting) > MAX_BUFFERED or self._clock() >= deadline
            if not overdue and self._nearer_may_come(at):
                break
            self._waiting.popleft()
            settled.append(self._match(at, result))
        return settled

    def _nearer_may_come(self, at: _Time) -> bool:
        if not self._depths or at.offset_of(self._last_depth) < -self._tolerance:
            return True
        return at.stamp - self._last_depth.stamp > self._depth_interval / 2

    def _match(self, at: _Time, result: ResultT) -> Match[ResultT, DepthT]:
        depths = self._depths
        if not depths:
            return Match(result, None, None)
        # Later results have later stamps, so what is passed over here is of no more use.
        while len(depths) > 1 and abs(depths[1][0].stamp - at.stamp) <= abs(depths[0][0].stamp - at.stamp):
            depths.popleft()
        offset = at.offset_of(depths[0][0])
        return Match(result, depths[0][1] if abs(offset) <= self._tolerance else None, offset)
