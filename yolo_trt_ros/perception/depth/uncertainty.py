"""Estimates how far a 3D box may be from its object's true pose.

The jitter is new in each frame. The bias stays from frame to frame, so no filter removes it.
"""

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.perception.array_types import Floats

# Standard deviations, in metres unless they are shares of the object's size.
_LEAST_JITTER = 0.002
_OUTLINE_JITTER = 0.02
_DEPTH_JITTER_AT_1_M = 0.002  # A stereo camera's, which grows with the square of the distance.
_CALIBRATION_PER_METRE = 0.005
_OUTLINE_BIAS = 0.03
_HIDDEN_DEPTH_OF_A_BOX, _HIDDEN_DEPTH_OF_A_MASK = 0.3, 0.1
# Of an object that the image's edge cuts, any part may be missing.
_CUT_OFF_BIAS, _CUT_OFF_JITTER = 0.25, 0.05
# In radians. The first is that of an angle about which nothing is known.
_ANY_ANGLE, _TILT, _HEADING_IF_LONG, _HEADING_IF_SQUARE = np.pi / np.sqrt(3), 0.05, 0.1, 0.9


def estimate_errors(
    centers: Floats,
    extents: Floats,
    sizes: Floats,
    rotations: Floats,
    cut: NDArray[np.bool_],
    fitted: NDArray[np.bool_],
) -> tuple[Floats, Floats]:
    """Returns the [boxes, 6, 6] covariances of the poses, and the [boxes, 3, 3] part of them that is jitter.

    `extents` is each object's width and height in the image, in metres, and `cut` whether the image ends
    there. `fitted` tells the boxes that were fitted to a mask's points.
    """
    z, shorter, longer = centers[:, 2], extents.min(axis=1), extents.max(axis=1)
    jitter, bias = np.empty((2, len(z), 3))
    jitter[:, :2] = _OUTLINE_JITTER * extents + _CUT_OFF_JITTER * cut * shorter[:, None]
    jitter[:, 2] = _DEPTH_JITTER_AT_1_M * z**2 + shorter * (_OUTLINE_JITTER + _CUT_OFF_JITTER * cut[:, 0])
    bias[:, :2] = _OUTLINE_BIAS * extents + _CUT_OFF_BIAS * cut * longer[:, None]
    bias[:, 2] = np.where(fitted, _HIDDEN_DEPTH_OF_A_MASK, _HIDDEN_DEPTH_OF_A_BOX) * shorter
    # An error of depth moves the centre along its ray.
    axes = np.tile(np.eye(3), (len(z), 1, 1))
    axes[:, :, 2] = centers / z[:, None].clip(1e-3)
    random = _covariance(axes, np.hypot(jitter, _LEAST_JITTER))
    covariances = np.zeros((len(z), 6, 6))
    covariances[:, :3, :3] = random + _covariance(axes, np.hypot(bias, _CALIBRATION_PER_METRE * z[:, None]))
    angles = np.full((len(z), 3), _TILT)
    angles[:, 2] = _HEADING_IF_LONG + _HEADING_IF_SQUARE * (sizes[:, 1] / sizes[:, 0].clip(1e-3)) ** 4
    covariances[:, 3:, 3:] = _covariance(rotations, np.where(fitted[:, None], angles, _ANY_ANGLE))
    return covariances, random


def _covariance(axes: Floats, deviations: Floats) -> Floats:
    scaled = axes * deviations[:, None]
    return scaled @ scaled.swapaxes(1, 2)
