"""Samples the points of each object's surface from inside its mask."""

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.core.masks import Masks, row_bytes
from yolo_trt_ros.perception.array_types import Flags
from yolo_trt_ros.perception.depth.camera import DepthImage, Intrinsics

SIDE = 24
_LINES = (np.arange(SIDE) + 0.5) / SIDE
_LINES_AND_RING = (np.arange(-1, SIDE + 1) + 0.5) / SIDE
_INNER = np.s_[:, 1:-1, 1:-1]
# A lens bends a grid smoothly, so the rays of a few nodes give the others by a polynomial.
_NODES = np.array([0, 0.15, 0.5, 0.85, 1])
_FROM_NODES = (np.vander(_LINES, len(_NODES)) @ np.linalg.inv(np.vander(_NODES))).astype(np.float32)
_NODE_GRID = np.stack(np.meshgrid(_NODES, _NODES), axis=-1)

_ENOUGH_SAMPLES = 8
# The object ends where this share of its samples is spread over more than a gap, given in its shorter side.
_SPARSE_SHARE, _GAP = 0.03, 0.55
_GAP_PER_METRE = 0.02
# How much farther or nearer than its neighbour, in grid cells, a sample on the mask's rim may be.
_RIM_STEP = 2.0

Samples = NDArray[np.float32]


def sample_surfaces(masks: Masks, depth: DepthImage, intrinsics: Intrinsics) -> tuple[Flags, Samples]:
    """Samples a grid over each mask, and leaves out what the mask takes in of the background.

    Returns which masks have enough depth, and [those, 3, samples] points. A sample that is not the object's
    holds the mean of those that are.
    """
    first, spans = masks.regions[:, :2], masks.regions[:, 2:] - masks.regions[:, :2]
    size = np.array(masks.size_wh)
    inside = np.zeros((len(masks), SIDE + 2, SIDE + 2), bool)
    inside[_INNER] = _bits_at(masks, (spans[:, :, None] * _LINES).astype(np.intp), spans)
    metres = depth.sample_grids((first[:, :, None] + spans[:, :, None] * _LINES_AND_RING) / size[:, None])
    found = _count((metres > 0) & inside) >= _ENOUGH_SAMPLES
    metres, inside, first, spans = metres[found], inside[found], first[found], spans[found]

    nodes = intrinsics.rays((first[:, None, None] + spans[:, None, None] * _NODE_GRID) / size)
    angles = np.abs(nodes[:, -1, -1] - nodes[:, 0, 0])
    metres = _own_depths(metres, inside, angles.astype(np.float32))
    points: Samples = np.empty((len(metres), 3, SIDE, SIDE), np.float32)
    points[:, :2] = _FROM_NODES @ nodes.transpose(0, 3, 1, 2).astype(np.float32) @ _FROM_NODES.T
    points[:, :2] *= metres[:, None]
    points[:, 2] = metres
    points, own = points.reshape(-1, 3, SIDE**2), metres.reshape(-1, 1, SIDE**2) > 0
    points += ~own * (points.sum(axis=2, keepdims=True) / own.sum(axis=2, keepdims=True, dtype=np.float32))
    return found, points


def _bits_at(masks: Masks, offsets: NDArray[np.intp], spans: NDArray[np.int32]) -> Flags:
    """Reads [masks, rows, columns] of bits, at x and y from each region's corner."""
    if not masks.bits.size:
        return np.zeros((len(masks), SIDE, SIDE), bool)
    x, y = offsets[:, 0, None, :], offsets[:, 1, :, None]
    rows = masks.starts[:, None, None] + y * row_bytes(spans[:, 0, None, None])
    wanted = ((1 << (x & 7)) * (spans.min(axis=1) > 0)[:, None, None]).astype(np.uint8)
    return (masks.bits.take(rows + (x >> 3), mode="clip") & wanted).astype(bool)


def _count(flags: Flags) -> NDArray[np.uint16]:
    """Counts the flags of each grid, in a third of the time of `count_nonzero`."""
    return flags.view(np.uint8).sum(axis=(1, 2), dtype=np.uint16)


def _neighbours(grids: NDArray[Any]) -> list[NDArray[Any]]:
    """Returns the samples above, below, left and right of each. Those of the ring's samples mean nothing."""
    # Shifting one flat array is several times as fast as slicing rows this short.
    row = SIDE + 2
    ends = np.zeros(row, grids.dtype)
    flat = np.concatenate((ends, grids.ravel(), ends))
    return [flat[start : start + grids.size].reshape(grids.shape) for start in (0, 2 * row, row - 1, row + 1)]


def _smoothed(grids: Samples) -> Samples:
    """Averages each sample with its pairs of opposite neighbours, as noise would widen the box."""
    above, below, left, right = _neighbours(grids)
    down, across = np.sign(above * below), np.sign(left * right)
    return (
        (grids + (above + below) * down + (left + right) * across) / (1 + 2 * (down + across)) * (grids > 0)
    )


def _own_depths(metres: Samples, inside: Flags, angles: Samples) -> Samples:
    """Returns the grids without their rings, with 0 for what is not the object's. `angles` are their sizes.

    Masks and depth never agree on an outline, so a sample on the mask's rim must go on from one further in,
    or stand before all that is next to it outside, as a handle does. Any other takes its inner
    neighbour's depth.
    """
    masked = metres * inside
    core = masked * reduce(np.logical_and, _neighbours(inside))
    thin = _count(core > 0) < _count(masked > 0) / 4
    core[thin] = masked[thin]
    shorter = angles.min(axis=1)
    ranges = _dense_range(core.reshape(-1, (SIDE + 2) ** 2), shorter)
    near, distance, far = (each[:, None, None] for each in ranges)
    in_range = (masked >= near) & (masked <= far)
    core = _smoothed(core * in_range)
    step = distance * angles.max(axis=1)[:, None, None] * (_RIM_STEP / SIDE)
    further_in = reduce(np.maximum, _neighbours(core)) * inside
    behind = reduce(np.minimum, _neighbours(np.where(inside | (metres == 0), np.inf, metres)))
    stands_out = (behind - masked > step) & (behind < np.inf)
    # The last row on a top that is seen at a low angle lies well behind the row before.
    within_reach = in_range | (np.abs(masked - further_in) < _GAP * distance * shorter[:, None, None])
    own = (np.abs(masked - further_in) < step) | (stands_out & within_reach)
    return np.where(core > 0, core, np.where(own & (masked > 0), masked, further_in))[_INNER]


def _dense_range(metres: Samples, angles: Samples) -> tuple[Samples, Samples, Samples]:
    """Returns each row's median, between the ends of the run of depths around it. Zeros are holes."""
    ordered, rows = np.sort(metres, axis=1), np.arange(len(metres))
    counts = np.count_nonzero(metres, axis=1)
    # Depth at evenly spaced ranks: mixed pixels at an edge bridge a gap, but they are few.
    shares = np.linspace(0, 1, 2 * round(0.5 / _SPARSE_SHARE) + 1)
    levels = ordered[rows[:, None], -1 - (shares[::-1] * (counts[:, None] - 1)).astype(np.intp)]
    middle = len(shares) // 2
    distance = levels[:, middle]
    gap = distance * np.maximum(_GAP * angles, _GAP_PER_METRE)
    joined = np.diff(levels, axis=1) <= gap[:, None]
    nearer = np.logical_and.accumulate(joined[:, middle - 1 :: -1], axis=1).sum(axis=1)
    farther = np.logical_and.accumulate(joined[:, middle:], axis=1).sum(axis=1)
    return levels[rows, middle - nearer] - gap / 2, distance, levels[rows, middle + farther] + gap / 2
