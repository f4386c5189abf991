"""Reads an image's EXIF orientation, and turns pixels upright by it."""

import struct
from typing import Any

from numpy.typing import NDArray

UPRIGHT = 1

_TAG = 0x0112
_EXIF_START = b"Exif\0\0"
_APP1, _START_OF_SCAN = 0xE1, 0xDA
_MAX_SEGMENTS = 1024


def jpeg_exif(data: Any) -> bytes:
    """Returns a JPEG's EXIF block, or nothing. It reads only the segments' headers."""
    view, at = memoryview(data).cast("B"), 2
    for _ in range(_MAX_SEGMENTS):
        if at + 4 > len(view) or view[at] != 0xFF or view[at + 1] == _START_OF_SCAN:
            break
        marker, length = struct.unpack_from(">xBH", view, at)
        if marker == _APP1 and view[at + 4 : at + 10] == _EXIF_START:
            return bytes(view[at + 4 : at + 2 + length])
        at += 1 if marker == 0xFF else 2 + length
    return b""


def exif_orientation(exif: bytes) -> int:
    """Returns the orientation, from 1 to 8. Damage elsewhere in the block does not matter.

    Pillow gives up at the first entry that it cannot follow, where OpenCV and viewers still turn the picture.
    """
    if not exif:
        return UPRIGHT
    exif = exif.removeprefix(_EXIF_START)
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(f"{order}I", exif, 4)
        (entries,) = struct.unpack_from(f"{order}H", exif, directory)
        for at in range(directory + 2, directory + 2 + 12 * entries, 12):
            tag, value = struct.unpack_from(f"{order}H6xH", exif, at)
            if tag == _TAG:
                return int(value) if 1 <= value <= 8 else UPRIGHT
    except struct.error:
        pass
    return UPRIGHT


def turn_upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Returns a view of [height, width, ...] pixels as they are meant to be seen."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
