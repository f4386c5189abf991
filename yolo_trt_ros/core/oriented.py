"""Oriented boxes as rows of x, y, width, height and rotation.

The rotation is in radians, from the x axis to the width, towards the y axis: clockwise in a picture.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_CORNER_SIGNS = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]], np.float32)
_XYXY_CORNERS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])
_PI = np.float32(np.pi)


def corners(xywhr: NDArray[Any]) -> Floats:
    """Computes each box's four corners [count, 4, 2], in order around it."""
    cos, sin = np.cos(xywhr[:, 4:]), np.sin(xywhr[:, 4:])
    along, across = xywhr[:, 2:3] / 2 * _CORNER_SIGNS[:, 0], xywhr[:, 3:4] / 2 * _CORNER_SIGNS[:, 1]
    offsets = np.stack([along * cos - across * sin, along * sin + across * cos], axis=2)
    return (xywhr[:, None, :2] + offsets).astype(np.float32)  # type: ignore[no-any-return]


def upright_corners(xyxy: NDArray[Any]) -> NDArray[Any]:
    """Lists the four corners [..., 4, 2] of upright boxes, clockwise from the top left."""
    return xyxy[..., _XYXY_CORNERS]


def enclosing_xyxy(xywhr: NDArray[Any]) -> Floats:
    """Computes the upright box around each."""
    points = corners(xywhr)
    return np.hstack([points.min(axis=1), points.max(axis=1)])


def long_side_first(xywhr: NDArray[Any]) -> Floats:
    """Describes the same boxes with the width as the long side, and a rotation from -pi/2 up to pi/2."""
    x, y, width, height, rotation = xywhr.astype(np.float32).T
    rotation = np.where(width < height, rotation + _PI / 2, rotation)
    rotation = rotation - _PI * np.floor(rotation / _PI + np.float32(0.5))
    return np.stack([x, y, np.maximum(width, height), np.minimum(width, height), rotation], axis=1)


def gaussians(xywhr: NDArray[Any]) -> Floats:
    """Computes five rows for the normal distribution of each box's area.

    They are its mean x and y, its variances along x and y, and its covariance.
    """
    x, y, width, height, rotation = xywhr.T
    along, across, cos, sin = width * width / 12, height * height / 12, np.cos(rotation), np.sin(rotation)
    variances = along * cos * cos + across * sin * sin, along * sin * sin + across * cos * cos
    return np.array([x, y, *variances, (along - across) * cos * sin], np.float32)


def probabilistic_ious(first: Floats, second: Floats) -> Floats:
    """Computes ProbIoU, which is 1 less the Hellinger distance, of `gaussians` that broadcast.

    Ultralytics trains and suppresses with it. It is NaN for two boxes without area.
    """
    (x1, y1, a1, b1, c1), (x2, y2, a2, b2, c2) = first, second
    dx, dy, a, b, c = x1 - x2, y1 - y2, a1 + a2, b1 + b2, c1 + c2
    with np.errstate(all="ignore"):
        joint = a * b - c * c
        apart = (a * dy * dy + b * dx * dx - 2 * c * dx * dy) / (4 * joint)
        own = np.sqrt(np.maximum(a1 * b1 - c1 * c1, 0) * np.maximum(a2 * b2 - c2 * c2, 0))
        distance = np.maximum(apart + np.log(joint / (4 * own)) / 2, 0)
        return 1 - np.sqrt(1 - np.exp(-distance))  # type: ignore[no-any-return]
