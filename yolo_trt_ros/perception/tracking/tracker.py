"""Matches each frame's detections to tracks: ByteTrack's two rounds by overlap, then one by distance."""

from collections.abc import Sequence
from math import isfinite
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.core import extents
from yolo_trt_ros.core.detections import NO_TRACK, Detections
from yolo_trt_ros.core.extents import Extents
from yolo_trt_ros.core.frame import Frame
from yolo_trt_ros.core.settings import Settings
from yolo_trt_ros.perception.array_types import Flags, Indices
from yolo_trt_ros.perception.tracking.camera_motion import CameraMotion, CameraOrientation
from yolo_trt_ros.perception.tracking.kalman_filter import Tracks, centers_of, sizes_of
from yolo_trt_ros.util.errors import UserError
from yolo_trt_ros.util.extras import require_extra

LOW_CONFIDENCE = 0.1
# Clocks are corrected and frames overtake each other by less. A bag that loops goes back by more.
MAX_STEP_BACK_SECONDS = 0.5
MAX_UNSEEN_SECONDS = 2.0
MAX_UNSEEN_TRACKS = 1000

_USUAL_THRESHOLD = Settings().confidence_threshold
_NOMINAL_INTERVAL = 1 / 30
# A box seen once is often a false one, so it is soon forgotten.
_MAX_UNSEEN_SECONDS_IF_SEEN_ONCE = 1.0
# A track is confirmed once its evidence reaches 1. Until then, a frame without a sighting costs a share.
_LEAST_EVIDENCE, _MOST_EVIDENCE = 0.051, 0.67
_DOUBT = 0.5
_SURENESS_POWER = 12
_BEST_SCORE_DECAY = 0.99  # in each frame
_TINY = 1e-6
_MIN_IOU = 0.25
_MIN_IOU_IF_WEAK = 0.4
# A detector may call one object a car and then a truck, but a dog must not take its owner's id.
_MIN_IOU_ACROSS_CLASSES = 0.6
_MAX_DISTANCE_IN_SPREADS = 3.0
_MAX_DISTANCE_IN_SIZES = 2.0
# Cover changes one side of a box much more than the other.
_MAX_SIZE_RATIOS = (1.4, 3.0)


