"""Publishes `masks`: an image in which n marks the pixels of the n-th detection."""

from typing import Any

import numpy as np
from sensor_msgs.msg import Image

from yolo_trt_ros.core.masks import Masks
from yolo_trt_ros.media.cdr import ImagePacker
from yolo_trt_ros.media.stamps import FrameHeader
from yolo_trt_ros.ros.compat.large_messages import publish_serialised
from yolo_trt_ros.ros.health.diagnostics import Status
from yolo_trt_ros.ros.inputs.subscription import TopicSubscription
from yolo_trt_ros.ros.outputs.output import FrameResult
from yolo_trt_ros.ros.outputs.sender_node import SenderNode
from yolo_trt_ros.ros.outputs.task_output import TaskOutput
from yolo_trt_ros.ros.parameters.topic_names import CameraTopics
from yolo_trt_ros.util.queue_worker import OnFault, QueueWorker

# Two frames of a camera may be answered in quick succession, without the thread being slow.
_MIN_QUEUE_DEPTH = 2


class MasksOutput(TaskOutput):
    """Paints and sends on one thread for all cameras, so that no detections wait for an image's megabytes."""

    message_type = Image
    task, model_kind = "segment", "a segmentation model"
    uses_masks = True
    _painting: QueueWorker[tuple[int, FrameHeader, Masks]]

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._sender = SenderNode(self.node, "masks")

    def topic_of(self, camera: CameraTopics) -> str:
        return camera.masks

    def advertise_for_task(self) -> None:
        super().advertise_for_task()
        for publisher in self.publishers.values():  # Now: its start would cost the first frames' masks.
            self._sender.prepare(publisher)

    def node_names(self) -> list[str]:
        return [*super().node_names(), self._sender.name]

    def close(self) -> None:
        super().close()
        self._sender.close()

    def start(self, on_fault: OnFault) -> list[TopicSubscription]:
        self._packer = ImagePacker("mono16", np.dtype("<u2"))
        self._skipped: dict[int, int] = {}
        depth = max(_MIN_QUEUE_DEPTH, self.settings.frames_kept)
        self._painting = QueueWorker("masks", self._paint, on_fault, queues=len(self.cameras), depth=depth)
        return []

    def stop(self) -> None:
        self._painting.close()

    def publish(self, result: FrameResult) -> None:
        # A subscriber may have come since the batch began without masks.
        if (masks := result.detections.masks) is not None:
            camera = result.camera
            if self._painting.put((camera, result.header, masks), camera):
                self._skipped[camera] = self._skipped.get(camera, 0) + 1
            self._painting.wake()

    def statuses(self) -> list[Status]:
        skipped, self._skipped = self._skipped, {}
        text = "Masks are skipped: sending them is slower than detecting. Lower the camera's rate or size."
        return super().statuses() + [
            self.warn(self.publishers[camera].topic_name, text, skipped=count)
            for camera, count in list(skipped.items())
        ]

    def _paint(self, items: list[tuple[int, FrameHeader, Masks]]) -> None:
        [(camera, header, masks)] = items
        stamp = header.stamp
        message, pixels = self._packer.prepare(stamp.sec, stamp.nanosec, header.frame_id, masks.size_wh)
        masks.label_image(pixels)
        publish_serialised(self._sender.twin_of(self.publishers[camera]), message)
