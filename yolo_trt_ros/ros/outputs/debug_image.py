"""Publishes `debug_image`: each frame with its detections drawn on it."""

import numpy as np
from sensor_msgs.msg import Image

from yolo_trt_ros.media.cdr import ImagePacker
from yolo_trt_ros.ros.compat.large_messages import publish_serialised
from yolo_trt_ros.ros.inputs.subscription import TopicSubscription
from yolo_trt_ros.ros.outputs.output import FrameResult, Output
from yolo_trt_ros.ros.outputs.sender_node import SenderNode
from yolo_trt_ros.ros.parameters.topic_names import CameraTopics
from yolo_trt_ros.util.queue_worker import OnFault, QueueWorker


class DebugImageOutput(Output):
    """Draws on one thread for all cameras, and skips frames when that falls behind."""

    message_type = Image
    uses_masks = True
    _drawing: QueueWorker[FrameResult]

    def topic_of(self, camera: CameraTopics) -> str:
        return camera.debug_image

    def history_depth(self) -> int:
        return 1

    def advertise(self) -> None:
        self._sender = SenderNode(self.node, "debug_image")
        super().advertise()

    def close(self) -> None:
        super().close()
        self._sender.close()

    def start(self, on_fault: OnFault) -> list[TopicSubscription]:
        self._packer = ImagePacker("bgr8", np.dtype((np.uint8, 3)))
        self._drawing = QueueWorker("debug image", self._draw, on_fault, queues=len(self.cameras))
        return []

    def stop(self) -> None:
        self._drawing.close()

    def publish(self, result: FrameResult) -> None:
        self._drawing.put(result, result.camera)
        self._drawing.wake()

    def _draw(self, results: list[FrameResult]) -> None:
        from yolo_trt_ros.media.drawing import annotate

        for result in results:
            stamp, frame_id = result.header.stamp, result.header.frame_id
            picture = annotate(result.frame, result.detections, result.labels)
            message, pixels = self._packer.prepare(stamp.sec, stamp.nanosec, frame_id, picture.size)
            pixels.reshape(-1)[:] = np.frombuffer(picture.tobytes("raw", "BGR"), np.uint8)
            publish_serialised(self._sender.twin_of(self.publishers[result.camera]), message)
