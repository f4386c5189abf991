"""Fits an upright box to the points of each object's visible surface."""

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.perception.array_types import Floats

_STEPS = 10
_STEP = np.pi / 2 / _STEPS
_HEADINGS = np.arange(2 * _STEPS) * _STEP
_DIRECTIONS = np.column_stack((np.cos(_HEADINGS), np.sin(_HEADINGS))).astype(np.float32)
# The share of the width, at each side, that counts as the outline.
_OUTLINE = 0.06
# In half sizes along both sides, a rectangle's corner lies at 2, and a circle reaches 1.41.
_ROUND_CORNER = 1.7
# How much thicker than it shows a round object may be, up to its width.
_ROUND_THICKNESS = 2.0


def fit_boxes(points: NDArray[np.float32], up: Floats) -> tuple[Floats, Floats, Floats]:
    """Returns centres, sizes and rotations for [objects, 3, samples] points in the optical frame.

    A box's z is `up`, and its x is the longer of the other sides.
    """
    level = _level_axes(up)
    points = level.T.astype(np.float32) @ points
    turns = _turns(_headings(points[:, :2]))
    points = turns.swapaxes(1, 2).astype(np.float32) @ points
    low, high = _with_hidden_side(points)
    rotations = level @ turns
    centers = (rotations @ ((low + high) / 2)[..., None])[..., 0]
    sizes = high - low
    crosswise = sizes[:, 1] > sizes[:, 0]
    sizes[crosswise] = sizes[crosswise][:, (1, 0, 2)]
    rotations[crosswise] = rotations[crosswise][:, :, (1, 0, 2)] * (1, -1, 1)
    return centers, sizes, rotations


def _level_axes(up: Floats) -> Floats:
    """Returns a rotation whose third column is `up`."""
    first = np.eye(3)[np.abs(up).argmin()]
    (a, b, c), (x, y, z) = up, first - first @ up * up
    axes = np.array([[x, b * z - c * y, a], [y, c * x - a * z, b], [z, a * y - b * x, c]])
    return axes / np.linalg.norm(axes, axis=0)


def _turns(headings: Floats) -> Floats:
    turns = np.zeros((len(headings), 3, 3))
    turns[:, 0, 0] = turns[:, 1, 1] = np.cos(headings)
    turns[:, 1, 0] = np.sin(headings)
    turns[:, 0, 1], turns[:, 2, 2] = -turns[:, 1, 0], 1
    return turns


def _headings(footprints: NDArray[np.float32]) -> Floats:
    """Returns the heading of the rectangle with the least perimeter around each [2, samples] footprint.

    The least area would not do: around two sides of a box, the diagonal gives the same.
    """
    along = _DIRECTIONS @ footprints
    widths = along.max(axis=2) - along.min(axis=2)
    perimeters = widths[:, :_STEPS] + widths[:, _STEPS:]
    best = perimeters.argmin(axis=1)
    before, at, after = np.take_along_axis(perimeters, (best[:, None] + (-1, 0, 1)) % _STEPS, axis=1).T
    # The minimum is the tip of a V.
    return (best + (before - after) / (2 * (np.maximum(before, after) - at) + 1e-9)) * _STEP


def _with_hidden_side(points: NDArray[np.float32]) -> tuple[Floats, Floats]:
    """Returns the bounds of [objects, 3, samples] points, widened away from the camera, which is at 0.

    The left and right of an outline lie opposite each other on a cylinder, a ball, a box or a body. So the
    object reaches as far behind their midpoint as before it.
    """
    low, high = points.min(axis=2).astype(np.float64), points.max(axis=2).astype(np.float64)
    sight = (low + high)[:, :2]
    across = ((sight[:, None, ::-1] * (1, -1)).astype(np.float32) @ points[:, :2])[:, 0]
    left, right = across.min(axis=1, keepdims=True), across.max(axis=1, keepdims=True)
    margin = _OUTLINE * (right - left)
    sides = np.stack((across <= left + margin, across >= right - margin), axis=1).astype(np.float32)
    middle = (sides @ points.swapaxes(1, 2) / sides.sum(axis=2, keepdims=True)).mean(axis=1)
    facing = np.eye(3, dtype=bool)[np.abs(sight).argmax(axis=1)]
    ahead, sizes = low + high > 0, high - low
    thickness = 2 * np.where(ahead, middle - low, high - middle)
    # A round side turns away too steeply for its outline to have depth. It leaves the box's corners empty.
    middles, scales = np.array([(low + high) / 2, np.where(ahead, -2, 2) / (sizes + 1e-9)], np.float32)[
        :, :, :2, None
    ]
    offsets = (points[:, :2] - middles) * scales
    offsets = np.where(facing[:, :2, None], offsets, np.abs(offsets))
    rounded = (offsets[:, 0] + offsets[:, 1]).max(axis=1) < _ROUND_CORNER
    width = (sizes * ~facing)[:, :2].sum(axis=1, keepdims=True)
    thickness = np.where(
        rounded[:, None], np.maximum(thickness, np.minimum(_ROUND_THICKNESS * thickness, width)), thickness
    )
    more = facing * (thickness - sizes).clip(0)
    return low - more * ~ahead, high + more * ahead
