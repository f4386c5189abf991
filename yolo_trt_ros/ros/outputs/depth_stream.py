"""Pairs a camera's 2D results with depth images and transforms, and reports why when it cannot."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from sensor_msgs.msg import CameraInfo

from yolo_trt_ros.core.detections import Detections, Detections3D
from yolo_trt_ros.core.pose import Pose
from yolo_trt_ros.media.stamps import FrameHeader, stamp_seconds
from yolo_trt_ros.perception.depth import (
    ALIGNMENT_REMEDY,
    DepthUnit,
    Intrinsics,
    Match,
    MatchingClock,
    StampMatcher,
)
from yolo_trt_ros.perception.world import Scene
from yolo_trt_ros.ros.health.diagnostics import ERROR, OK, WARN, Status, WarningLog
from yolo_trt_ros.ros.health.silence import SilenceMonitor
from yolo_trt_ros.ros.inputs.depth_topic import DepthSubscription, is_rectified, read_depth
from yolo_trt_ros.ros.inputs.subscription import TopicSubscription, history_depth
from yolo_trt_ros.ros.outputs.output import FrameResult, Output
from yolo_trt_ros.util.errors import FrameError
from yolo_trt_ros.util.queue_worker import OnFault, QueueWorker
from yolo_trt_ros.util.retry import retry

_TRANSFORM_WAIT_SECONDS = 0.5
_MIN_QUEUE_DEPTH = 64  # For the frames that come during that wait.
_NO_DEPTH_IN_BOXES = (
    "The depth image has no depth inside the 2D boxes, so the arrays are empty. "
    "Check the camera's range, and depth_scale."
)
_NOTABLE_FRAMES_WITHOUT_DEPTH = 3


class WaitingResult(NamedTuple):
    """A `FrameResult` without the pixels, which must not be kept while depth is awaited."""

    header: FrameHeader
    size_wh: tuple[int, int]
    detections: Detections
    labels: Sequence[str]
    class_ids: Sequence[str]
    received_at: float
    at: float  # The stamp in seconds or, if that says nothing, the arrival.


OnBoxes = Callable[[FrameHeader, WaitingResult, Detections3D], None]


class DepthStream:
    """Matches one camera's results with its depth images, and measures the boxes on a thread of its own.

    Results come from the inference path, depth from a receiver, and `status` from the executor.
    """

    def __init__(self, output: Output, camera: int, on_boxes: OnBoxes, on_fault: OnFault) -> None:
        node, settings, topics = output.node, output.settings, output.cameras[camera]
        assert topics.depth and topics.camera_info
        self._output, self._camera, self._on_boxes = output, camera, on_boxes
        self._tolerance, self._target_frame = settings.depth_tolerance, settings.target_frame
        self._scene, self._closing = Scene(settings.target_frame), threading.Event()
        self._depth = DepthSubscription(node, topics.depth, self._on_depth, history_depth(settings))
        self._info = TopicSubscription(
            node, CameraInfo, topics.camera_info, "camera_info_topics", self._on_info, 1
        )
        self.subscriptions = [self._depth, self._info]
        self._camera_info: Any = None
        self._matcher: StampMatcher[WaitingResult, Any] = StampMatcher(settings.depth_tolerance)
        self._frame_clock, self._depth_clock = MatchingClock(), MatchingClock()
        self._rectified = is_rectified(topics)
        self._unit = DepthUnit(settings.depth_scale)
        self._matching_lock = threading.Lock()
        self._worker = QueueWorker(
            "3d", self._publish, on_fault, depth=max(_MIN_QUEUE_DEPTH, settings.frames_kept)
        )
        self._depth_silence = SilenceMonitor(self._depth)
        self._info_silence = SilenceMonitor(self._info)
        self._warnings = WarningLog()
        self._problem: tuple[str, str] | None = None
        self._answered = self._unanswered = 0
        self._frames_without_depth = 0  # In a row, among those with 2D boxes.

    def add_result(self, result: FrameResult) -> None:
        size_wh = result.frame.width, result.frame.height
        at = self._frame_clock.time_of(stamp_seconds(result.header), result.received_at)
        waiting = WaitingResult(
            result.header, size_wh, result.detections, result.labels, result.class_ids, result.received_at, at
        )
        self._match(lambda: self._matcher.add_result(at, waiting))

    def close(self) -> None:
        self._closing.set()
        self._worker.close()

    def status(self) -> Status:
        self._match(self._matcher.expire)
        values = {
            "received": self._depth.received,
            "answered": self._answered,
            "unanswered": self._unanswered,
        }
        problem, self._problem = self._problem, None
        cause = self._depth_silence.check() or (not self._camera_info and self._info_silence.check())
        if cause:
            self._warnings.log(cause)
            return Status(self._depth.name, ERROR, cause, values)
        if problem and self._depth.received and self._camera_info:  # Until then, it is only starting.
            kind, text = problem[0], f"No 3D boxes from {self._depth.name}. {problem[1]}"
            self._warnings.log(text, kind)
            return Status(self._depth.name, WARN, text, values)
        if not self._output.has_subscribers(self._camera):
            topic = self._output.publishers[self._camera].topic_name
            return Status(self._depth.name, OK, f"Idle: {topic} has no subscriber", values)
        return Status(self._depth.name, OK, "Answering" if self._answered else "Waiting for frames", values)

    def _on_info(self, message: Any, missed: int) -> None:
        self._camera_info = message

    def _on_depth(self, message: Any, missed: int) -> None:
        if self._output.has_subscribers(self._camera):
            at = self._depth_clock.time_of(stamp_seconds(message.header), time.monotonic())
            self._match(lambda: self._matcher.add_depth(at, message))

    def _match(self, step: Callable[[], list[Match[WaitingResult, Any]]]) -> None:
        """Runs one step of the matcher, and queues its matches in order for measuring."""
        with self._matching_lock:
            for match in step():
                if match.depth is None:
                    self._skip("stamps", self._why_unmatched(match.offset))
                elif self._worker.put(match):
                    self._skip("load", "Measuring them cannot keep up. Lower max_detections.")
        self._worker.wake()

    def _why_unmatched(self, offset: float | None) -> str:
        if offset is None:
            return "Depth is missing: none had arrived a second after the frame."
        by_arrival = self._depth_clock.by_arrival
        if by_arrival != self._frame_clock.by_arrival:
            stuck, running = ("depth images", "frames") if by_arrival else ("frames", "depth images")
            return f"The stamps of the {stuck} are zero or stuck, but not those of the {running}. Stamp both."
        timing, side = ("late", "before") if offset < 0 else ("early", "after")
        when = "has no usable stamp, and arrived" if by_arrival else "is stamped"
        return (
            f"Depth is {timing}: the nearest {when} {abs(offset):.3f} s {side} the frame. "
            f"Synchronise the two streams, or raise depth_tolerance from {self._tolerance:g}."
        )

    def _skip(self, kind: str, why: str) -> None:
        self._unanswered += 1
        self._problem = kind, why

    def _publish(self, matches: list[Match[WaitingResult, Any]]) -> None:
        for match in matches:
            try:
                self._on_boxes(*self._measure(match.result, match.depth))
                self._answered += 1
            except FrameError as error:
                self._skip("content", str(error))

    def _measure(self, result: WaitingResult, depth: Any) -> tuple[FrameHeader, WaitingResult, Detections3D]:
        info, frame_id = self._camera_info, result.header.frame_id
        if info is None:
            raise FrameError(f"No CameraInfo had arrived on {self._info.name} yet.")
        for what, other in (("Depth", depth.header.frame_id), ("The CameraInfo", info.header.frame_id)):
            if other and frame_id and other.lstrip("/") != frame_id.lstrip("/"):
                raise FrameError(
                    f"{what} is in another frame ({other}) than the image ({frame_id}). {ALIGNMENT_REMEDY}"
                )
        header = FrameHeader(result.header.stamp, frame_id or info.header.frame_id)
        camera = self._await_pose(header, result.received_at)
        image = self._unit.apply(read_depth(depth))
        intrinsics = Intrinsics.from_camera_info(info, self._rectified)
        boxes = self._scene.update(result.detections, result.size_wh, image, intrinsics, result.at, camera)
        if len(result.detections):
            self._frames_without_depth = 0 if len(boxes) else self._frames_without_depth + 1
            if self._frames_without_depth >= _NOTABLE_FRAMES_WITHOUT_DEPTH:
                self._problem = "holes", _NO_DEPTH_IN_BOXES
        return header._replace(frame_id=self._target_frame or header.frame_id), result, boxes

    def _await_pose(self, header: FrameHeader, received_at: float) -> Pose | None:
        """Returns the camera's pose in the target frame, or None if the boxes stay in the camera's."""
        target, transforms = self._target_frame, self._output.transforms
        if not (target and transforms) or target == header.frame_id.lstrip("/"):
            return None
        if not header.frame_id:
            raise FrameError(f"The image has no frame_id to transform to {target}. Set it in the driver.")
        try:
            return retry(
                partial(transforms.pose_at, target, header),
                FrameError,
                received_at + _TRANSFORM_WAIT_SECONDS,
                self._closing,
            )
        except FrameError as error:
            raise FrameError(
                f"There is no transform from {header.frame_id} to {target} at the image's stamp. Check "
                f"target_frame, and that TF and the camera share a clock. tf2 says: {error}"
            ) from None
