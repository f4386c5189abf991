"""Plays a video file once, at its own pace."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from yolo_trt_ros.core.frame import Frame
from yolo_trt_ros.media.cameras.packets import Image, decoded_images, played_once, video_stream
from yolo_trt_ros.media.cameras.reader import CameraError, Captures, Reader
from yolo_trt_ros.media.video.files import open_video
from yolo_trt_ros.media.video.pyav import pyav
from yolo_trt_ros.util.cuda.memory import FrameBuffers
from yolo_trt_ros.util.errors import UserError

# By an AVI's codec tag: the encoding, and the bytes of a pixel in a row and in the whole frame.
_RAW_TAGS = {
    "YUY2": ("yuyv", 2, 2),
    "UYVY": ("uyvy", 2, 2),
    "NV12": ("nv12", 1, 1.5),
    "Y800": ("mono8", 1, 1),
}
_CHUNK_HEADER_BYTES = 8


class FileReader(Reader):
    def check(self) -> None:
        pyav()

    def captures(self) -> Captures:
        path = self.address.location
        if not os.path.isfile(path):
            cause = "is no file" if os.path.exists(path) else "does not exist"
            raise CameraError(f"{path} {cause}. Check the path.")
        with ExitStack() as stack:
            try:
                container, _ = stack.enter_context(open_video(Path(path)))
            except UserError as error:
                raise CameraError(str(error)) from error
            stream = video_stream(self, container)
            if _is_raw_avi(container, stream):
                images: Iterator[tuple[int | None, Image]] = self._raw_images(stream)
            else:
                images = decoded_images(self, container, stream)
            yield from played_once(images, stream, self.stop)

    def _raw_images(self, stream: Any) -> Iterator[tuple[int, Image]]:
        """Reads each frame straight into a pinned buffer, where FFmpeg would add a copy."""
        codec, buffers = stream.codec_context, FrameBuffers(self.gpu_id)
        encoding, sample_bytes, _ = _RAW_TAGS[codec.codec_tag]
        layout = codec.width, codec.height, codec.width * sample_bytes, encoding
        self.memory = "pageable" if self.gpu_id is None else "pinned"
        with open(self.address.location, "rb", buffering=0) as file:
            for entry in stream.index_entries:
                buffer = buffers.take(entry.size)
                count = os.preadv(file.fileno(), [buffer.data], entry.pos + _CHUNK_HEADER_BYTES)
                if count < entry.size:
                    return
                yield entry.timestamp, Frame.from_buffer(buffer, *layout)


def _is_raw_avi(container: Any, stream: Any) -> bool:
    """Tells whether the file's index lists all its frames, uncompressed and without padding."""
    codec = stream.codec_context
    if container.format.name != "avi" or codec.name != "rawvideo" or codec.codec_tag not in _RAW_TAGS:
        return False
    size = codec.width * codec.height * _RAW_TAGS[codec.codec_tag][2]
    entries = stream.index_entries
    is_even = not (codec.width | codec.height) & 1
    return is_even and len(entries) == stream.frames > 0 and all(entry.size == size for entry in entries)
