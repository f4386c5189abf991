"""Finds the object's own depth among those in its box.

A wall, a floor or a post in front goes on outside the box, and the object does not. So the object is the
depth that is common inside the box and rare on a ring around it, even if it fills little of the box.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.depth.camera import DepthImage

_NEAREST, _FARTHEST = 0.01, 1000.0
# Depths are compared in bins of a constant ratio, as the error of a depth camera grows with distance.
_BIN_RATIO = 1.012
_BIN_COUNT = int(np.log(_FARTHEST / _NEAREST) / np.log(_BIN_RATIO)) + 6
_RING_DISTANCE = 0.65
_RING_FLOOR = 0.1
_ENOUGH_SAMPLES = 12
_QUANTILES = np.array([0.05, 0.5, 0.95])
_SAMPLES_AT_ONCE = 1 << 16

Floats = NDArray[np.float64]


class _Pattern(NamedTuple):
    """Where to sample, in box sizes from the middle: the core, the rest of the inside, then the ring."""

    x: NDArray[np.float32]
    y: NDArray[np.float32]
    core: int
    inside: int


def _pattern(side: int) -> _Pattern:
    even = (np.arange(side) + 0.5) / side - 0.5
    # Denser in the middle, where the object most likely is.
    line = even * (0.75 + even**2)
    grid = np.stack(np.meshgrid(line, line)).reshape(2, -1)
    in_core = np.abs(grid).max(axis=0) < 0.25
    along, edge = even * 2 * _RING_DISTANCE, np.full(side, _RING_DISTANCE)
    ring = np.hstack([(along, edge), (along, -edge), (edge, along), (-edge, along)])
    x, y = np.hstack([grid[:, in_core], grid[:, ~in_core], ring]).astype(np.float32)
    return _Pattern(x, y, int(in_core.sum()), side * side)


# The dense one is for boxes in which the sparse one hits mostly holes.
_PATTERNS = (_pattern(13), _pattern(47))


def measure_surfaces(depth: DepthImage, corners: Floats) -> Floats:
    """[boxes, 3]: the near, median and far depth of each object in metres, or zeros if it has none.

    `corners` is [boxes, 2, 2]: x and y of two corners, as shares of the image's size.
    """
    surfaces = np.zeros((len(corners), 3))
    pixels = (corners * depth.values.shape[::-1]).astype(np.float32)
    remaining = np.arange(len(corners))
    for pattern in _PATTERNS:
        unsure = np.zeros(len(corners), bool)
        at_once = _SAMPLES_AT_ONCE // len(pattern.x)
        for start in range(0, len(remaining), at_once):
            rows = remaining[start : start + at_once]
            metres = _sample(depth, pixels[rows], pattern)
            counts = np.count_nonzero(metres[:, : pattern.inside], axis=1)
            unsure[rows] = (counts < _ENOUGH_SAMPLES) | ~metres[:, : pattern.core].any(axis=1)
            rows, metres = rows[counts > 0], metres[counts > 0]
            surfaces[rows] = _measure(metres, pattern)
        remaining = unsure.nonzero()[0]
    return surfaces


def _sample(depth: DepthImage, corners: NDArray[np.float32], pattern: _Pattern) -> NDArray[np.float32]:
    """[boxes, samples] in metres, with 0 where there is no depth."""
    height, width = depth.values.shape
    middles, sizes = (corners[:, 0] + corners[:, 1]) / 2, corners[:, 1] - corners[:, 0]
    columns = (middles[:, :1] + sizes[:, :1] * pattern.x).clip(0, width - 1).astype(np.intp)
    rows = (middles[:, 1:] + sizes[:, 1:] * pattern.y).clip(0, height - 1).astype(np.intp)
    values = depth.values[rows, columns]
    unit = depth.metres_per_unit
    # Some drivers write the largest 16-bit number for "too far".
    valid = (values > _NEAREST / unit) & (values < min(_FARTHEST / unit, 0xFFFF))
    return np.where(valid, values, 0).astype(np.float32) * np.float32(unit)


def _measure(metres: NDArray[np.float32], pattern: _Pattern) -> Floats:
    each = np.arange(len(metres))[:, None]
    inside = np.sort(metres[:, : pattern.inside], axis=1)
    bins = _bins(inside)
    in_box, on_ring = _shares(bins, bins), _shares(_bins(metres[:, pattern.inside :]), bins)
    valid = inside > 0
    likeliest = (in_box / (on_ring + _RING_FLOOR) * valid).argmax(axis=1)[:, None]

    # The surface is the run of depths around the likeliest that has no gap and is not the surroundings'.
    own = in_box > on_ring
    steps = np.diff(bins, axis=1, prepend=0)
    breaks = steps > 4
    breaks[:, 1:] |= own[:, 1:] != own[:, :-1]
    runs = breaks.cumsum(axis=1)
    members = (runs == runs[each, likeliest]) | (np.abs(bins - bins[each, likeliest]) <= 1)
    members &= valid
    first, count = members.argmax(axis=1), members.sum(axis=1)
    surfaces = inside[each, first[:, None] + (count[:, None] * _QUANTILES).astype(np.intp)]

    # Glass and black things give no depth, and what shows around them is not theirs.
    only_surroundings = ~metres[:, : pattern.core].any(axis=1) & (on_ring[each, likeliest][:, 0] > 0.5)
    return np.where(only_surroundings[:, None], 0.0, surfaces)


def _bins(metres: NDArray[np.float32]) -> NDArray[np.intp]:
    """Bin 1 is for no depth; real depths start clear of it."""
    lowest = np.float32(_NEAREST / _BIN_RATIO**3)
    return (np.log(np.maximum(metres, lowest) / lowest) / np.float32(np.log(_BIN_RATIO))).astype(np.intp) + 1


def _shares(bins: NDArray[np.intp], at: NDArray[np.intp]) -> NDArray[np.float64]:
    """For each of `at`: the share of its row's valid `bins` that are within one bin of it."""
    offsets = np.arange(len(bins))[:, None] * _BIN_COUNT
    counts = np.bincount((bins + offsets).ravel(), minlength=len(bins) * _BIN_COUNT)
    totals = np.maximum(bins.shape[1] - counts[offsets + 1], 1)
    at = at + offsets
    return (counts[at - 1] + counts[at] + counts[at + 1]) / totals
