"""Decodes a stream packet by packet, on NVDEC or in software, and gives only undamaged pictures."""

from functools import cache
from typing import Any, NamedTuple

from yolo_trt_ros.core.frame import MAX_PIXELS, Frame
from yolo_trt_ros.media.video.bitstream import CODECS, GapFinder, ParameterSets, read_headers
from yolo_trt_ros.media.video.pictures import picture_to_frame
from yolo_trt_ros.media.video.pyav import pyav
from yolo_trt_ros.util.cuda.driver import Context
from yolo_trt_ros.util.errors import FrameError

# A packet whose picture has not come this many packets later has none.
MAX_DELAY = 128
JOINED = "the stream was joined between key frames"
_LOST = "a packet was lost"


class Picture(NamedTuple):
    """A decoded av.VideoFrame, and its packet's tag. Dropping it costs nothing; `frame()` may cost a copy."""

    tag: Any
    decoded: Any

    def frame(self) -> Frame:
        return picture_to_frame(self.decoded)


class VideoDecoder:
    """Decodes one stream of FFmpeg's `codec`. One thread at a time may use it.

    With a `gpu_id` it uses NVDEC, unless that cannot take the stream. It starts at a key frame, and does so
    again after a loss or damage: until then, `waiting` holds the reason. Pictures outlive the decoder.
    """

    def __init__(self, codec: str, gpu_id: int | None, extradata: bytes | None = None) -> None:
        self.codec = "hevc" if codec == "h265" else codec
        self.waiting: str | None = JOINED
        self._gpu_id, self._extradata = gpu_id, extradata
        self._strict, self._proven = True, False
        self._context = self._open()
        self._has_start_codes = self.codec in CODECS and (not extradata or extradata.startswith(b"\0\0"))
        self._gaps = GapFinder() if self.codec == "h264" else None
        if self._gaps and self._has_start_codes and extradata:
            self._gaps.follows_gap(read_headers(self.codec, extradata))
        self._sets, self._sets_due = ParameterSets(self.codec), False
        self._tags: dict[int, Any] = {}
        self._count = 0

    @property
    def has_b_frames(self) -> bool:
        return bool(self._context.has_b_frames)

    @property
    def stated_rate(self) -> float | None:
        """The frame rate in the stream's headers, once a picture has been decoded."""
        return float(self._context.framerate or 0) or None

    def decode(self, packet: Any, tag: Any = None) -> list[Picture]:
        """Takes one picture's av.Packet or bytes. Returns the pictures now ready, in the order of showing.

        With B-frames, those come from earlier packets. Damage raises nothing: see `waiting`.
        """
        av = pyav()
        ready: list[Picture] = []
        is_packet = isinstance(packet, av.Packet)
        if is_packet and packet.is_corrupt:
            return self.mark_loss("a packet was damaged")
        is_key, is_closed = packet.is_keyframe if is_packet else not self._has_start_codes, False
        if self._has_start_codes:
            data = bytes(packet)
            headers = read_headers(self.codec, data)
            is_key, is_closed = is_key or headers.is_key, headers.is_closed
            self._sets.add(headers.parameter_sets)
            if self._gaps and self._gaps.follows_gap(headers):
                ready = self.mark_loss()
            if not headers.first_slice or (self.waiting and not is_key):
                self._sets_due |= bool(headers.parameter_sets)
                return ready
            if self.waiting or self._sets_due:
                packet, is_packet, self._sets_due = bytes(self._sets) + data, False, False
        elif (self.waiting and not is_key) or not (packet.size if is_packet else len(packet)):
            return ready
        if self.waiting and self._strict and self.codec == "h264" and not is_closed:
            # Such a start lacks references that later headers name, which a strict FFmpeg takes for damage.
            self._strict = False
            self._context = self._open()
        if not is_packet:
            # A copy, since FFmpeg reads past the end, into the padding that it gives its own packets.
            data, packet = packet, av.Packet(len(packet))
            packet.update(data)
        self.waiting = None
        self._count += 1
        self._tags[self._count] = tag
        self._tags.pop(self._count - MAX_DELAY, None)
        return ready + self._send(packet)

    def mark_loss(self, reason: str = _LOST) -> list[Picture]:
        """Skips to the next key frame. Returns the pictures from before the loss that B-frames held back."""
        if self.waiting:
            return []
        try:
            pictures = self._tagged(self._context.decode(None))
        except pyav().FFmpegError:
            pictures = []
        self._restart(reason)
        return pictures

    def drain(self) -> list[Picture]:
        """Ends the stream, and returns its last pictures. Another may follow, from a key frame."""
        return self.mark_loss(JOINED)

    def close(self) -> None:
        self._context = None

    def _send(self, packet: Any) -> list[Picture]:
        pts, packet.pts = packet.pts, self._count
        try:
            return self._tagged(self._decode_on_either(packet))
        except pyav().FFmpegError as error:
            self._restart(f"a packet could not be decoded ({error.strerror})")
            return []
        finally:
            packet.pts = pts

    def _decode_on_either(self, packet: Any) -> list[Any]:
        """Decodes, and goes over to software if only that can read the stream's first key frame."""
        try:
            decoded: list[Any] = self._context.decode(packet)
        except pyav().FFmpegError:
            if self._proven or self._gpu_id is None:
                raise
            software = self._create(None)
            decoded = software.decode(packet)
            self._context, self._gpu_id = software, None
        self._proven = True
        return decoded

    def _tagged(self, decoded: list[Any]) -> list[Picture]:
        pictures = []
        for picture in decoded:
            if picture.is_corrupt:
                self._restart("a picture was damaged")
                break
            if picture.pts in self._tags:
                pictures.append(Picture(self._tags.pop(picture.pts), picture))
        return pictures

    def _restart(self, reason: str) -> None:
        self.waiting = reason
        self._context.flush_buffers()
        self._tags.clear()

    def _open(self) -> Any:
        av = pyav()
        if self._gpu_id is not None:
            try:
                with _lasting_context(self._gpu_id):
                    context = self._create(self._gpu_id)
                if context.is_hwaccel:
                    return context
            except (av.FFmpegError, ValueError, RuntimeError):
                pass  # This GPU or this FFmpeg has no NVDEC for the codec.
            self._gpu_id = None
        try:
            return self._create(None)
        except (av.FFmpegError, ValueError) as error:
            raise FrameError(
                f"{self.codec} video cannot be decoded ({error}). Use H.264 or H.265."
            ) from error

    def _create(self, gpu_id: int | None) -> Any:
        av = pyav()
        nvdec = None
        if gpu_id is not None:
            # FFmpeg refuses a primary context that is already in use, but takes the current one.
            options = {"current_ctx": "1", "primary_ctx": "0"}
            nvdec = av.codec.hwaccel.HWAccel("cuda", str(gpu_id), options=options, is_hw_owned=True)
        context = av.CodecContext.create(self.codec, "r", nvdec)
        # More threads would each delay the pictures by a frame.
        context.thread_count = 1
        context.options = {"err_detect": "explode" if self._strict else "0", "max_pixels": str(MAX_PIXELS)}
        if self._extradata:
            context.extradata = self._extradata
        context.open()
        return context


@cache
def _lasting_context(gpu_id: int) -> Context:
    """Returns a GPU's context for good, since FFmpeg borrows it for as long as any picture lasts."""
    return Context(gpu_id)
