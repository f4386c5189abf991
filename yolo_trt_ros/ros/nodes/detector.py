"""The detector node: opens and closes its resources at each lifecycle transition, and reports its status."""

import dataclasses
import logging
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import TransitionCallbackReturn

from yolo_trt_ros.media.cameras.capture_thread import make_reader
from yolo_trt_ros.media.cameras.reader import START_SECONDS
from yolo_trt_ros.perception.tracking import TrackerFactory
from yolo_trt_ros.ros.health.diagnostics import ERROR, OK, WARN, DiagnosticsPublisher, ProgressReport, Status
from yolo_trt_ros.ros.inputs.camera import FrameSource
from yolo_trt_ros.ros.inputs.clock import clock_of
from yolo_trt_ros.ros.inputs.own_source import OwnSource
from yolo_trt_ros.ros.inputs.receiver import Receiver
from yolo_trt_ros.ros.inputs.topic_source import TopicSource
from yolo_trt_ros.ros.nodes.frame_pipeline import FramePipeline
from yolo_trt_ros.ros.nodes.lifecycle import GuardedLifecycleNode
from yolo_trt_ros.ros.nodes.process import log_failure
from yolo_trt_ros.ros.nodes.resources import DetectorResources
from yolo_trt_ros.ros.nodes.services import Services
from yolo_trt_ros.ros.parameters.declaration import DeclaredParameters
from yolo_trt_ros.ros.parameters.paused_cameras import paused_indices
from yolo_trt_ros.ros.parameters.settings import (
    DETECTOR_NAME,
    NodeSettings,
    makes_new_model,
    needs_reconfigure,
)
from yolo_trt_ros.ros.parameters.topic_names import CameraTopics
from yolo_trt_ros.util.allocator import release_free_memory
from yolo_trt_ros.util.errors import SettingError
from yolo_trt_ros.util.lifetime import Lifetime

logger = logging.getLogger(__name__)

_SUCCESS = TransitionCallbackReturn.SUCCESS
_REPORT_SECONDS = 1.0
_DETECT_SECONDS = 5.0
_SEARCH_SECONDS = 0.25  # Only while a camera has no publisher.


