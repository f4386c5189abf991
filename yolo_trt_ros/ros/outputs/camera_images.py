"""Publishes an own camera's `image_raw`, `image_raw/compressed` and `camera_info`, as its driver would."""

from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from yolo_trt_ros.core.colour import BT601
from yolo_trt_ros.core.frame import ENCODINGS, Frame, Layout
from yolo_trt_ros.media.cameras.calibration import Calibration
from yolo_trt_ros.media.cdr import ImagePacker
from yolo_trt_ros.media.images import decode_image
from yolo_trt_ros.media.stamps import FrameHeader
from yolo_trt_ros.media.video.rgb import RgbConverter
from yolo_trt_ros.ros.compat.large_messages import publish_serialised
from yolo_trt_ros.ros.health.diagnostics import WARN, Status, WarningLog
from yolo_trt_ros.ros.outputs.sender_node import SenderNode
from yolo_trt_ros.ros.parameters.topic_names import CameraTopics
from yolo_trt_ros.util.errors import FrameError
from yolo_trt_ros.util.queue_worker import OnFault, QueueWorker

_HISTORY_DEPTH = 5
_JPEG_QUALITY = 90
# The names that cv_bridge and RViz know in every distribution. NV12 has none.
_ROS_NAMES = {kind: name for name, kind in reversed(ENCODINGS.items()) if kind.layout < Layout.YUV422}
_YUV_NAMES = {ENCODINGS[name]: name for name in ("yuv422", "yuv422_yuy2")}


class CameraImagePublishers:
    """Lives from configure to cleanup. The capture thread calls `offer`; a worker does the rest."""

    _worker: QueueWorker[tuple[FrameHeader, Frame | bytes]]

    def __init__(self, sender: SenderNode, topics: CameraTopics, calibration: Calibration | None) -> None:
        self._node, self._name, self._calibration = sender.owner, topics.name, calibration
        self._sender = sender
        self._publishers = self._raw, self._compressed, self._info = [
            self._node.create_publisher(kind, topic, _HISTORY_DEPTH)
            for kind, topic in zip((Image, CompressedImage, CameraInfo), topics.published_images, strict=True)
        ]
        self._converter = RgbConverter()
        self._packers: dict[str, ImagePacker] = {}
        self._mismatch: str | None = None
        self._warnings = WarningLog()

    def start(self, on_fault: OnFault) -> None:
        self._worker = QueueWorker("camera images", self._publish, on_fault)

    def offer(self, header: FrameHeader, image: Frame | bytes) -> None:
        for publisher in self._publishers:
            if publisher.get_subscription_count():
                self._worker.put((header, image))
                self._worker.wake()
                return

    def stop(self) -> None:
        self._worker.close()

    def statuses(self) -> list[Status]:
        return [Status(f"{self._name} calibration", WARN, self._mismatch, {})] if self._mismatch else []

    def close(self) -> None:
        for publisher in self._publishers:
            self._node.destroy_publisher(publisher)

    def _publish(self, images: list[tuple[FrameHeader, Frame | bytes]]) -> None:
        [(header, image)] = images
        rgb = None
        try:
            if self._info.get_subscription_count():
                self._info.publish(_stamped(self._camera_info(*_size_of(image)), header))
            if self._compressed.get_subscription_count():
                message = CompressedImage(format="bgr8; jpeg compressed bgr8")
                if isinstance(image, Frame):
                    rgb = self._converter.convert(image)
                    message.data.frombytes(simplejpeg.encode_jpeg(rgb, _JPEG_QUALITY, "RGB", "420"))
                else:
                    message.data.frombytes(image)
                self._sender.twin_of(self._compressed).publish(_stamped(message, header))
            if self._raw.get_subscription_count():
                self._publish_raw(header, image if isinstance(image, Frame) else decode_image(image), rgb)
        except FrameError as error:
            self._warnings.log(f"{self._name}: an image was not published. {error}", "bad frame")

    def _publish_raw(self, header: FrameHeader, frame: Frame, rgb: NDArray[np.uint8] | None) -> None:
        """Keeps the camera's own bytes where an Image can say what they mean, and else converts to RGB."""
        kind = frame.encoding
        if name := _ROS_NAMES.get(kind) or (_YUV_NAMES.get(kind) if frame.yuv_matrix == BT601 else None):
            row_bytes = frame.width * kind.samples * kind.sample_bytes
            source = frame.rows[:, :row_bytes].reshape(frame.height, frame.width, -1)
        else:
            name, source = "rgb8", self._converter.convert(frame) if rgb is None else rgb
        if name not in self._packers:
            self._packers[name] = ImagePacker(name, np.dtype((np.uint8, source.shape[2:])))
        size_wh = frame.width, frame.height
        message, pixels = self._packers[name].prepare(*header.stamp, header.frame_id, size_wh)
        pixels[:] = source
        publish_serialised(self._sender.twin_of(self._raw), message)

    def _camera_info(self, width: int, height: int) -> CameraInfo:
        """Without a calibration for this size, its matrices are zero, which means uncalibrated."""
        known = self._calibration
        if known and (known.width, known.height) == (width, height):
            self._mismatch = None
            return CameraInfo(**known._asdict())
        if known:
            self._mismatch = (
                f"The calibration of {self._name} is for {known.width}x{known.height}, but its frames are "
                f"{width}x{height}, so camera_info says uncalibrated. Set camera_modes to that size, or "
                "calibrate again."
            )
            self._warnings.log(self._mismatch)
        return CameraInfo(width=width, height=height)


def _stamped(message: Any, header: FrameHeader) -> Any:
    message.header.stamp.sec, message.header.stamp.nanosec = header.stamp
    message.header.frame_id = header.frame_id
    return message


def _size_of(image: Frame | bytes) -> tuple[int, int]:
    if isinstance(image, Frame):
        return image.width, image.height
    try:
        height, width, _, _ = simplejpeg.decode_jpeg_header(image, strict=False)
    except ValueError as error:
        raise FrameError(f"Its JPEG cannot be read ({error}).") from error
    return width, height
