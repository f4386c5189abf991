"""Undoes a lens's distortion, for the three models that a CameraInfo may name."""

import re
from functools import lru_cache

import numpy as np

from yolo_trt_ros.perception.array_types import Floats
from yolo_trt_ros.util.errors import FrameError

# image_pipeline's names for what is not rectified. RealSense's image_rect_raw is.
_UNRECTIFIED = re.compile(r"(^|/)image_(raw|color|mono)(/\w+)?$")
# A pinhole cannot show what is beside it, though a fisheye can.
_ANGLES = np.linspace(1e-6, 1.55, 4096)
_TANGENTIAL_STEPS = 3


def is_unrectified(topic: str) -> bool:
    """Tells from an image topic's name that it has the lens's distortion. No message says so."""
    return bool(_UNRECTIFIED.search(topic)) and "rect" not in topic.rpartition("image_")[2]


def undistort(points: Floats, model: str, coefficients: tuple[float, ...]) -> Floats:
    """Returns the x/z and y/z of the rays that a lens shows at [..., 2] points, given in focal lengths."""
    if model not in ("", "plumb_bob", "rational_polynomial", "equidistant") or any(coefficients[8:]):
        raise FrameError(
            f"The CameraInfo's distortion model {model!r}, with {len(coefficients)} coefficients, is not "
            "supported. Give the rectified image, such as image_rect_color, and depth that is aligned to it."
        )
    padded = (*coefficients, *[0.0] * 8)[:8]
    radii, factors = _radial_table(model, padded)

    def straighten(seen: Floats) -> Floats:
        return seen * np.interp(np.hypot(seen[..., :1], seen[..., 1:]), radii, factors)

    rays, (p1, p2) = straighten(points), padded[2:4]
    for _ in range(_TANGENTIAL_STEPS if model != "equidistant" and (p1 or p2) else 0):
        x, y = rays[..., :1], rays[..., 1:]
        rays = straighten(points - 2 * x * y * (p1, p2) - (x * x + y * y + 2 * rays**2) * (p2, p1))
    return rays


@lru_cache(maxsize=64)
def _radial_table(model: str, coefficients: tuple[float, ...]) -> tuple[Floats, Floats]:
    """Returns rising distances from the image's centre, and the factor that straightens each.

    Iterating on the polynomial instead diverges at the edge of a strong lens.
    """
    straight = np.tan(_ANGLES)
    if model == "equidistant":
        radii = _ANGLES * np.polyval((*coefficients[3::-1], 1), _ANGLES**2)
    else:
        k1, k2, _, _, k3, k4, k5, k6 = coefficients
        radii = straight * np.polyval((k3, k2, k1, 1), straight**2) / np.polyval((k6, k5, k4, 1), straight**2)
    # Outside what was calibrated, a polynomial may turn back.
    rising = np.logical_and.accumulate(np.diff(radii, prepend=0) > 0)
    rising[0] = True
    return radii[rising], (straight / radii)[rising]