class DetectorNode(GuardedLifecycleNode):
    """Runs on the executor's thread, with three exceptions.

    `start` configures on a thread of its own, since that may take minutes. `stop` runs once the executor
    has stopped. `_on_fault` runs on whichever thread of the pipeline failed.
    """

    def __init__(self, lifetime: Lifetime) -> None:
        super().__init__(DETECTOR_NAME)
        self._lifetime = lifetime
        self._resources: DetectorResources | None = None
        self._trackers = TrackerFactory()
        self._pipeline: FramePipeline | None = None
        self._receivers: list[Receiver] = []
        self._while_active = ExitStack()
        self._progress: ProgressReport | None = None
        self._fault: Exception | None = None
        self._declared = DeclaredParameters(self, self._on_settings_change)
        self._diagnostics = DiagnosticsPublisher(self)
        self._controls = Services(self, self._steer, self._why_no_frame)
        # On the steady clock: simulated time may stand still or jump back.
        steady = Clock(clock_type=ClockType.STEADY_TIME)
        self.create_timer(_REPORT_SECONDS, self._report, clock=steady)
        self._search_timer = self.create_timer(_SEARCH_SECONDS, self._follow_publishers, clock=steady)

    @property
    def settings(self) -> NodeSettings:
        return self._declared.settings

    def start(self) -> None:
        if not self.settings.autostart:
            logger.info("autostart is false: waiting to be configured and activated.")
            return
        with self.transition_lock:
            if self.state == "unconfigured" and self.trigger_configure() == _SUCCESS:
                self.call_soon(self._autostart_activate)

    def stop(self) -> None:
        with self.transition_lock:
            if self.state != "finalized":
                self.trigger_shutdown()
        self._diagnostics.flush()

    # super() drives rclpy's managed entities: before our own work on the way up, after it on the way down.

    def on_configure(self, state: Any) -> Any:
        result = super().on_configure(state)
        return self.run_transition("configure", self._load) if result == _SUCCESS else result

    def on_activate(self, state: Any) -> Any:
        result = super().on_activate(state)
        return self.run_transition("activate", self._start_pipeline) if result == _SUCCESS else result

    def on_deactivate(self, state: Any) -> Any:
        result = self.run_transition("deactivate", self._stop_pipeline)
        result = super().on_deactivate(state) if result == _SUCCESS else result
        return TransitionCallbackReturn.ERROR if self._fault else result

    def on_cleanup(self, state: Any) -> Any:
        result = self.run_transition("clean up", self._free)
        return super().on_cleanup(state) if result == _SUCCESS else result

    def on_shutdown(self, state: Any) -> Any:
        result = self.run_transition("shut down", self._free)
        return super().on_shutdown(state) if result == _SUCCESS else result

    def on_error(self, state: Any) -> Any:
        try:
            self._free()
        except Exception as error:  # A failed GPU refuses to free, too. The first cause is the one to keep.
            logger.warning("Not all could be freed: %s", error)
        self._fault = None
        return super().on_error(state)

    def on_failure(self) -> None:
        self._diagnostics.publish([self._model_status()])
        if self.settings.autostart:
            self._lifetime.end(1)

    def _load(self) -> None:
        settings, self.failure = self.settings, None
        self._progress = ProgressReport(self._diagnostics, self._lifetime, settings.model)
        try:
            self._resources = DetectorResources(
                self, settings, self._progress, self._trackers, lambda: self.call_soon(self._take_back)
            )
        finally:
            self._progress = None
        release_free_memory()
        logger.info("Loaded %s", self._resources.model.current.describe())

    def _start_pipeline(self) -> None:
        resources, on_fault = self._resources, self._on_fault
        assert resources
        self.failure = None
        # They may have been set while the model was loading.
        self._declared.apply_live_values(resources.apply_settings, resources.model.current.settings)
        settings = self.settings
        sources = [self._make_source(resources, topics) for topics in resources.topics]
        with ExitStack() as stack:
            pipeline = FramePipeline(
                settings, resources, sources, on_fault, self._controls.enabled, clock_of(self)
            )
            stack.enter_context(closing(pipeline))
            receivers = []
            if images := [source.subscription for source in sources if isinstance(source, TopicSource)]:
                receivers.append(
                    Receiver("images", images, settings.input_reliability, on_fault, pipeline.dispatch)
                )
            if others := pipeline.output_subscriptions:
                receivers.append(Receiver("depth", others, settings.input_reliability, on_fault))
            for receiver in receivers:
                stack.enter_context(closing(receiver)).follow_publishers()
            self._pipeline, self._receivers, self._while_active = pipeline, receivers, stack.pop_all()
        self._search_timer.reset()
        routes = (f"{each.name} -> {self.resolve_topic_name(each.detections)}" for each in resources.topics)
        logger.info("Active: %s", ", ".join(routes))

    def _make_source(self, resources: DetectorResources, topics: CameraTopics) -> FrameSource:
        settings, model = self.settings, resources.model
        gpu_id = model.current.detector.gpu_id
        # Among several cameras, an unfinished frame would hold up the others'.
        decode = partial(model.decode, wait=len(resources.topics) > 1)
        if not topics.address:
            return TopicSource(self, topics, settings, decode, gpu_id, self._on_fault)
        reader = make_reader(topics.address, gpu_id, settings.queue_policy == "all")
        sink = resources.image_publishers[topics.name]
        return OwnSource(
            self, topics, reader, decode, self._on_fault, frames_kept=settings.frames_kept, sink=sink
        )

    def _stop_pipeline(self) -> None:
        self._pipeline, self._receivers = None, []
        self._while_active.close()

    def _free(self) -> None:
        self._stop_pipeline()
        resources, self._resources = self._resources, None
        if resources:
            resources.close()
        release_free_memory()

    def _autostart_activate(self) -> None:
        with self.transition_lock:
            if self.state == "inactive" and not self._lifetime.ending:
                self.trigger_activate()

    def _on_fault(self, error: Exception) -> None:
        """Records a pipeline thread's fault, and has the executor deactivate: a thread cannot join itself."""
        self._fault = self._fault or error
        self.failure = log_failure("Detection has stopped", error)
        self.call_soon(self._leave_active)

    def _leave_active(self) -> None:
        with self.transition_lock:
            if self._fault and self.state == "active":
                self.trigger_deactivate()
        self.on_failure()

    def _on_settings_change(self, changes: dict[str, Any]) -> None:
        state = self.state
        for name in changes:
            if makes_new_model(name) and state == "configuring":
                raise SettingError(f"{name} cannot change while the first model loads. Set it afterwards.")
            if needs_reconfigure(name) and state != "unconfigured":
                raise SettingError(
                    f"{name} needs a reconfigure, and the node is {state}. "
                    "Deactivate and clean up, set it, then configure and activate."
                )
        if self._resources and state != "configuring":
            self._resources.apply_settings(changes)
            self._steer(dataclasses.replace(self.settings, **changes))

    def _take_back(self) -> None:
        if self._resources:
            self._declared.restore(self._resources.changer.take_back())
            self._diagnostics.publish([self._model_status()])

    def _steer(self, settings: NodeSettings | None = None) -> None:
        """Has the pipeline follow the settings, the services and a change of model."""
        pipeline, services, settings = self._pipeline, self._controls, settings or self.settings
        if pipeline and self._resources:
            pipeline.steer(settings, services.enabled, services.offer if services.wants_frame else None)
            pipeline.follow_change(self._resources.changer.is_busy, settings.frames_kept)
        self._follow_publishers()

    def _why_no_frame(self, waited: float) -> str | None:
        if not (self._pipeline and self._resources):
            return self.failure or f"The node is {self.state}. Only an active one detects."
        cameras = self._resources.topics
        if len(paused_indices(self.settings, cameras)) == len(cameras):
            return "Every camera is in paused_cameras. Take one out."
        patience = _DETECT_SECONDS + (START_SECONDS if self.settings.cameras else 0)
        if waited < patience:
            return None
        return f"No frame was answered in {patience:g} s. {self._pipeline.why_unanswered()}"

    def _follow_publishers(self) -> None:
        awaited = [receiver.follow_publishers() for receiver in self._receivers]
        if any(awaited):
            self._search_timer.reset()
        else:
            self._search_timer.cancel()

    def _report(self) -> None:
        self._steer()
        cameras = self._pipeline.statuses() if self._pipeline else []
        self._diagnostics.publish([self._model_status(), *cameras])

    def _model_status(self) -> Status:
        values = {"state": self.state, **self._model_values()}
        if self.failure:
            return Status("model", ERROR, self.failure, values)
        if progress := self._progress:
            return progress.status
        warnings = list(self._declared.warnings)
        notes = ["Active" if self._controls.enabled else "Disabled by ~/enable"]
        if changer := self._resources and self._resources.changer:
            warnings += filter(None, [changer.failure])
            if stage := changer.stage:
                values["next_model"] = changer.wanted.model
                notes.append(f"Changing to {changer.wanted.model}. {stage}")
        if values["state"] != "active":
            warnings.insert(0, f"The node is {values['state']}, so it publishes no detections.")
        return Status("model", WARN if warnings else OK, " ".join(warnings) or ". ".join(notes), values)

    def _model_values(self) -> dict[str, object]:
        resources = self._resources
        values = resources.model.current.diagnostic_values() if resources else {}
        return {"model": self.settings.model, **values}
