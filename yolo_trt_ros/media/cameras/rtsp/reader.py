"""Reads an RTSP camera."""

import ssl
import time
from collections.abc import Iterator
from contextlib import closing

from yolo_trt_ros.core.frame import Frame
from yolo_trt_ros.media.cameras.address import Mode
from yolo_trt_ros.media.cameras.live_stream import CodedPicture, live_captures
from yolo_trt_ros.media.cameras.network_stream import CHECK_ADDRESS, CHECK_LOGIN, CHECK_PATH, StreamReader
from yolo_trt_ros.media.cameras.packets import PacketDecoder
from yolo_trt_ros.media.cameras.reader import STALL_SECONDS, START_SECONDS, Capture, Captures
from yolo_trt_ros.media.cameras.rtsp.connection import NotRtspError
from yolo_trt_ros.media.cameras.rtsp.description import Track
from yolo_trt_ros.media.cameras.rtsp.rtp import Assembler
from yolo_trt_ros.media.cameras.rtsp.session import RefusedError, Session
from yolo_trt_ros.media.cameras.stream_clock import StreamClock
from yolo_trt_ros.media.stamps import NANOSECONDS
from yolo_trt_ros.util.passwords import hide_passwords

_REMEDIES = {400: CHECK_PATH, 401: CHECK_LOGIN, 403: CHECK_LOGIN, 404: CHECK_PATH}
_CHECK_FORM = "Write rtsp://USER:PASSWORD@HOST:PORT/PATH, with / and ? in the password as %2F and %3F."
_CHECK_CAMERA = "Check the camera's settings, and that it takes another client."


class RtspReader(StreamReader):
    """Receives H.264 and H.265 itself, and leaves other codecs to FFmpeg."""

    def captures(self) -> Captures:
        try:
            with closing(Session()) as session:
                if track := self._describe(session):
                    yield from self._play(session, track)
                    return
        except RefusedError as error:
            raise self.unreadable(
                hide_passwords(str(error)), _REMEDIES.get(error.status, _CHECK_CAMERA)
            ) from None
        except NotRtspError:
            raise self.unreadable("what it sends is not RTSP", "Check the URL's port and scheme.") from None
        except ssl.SSLCertVerificationError as error:
            raise self.unreadable(
                f"its certificate is not trusted ({error.verify_message.rstrip('.')})",
                "Give the camera one for this address, and name its issuer's file in SSL_CERT_FILE.",
            ) from None
        except TimeoutError:
            raise self.unreadable("it does not answer", CHECK_ADDRESS) from None
        except (EOFError, ConnectionResetError, BrokenPipeError):
            raise self.closed() from None
        except OSError as error:
            raise self.unreadable(error.strerror or str(error), CHECK_ADDRESS) from None
        yield from super().captures()

    def _describe(self, session: Session) -> Track | None:
        try:
            return session.describe(self.address.location)
        except ssl.SSLError:
            raise
        except ValueError:  # Its own text may have a part of the password.
            raise self.unreadable("its host or port is malformed", _CHECK_FORM) from None

    def _play(self, session: Session, track: Track) -> Captures:
        decoder, clock, size_wh = PacketDecoder(self, track.codec), StreamClock(), None
        assert decoder.video
        decoder.decode(track.parameter_sets, None)
        session.play(track)
        for capture in live_captures(self, decoder, clock, self._pictures(session, track, clock)):
            frame = capture.image if isinstance(capture, Capture) else None
            if isinstance(frame, Frame) and (frame.width, frame.height) != size_wh:
                size_wh = frame.width, frame.height
                self.mode = Mode(size_wh, decoder.video.stated_rate, track.codec)
            yield capture

    def _pictures(self, session: Session, track: Track, clock: StreamClock) -> Iterator[CodedPicture | None]:
        assembler = Assembler(track.codec, track.payload_type)
        ready, stall_ns = assembler.ready, round(STALL_SECONDS * NANOSECONDS)
        deadline = time.monotonic_ns() + round(START_SECONDS * NANOSECONDS)
        while not self.stop.is_set():
            packets, now = session.receive(), time.monotonic_ns()
            for channel, packet in packets:
                if channel == session.rtp_channel:
                    assembler.add(packet, now)
                elif (
                    channel == session.rtcp_channel
                    and (pts_ns := assembler.reported_time(packet)) is not None
                ):
                    clock.observe_report(pts_ns, now)
            if ready:
                yield from ready
                deadline = time.monotonic_ns() + stall_ns
                ready.clear()
            elif now > deadline:
                raise self.stalled()
