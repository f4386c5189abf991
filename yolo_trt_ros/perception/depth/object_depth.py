"""Finds the object's own depth among those in its box.

A wall, a floor or a post in front goes on outside the box, and the object does not. So the object is the
depth that is common inside the box and rare on a ring around it, even if it fills little of the box.
"""

import math

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.perception.array_types import Floats, Indices
from yolo_trt_ros.perception.depth.camera import NEAREST, DepthImage

# Depths are compared in levels of a constant ratio, as the error of a depth camera grows with distance.
_LEVEL_RATIO = 1.012
_LEVELS_PER_BOX = 2048
_GAP_LEVELS = 4
_RING_DISTANCE = 0.65
_RING_FLOOR = 0.1
_PLANE_TOLERANCE = 0.03
_LEAST_SHARE_OFF_PLANE = 0.1
_ENOUGH_SAMPLES = 12
_QUANTILES = np.array([0.05, 0.5, 0.95])
_SAMPLES_AT_ONCE = 1 << 16

Metres = NDArray[np.float32]


def _grid_lines(count: int) -> NDArray[np.float32]:
    """Returns where to sample along an axis, in box sizes from the middle. The two ends are the ring."""
    # Evenly: more samples in the middle would pull the median of a round object towards its front.
    even = (np.arange(count) + 0.5) / count - 0.5
    return np.array([-_RING_DISTANCE, *even, _RING_DISTANCE], np.float32)


# The dense grid is for boxes in which the sparse one hits mostly holes.
_GRIDS = (_grid_lines(13), _grid_lines(47))


def measure_surfaces(depth: DepthImage, corners: Floats) -> Floats:
    """Returns [boxes, 3]: the near, median and far depth of each object in metres, or zeros if it has none.

    `corners` is [boxes, 2, 2]: x and y of two corners, as shares of the image's size.
    """
    surfaces = np.zeros((len(corners), 3))
    first, spans = corners[:, 0, :, None], (corners[:, 1] - corners[:, 0])[:, :, None]
    remaining = np.arange(len(corners))
    for lines in _GRIDS:
        unsure = np.zeros(len(corners), bool)
        at_once = _SAMPLES_AT_ONCE // len(lines) ** 2
        core = slice(*lines.searchsorted((-0.25, 0.25)))
        for start in range(0, len(remaining), at_once):
            rows = remaining[start : start + at_once]
            metres = depth.sample_grids(first[rows] + spans[rows] * (lines + 0.5))
            counts = np.count_nonzero(metres[:, 1:-1, 1:-1], axis=(1, 2))
            hollow = metres[:, core, core].max(axis=(1, 2)) == 0
            unsure[rows] = hollow | (counts < _ENOUGH_SAMPLES)
            if (some := counts > 0).any():
                surfaces[rows[some]] = _measure(metres[some], lines, hollow[some])
        remaining = unsure.nonzero()[0]
    return surfaces


def _without_backdrop(metres: Metres, lines: NDArray[np.float32]) -> Metres:
    """Returns the samples inside each box, less planes behind the object, such as a floor between legs.

    A floor holds every depth a little, so it shows no gap. But along a row, 1/depth of a plane is linear.
    """
    inside, left, right = metres[:, 1:-1, 1:-1], metres[:, 1:-1, :1], metres[:, 1:-1, -1:]
    left, right = np.where(left > 0, left, right), np.where(right > 0, right, left)
    along = lines[1:-1] / (2 * _RING_DISTANCE) + 0.5
    plane = left * right / np.maximum(right + (left - right) * along, NEAREST)
    on_plane = (np.abs(inside - plane) < _PLANE_TOLERANCE * plane).reshape(len(metres), -1)
    inside = inside.reshape(len(metres), -1)
    others = np.sort(inside * ~on_plane, axis=1)
    counts = np.count_nonzero(others, axis=1)
    median = others[np.arange(len(others)), -1 - counts // 2]
    stands_out = counts > _LEAST_SHARE_OFF_PLANE * np.count_nonzero(inside, axis=1)
    behind = inside > np.where(stands_out, median * (1 + _PLANE_TOLERANCE), np.inf)[:, None]
    return inside * ~(on_plane & behind)


def _measure(metres: Metres, lines: NDArray[np.float32], hollow: NDArray[np.bool_]) -> Floats:
    inside = np.sort(_without_backdrop(metres, lines), axis=1)
    ring = np.sort(np.hstack((metres[:, 0], metres[:, -1], metres[:, 1:-1, 0], metres[:, 1:-1, -1])), axis=1)
    levels, ring_levels = _quantise_depths(inside), _quantise_depths(ring)
    box_counts, ring_counts = np.count_nonzero(inside, axis=1), np.count_nonzero(ring, axis=1)

    # Only distinct levels are looked at from here on, which are few.
    firsts = _run_starts(levels[1:] != levels[:-1])
    distinct, boxes = levels[firsts], firsts // inside.shape[1]
    in_box = _count_near(levels, distinct, distinct) / box_counts[boxes]
    ring_share = 1 / np.maximum(ring_counts, 1)
    own = in_box > _count_near(ring_levels, distinct, distinct) * ring_share[boxes]

    # A run of depths ends at a gap, or where those of the surroundings begin or end.
    runs = _run_starts((distinct[1:] - distinct[:-1] > _GAP_LEVELS) | (own[1:] != own[:-1]))
    starts, boxes = firsts[runs], boxes[runs]
    lengths = np.append(starts[1:], len(levels)) - starts
    outside = _count_near(ring_levels, levels[starts], levels[starts + lengths - 1]) * ring_share[boxes]
    merits = lengths * (inside.take(starts) > 0) / (outside + _RING_FLOOR)
    best = np.lexsort((-merits, boxes))[boxes.searchsorted(np.arange(len(metres)))]
    surfaces = inside.take(starts[best, None] + (lengths[best, None] * _QUANTILES).astype(np.intp))

    # Where the middle of an object gives no depth, what shows around it is not its own.
    only_surroundings = hollow & (outside[best] > 0.5)
    return np.where(only_surroundings[:, None], 0.0, surfaces)


def _quantise_depths(metres: Metres) -> Indices:
    """Quantises sorted rows of depths into one sorted array of levels.

    It leaves a gap after the holes and after each row.
    """
    levels = np.log(np.maximum(metres, NEAREST / 2) * (2 / NEAREST)) * (1 / math.log(_LEVEL_RATIO))
    return (levels.astype(np.intp) + np.arange(len(metres))[:, None] * _LEVELS_PER_BOX).ravel()


def _run_starts(differs_from_last: NDArray[np.bool_]) -> Indices:
    return np.concatenate(([True], differs_from_last)).nonzero()[0]


def _count_near(levels: Indices, lowest: Indices, highest: Indices) -> Indices:
    """Counts the sorted `levels` that lie in each range or next to it."""
    return levels.searchsorted(highest + 2) - levels.searchsorted(lowest - 1)
