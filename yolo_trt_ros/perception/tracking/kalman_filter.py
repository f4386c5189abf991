"""Predicts and corrects the state of tracks, with a constant-velocity Kalman filter over seconds."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.core import extents
from yolo_trt_ros.core.extents import Extents
from yolo_trt_ros.perception.array_types import Floats

# Variances are in units of the box's size, so both axes of a track share one covariance.
_MEASUREMENT_VARIANCE = 0.17**2
_FIRST_VELOCITY_VARIANCE = 6.0**2
_ACCELERATION_VARIANCE_PER_SECOND = 0.3
_SHAKE_VARIANCE_PER_SECOND = 0.02
# A size has no velocity: that of an object which slips behind another would shrink it to nothing.
_SIZE_LAG_SECONDS = 0.35
_EDGE_SHARE = 0.3
_MIN_DEPTH, _MAX_STRETCH, _FAR = 0.05, 2.0, 1e6


@dataclass(eq=False, slots=True)
class Tracks:
    """The Kalman states of a set of tracks. Each array has the tracks on its last axis."""

    ids: NDArray[np.int64]
    class_indices: NDArray[np.int32]
    sightings: NDArray[np.int64]
    misses: NDArray[np.int64]  # frames since the last sighting
    evidence: Floats  # that the object is real
    unseen_seconds: Floats
    centers: Floats
    velocities: Floats
    sizes: Floats
    covariances: Floats  # position, position with velocity, velocity

    @classmethod
    def start(cls, first_id: int, boxes: Extents, class_indices: NDArray[np.int32]) -> "Tracks":
        count = len(class_indices)
        return cls(
            np.arange(first_id, first_id + count, dtype=np.int64),
            class_indices,
            np.ones(count, np.int64),
            np.zeros(count, np.int64),
            np.zeros(count),
            np.zeros(count),
            centers_of(boxes),
            np.zeros((2, count)),
            sizes_of(boxes),
            np.array([[_MEASUREMENT_VARIANCE], [0], [_FIRST_VELOCITY_VARIANCE]]).repeat(count, axis=1),
        )

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, indices: NDArray[np.intp]) -> "Tracks":
        return Tracks(*(array.take(indices, axis=-1) for array in self._arrays()))

    def __add__(self, other: "Tracks") -> "Tracks":
        pairs = zip(self._arrays(), other._arrays(), strict=True)
        return Tracks(*(np.concatenate(pair, axis=-1) for pair in pairs))

    def boxes(self) -> Extents:
        half = self.sizes / 2
        return np.concatenate((half - self.centers, half + self.centers), dtype=np.float32)

    def spreads(self) -> Floats:
        """Returns the standard deviation of where each track will be detected, in sizes of its box."""
        return np.sqrt(self.covariances[0] + _MEASUREMENT_VARIANCE)

    def warped(self, homography: Floats) -> "Tracks":
        """Returns the tracks as a camera sees them that has moved so. The other arrays are shared."""
        points = homography[:, :2] @ self.centers + homography[:, 2:]
        # What has come beside or behind the camera goes far out of the picture, but stays finite.
        depths = np.maximum(points[2], _MIN_DEPTH)
        centers = (points[:2] / depths).clip(-_FAR, _FAR)
        stretch = np.abs(homography.diagonal()[:2, None] - homography[2, :2, None] * centers) / depths
        stretch = stretch.clip(1 / _MAX_STRETCH, _MAX_STRETCH)
        sizes = (self.sizes * stretch).clip(1, _FAR)
        return replace(self, centers=centers, sizes=sizes, velocities=self.velocities * stretch)

    def predict(self, seconds: float) -> None:
        self.unseen_seconds += seconds
        self.centers += self.velocities * seconds
        transition = np.array([[1, 2 * seconds, seconds**2], [0, 1, seconds], [0, 0, 1]])
        noise = np.array([[seconds**3 / 3], [seconds**2 / 2], [seconds]]) * _ACCELERATION_VARIANCE_PER_SECOND
        noise[0] += _SHAKE_VARIANCE_PER_SECOND * seconds
        self.covariances = transition @ self.covariances + noise

    def correct(self, rows: NDArray[np.intp], boxes: Extents, class_indices: NDArray[np.int32]) -> None:
        """Updates each track in `rows` with its matched detection."""
        seen = np.zeros(len(self), bool)
        seen[rows] = True
        measured = np.zeros((4, len(self)))
        measured[:, rows] = boxes
        error = centers_of(measured) - self.centers
        growth = sizes_of(measured) - self.sizes
        gains = self.covariances[:2] * (seen / (self.covariances[0] + _MEASUREMENT_VARIANCE))
        # One edge alone moves when something covers the object, so growth discounts the motion.
        motion = np.copysign(np.maximum(np.abs(error) - np.abs(growth) * _EDGE_SHARE, 0), error)
        size_gain = seen * self.unseen_seconds / (self.unseen_seconds + _SIZE_LAG_SECONDS)
        self.centers += gains[0] * motion + size_gain * (error - motion)
        self.velocities += gains[1] * motion
        self.sizes += size_gain * growth
        self.covariances[2] -= gains[1] * self.covariances[1]
        self.covariances[:2] *= 1 - gains[0]
        self.class_indices[rows] = class_indices
        self.sightings += seen
        self.misses += 1
        self.misses[rows] = self.unseen_seconds[rows] = 0

    def _arrays(self) -> list[NDArray[Any]]:
        return [getattr(self, name) for name in self.__slots__]


def centers_of(boxes: Extents) -> Floats:
    return np.subtract(boxes[2:], boxes[:2], dtype=np.float64) / 2


def sizes_of(boxes: Extents) -> Floats:
    """Returns the boxes' widths and heights, at least a pixel, since distances are measured in them."""
    return np.maximum(extents.sizes(boxes), 1, dtype=np.float64)
