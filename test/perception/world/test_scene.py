from dataclasses import replace

import numpy as np
import pytest
from support.drives import WALKING_SPEED, drive, mahalanobis_squared
from support.rgbd import INTRINSICS, SIZE, Solid, camera_at, render

from yolo_trt_ros.perception.depth import locate
from yolo_trt_ros.perception.world import MotionFilter, Scene, z_is_up

pytestmark = pytest.mark.filterwarnings("error")

SIGN = Solid("box", (3.5, -0.9, 0.6), (0.02, 0.4, 0.4))
CRATE = Solid("box", (3.5, -0.9, 0.2), (0.5, 0.3, 0.4), 0.5)


@pytest.mark.parametrize(
    ("solid", "masks", "rate"), [(SIGN, False, 10), (SIGN, False, 30), (CRATE, True, 10)]
)
def test_a_standing_object_and_a_walker_from_a_robot_that_drives_and_turns(solid, masks, rate):
    standing, walker = drive(solid, masks, rate=rate)
    assert min(len(standing.speed), len(walker.speed)) > rate
    assert np.linalg.norm(standing.error, axis=1).max() < 0.03
    assert standing.speed.max() < 0.05
    np.testing.assert_allclose(walker.speed, WALKING_SPEED, rtol=0.1)
    for each in (standing, walker):
        assert (mahalanobis_squared(each.error, each.covariance) < 7.8).mean() >= 0.95


@pytest.fixture(scope="module")
def sighting():
    """Makes the boxes of one tracked object at some place."""
    detections, depth = render([SIGN], camera_at())
    boxes = locate(detections, SIZE, depth, INTRINSICS).transformed(camera_at())

    def at(x, track=1):
        return replace(
            boxes, centers=np.array([[x, 0.0, 0]]), source=detections.replace(track_ids=np.array([track]))
        )

    return at


def test_a_start_and_a_stop_are_followed_within_half_a_second(sighting):
    motion = MotionFilter()
    for now in np.arange(0, 8, 0.1):
        x = np.clip(now - 3, 0, 2)
        found = motion.update(sighting(x), now)
        assert abs(found.centers[0, 0] - x) < 0.1
        if not (3 < now < 3.5 or 5 < now < 5.5):
            assert found.velocities[0, 0] == pytest.approx(float(3.05 < now < 5.05), abs=0.1)


def test_a_wrong_depth_is_passed_over_and_a_lasting_jump_is_taken(sighting):
    motion, places = MotionFilter(), [3.0] * 10 + [8.0] + [3.0] * 5 + [8.0] * 5
    found = [motion.update(sighting(x), index / 30) for index, x in enumerate(places)]
    np.testing.assert_allclose([each.centers[0, 0] for each in found], [3] * 18 + [8] * 3, atol=0.01)
    assert max(abs(each.velocities).max() for each in found) < 0.05


@pytest.mark.parametrize("stamp", [5.0, 103.0], ids=["a bag loops", "long unseen"])
def test_a_track_starts_afresh(sighting, stamp):
    motion = MotionFilter()
    for now, track in ((100.0, 1), (100.1, 1), (101.5, 2), (102.9, 2)):
        motion.update(sighting(0, track), now)
    found = motion.update(sighting(0.5), stamp)
    assert (found.centers[0, 0], found.velocities[0, 0]) == pytest.approx((0.5, 0))


def test_a_fast_car_and_repeated_stamps(sighting):
    motion = MotionFilter()
    for now in (0, 0.1, 0.1, 0.2, 0.199, 0.3, 0.4, 0.5):
        found = motion.update(sighting(25 * now), now)
    assert found.velocities[0, 0] == pytest.approx(25, rel=0.05)


def test_without_a_target_frame_boxes_stay_as_measured_and_get_velocities():
    scene = Scene()
    for now in np.arange(0, 1.5, 0.1):
        detections, depth = render([SIGN], camera_at(x=0.5 * now), masks=False)
        detections.track_ids = np.array([4])
        found = scene.update(detections, SIZE, depth, INTRINSICS, now)
    np.testing.assert_array_equal(found.centers, locate(detections, SIZE, depth, INTRINSICS).centers)
    np.testing.assert_allclose(found.velocities, [(0, 0, -0.5)], atol=0.03)
    assert scene.update(detections[:0], SIZE, depth, INTRINSICS, 2.0).velocities.shape == (0, 3)


def test_z_is_up_in_no_frame_of_an_image():
    assert z_is_up("odom", "camera")
    assert not any(
        z_is_up(*frames) for frames in [(None,), ("left_optical",), ("eye", "eye"), ("eye", "/eye")]
    )
