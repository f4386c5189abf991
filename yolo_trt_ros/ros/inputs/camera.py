"""Queues one camera's frames for the model, whatever kind of source they come from."""

import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

from yolo_trt_ros.core.frame import Frame
from yolo_trt_ros.media.bit_depth import BitDepthEstimator
from yolo_trt_ros.media.stamps import FrameHeader
from yolo_trt_ros.ros.health.camera_health import CameraHealth, MonitoredCamera
from yolo_trt_ros.ros.inputs.rate_limit import RateLimit
from yolo_trt_ros.util.queue_worker import QueueWorker


class QueuedFrame(NamedTuple):
    camera: int
    header: FrameHeader
    frame: Frame | bytes  # A JPEG is decoded by its batch.
    received_at: float  # By time.monotonic().


class FrameSource(MonitoredCamera, Protocol):
    """Supplies one camera's frames, from threads of its own."""

    def start(self, camera: "Camera") -> None:
        """Begins to pass frames to `camera`, and to count drops, losses and bad frames in its `health`."""

    def pause(self) -> None:
        """Stops taking frames, until the next `start`. A topic's receiver must then `follow_publishers`."""

    def close(self) -> None:
        """Stops the source. It does not touch the camera once this has returned."""


class Camera:
    """Takes a source's frames. Only that source's threads call `put`, and then `wake` or `run_or_wake`.

    `wake` starts inference on the queued frames. `run_or_wake` runs a short batch on the caller's thread
    instead, which saves a thread switch.
    """

    def __init__(
        self,
        index: int,
        source: FrameSource,
        inference: QueueWorker[QueuedFrame],
        drops_expected: bool,
        bit_depth: int | None = None,
        now_ns: Callable[[], int] = time.time_ns,
    ) -> None:
        self._index, self._inference = index, inference
        self.wake, self.run_or_wake = inference.wake, inference.work_here_if_quick
        self._depths = BitDepthEstimator(bit_depth)
        self.health = CameraHealth(source, drops_expected, now_ns)
        self.size_wh: tuple[int, int] | None = None
        self.limit: RateLimit | None = None

    def skips(self, received_at: float) -> bool:
        """Tells whether `limit` passes over a frame, and counts that. A source asks before it decodes."""
        limit = self.limit
        if limit is None or limit.admits(received_at):
            return False
        self.health.skipped += 1
        return True

    def put(self, header: FrameHeader, frame: Frame | bytes, received_at: float) -> None:
        """Queues a frame. It waits until `wake`, so that frames which came together run as one batch."""
        if isinstance(frame, Frame):
            self.size_wh = frame.width, frame.height
            if frame.encoding.sample_bytes == 2:
                frame = self._depths.apply(frame)
                self.health.bit_depth = frame.bit_depth
        if self._inference.put(QueuedFrame(self._index, header, frame, received_at), self._index):
            self.health.dropped += 1

    @property
    def would_wait(self) -> bool:
        """Whether a frame that is put now must wait for a long batch."""
        return self._inference.is_slow_and_busy
