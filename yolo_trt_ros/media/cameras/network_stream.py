"""Reads an RTSP or HTTP stream through FFmpeg."""

import errno
import time
from typing import Any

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
from yolo_trt_ros.util.errors import FrameError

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
_WITHOUT_TIMESTAMPS = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")


class StreamReader(Reader):
    loss_remedy = "Check the network, or lower the stream's size or rate so that it is decoded in time."
    stops_promptly = False  # A read from a silent server lasts until its timeout.

    def check(self) -> None:
        pyav()

    def captures(self) -> Captures:
        av = pyav()
        asked = time.monotonic()
        try:
            url, timeouts = self.address.location, (START_SECONDS, None)
            options = _RTSP_OPTIONS if url.startswith("rtsp") else _OPTIONS
            with av.open(url, container_options=options, timeout=timeouts) as container:
                stream, name = video_stream(self, container), container.format.name
                is_recording = name != "rtsp" and bool(container.duration)
                if is_recording or name == "hls":  # These arrive faster than they play.
                    play = played_once if is_recording else paced
                    captures = play(decoded_images(self, container, stream), stream, self.stop)
                else:
                    captures = self._live(container, stream)
                for capture in captures:
                    yield capture
                    asked = time.monotonic()
        except av.FFmpegError as error:
            raise self._failure(error) from None  # Its own text has the password.
        if not is_recording and not self.stop.is_set():
            if time.monotonic() - asked >= STALL_SECONDS and not self.waiting:
                raise self.stalled()
            raise CameraError(f"{self.address} has closed the stream. Check the camera and the network.")

    def _live(self, container: Any, stream: Any) -> Captures:
        codec = stream.codec_context.codec.canonical_name
        # FFmpeg finds the end of an H.264 or H.265 picture in RTP only by the start of the next.
        held_back = container.format.name == "rtsp" and codec in CODECS
        clock = StreamClock(held_back, bool(stream.codec_context.has_b_frames))
        decoder = PacketDecoder(self, codec, stream.codec_context.extradata)
        tick_ns = float(stream.time_base) * NANOSECONDS
        timed = container.format.name not in _WITHOUT_TIMESTAMPS
        asked = time.monotonic_ns()
        for packet in container.demux(stream):
            arrived = time.monotonic_ns()
            if self.stop.is_set() or not packet.size:
                return
            pts_ns = None if timed else arrived
            if timed and packet.pts is not None:
                pts_ns = round(packet.pts * tick_ns)
            if pts_ns is not None and clock.observe(pts_ns, asked, arrived):
                self.lost += 1
                decoder.skip_to_key_frame("decoding fell behind the stream")
            else:
                for shown_ns, image in decoder.decode(packet, pts_ns):
                    if isinstance(image, FrameError):
                        yield image
                    # What FFmpeg buffered while it opened the stream is old.
                    elif shown_ns is not None and (clock.caught_up or not timed):
                        yield Capture(image, clock.time_of(shown_ns))
            asked = time.monotonic_ns()

    def _failure(self, error: Any) -> CameraError:
        av = pyav()
        if error.errno == errno.ETIMEDOUT or isinstance(error, av.error.ExitError):
            return self.stalled()
        if isinstance(error, av.error.HTTPUnauthorizedError | av.error.HTTPForbiddenError):
            remedy = "Check the user and password, and write @, / and # in them as %40, %2F and %23."
        elif isinstance(error, av.error.HTTPNotFoundError):
            remedy = "Check the URL's path, and that the camera is streaming."
        elif isinstance(error, av.error.InvalidDataError):
            remedy = "Check that the URL is that of the stream itself, and not of a page that shows it."
        else:
            remedy = "Check the address, and that the camera is on."
        return CameraError(f"{self.address} cannot be read: {error.strerror}. {remedy}")
