"""Makes a small picture of a frame's texture, in which the camera's motion is measured."""

from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.core.frame import Frame, Layout
from yolo_trt_ros.util.cuda.memory import DeviceRows

_MIN_SIDE = 32
_PIXELS = 120 * 68
# Contrast above this share of the mean brightness counts little more, so that area decides, not glare.
_FULL_CONTRAST = 0.04
# Detected objects may move by themselves, so they count only where the background has no texture.
_OBJECT_WEIGHT = 0.3

Picture = NDArray[np.float32]


class Thumbnail(NamedTuple):
    """Local contrast from -1 to 1, damped on the objects. A pixel is `scale` pixels of the frame wide."""

    texture: Picture
    scale: int


def make_thumbnail(frame: Frame, xyxy: NDArray[np.float32]) -> Thumbnail | None:
    """Reads a fraction of the frame's rows. Returns None for a frame too small or narrow to measure in."""
    step = max(1, round(sqrt(frame.width * frame.height / _PIXELS) / 2))
    height, width = frame.height // (2 * step), frame.width // (2 * step)
    if min(height, width) < _MIN_SIDE:
        return None
    samples = _brightness(frame, step, 2 * height)[:, : 2 * width].astype(np.float32)
    rows = samples[::2] + samples[1::2]
    picture = rows[:, ::2] + rows[:, 1::2]
    texture = picture - _blur(picture)
    texture /= np.abs(texture) + np.float32(_FULL_CONTRAST * picture.mean() + 1)
    if len(xyxy):
        covered = _covered(xyxy / np.float32(2 * step), height, width)
        # The more they cover, the less each pixel counts, or a large one would outweigh the background.
        uncovered_share = max(1 - np.count_nonzero(covered) / covered.size, 0.1)
        texture[covered] *= np.float32(_OBJECT_WEIGHT * uncovered_share)
    return Thumbnail(texture, 2 * step)


def _brightness(frame: Frame, step: int, count: int) -> NDArray[Any]:
    """Returns every `step`th sample of green or luma, in `count` rows. Bayer's mosaic serves as it is."""
    memory, (layout, samples, sample_bytes, offsets) = frame.memory, frame.encoding
    if isinstance(memory, DeviceRows):
        rows = memory.download_every(step, count)
    else:
        rows = memory[: step * count : step]
    rows = rows[:, : frame.width * samples * sample_bytes]
    values = rows.view(">u2" if frame.big_endian else "<u2") if sample_bytes == 2 else rows
    first = offsets[1] if layout == Layout.PACKED else offsets[0] if layout == Layout.YUV422 else 0
    return values[:, first :: step * samples]


def _blur(picture: Picture) -> Picture:
    """Returns the mean of each pixel's 5x5 neighbourhood, mirrored at the edges."""
    for _ in range(2):
        padded = np.concatenate([picture[1::-1], picture, picture[:-3:-1]])
        pairs = padded[:-1] + padded[1:]
        picture = (pairs[:-3] + pairs[2:-1] + padded[4:]).T
    return picture / np.float32(25)


def _covered(xyxy: NDArray[np.float32], height: int, width: int) -> NDArray[np.bool_]:
    """Marks the pixels in the boxes, and those just outside, into which the blur spreads their edges."""
    left, top, right, bottom = (
        (xyxy + np.array([-1, -1, 2, 2])).clip(0, (width, height) * 2).astype(np.intp).T
    )
    # Signed corners, summed along both axes. A product of matrices would wake BLAS's threads.
    corners = np.concatenate([top, top, bottom, bottom]) * (width + 1) + np.concatenate(
        [left, right, left, right]
    )
    signs = np.repeat([1.0, -1, -1, 1], len(xyxy))
    counts = np.bincount(corners, signs, (height + 1) * (width + 1)).reshape(height + 1, -1)
    return counts[:-1, :-1].cumsum(axis=0).cumsum(axis=1) > 0
