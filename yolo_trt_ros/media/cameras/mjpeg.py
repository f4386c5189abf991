"""Cuts an MJPEG stream into its JPEGs, each as soon as its last byte has come.

Where a part has no Content-Length, FFmpeg's own demuxer waits for the next one.
"""

import re
import time
from collections.abc import Iterable, Iterator

from yolo_trt_ros.media.cameras.reader import Capture
from yolo_trt_ros.util.errors import FrameError

MAX_JPEG_BYTES = 1 << 26
MAX_HEADER_BYTES = 1 << 12

_START, _END, _START_OF_SCAN = b"\xff\xd8\xff", b"\xff\xd9", 0xDA
_BEGINNING = re.compile(
    rb"content-length: *([1-9]\d{0,8})\b[^\xff]{0,1024}?\n\r?\n|\xff\xd8\xff", re.IGNORECASE
)
_MULTIPART_JPEG = re.compile(rb"\s*--[^\xff]*?(image/jpe?g|\xff\xd8\xff)", re.IGNORECASE)


def is_mjpeg(first_bytes: bytes) -> bool | None:
    """Returns None if it takes more bytes to tell."""
    if first_bytes.startswith(_START) or _MULTIPART_JPEG.match(first_bytes):
        return True
    may_be = b"--".startswith(first_bytes.lstrip()[:2]) or _START.startswith(first_bytes)
    return None if may_be and len(first_bytes) < MAX_HEADER_BYTES else False


def jpegs(chunks: Iterable[bytes]) -> Iterator[Capture | FrameError]:
    """Yields each JPEG with the time at which it began to arrive."""
    data, begun_ns, last_ns, length, searched = bytearray(), 0, 0, 0, 0
    for chunk in chunks:
        data += chunk
        while True:
            if not begun_ns:
                if not (found := _BEGINNING.search(data)):
                    del data[:-MAX_HEADER_BYTES]
                    break
                length, searched = int(found[1] or 0), 0
                begun_ns = last_ns = max(time.monotonic_ns(), last_ns + 1)
                del data[: found.end() if length else found.start()]
            if not length and (searched := searched or _scan_start(data)):
                end = data.find(_END, searched)
                if (restart := data.find(_START, searched, end if end >= 0 else None)) >= 0:
                    yield FrameError("A JPEG is cut short.")
                    del data[:restart]
                    begun_ns = 0
                    continue
                length, searched = end + 2 if end >= 0 else 0, max(searched, len(data) - 2)
            if (length or len(data)) > MAX_JPEG_BYTES:
                yield FrameError(f"A JPEG is larger than {MAX_JPEG_BYTES >> 20} MiB.")
                data.clear()
            elif 0 < length <= len(data):
                yield Capture(bytes(data[:length]), begun_ns)
                del data[:length]
            else:
                break
            begun_ns = 0


def _scan_start(jpeg: bytearray) -> int:
    """Returns where the headers end, or 0 if they have not all come. One may hold a thumbnail, a JPEG too."""
    at = 2
    while at + 4 <= len(jpeg):
        if jpeg[at] != 0xFF or jpeg[at + 1] in (_START_OF_SCAN, 0xFF):
            return at
        at += 2 + (jpeg[at + 2] << 8 | jpeg[at + 3])
    return 0
