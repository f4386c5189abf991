"""Filters each track's position, and estimates its velocity.

No one Kalman filter both keeps a standing object still and follows a walker who turns. So three run side by
side, and are mixed by how well each predicts: the interacting multiple model of Blom and Bar-Shalom.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.core.detections import NO_TRACK, Detections3D
from yolo_trt_ros.perception.array_types import Floats
from yolo_trt_ros.perception.tracking.tracker import (
    MAX_STEP_BACK_SECONDS,
    MAX_UNSEEN_SECONDS,
    MAX_UNSEEN_TRACKS,
)

# The models: standing, moving steadily, and changing speed or direction.
_MOVES = np.array([0.0, 1.0, 1.0])
_ACCELERATION_NOISE = np.array([0.0, 0.003, 2.0])  # m^2/s^3
_DRIFT = 1e-4  # m^2/s: odometry drifts, and another side of the object comes into view.
_SWITCHES_PER_SECOND = np.array([[0, 0, 0.02], [0.02, 0, 0.05], [0.5, 1.0, 0]])
_FIRST_WEIGHTS = np.array([0.9, 0.05, 0.05])
_FIRST_SPEED_VARIANCES = np.array([0.0, 1.0, 100.0])
# A squared Mahalanobis distance. Beyond it, the depth is that of something in front or behind.
_GATE = 40.0
_MOST_OUTLIERS = 2
# How long an object's size is remembered, and how far a change in it may have moved the centre, as a share.
_EXTENT_SECONDS, _DOUBT = 1.0, 0.7

_TRACK = np.dtype(
    [
        ("id", "i8"),
        ("stamp", "f8"),
        ("outliers", "i8"),
        ("extents", "f8", 2),  # Those of the whole object, as far as it has been seen.
        ("cut_off", "f8", (2, 3)),
        ("weights", "f8", 3),
        ("means", "f8", (3, 6)),  # For each model, position and velocity.
        ("covariances", "f8", (3, 6, 6)),
    ]
)
_POSITION, _VELOCITY = np.diag([1.0, 1, 1, 0, 0, 0]), np.diag([0.0, 0, 0, 1, 1, 1])
_COUPLING = np.eye(6, k=3)


class MotionFilter:
    """Follows the tracks of one camera, in one frame."""

    def __init__(self) -> None:
        self._tracks = np.zeros(0, _TRACK)
        self._stamp = -np.inf

    def update(self, boxes: Detections3D, stamp: float) -> Detections3D:
        """Returns tracked boxes with filtered centres and covariances, and with velocities."""
        ids = boxes.source.track_ids
        assert ids is not None
        kept = self._remembered(stamp)
        tracks = _start(boxes, stamp)
        rows, old_rows = (ids[:, None] == kept["id"]).nonzero()
        if len(rows):
            followed = kept[old_rows]
            centers, jitter = _allow_for_hidden_parts(followed, boxes, rows, stamp)
            followed = _correct(_predict(followed, stamp), centers, jitter)
            lost = followed["outliers"] > _MOST_OUTLIERS
            tracks[rows[~lost]] = followed[~lost]
        self._tracks = np.concatenate(
            (np.delete(kept, old_rows)[-MAX_UNSEEN_TRACKS:], tracks[ids != NO_TRACK])
        )
        means, spreads = _mix(tracks["weights"][:, None], tracks["means"], tracks["covariances"])
        covariances = boxes.covariances.copy()
        covariances[:, :3, :3] += spreads[:, 0, :3, :3] - boxes.jitter
        return replace(boxes, centers=means[:, 0, :3], velocities=means[:, 0, 3:], covariances=covariances)

    def _remembered(self, stamp: float) -> NDArray[np.void]:
        interval, self._stamp = stamp - self._stamp, stamp
        if interval < -MAX_STEP_BACK_SECONDS:
            return self._tracks[:0]
        # A slow camera's tracks last from one frame to the next.
        return self._tracks[stamp - self._tracks["stamp"] <= max(MAX_UNSEEN_SECONDS, interval)]


def _start(boxes: Detections3D, stamp: float) -> NDArray[np.void]:
    tracks = np.zeros(len(boxes), _TRACK)
    tracks["id"], tracks["stamp"], tracks["weights"] = boxes.source.track_ids, stamp, _FIRST_WEIGHTS
    tracks["extents"], tracks["cut_off"] = boxes.extents, boxes.cut_off
    tracks["means"][:, :, :3] = boxes.centers[:, None]
    tracks["covariances"] = _FIRST_SPEED_VARIANCES[:, None, None] * _VELOCITY
    tracks["covariances"][:, :, :3, :3] = boxes.jitter[:, None]
    return tracks


def _allow_for_hidden_parts(
    tracks: NDArray[np.void], boxes: Detections3D, rows: NDArray[np.intp], stamp: float
) -> tuple[Floats, Floats]:
    """Returns the centres of the whole objects and their jitter, and updates the tracks' extents.

    An object that slides out of the image, or behind another, has not moved, though its box's middle has.
    """
    seen, cut_off, known = boxes.extents[rows], boxes.cut_off[rows], tracks["extents"]
    was_cut = tracks["cut_off"].any(axis=2)
    # More of an object coming into view moves its centre, but gives it no speed.
    revealed = (seen - known).clip(0) * was_cut
    tracks["means"][..., :3] += revealed[:, None] @ tracks["cut_off"] / 2
    missing = known + revealed - seen
    fading = -np.expm1((tracks["stamp"] - stamp).clip(max=0) / _EXTENT_SECONDS)[:, None]
    tracks["extents"] = known + revealed - missing * fading * ~cut_off.any(axis=2)
    tracks["cut_off"] = cut_off
    doubt = _DOUBT * (np.abs(missing) + revealed).max(axis=1)
    tracks["covariances"] += (_DOUBT * revealed.max(axis=1))[:, None, None, None] ** 2 * _POSITION
    centers = boxes.centers[rows] + (missing.clip(0)[:, None] @ cut_off)[:, 0] / 2
    return centers, boxes.jitter[rows] + doubt[:, None, None] ** 2 * np.eye(3)


def _mix(weights: Floats, means: Floats, covariances: Floats) -> tuple[Floats, Floats]:
    """Returns the mean and covariance of each of [tracks, mixtures, models] mixtures."""
    mixed = weights @ means
    offsets = means[:, None] - mixed[:, :, None]
    within = (weights @ covariances.reshape(-1, 3, 36)).reshape(*mixed.shape, 6)
    return mixed, within + (offsets * weights[..., None]).swapaxes(2, 3) @ offsets


def _predict(tracks: NDArray[np.void], stamp: float) -> NDArray[np.void]:
    dt = (stamp - tracks["stamp"]).clip(0)[:, None, None]
    switches = _SWITCHES_PER_SECOND * dt + np.eye(3)
    joint = tracks["weights"][..., None] * switches / switches.sum(axis=2, keepdims=True) + 1e-12
    tracks["stamp"], tracks["weights"] = stamp, joint.sum(axis=1)
    means, covariances = _mix(
        joint.swapaxes(1, 2) / tracks["weights"][..., None], tracks["means"], tracks["covariances"]
    )
    dt = dt[..., None]
    step = _POSITION + _MOVES[:, None, None] * (_VELOCITY + dt * _COUPLING)
    noise = dt**3 / 3 * _POSITION + dt**2 / 2 * (_COUPLING + _COUPLING.T) + dt * _VELOCITY
    noise = _ACCELERATION_NOISE[:, None, None] * noise + _DRIFT * dt * _POSITION
    tracks["means"] = (step @ means[..., None])[..., 0]
    tracks["covariances"] = step @ covariances @ step.swapaxes(2, 3) + noise
    return tracks


def _correct(tracks: NDArray[np.void], centers: Floats, jitter: Floats) -> NDArray[np.void]:
    covariances = tracks["covariances"]
    errors = (centers[:, None] - tracks["means"][..., :3])[..., None]
    expected = covariances[..., :3, :3] + jitter[:, None]
    inverse = np.linalg.inv(expected)
    distances = (errors.swapaxes(2, 3) @ inverse @ errors)[..., 0, 0]
    fits = distances.min(axis=1) < _GATE
    gains = covariances[..., :3] @ inverse * fits[:, None, None, None]
    tracks["means"] += (gains @ errors)[..., 0]
    corrected = covariances - gains @ covariances[..., :3, :]
    tracks["covariances"] = (corrected + corrected.swapaxes(2, 3)) / 2
    surprise = (distances + np.linalg.slogdet(expected)[1]) / 2 * fits[:, None]
    weights = tracks["weights"] * np.exp(surprise.min(axis=1, keepdims=True) - surprise)
    tracks["weights"] = weights / weights.sum(axis=1, keepdims=True)
    tracks["outliers"] = (tracks["outliers"] + 1) * ~fits
    return tracks
