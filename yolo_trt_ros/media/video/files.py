"""Opens a video file so that FFmpeg reads that file and nothing else."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from yolo_trt_ros.core.frame import MAX_PIXELS
from yolo_trt_ros.media.video.pyav import pyav
from yolo_trt_ros.util.errors import UserError

# FFmpeg goes by content, so without this list a playlist called clip.mp4 could open other files and URLs.
_SELF_CONTAINED = "mov,avi,matroska,mpeg,mpegts,asf,flv,mxf,nut,ogg,ivf,gif,dv"
_BARE_STREAMS = "h264,hevc,m4v,mpegvideo,mjpeg,jpeg_pipe,yuv4mpegpipe"
_OPTIONS = {
    "format_whitelist": f"{_SELF_CONTAINED},{_BARE_STREAMS}",
    "protocol_whitelist": "file",
    "max_pixels": str(MAX_PIXELS),
}


@contextmanager
def open_video(path: Path) -> Iterator[tuple[Any, Any]]:
    """Yields PyAV's container and its video stream."""
    av = pyav()
    try:
        container = av.open(f"file:{path.resolve()}", options=_OPTIONS)
    except av.FFmpegError as error:
        raise UserError(
            f"{path} cannot be opened as a video ({error.strerror}). Check that it plays, and is no playlist."
        ) from error
    with container:
        stream = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise UserError(f"{path} has no video stream that can be decoded. Encode it as H.264.")
        yield container, stream
