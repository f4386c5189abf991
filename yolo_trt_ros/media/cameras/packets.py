"""Turns a camera's compressed packets into images, and paces a recording's."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from yolo_trt_ros.core.frame import Frame
from yolo_trt_ros.media.cameras.address import Mode
from yolo_trt_ros.media.cameras.reader import POLL_SECONDS, CameraError, Capture, Captures, Reader
from yolo_trt_ros.media.stamps import NANOSECONDS, NOMINAL_FRAME_RATE
from yolo_trt_ros.media.video.bitstream import CODECS
from yolo_trt_ros.media.video.decoder import Picture, VideoDecoder
from yolo_trt_ros.media.video.pictures import picture_to_frame, upright_frame
from yolo_trt_ros.media.video.pyav import pyav
from yolo_trt_ros.util.cuda.memory import DeviceRows
from yolo_trt_ros.util.errors import FrameError

Image = Frame | bytes | FrameError

_LONGEST_GAP_NS = 60 * NANOSECONDS
_MOST_PACKETS_TRIED = 32
_MOST_LATE_NS = NANOSECONDS // 2


class PacketDecoder:
    """Decodes every packet of a video codec. It passes JPEGs on, since only some of them may be needed."""

    def __init__(self, reader: Reader, codec: str, extradata: bytes | None = None) -> None:
        self._reader = reader
        try:
            self.video = None if codec == "mjpeg" else VideoDecoder(codec, reader.gpu_id, extradata)
        except FrameError as error:
            raise CameraError(f"{reader.address}: {error}") from None

    def decode(self, packet: Any, tag: Any) -> list[tuple[Any, Image]]:
        """Returns the images that are now ready, each after its packet's tag."""
        if not self.video:
            return [(tag, bytes(packet))]
        was_waiting = self.video.waiting
        images = self._images(self.video.decode(packet, tag))
        if self.video.waiting and not was_waiting:
            images.append((tag, FrameError(f"The video skips to a key frame: {self.video.waiting}.")))
        return images

    def skip_to_key_frame(self, reason: str) -> list[tuple[Any, Image]]:
        """Returns the images that the decoder had held back."""
        return self._images(self.video.mark_loss(reason)) if self.video else []

    def _images(self, pictures: list[Picture]) -> list[tuple[Any, Image]]:
        assert self.video
        self._reader.waiting = self.video.waiting
        images = [(tag, _image(picture)) for tag, picture in pictures]
        if images and isinstance(frame := images[0][1], Frame):
            self._reader.memory = "device" if isinstance(frame.memory, DeviceRows) else "pageable"
        return images


def _image(picture: Any, convert: Callable[[Any], Frame] = picture_to_frame) -> Image:
    try:
        return convert(picture)
    except FrameError as error:
        return error


def video_stream(reader: Reader, container: Any) -> Any:
    """Returns a container's video stream, and notes its mode in the reader."""
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None:
        raise CameraError(f"{reader.address} holds no video that FFmpeg can decode. Use H.264 or H.265.")
    codec, rate = stream.codec_context, stream.average_rate or stream.guessed_rate
    size_wh = (codec.width, codec.height) if codec.width else None
    reader.mode = Mode(size_wh, float(rate) if rate else None, codec.codec.canonical_name)
    return stream


def decoded_images(reader: Reader, container: Any, stream: Any) -> Iterator[tuple[int | None, Image]]:
    """Yields a recording's images in the order of showing, each after its timestamp."""
    codec, packets, is_turned = stream.codec_context, container.demux(stream), False
    if container.format.name.startswith(("mov", "matroska")):
        is_turned, packets = _peek_at_rotation(codec, packets)
    # These need what the container says of them.
    if is_turned or codec.codec.canonical_name not in (*CODECS, "mjpeg"):
        reader.memory = "pageable"
        for picture in chain.from_iterable(map(codec.decode, packets)):
            yield (
                picture.pts,
                FrameError("A picture is damaged.") if picture.is_corrupt else _image(picture, upright_frame),
            )
        return
    decoder = PacketDecoder(reader, codec.codec.canonical_name, codec.extradata)
    for packet in packets:
        if reader.stop.is_set():
            return
        if packet.size:
            yield from decoder.decode(packet, packet.pts)
    yield from decoder.skip_to_key_frame("the video has ended")


def _peek_at_rotation(codec: Any, packets: Iterator[Any]) -> tuple[bool, Iterator[Any]]:
    """Tells whether a video is to be shown turned, as a phone's is, and gives all its packets back.

    PyAV shows that only on a picture from the container's own decoder.
    """
    codec.thread_count, taken, pictures = 1, [], []
    for packet in islice(packets, _MOST_PACKETS_TRIED):
        taken.append(packet)
        with suppress(pyav().FFmpegError):
            pictures = codec.decode(packet)
        if pictures:
            break
    codec.flush_buffers()
    return bool(pictures and pictures[0].rotation), chain(taken, packets)


def played_once(images: Iterable[tuple[int | None, Image]], stream: Any, stop: threading.Event) -> Captures:
    """Paces a recording, and ends at a failure, since opening it again would repeat its frames."""
    try:
        yield from paced(images, stream, stop)
    except (pyav().FFmpegError, OSError) as error:
        yield FrameError(f"The rest of the video cannot be read ({error.strerror}).")


def paced(images: Iterable[tuple[int | None, Image]], stream: Any, stop: threading.Event) -> Captures:
    """Yields each image at its time. The next one is read and decoded while that time is awaited."""
    tick_ns = float(stream.time_base) * NANOSECONDS
    usual_step = round(NANOSECONDS / float(stream.guessed_rate or NOMINAL_FRAME_RATE))
    due = last_pts = None
    for pts, image in images:
        if isinstance(image, FrameError):
            yield image
            continue
        step = 0 if pts is None or last_pts is None else round((pts - last_pts) * tick_ns)
        now, last_pts = time.monotonic_ns(), pts
        due = now if due is None else due + (step if 0 < step <= _LONGEST_GAP_NS else usual_step)
        if now - due > _MOST_LATE_NS:  # It cannot be decoded at its pace, so it plays more slowly.
            due = now
        capture = Capture(image, due)
        while (early := (due - time.monotonic_ns()) / NANOSECONDS) > POLL_SECONDS:
            if stop.wait(POLL_SECONDS / 2):
                return
        if stop.is_set():
            return
        if early > 0:
            time.sleep(early)  # It wakes with less Python than `stop.wait`.
        yield capture
