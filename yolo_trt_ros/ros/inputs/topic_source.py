"""Turns the messages of an image or video topic into a camera's frames."""

import time
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import Image

from yolo_trt_ros.media.image_messages import Decoder, message_to_frame
from yolo_trt_ros.media.image_types import (
    COMPRESSED_IMAGE,
    COMPRESSED_VIDEO,
    FFMPEG_PACKET,
    IMAGE,
    IMAGE_TYPES,
)
from yolo_trt_ros.media.stamps import FrameHeader, stamp_nanoseconds
from yolo_trt_ros.media.video.messages import codec_of
from yolo_trt_ros.ros.compat.message_types import installed_type
from yolo_trt_ros.ros.inputs.camera import Camera
from yolo_trt_ros.ros.inputs.loss_remedy import loss_remedy
from yolo_trt_ros.ros.inputs.stamp_gaps import StampGaps
from yolo_trt_ros.ros.inputs.subscription import TopicSubscription, history_depth
from yolo_trt_ros.ros.inputs.video_topic import PACKETS_KEPT, VideoTopic
from yolo_trt_ros.ros.parameters.settings import NodeSettings
from yolo_trt_ros.ros.parameters.topic_names import COMPRESSED, FFMPEG, FOXGLOVE, CameraTopics
from yolo_trt_ros.util.errors import FrameError
from yolo_trt_ros.util.queue_worker import OnFault, QueueWorker

_TYPE_OF_TRANSPORT = {COMPRESSED: COMPRESSED_IMAGE, FFMPEG: FFMPEG_PACKET, FOXGLOVE: COMPRESSED_VIDEO}


def _likely_type(topic: str) -> type:
    """Returns the type that a topic's name suggests, to subscribe with until a publisher shows its own."""
    return installed_type(_TYPE_OF_TRANSPORT.get(f"/{topic.rpartition('/')[2]}", IMAGE)) or Image


class _CameraSubscription(TopicSubscription):
    """Takes whichever of the image types the topic's publishers have."""

    accepted_types = IMAGE_TYPES

    def _history_depth(self) -> int:
        depth = super()._history_depth()
        return depth if self.message_type is Image else max(depth, PACKETS_KEPT)


class TopicSource:
    """A `FrameSource` for a topic. Give its `subscription` to a receiver after `start`, and close that first.

    A raw image is queued on the receiver's thread, which then starts inference for all its topics at once.
    A compressed one, or video, is decoded on this source's own thread, which also runs an image's batch
    if that is short.
    """

    _camera: Camera

    def __init__(
        self,
        node: Node,
        topics: CameraTopics,
        settings: NodeSettings,
        decoder: Decoder,
        gpu_id: int | None,
        on_fault: OnFault,
    ) -> None:
        self._gpu_id, self._frames_kept = gpu_id, settings.frames_kept
        self._decoder, self._on_fault = decoder, on_fault
        self._decoding: QueueWorker[tuple[Any, float]] | None = None
        self._video: VideoTopic | None = None
        self._stamp_gaps = StampGaps()
        self._unjudged: list[FrameHeader] = []
        message_type = _likely_type(topics.name)
        self.subscription: TopicSubscription = _CameraSubscription(
            node, message_type, topics.image, "image_topics", self._on_message, history_depth(settings)
        )
        self.subscription.after_round = self._infer_loss
        self.name = self.subscription.name

    @property
    def received(self) -> int:
        return self.subscription.received

    @property
    def paused(self) -> bool:
        return self.subscription.paused

    @property
    def loss_remedy(self) -> str:
        doubt = " That is judged by the gaps in their stamps, so the camera's driver may be what skips them."
        return loss_remedy() + ("" if self.subscription.is_numbered else doubt)

    def why_silent(self) -> str:
        return self.subscription.why_silent()

    def diagnostic_values(self) -> dict[str, object]:
        values: dict[str, object] = {
            "reliability": "reliable" if self.subscription.reliable else "best_effort"
        }
        if self.subscription.is_numbered:
            values["gaps_found_by"] = "sequence_numbers"
        elif self._counts_by_stamps() and self._stamp_gaps.is_steady:
            values["gaps_found_by"] = "stamps"
        else:
            values["gaps_found_by"] = "nothing, so loss is unknown"
        if self._video:
            values["video_decoder"] = "nvdec" if self._video.decoder.on_gpu else "software"
        return values

    def start(self, camera: Camera) -> None:
        self.close()  # After a pause, video begins again at a key frame, and the gap is no loss.
        self._camera, self._stamp_gaps, self.subscription.paused = camera, StampGaps(), False

    def pause(self) -> None:
        self.subscription.paused = True

    def close(self) -> None:
        if self._decoding:
            self._decoding.close()
        if self._video:
            self._video.close()
        self._decoding = self._video = None

    def _on_message(self, message: Any, missed: int) -> None:
        received_at, camera, subscription = time.monotonic(), self._camera, self.subscription
        if missed and subscription.reliable:
            camera.health.dropped += missed  # A reliable link skips only when a queue at one end is full.
        elif missed:
            camera.health.lost += missed
        is_raw = subscription.message_type is Image
        if not is_raw:
            try:
                codec = codec_of(message)
            except FrameError as error:
                camera.health.count_bad_frame(error)
                return
            if codec:
                self._queue_packet(message, codec, missed, received_at)
                return
        self._unjudged.append(message.header)
        if camera.limit and camera.skips(received_at):
            return
        if is_raw:
            self._queue_frame(message, received_at)
        else:
            self._queue_compressed(message, received_at)

    def _queue_packet(self, message: Any, codec: str, missed: int, received_at: float) -> None:
        if self._video is None:
            self._video = VideoTopic(self._camera, self._gpu_id, self._frames_kept, self._on_fault)
        self._video.put(message, codec, missed, received_at)

    def _queue_compressed(self, message: Any, received_at: float) -> None:
        if self._decoding is None:
            self._decoding = QueueWorker("decode", self._decode, self._on_fault, depth=self._frames_kept)
        if self._decoding.put((message, received_at)):
            self._camera.health.dropped += 1
        self._decoding.wake()

    def _counts_by_stamps(self) -> bool:
        # A reliable link loses nothing on the way, and several publishers have no one rate.
        subscription = self.subscription
        return not (subscription.reliable or subscription.is_numbered) and subscription.publisher_count == 1

    def _infer_loss(self) -> None:
        headers, self._unjudged = self._unjudged, []
        if self._counts_by_stamps():
            for header in headers:
                self._camera.health.lost += self._stamp_gaps.add(stamp_nanoseconds(header))

    def _decode(self, messages: list[tuple[Any, float]]) -> None:
        for message, received_at in messages:
            self._queue_frame(message, received_at)
            self._camera.run_or_wake()

    def _queue_frame(self, message: Any, received_at: float) -> None:
        try:
            frame = message_to_frame(message, self._decoder)
        except FrameError as error:
            self._camera.health.count_bad_frame(error)
        else:
            self._camera.put(message.header, frame, received_at)
