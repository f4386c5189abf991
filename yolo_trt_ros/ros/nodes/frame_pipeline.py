"""Runs the cameras' frames through the model and the trackers, and passes the results to the outputs."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from operator import attrgetter

from yolo_trt_ros.core.detections import Detections
from yolo_trt_ros.core.frame import Frame
from yolo_trt_ros.media.stamps import FrameHeader, stamp_seconds
from yolo_trt_ros.ros.health.camera_health import Limits
from yolo_trt_ros.ros.health.diagnostics import Status
from yolo_trt_ros.ros.health.padding_advice import padding_advice
from yolo_trt_ros.ros.inputs.camera import Camera, FrameSource, QueuedFrame
from yolo_trt_ros.ros.inputs.rate_limit import RateLimit
from yolo_trt_ros.ros.inputs.subscription import TopicSubscription
from yolo_trt_ros.ros.nodes.active_model import ActiveModel
from yolo_trt_ros.ros.nodes.resources import DetectorResources
from yolo_trt_ros.ros.outputs.output import FrameResult
from yolo_trt_ros.ros.parameters.paused_cameras import paused_indices
from yolo_trt_ros.ros.parameters.settings import NodeSettings
from yolo_trt_ros.util.errors import FrameError
from yolo_trt_ros.util.queue_worker import OnFault, QueueWorker

logger = logging.getLogger(__name__)

_CAMERA = attrgetter("camera")
# Loading and closing a model hold the GIL for a few frames' time, which must cost no frame.
_FRAMES_KEPT_DURING_A_CHANGE = 4

# Takes a camera's name and a result.
OnResult = Callable[[str, FrameResult], None]


class FramePipeline:
    """Starts the outputs, the inference thread and the sources at activate; `close` stops them in reverse.

    Batches run one at a time, on the inference thread or on the thread that calls `dispatch`. Only a batch
    touches the trackers and calls `Output.publish`. A fault on any thread goes to `on_fault`.
    """

    def __init__(
        self,
        settings: NodeSettings,
        resources: DetectorResources,
        sources: Sequence[FrameSource],
        on_fault: OnFault,
        enabled: bool = True,
        now_ns: Callable[[], int] = time.time_ns,
    ) -> None:
        self._sources, self._topics, self._sizes_wh = sources, resources.topics, resources.sizes_wh
        self._running: set[int] = set()
        self._publishing: set[int] = set()
        self._on_result: OnResult | None = None
        self._changing = False
        self._model, self._trackers, self._outputs = resources.model, resources.trackers, resources.outputs
        self._detections_output, *self._other_outputs = self._outputs
        self._mask_outputs = [output for output in self._outputs if output.uses_masks]
        self._orientations, self._transforms = resources.orientations, resources.transforms
        self._image_publishers = list(resources.image_publishers.values())
        self._padding_checked = bool(settings.views_per_frame > 1 or settings.regions)  # Their shapes differ.
        self._to_explain: list[tuple[int, Frame]] = []
        self.output_subscriptions: list[TopicSubscription] = []
        with ExitStack() as stack:
            for output in self._outputs:
                self.output_subscriptions += output.start(on_fault)
                stack.callback(output.stop)
            self._inference = QueueWorker(
                "inference",
                self._run_batch,
                on_fault,
                queues=len(sources),
                depth=settings.frames_kept,
            )
            stack.enter_context(closing(self._inference))
            stack.enter_context(self._model.watch(self._on_replace))
            self._inference.batch = self._model.current.frames_per_batch
            self._cameras = [
                Camera(
                    index,
                    source,
                    self._inference,
                    settings.queue_policy == "latest",
                    settings.bit_depth,
                    now_ns,
                )
                for index, source in enumerate(sources)
            ]
            for source in sources:
                stack.enter_context(closing(source)).pause()
            self.steer(settings, enabled)
            self._stack = stack.pop_all()

    def steer(self, settings: NodeSettings, enabled: bool, on_result: OnResult | None = None) -> None:
        """Starts and pauses the cameras, and sets their limits. For the executor's thread.

        While `on_result` is given, it gets every result, with masks, also if not `enabled`.
        The receivers must then `follow_publishers`.
        """
        unpaused = set(range(len(self._cameras))) - paused_indices(settings, self._topics)
        before, self._running = self._running, unpaused if enabled or on_result else set()
        self._publishing, self._on_result = unpaused if enabled else set(), on_result
        rate = None if on_result else settings.max_rate
        for index, (source, camera) in enumerate(zip(self._sources, self._cameras, strict=True)):
            camera.health.limits = Limits(settings.max_rate, settings.max_latency, settings.min_rate)
            if rate != (camera.limit and camera.limit.rate):
                camera.limit = RateLimit(rate) if rate else None
            if index in self._running - before:
                camera.health.restart_window()
                source.start(camera)
            elif index in before - self._running:
                source.pause()
                camera.health.skipped += self._inference.clear(index)
        if self._transforms:
            self._transforms.listen(bool(self._publishing))
        depths = {self._topics[index].depth for index in self._publishing}
        idle = {topics.depth for topics in self._topics} - depths
        for subscription in self.output_subscriptions:
            subscription.paused = not self._publishing or subscription.topic in idle

    def follow_change(self, changing: bool, frames_kept: int) -> None:
        """Deepens the queues during a change of model, except where frames would pile up in them."""
        self._sizes_wh.update({at: each.size_wh for at, each in enumerate(self._cameras) if each.size_wh})
        if changing != self._changing:
            self._changing, deeper = changing, max(frames_kept, _FRAMES_KEPT_DURING_A_CHANGE)
            self._inference.depths = [
                deeper if changing and camera.health.keeps_up else frames_kept for camera in self._cameras
            ]

    def why_unanswered(self) -> str:
        return " ".join(self._cameras[index].health.why_unanswered() for index in sorted(self._running))

    def dispatch(self, caller_busy: bool) -> None:
        """Runs the queued frames: on the caller's thread, if that is free and batches are short."""
        if caller_busy:  # A receiver must catch up, or old frames would be answered.
            self._inference.wake()
        else:
            self._inference.work_here_if_quick()

    def statuses(self) -> list[Status]:
        """Returns the cameras' and the outputs' entries for /diagnostics. For the executor's thread."""
        self._log_padding_advice()
        cameras = [camera.health.status() for camera in self._cameras]
        cameras += [status for each in self._image_publishers for status in each.statuses()]
        cameras += self._orientations.statuses() if self._orientations else []
        return cameras + [status for output in self._outputs for status in output.statuses()]

    def close(self) -> None:
        """Stops every thread. Nothing is published once this has returned."""
        self._stack.close()

    def _on_replace(self, old: ActiveModel, new: ActiveModel) -> None:
        self._inference.batch = new.frames_per_batch

    def _log_padding_advice(self) -> None:
        sizes = [camera.size_wh for camera in self._cameras if camera.size_wh]
        if not self._padding_checked and len(sizes) == len(self._cameras):
            self._padding_checked = True
            if advice := padding_advice(self._model.current.detector.spec.recipe, sizes):
                logger.info("%s", advice)

    def _run_batch(self, batch: list[QueuedFrame]) -> None:
        model = self._model.acquire()  # `borrow` would put four more calls in the frame's way.
        try:
            self._detect(model, batch)
            while self._to_explain:  # Last, so that no answer of this batch waits for it.
                camera, frame = self._to_explain.pop()
                empty_arrays = self._cameras[camera].health.empty_arrays
                empty_arrays.explain(
                    frame, model.detector, model.detector.settings.confidence_threshold, len(self._cameras)
                )
        finally:
            self._model.release(after_batch=True)

    def _detect(self, model: ActiveModel, batch: list[QueuedFrame]) -> None:
        detector = model.detector
        if model.task == "segment":
            detector.with_masks = self._wants_masks(batch)
        try:
            frames = [
                each.frame
                if isinstance(each.frame, Frame)
                else detector.decode_as_stored(each.frame, wait=False)
                for each in batch
            ]
            found = detector.detect_batch(frames, map(_CAMERA, batch))
        except FrameError as error:
            if len(batch) == 1:
                self._cameras[batch[0].camera].health.count_bad_frame(error)
                return
            for queued in batch:  # To find the bad frame, and answer the others.
                self._detect(model, [queued])
            return
        results = []
        for (camera, header, _, received_at), frame, detections in zip(batch, frames, found, strict=True):
            if self._trackers:
                detections = self._track(model, camera, header, frame, detections)
            result = FrameResult(
                camera, header, frame, detections, model.labels, model.class_ids, received_at
            )
            if camera in self._publishing:  # Asking for subscribers would only delay the usual case.
                self._detections_output.publish(result)
            results.append(result)
        for result in results:
            self._follow_up(model, result)

    def _wants_masks(self, batch: list[QueuedFrame]) -> bool:
        for output in self._mask_outputs:
            for queued in batch:
                if output.has_subscribers(queued.camera):
                    return True
        return self._on_result is not None

    def _track(
        self, model: ActiveModel, camera: int, header: FrameHeader, frame: Frame, detections: Detections
    ) -> Detections:
        selection = model.detector.selection
        tracked = self._trackers[camera].update(
            detections,
            stamp_seconds(header),
            frame,
            confidence_threshold=selection.thresholds_of(detections),
            orientation=self._orientations.at(camera, header, frame) if self._orientations else None,
        )
        return selection.without_weak_boxes(tracked)

    def _follow_up(self, model: ActiveModel, result: FrameResult) -> None:
        """Passes a result to the other outputs and to `on_result`, and counts it."""
        camera = result.camera
        if camera in self._publishing:
            for output in self._other_outputs:
                if output.has_subscribers(camera):
                    output.publish(result)
        if (on_result := self._on_result) and (model.task != "segment" or model.detector.with_masks):
            on_result(self._sources[camera].name, result)
        health = self._cameras[camera].health
        health.count_answer(result.received_at, result.header)
        if not result.detections.scores.size and health.empty_arrays.count(health.answered):
            self._to_explain.append((camera, result.frame))
