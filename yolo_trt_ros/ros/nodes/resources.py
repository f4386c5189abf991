"""Opens and closes what the detector node holds from configure to cleanup."""

import dataclasses
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

from rclpy.node import Node

from yolo_trt_ros.media.cameras.calibration import read_calibration
from yolo_trt_ros.media.cameras.capture_thread import make_reader
from yolo_trt_ros.perception.tracking import TrackerFactory
from yolo_trt_ros.ros.inputs.camera_orientations import CameraOrientations
from yolo_trt_ros.ros.inputs.transforms import Transforms, wants_transforms
from yolo_trt_ros.ros.nodes.active_model import ActiveModel, ModelSlot
from yolo_trt_ros.ros.nodes.camera_fit import Size, fit_to_cameras, fit_to_seen
from yolo_trt_ros.ros.nodes.model_changer import ModelChanger
from yolo_trt_ros.ros.outputs import OUTPUT_TYPES
from yolo_trt_ros.ros.outputs.camera_images import CameraImagePublishers
from yolo_trt_ros.ros.outputs.label_info import LabelInfoPublisher
from yolo_trt_ros.ros.outputs.sender_node import SenderNode
from yolo_trt_ros.ros.parameters.calibration_urls import calibration_path
from yolo_trt_ros.ros.parameters.paused_cameras import paused_indices
from yolo_trt_ros.ros.parameters.settings import NodeSettings
from yolo_trt_ros.ros.parameters.topic_names import CameraTopics, plan_topics
from yolo_trt_ros.util.progress import Progress


class DetectorResources:
    """Holds the model, and the trackers and publishers, which keep no reference to it and so outlive it."""

    def __init__(
        self,
        node: Node,
        settings: NodeSettings,
        progress: Progress,
        trackers: TrackerFactory,
        on_failed_change: Callable[[], None] = lambda: None,
    ) -> None:
        # What can fail quickly comes before the build.
        self.topics = plan_topics(settings, node.resolve_topic_name)
        paused_indices(settings, self.topics)
        self.sizes_wh: dict[int, Size] = {}  # Of the cameras that have given a frame.
        self.trackers = trackers.make(len(self.topics)) if settings.tracking else []
        with ExitStack() as stack:
            self.transforms = transforms = (
                stack.enter_context(closing(Transforms(node))) if wants_transforms(settings) else None
            )
            self.orientations = None
            if transforms and settings.tracking:
                self.orientations = CameraOrientations(node, transforms, self.topics, settings.target_frame)
                stack.callback(self.orientations.close)
            sender = stack.enter_context(closing(SenderNode(node, "images")))
            self.image_publishers = {
                camera.name: stack.enter_context(closing(_prepare_own_camera(sender, camera)))
                for camera in self.topics
                if camera.address
            }
            fitted = fit_to_cameras(node, settings, self.topics, progress, self.sizes_wh)
            self.model = stack.enter_context(closing(ModelSlot(ActiveModel(settings, progress, fitted))))
            self.outputs = [
                stack.enter_context(closing(output_type(node, settings, self.topics, transforms)))
                for output_type in OUTPUT_TYPES
            ]
            self._label_info = stack.enter_context(closing(LabelInfoPublisher(node)))
            self._announce(self.model.current)
            stack.enter_context(self.model.watch(self._on_replace))
            self.changer = stack.enter_context(
                closing(ModelChanger(self.model, self._load_next, on_failed_change))
            )
            self._stack = stack.pop_all()

    def apply_settings(self, values: dict[str, Any]) -> None:
        """Applies live settings, and starts a change of model for others. It may raise SettingError."""
        settings = dataclasses.replace(self.changer.wanted, **values)
        settings.check_cameras()
        paused_indices(settings, self.topics)
        before = self.model.current.detector.selection.confidence
        self.changer.update(values)
        with self.model.borrow() as model:  # So that a newer model's names are the last word.
            if model.detector.selection.confidence != before:
                self._announce(model)

    def close(self) -> None:
        self._stack.close()

    def _load_next(self, settings: NodeSettings, progress: Progress) -> ActiveModel:
        sizes = self.sizes_wh.copy()
        # The changer applies these once the model is ready, since they may change meanwhile.
        fitted = fit_to_seen(settings, self.topics, sizes, progress)
        fitted = dataclasses.replace(fitted, classes=None, class_thresholds=None, regions=None)
        with ExitStack() as stack:
            model = stack.enter_context(closing(ActiveModel(settings, progress, fitted)))
            model.warm_up(list(sizes.values()) or [(640, 480)])
            stack.pop_all()
        return model

    def _on_replace(self, old: ActiveModel, new: ActiveModel) -> None:
        self._announce(new)
        for tracker in self.trackers:
            tracker.change_classes(old.labels, new.labels)

    def _announce(self, model: ActiveModel) -> None:
        self._label_info.publish(model.labels, model.detector.selection.confidence)
        for output in self.outputs:
            output.follow_model(model.task)


def _prepare_own_camera(sender: SenderNode, camera: CameraTopics) -> CameraImagePublishers:
    """Refuses a camera that can never work, and makes its publishers."""
    assert camera.address
    make_reader(camera.address).check()
    url = camera.calibration_url
    return CameraImagePublishers(
        sender, camera, read_calibration(calibration_path(url, camera.name)) if url else None
    )
