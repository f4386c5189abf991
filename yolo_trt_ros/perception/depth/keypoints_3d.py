"""Gives keypoints the depth of their object's surface."""

import numpy as np

from yolo_trt_ros.perception.array_types import Floats
from yolo_trt_ros.perception.depth.camera import DepthImage, Intrinsics

# In the box's longer sides. A wrist's keypoint often misses the arm by that much.
_PATCH = np.array([-0.015, 0, 0.015])
# How far a limb may be before or behind the body, in the object's largest size.
_REACH = 0.5


def locate_keypoints(
    shares: Floats, spans: Floats, centers: Floats, sizes: Floats, depth: DepthImage, intrinsics: Intrinsics
) -> Floats:
    """Returns [objects, keypoints, 3], with NaN where no depth near a keypoint can be its object's.

    `shares` holds the keypoints' x and y, and `spans` each box's longer side, as shares of the image's size.
    """
    visible = np.abs(shares - 0.5).max(axis=2) <= 0.5
    shares = np.where(visible[..., None], shares, 0.5)
    lines = shares[..., None] + spans[:, None, :, None] * _PATCH
    metres = depth.sample_grids(lines.reshape(-1, 2, len(_PATCH))).reshape(*visible.shape, len(_PATCH) ** 2)
    own = (metres > 0) & (
        np.abs(metres - centers[:, 2, None, None]) < _REACH * sizes.max(axis=1)[:, None, None]
    )
    ordered = np.sort(np.where(own & visible[..., None], metres, np.nan), axis=2)
    # The lower quartile, since what shows beside a limb is behind it.
    z = np.take_along_axis(ordered, own.sum(axis=2, keepdims=True) // 4, axis=2)
    return np.concatenate((intrinsics.rays(shares) * z, z), axis=2)
