"""Maps a network stream's timestamps to this host's monotonic clock, and notices a backlog."""

from collections import deque
from statistics import median_high

from yolo_trt_ros.media.stamps import NANOSECONDS

_MOST_DRIFT = 2e-4  # between two quartz clocks
_WAITED_NS = 3_000_000
_LIVE_READS = 8
_JUMP_NS = NANOSECONDS // 20
_MOST_REORDERED_NS = 2 * NANOSECONDS
_MOST_LATE_NS = NANOSECONDS // 2
_MOST_ENCODING_NS = NANOSECONDS // 2
_SETTLING_NS = NANOSECONDS // 2
_REPORTS_KEPT = 5


class StreamClock:
    """Takes the offset between the clocks from the packet that came soonest, so jitter moves no stamp.

    A read that had to wait shows that no older data is buffered. A run of them that are all late means that
    the stream's clock has paused or runs slow, and the offset is taken anew.

    Even the soonest packet is late by the camera's encoding time. A sender's report is not, which gives that.
    """

    def __init__(self) -> None:
        self.caught_up = self.has_b_frames = False
        self._offset: int | None = None
        self._last_arrival = self._last_pts = self._last_time = 0
        self._live_offsets: list[int] = []
        self._report: tuple[int, int] | None = None
        self._encoding_times: deque[int] = deque(maxlen=_REPORTS_KEPT)
        self._encoding_ns = self._taken_off_ns = 0

    def observe(self, pts_ns: int, asked_ns: int, begun_ns: int, arrived_ns: int) -> bool:
        """Notes when a picture was asked for, began to arrive and was whole.

        Returns whether it is too far behind to be decoded.
        """
        offset, waited = begun_ns - pts_ns, arrived_ns - asked_ns >= _WAITED_NS
        drift = round((arrived_ns - self._last_arrival) * _MOST_DRIFT)
        if self._offset is None:
            self._offset = offset
        elif pts_ns < self._last_pts - _MOST_REORDERED_NS * self.has_b_frames:
            self._offset, self._report = offset, None
        self._offset = min(offset, self._offset + drift)
        self._last_arrival, self._last_pts = arrived_ns, pts_ns
        self.caught_up |= waited
        if waited and offset - self._offset > _JUMP_NS:
            self._live_offsets.append(offset)
            if len(self._live_offsets) == _LIVE_READS:
                self._offset, self._live_offsets, self._report = min(self._live_offsets), [], None
        elif self._live_offsets and offset - self._offset <= _JUMP_NS:
            self._live_offsets = []
        # A report often comes before the first picture, so the offset gets time to settle.
        if self._report and waited and arrived_ns - self._report[1] > _SETTLING_NS:
            encoding_ns, self._report = self._offset - self._report[0], None
            if encoding_ns <= _MOST_ENCODING_NS:
                self._encoding_times.append(max(0, encoding_ns))
                self._encoding_ns = median_high(self._encoding_times)
        return not waited and arrived_ns - pts_ns - self._offset > _MOST_LATE_NS

    def observe_report(self, pts_ns: int, arrived_ns: int) -> None:
        """Notes what the stream's clock read as the sender wrote a report, and when that arrived."""
        self._report = self._report or (arrived_ns - pts_ns, arrived_ns)

    def time_of(self, pts_ns: int) -> int:
        """Returns a frame's capture time, which is later than the last one's."""
        assert self._offset is not None
        time_ns = pts_ns + self._offset - self._taken_off_ns
        if change := self._encoding_ns - self._taken_off_ns:
            # Spread over some frames, since a tracker divides by the time between two.
            change = min(change, max(0, time_ns - self._last_time) // 2)
            self._taken_off_ns += change
        self._last_time = max(time_ns - change, self._last_time + 1)
        return self._last_time