class Tracker:
    """Follows the objects of one camera. Ids count from `first_id`, and none is given twice."""

    def __init__(self, *, first_id: int = 1) -> None:
        self._solve = require_extra("scipy.optimize", "Tracking", "tracking").linear_sum_assignment
        self.next_id = first_id
        self._best_score = 0.0
        self._camera = CameraMotion()
        self.reset()

    def reset(self) -> None:
        """Forgets every track."""
        self._tracks = Tracks.start(0, np.empty((4, 0)), np.empty(0, np.int32))
        self._stamp: float | None = None
        self._interval = _NOMINAL_INTERVAL
        self._assumed_seconds = 0.0

    def change_classes(self, old_labels: Sequence[str], new_labels: Sequence[str]) -> None:
        """Carries the tracks over to a model that numbers its classes in another way, by their names."""
        indices = {name.casefold(): index for index, name in enumerate(new_labels)}
        renumbered = np.array([*(indices.get(name.casefold(), -1) for name in old_labels), -1], np.int32)
        self._tracks.class_indices = renumbered[self._tracks.class_indices]  # -1 is no class, and stays so.

    def update(
        self,
        detections: Detections,
        stamp_seconds: float,
        frame: Any = None,
        *,
        confidence_threshold: float | NDArray[np.float32] = _USUAL_THRESHOLD,
        orientation: CameraOrientation | None = None,
    ) -> Detections:
        """Returns the detections, unchanged and in order, with `track_ids` and `confirmed`.

        Call it for every frame, empty ones too. `frame` (a `Frame` or an array) and `orientation` each tell
        how the camera moves. A box under the threshold (one for all, or one each) may keep a track alive,
        but is never confirmed and starts none: without a track, its id is `NO_TRACK`.
        """
        if not isfinite(stamp_seconds):
            raise UserError(f"The stamp is {stamp_seconds}. Give the frame's time in seconds.")
        scores, classes = detections.scores, detections.class_indices
        confident = scores >= np.asarray(confidence_threshold, np.float32)
        used = (confident | (scores >= np.float32(LOW_CONFIDENCE))).nonzero()[0]
        xyxy = detections.xyxy[used]
        if not np.isfinite(xyxy).all():
            raise UserError("A box has a corner that is NaN or infinite. Leave such detections out.")
        frame = frame if frame is None or isinstance(frame, Frame) else Frame.from_array(frame)
        self._camera.observe(frame, detections.xyxy[confident], orientation)
        self._advance(stamp_seconds)
        ids, confirmed = np.full(len(scores), NO_TRACK, np.int64), np.zeros(len(scores), bool)
        ids[used], confirmed[used] = self._follow(
            extents.from_xyxy(xyxy), classes[used], scores[used], confident[used]
        )
        return detections.replace(track_ids=ids, confirmed=confirmed & confident)

    def _follow(
        self, boxes: Extents, classes: NDArray[np.int32], scores: NDArray[np.float32], confident: Flags
    ) -> tuple[NDArray[np.int64], Flags]:
        """Updates and starts tracks. Returns each box's id, and whether its track is confirmed."""
        self._tracks, ious = self._camera.compensate(self._tracks, boxes, classes)
        tracks = self._tracks
        track_of = self._match(ious, boxes, classes, scores, confident)
        matched = (track_of >= 0).nonzero()[0]
        rows, seen = track_of[matched], boxes.take(matched, axis=1)
        self._camera.settle(tracks, rows, seen)
        tracks.correct(rows, seen, classes[matched])
        new = (confident & (track_of < 0)).nonzero()[0]
        if len(new):
            track_of[new] = np.arange(len(tracks), len(tracks) + len(new))
            self._tracks = tracks = tracks + Tracks.start(self.next_id, boxes.take(new, axis=1), classes[new])
            self.next_id += len(new)
        tracked = (track_of >= 0).nonzero()[0]
        rows = track_of[tracked]
        ids, confirmed = np.full(len(scores), NO_TRACK, np.int64), np.zeros(len(scores), bool)
        gained = np.zeros(len(tracks))
        gained[rows] = self._evidence(scores, confident)[tracked]
        tracks.evidence += gained - _DOUBT * tracks.evidence * ((gained == 0) & (tracks.evidence < 1))
        ids[tracked], confirmed[tracked] = tracks.ids[rows], tracks.evidence[rows] >= 1
        return ids, confirmed

    def _evidence(self, scores: NDArray[np.float32], confident: Flags) -> NDArray[np.float32]:
        """Returns each box's share of what confirms a track: from two sure sightings to twenty doubtful ones.

        Scores count against the best recent one, since 0.8 is high for one model and low for another.
        """
        self._best_score = max(float(scores.max(initial=_TINY)), self._best_score * _BEST_SCORE_DECAY)
        return ((scores / self._best_score) ** _SURENESS_POWER * _MOST_EVIDENCE).clip(
            _LEAST_EVIDENCE
        ) * confident

    def _advance(self, stamp: float) -> None:
        if self._stamp is not None and stamp < self._stamp - MAX_STEP_BACK_SECONDS:
            self.reset()
        elapsed = 0.0 if self._stamp is None else stamp - self._stamp
        self._stamp = stamp
        if elapsed > 0:
            # Time that was assumed while the stamps stood still must not pass twice.
            interval = max(elapsed - self._assumed_seconds, min(elapsed, _NOMINAL_INTERVAL))
            self._assumed_seconds = 0.0
        else:
            interval = _NOMINAL_INTERVAL
            self._assumed_seconds += interval
        self._tracks.predict(interval)
        self._forget(interval)
        self._interval = interval

    def _forget(self, interval: float) -> None:
        unseen = self._tracks.unseen_seconds
        # A slow camera's tracks outlive one missed frame, however long that takes.
        limit = max(MAX_UNSEEN_SECONDS, 2.5 * self._interval)
        limit_if_seen_once = min(limit, max(_MAX_UNSEEN_SECONDS_IF_SEEN_ONCE, interval))
        alive = (unseen <= np.where(self._tracks.sightings > 1, limit, limit_if_seen_once)).nonzero()[0]
        if len(alive) > MAX_UNSEEN_TRACKS:
            room = np.count_nonzero(unseen <= interval) + MAX_UNSEEN_TRACKS
            alive = alive[unseen[alive].argsort(kind="stable")[:room]]
        if len(alive) < len(unseen):
            self._tracks = self._tracks[alive]

    def _match(
        self,
        ious: Extents,
        boxes: Extents,
        classes: NDArray[np.int32],
        scores: NDArray[np.float32],
        confident: Flags,
    ) -> Indices:
        """Returns the row of each detection's track, or -1."""
        tracks = self._tracks
        track_of = np.full(len(classes), -1, np.intp)
        free = np.ones(len(tracks), bool)
        same_class = tracks.class_indices[:, None] == classes
        allowed = ious >= np.where(confident, np.float32(_MIN_IOU), np.float32(_MIN_IOU_IF_WEAK))
        allowed &= same_class | (ious >= _MIN_IOU_ACROSS_CLASSES)
        # Of two tracks that fit a box, the better known one should have it.
        trust = 1 / ((1 + 1.5 * tracks.unseen_seconds) * (1 + 2 / tracks.sightings))
        overlap = np.where(same_class, ious, ious / 2) * allowed * (1 + 3 * scores)
        # Where objects cross, their heights tell the nearer from the farther.
        ratios = tracks.sizes[1, :, None].astype(np.float32) / sizes_of(boxes)[1].astype(np.float32)
        ratios = np.minimum(ratios, 1 / ratios)
        overlap *= ratios * ratios * ratios
        overlap *= trust.astype(np.float32)[:, None]

        def by_overlap(rows: Indices, columns: Indices) -> NDArray[Any]:
            return overlap.take(rows, axis=0).take(columns, axis=1)

        def by_distance(rows: Indices, columns: Indices) -> NDArray[Any]:
            closeness = _closeness(tracks, rows, boxes.take(columns, axis=1))
            return closeness * same_class.take(rows, axis=0).take(columns, axis=1)

        for wanted, weigh in ((confident, by_overlap), (~confident, by_overlap), (confident, by_distance)):
            rows, columns = free.nonzero()[0], (wanted & (track_of < 0)).nonzero()[0]
            if len(rows) and len(columns):
                weights = weigh(rows, columns)
                at_row, at_column = self._solve(weights, maximize=True)
                fits = weights[at_row, at_column] > 0
                taken = rows[at_row[fits]]
                track_of[columns[at_column[fits]]] = taken
                free[taken] = False
        return track_of


def _closeness(tracks: Tracks, rows: Indices, boxes: Extents) -> NDArray[np.float64]:
    """Scores track and box pairs by distance, for matching after a gap or at speed.

    The score is above 0 where a box of a like size lies within the track's uncertainty.
    """
    sizes = tracks.sizes[:, rows, None]
    offsets = centers_of(boxes)[:, None] - tracks.centers[:, rows, None]
    # A tall object moves no faster up than sideways.
    distances = np.hypot(offsets[0] / sizes[0], offsets[1] / sizes.min(axis=0))
    reach = np.minimum(_MAX_DISTANCE_IN_SPREADS * tracks.spreads()[rows, None], _MAX_DISTANCE_IN_SIZES)
    ratios = sizes_of(boxes)[:, None] / sizes
    ratios = np.maximum(ratios, 1 / ratios)
    alike = (np.minimum(*ratios) < _MAX_SIZE_RATIOS[0]) & (np.maximum(*ratios) < _MAX_SIZE_RATIOS[1])
    # A track that was seen once has no velocity, and after a miss it would claim any neighbour.
    reach[((tracks.sightings == 1) & (tracks.misses > 0))[rows]] = 1
    return np.maximum(1 - distances / reach, 0) * alike
