"""Reads a stream through FFmpeg: any over HTTP, and those over RTSP that `rtsp` leaves to it."""

import errno
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import chain, takewhile
from typing import Any

import simplejpeg

from yolo_trt_ros.media.cameras.address import Mode
from yolo_trt_ros.media.cameras.live_stream import CodedPicture, live_captures
from yolo_trt_ros.media.cameras.mjpeg import is_mjpeg, jpegs
from yolo_trt_ros.media.cameras.packets import PacketDecoder, decoded_images, paced, played_once, video_stream
from yolo_trt_ros.media.cameras.reader import (
    STALL_SECONDS,
    START_SECONDS,
    CameraError,
    Capture,
    Captures,
    Reader,
)
from yolo_trt_ros.media.cameras.stream_clock import StreamClock
from yolo_trt_ros.media.stamps import NANOSECONDS
from yolo_trt_ros.media.video.bitstream import CODECS
from yolo_trt_ros.media.video.pyav import pyav

CHECK_ADDRESS = "Check the address, and that the camera is on."
CHECK_LOGIN = "Check the user and password, and write @, /, ? and # in them as %40, %2F, %3F and %23."
CHECK_PATH = "Check the URL's path, and that the camera is streaming."

_OPTIONS = {
    # FFmpeg's own timeout: PyAV's would take the GIL at every read from the socket.
    "timeout": str(round(STALL_SECONDS * 1e6)),
    # A server can send FFmpeg on to other URLs, but to no file.
    "protocol_whitelist": "rtsp,rtsps,rtp,udp,http,https,tcp,tls,crypto",
    "analyzeduration": "100000",
    "fpsprobesize": "0",
}
# UDP loses parts of large key frames, and needs a buffer for reordering.
_RTSP_OPTIONS = {**_OPTIONS, "rtsp_transport": "tcp", "allowed_media_types": "video"}
# The bytes as they come, since FFmpeg's probing would wait for several pictures.
_BYTES_OPTIONS = {**_OPTIONS, "raw_packet_size": str(1 << 16)}
_WITHOUT_TIMESTAMPS = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")


class StreamReader(Reader):
    loss_remedy = "Check the network, or lower the stream's size or rate so that it is decoded in time."
    stops_promptly = False  # A read from a silent server lasts until its timeout.

    def check(self) -> None:
        pyav()

    def captures(self) -> Captures:
        asked = time.monotonic()
        try:
            with closing(self._read()) as captures:
                for capture in captures:
                    yield capture
                    asked = time.monotonic()
        except pyav().FFmpegError as error:
            raise self._failure(error) from None  # Its own text has the password.
        if not self._is_recording and not self.stop.is_set():
            if time.monotonic() - asked >= STALL_SECONDS and not self.waiting:
                raise self.stalled()
            raise self.closed()

    def closed(self) -> CameraError:
        return CameraError(f"{self.address} has closed the stream. Check the camera and the network.")

    def unreadable(self, cause: str, remedy: str) -> CameraError:
        return CameraError(f"{self.address} cannot be read: {cause}. {remedy}")

    def _read(self) -> Captures:
        url, self._is_recording = self.address.location, False
        open_url = partial(pyav().open, url, timeout=(START_SECONDS, None))
        if url.startswith("http"):
            with open_url(format="data", container_options=_BYTES_OPTIONS) as container:
                packets = takewhile(lambda packet: packet.size and not self.stop.is_set(), container.demux())
                chunks, first = map(bytes, packets), b""
                while is_mjpeg(first) is None and (chunk := next(chunks, b"")):
                    first += chunk
                if is_mjpeg(first):
                    yield from self._mjpeg(chain([first], chunks))
                if is_mjpeg(first) or not first:
                    return
        with open_url(container_options=_RTSP_OPTIONS if url.startswith("rtsp") else _OPTIONS) as container:
            stream, name = video_stream(self, container), container.format.name
            self._is_recording = name != "rtsp" and bool(
                container.duration or (name in CODECS and (container.size or 0) > 0)
            )
            if self._is_recording or name == "hls":  # These arrive faster than they play.
                play = played_once if self._is_recording else paced
                yield from play(decoded_images(self, container, stream), stream, self.stop)
            else:
                yield from self._live(container, stream)

    def _mjpeg(self, chunks: Iterator[bytes]) -> Captures:
        self.mode = Mode(format="mjpeg")
        for capture in jpegs(chunks):
            if not self.mode.size_wh and isinstance(capture, Capture):
                with suppress(ValueError):
                    height, width, _, _ = simplejpeg.decode_jpeg_header(capture.image)
                    self.mode = Mode((width, height), format="mjpeg")
            yield capture

    def _live(self, container: Any, stream: Any) -> Captures:
        codec, clock = stream.codec_context, StreamClock()
        timed = container.format.name not in _WITHOUT_TIMESTAMPS
        decoder = PacketDecoder(self, codec.codec.canonical_name, codec.extradata)
        return live_captures(self, decoder, clock, self._demuxed(container, stream, timed))

    def _demuxed(self, container: Any, stream: Any, timed: bool) -> Iterator[CodedPicture]:
        tick_ns, arrived = float(stream.time_base) * NANOSECONDS, 0
        # FFmpeg's parser hands a picture over only when it has the next.
        held_back = container.format.name in ("mpegts", *CODECS)
        for packet in container.demux(stream):
            previous, arrived = arrived, time.monotonic_ns()
            if self.stop.is_set() or not packet.size:
                return
            begun = previous if held_back and previous else arrived
            pts_ns = None if timed else begun
            if timed and packet.pts is not None:
                pts_ns = round(packet.pts * tick_ns)
            yield CodedPicture(packet, pts_ns, begun)

    def _failure(self, error: Any) -> CameraError:
        av = pyav()
        if error.errno == errno.ETIMEDOUT or isinstance(error, av.error.ExitError):
            return self.stalled()
        if isinstance(error, av.error.HTTPUnauthorizedError | av.error.HTTPForbiddenError):
            remedy = CHECK_LOGIN
        elif isinstance(error, av.error.HTTPNotFoundError):
            remedy = CHECK_PATH
        elif isinstance(error, av.error.InvalidDataError):
            remedy = "Check that the URL is that of the stream itself, and not of a page that shows it."
        else:
            remedy = CHECK_ADDRESS
        return self.unreadable(error.strerror, remedy)
