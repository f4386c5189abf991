"""Finds how the camera moved since the last frame: from its orientation, the pictures or the boxes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module

import numpy as np
from numpy.typing import ArrayLike, NDArray

from yolo_trt_ros.core import extents
from yolo_trt_ros.core.extents import Extents
from yolo_trt_ros.core.frame import Frame
from yolo_trt_ros.perception.tracking.box_motion import MIN_VOTERS, fit_to_boxes, vote_on_shift
from yolo_trt_ros.perception.tracking.kalman_filter import Tracks, centers_of
from yolo_trt_ros.perception.tracking.picture_motion import Homography, measure_motions
from yolo_trt_ros.perception.tracking.thumbnail import Thumbnail, make_thumbnail
from yolo_trt_ros.util.errors import UserError

# A motion that gives the boxes this mean IoU with their tracks ends the search.
_GOOD_FIT = 0.6
# A measured motion is dropped only for one that fits clearly better, since the objects move too.
_CLEARLY_BETTER = 1.15
# The credit of a motion: how many boxes may speak against it, or, below zero, must speak for it.
_TOLD, _MEASURED, _GUESS, _VOTED = 1.0, 0.0, -0.3, -1.0
_SHARED_ERROR_GAIN = 0.3


@dataclass(frozen=True, eq=False)
class CameraOrientation:
    """Which way a camera looks at one frame, and its lens.

    `quaternion_xyzw` is the rotation of the optical frame (x right, y down, z ahead) in any fixed frame, as
    tf2's `lookup_transform(fixed, optical, stamp)` gives it. `camera_matrix` is CameraInfo's `k`, 3x3 or
    flat, for the frame's own resolution.
    """

    quaternion_xyzw: Sequence[float]
    camera_matrix: ArrayLike

    def pixels_to_rays(self) -> NDArray[np.float64]:
        """Returns the matrix that takes a pixel to its direction in the fixed frame."""
        from scipy.spatial.transform import Rotation

        try:
            lens = np.linalg.inv(np.asarray(self.camera_matrix, np.float64).reshape(3, 3))
            rays: NDArray[np.float64] = Rotation.from_quat(self.quaternion_xyzw).as_matrix() @ lens
            return np.asarray_chkfinite(rays)
        except (ValueError, np.linalg.LinAlgError) as error:
            raise UserError(
                f"The camera's orientation cannot be used ({error}). Give a quaternion that is not zero, "
                "and the 3x3 matrix of a calibrated camera."
            ) from error


class CameraMotion:
    """Moves tracks with the camera. It keeps what it needs of the last frame, and never the frame itself."""

    def __init__(self) -> None:
        for module in ("scipy.fft", "scipy.spatial.transform"):
            import_module(module)  # Now, or the first frames would wait for it.
        self._thumbnails: tuple[Thumbnail | None, Thumbnail | None] = (None, None)
        self._rays: tuple[NDArray[np.float64] | None, NDArray[np.float64] | None] = (None, None)
        self._last_motion: Homography | None = None

    def observe(
        self, frame: Frame | None, xyxy: NDArray[np.float32], orientation: CameraOrientation | None
    ) -> None:
        self._rays = self._rays[1], None if orientation is None else orientation.pixels_to_rays()
        self._thumbnails = self._thumbnails[1], None if frame is None else make_thumbnail(frame, xyxy)

    def compensate(
        self, tracks: Tracks, boxes: Extents, classes: NDArray[np.int32]
    ) -> tuple[Tracks, Extents]:
        """Returns the tracks under the motion that best brings them to `boxes`, and their IoUs with those.

        The boxes have the last word: a lorry that fills the view misleads the pictures, and an orientation
        may lack a joint.
        """
        best, chosen, measured = _Fit(tracks, boxes), None, False
        for motion, credit in self._candidates(tracks, boxes, classes) if len(tracks) else ():
            if credit < 0 and best.is_good:
                break
            fit = _Fit(tracks.warped(motion), boxes)
            if credit >= 0 and chosen is None:
                better = fit.score * _CLEARLY_BETTER + credit >= best.score
            else:
                better = fit.score + min(credit, _GUESS) > best.score * _CLEARLY_BETTER
            if better:
                best, chosen, measured = fit, motion, credit >= 0
            if best.is_good:
                break
        # A guess has no roll, which the boxes that it matches can add.
        needs_roll = self._thumbnails[1] and not (best.is_good and (measured or chosen is None))
        for _ in range(2 if needs_roll else 0):
            if (rest := fit_to_boxes(best.tracks, boxes, best.ious)) is None:
                break
            fit = _Fit(best.tracks.warped(rest), boxes)
            if fit.score + _GUESS <= best.score:
                break
            best, chosen = fit, rest if chosen is None else rest @ chosen
        self._last_motion = chosen
        return best.tracks, best.ious

    def settle(self, tracks: Tracks, rows: NDArray[np.intp], boxes: Extents) -> None:
        """Where no motion was measured, moves all tracks by part of the error that the matched ones share."""
        if self._last_motion is None and np.count_nonzero(steady := tracks.misses[rows] == 0) >= MIN_VOTERS:
            errors = np.sort((centers_of(boxes) - tracks.centers[:, rows])[:, steady])
            middle = errors.shape[1] // 2
            tracks.centers += _SHARED_ERROR_GAIN * (errors[:, middle, None] + errors[:, ~middle, None]) / 2

    def _candidates(
        self, tracks: Tracks, boxes: Extents, classes: NDArray[np.int32]
    ) -> Iterator[tuple[Homography, float]]:
        """Yields motions, the most reliable first, each with its credit."""
        before, after = self._rays
        if before is not None and after is not None:
            yield np.linalg.inv(after) @ before, _TOLD
        earlier, later = self._thumbnails
        if earlier and later:
            motions = measure_motions(earlier, later)
            first, sure = next(motions, (None, False))
            if not sure and self._last_motion is not None:
                yield self._last_motion, _MEASURED  # Before a blank wall, a turn most likely goes on.
            if first is not None:
                yield first, _MEASURED if sure else _GUESS
            yield from ((motion, _GUESS) for motion, _ in motions)
        if (shift := vote_on_shift(tracks, boxes, classes)) is not None:
            yield shift, _VOTED


class _Fit:
    """How well the tracks lie on a frame's boxes."""

    def __init__(self, tracks: Tracks, boxes: Extents) -> None:
        self.tracks = tracks
        self.ious = extents.ious(tracks.boxes()[:, :, None], boxes[:, None])
        self.score = float(self.ious.max(axis=0, initial=0).sum())
        self.is_good = self.score >= _GOOD_FIT * min(np.count_nonzero(tracks.misses == 0), boxes.shape[1])
