"""`masks`, `keypoints` and `theta`, as the node publishes them."""

import math

import numpy as np
import pytest
from support.colour_model import box_of, paint
from support.courts import aerial_picture
from support.data import data_path
from support.ros import class_ids, image_message, stamped, xyxy
from support.task_models import ANGLE, keypoints_of, write_task_model

# isort: split
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import Image, PointCloud2
from vision_msgs.msg import Detection2DArray

# Green has the better score, although red has the lower class and place.
TWO = paint({(0, 1): (0, 0, 220), (2, 3): "green"})

# This runs in the node's process, and tells for each batch whether the backend gave masks.
REPORT_MASKS = """
from yolo_trt_ros.detector import Detector
def detect_batch(*arguments, real=Detector.detect_batch):
    results = real(*arguments)
    print("masks:", results[0].masks is not None)
    return results
Detector.detect_batch = detect_batch
"""
# This holds each mask image back until a file exists.
HOLD_MASKS = """
import os, time
from yolo_trt_ros.core.masks import Masks
def label_image(self, out, real=Masks.label_image):
    while not os.path.exists({path!r}):
        time.sleep(0.01)
    return real(self, out)
Masks.label_image = label_image
"""


@pytest.fixture
def start(probe, backend, tmp_path):
    return lambda task, **parameters: probe.start_detector(
        model=write_task_model(tmp_path / f"{task}.onnx", task), backend=backend, **parameters
    )


def ask_both(probe, camera, picture, others):
    """Returns a picture's detections, and the message of `others` that has their header."""
    probe.until(lambda: camera.ask(image_message(picture)) and others)  # Until that link is up too.
    answer = camera.ask(image_message(picture))
    return answer, probe.until(lambda: next((one for one in others if one.header == answer.header), None))


def labels_of(message):
    assert (message.encoding, message.is_bigendian, message.step) == ("mono16", 0, 2 * message.width)
    return np.frombuffer(message.data, "<u2").reshape(message.height, message.width)


def points_of(message):
    assert [(one.name, one.offset) for one in message.fields] == [("x", 0), ("y", 4), ("confidence", 8)]
    return np.frombuffer(message.data, "<f4").reshape(message.height, message.width, 3)


def assert_marks_the_colours(answer, masks, picture):
    labels = labels_of(masks)
    assert labels.shape == picture.shape[:2] and labels.max() == len(answer.detections)
    for number, name in enumerate(class_ids(answer), 1):
        found, true = labels == number, picture[..., ("blue", "green", "red").index(name)] > 0
        assert (found & true).sum() / (found | true).sum() > 0.9, name


def test_each_camera_has_its_masks_in_the_order_of_its_detections(probe, start):
    wide = paint({(1, 1): "blue"}, 640, 360)
    with start("segment", image_topics=["a/image", "b/image"]):
        for name, picture, names in (("a", TWO, ["green", "red"]), ("b", wide, ["blue"]), ("a", 0 * TWO, [])):
            masks = probe.listen(Image, f"{name}/masks")
            camera = probe.camera(f"{name}/image", f"{name}/detections").connect(image_message(picture))
            answer, image = ask_both(probe, camera, picture, masks)
            assert class_ids(answer) == names
            assert_marks_the_colours(answer, image, picture)
            camera.close()
        assert probe.node.count_publishers("a/keypoints") == 0


def test_masks_have_their_own_participant_which_follows_the_node(probe, backend, tmp_path):
    model = write_task_model(tmp_path / "model.onnx", "segment")
    arguments = "-r", "__node:=eye", "-r", "masks:=seen/shapes", "--enclave", "/robot/vision"
    sender = "eye_masks", probe.namespace, "/robot/vision"
    with probe.start_detector(*arguments, model=model, backend=backend) as node:
        camera, masks = probe.camera(), probe.listen(Image, "seen/shapes")
        for _ in range(2):
            masks.clear()
            assert_marks_the_colours(*ask_both(probe, camera.connect(image_message(TWO)), TWO, masks), TWO)
            [first], both = (
                probe.node.get_publishers_info_by_topic(f"{probe.namespace}/{topic}")
                for topic in ("detections", "seen/shapes")
            )
            # The node only advertises the topic. An id begins with its participant's.
            assert sorted(one.endpoint_gid[:12] == first.endpoint_gid[:12] for one in both) == [False, True]
            probe.until(lambda: sender in probe.node.get_node_names_and_namespaces_with_enclaves())
            assert probe.transition("deactivate", "eye") and probe.transition("cleanup", "eye")
            probe.until(lambda: probe.node.count_publishers("seen/shapes") == 0)
            assert probe.transition("configure", "eye") and probe.transition("activate", "eye")
        assert node.interrupt() == 0 and "Traceback" not in node.log


def test_masks_are_numbered_without_the_faint_boxes_that_only_the_tracker_sees(probe, start):
    picture = paint({(0, 1): (0, 0, 220), (2, 3): "green", (3, 0): (150, 0, 0)})
    with start("segment", tracking=True, confidence_threshold=0.6):
        masks = probe.listen(Image, "masks")
        answer, image = ask_both(probe, probe.camera().connect(image_message(picture)), picture, masks)
    assert class_ids(answer) == ["green", "red"] and all(one.id for one in answer.detections)
    assert_marks_the_colours(answer, image, picture)


def test_tiles_give_masks_at_their_place_in_the_frame(probe, start):
    picture = np.hstack([paint({(1, 1): "red"}), paint({(2, 2): "green"})])
    with start("segment", tiles="2x1", tile_overlap=0.0, confidence_threshold=0.5):
        masks = probe.listen(Image, "masks")
        answer, image = ask_both(probe, probe.camera().connect(image_message(picture)), picture, masks)
    assert sorted(class_ids(answer)) == ["green", "red"]
    assert_marks_the_colours(answer, image, picture)


@pytest.mark.parametrize("topic", ["masks", "debug_image"])
def test_masks_are_assembled_only_for_a_subscriber(probe, start, topic):
    with start("segment", prelude=REPORT_MASKS) as node:
        camera, images = probe.camera().connect(image_message(TWO)), []
        assert "masks: False" in node.log and "masks: True" not in node.log
        subscription = probe.node.create_subscription(Image, topic, images.append, 10)
        _, image = ask_both(probe, camera, TWO, images)
        assert np.frombuffer(image.data, np.uint8).reshape(256, 256, -1)[96, 32, 0] > 0  # It was pure red.
        probe.node.destroy_subscription(subscription)
        probe.until(lambda: camera.ask(image_message(TWO)) and node.log.endswith("masks: False\n"))


def test_detections_do_not_wait_for_masks_and_skipped_ones_are_reported(probe, start, tmp_path):
    release = tmp_path / "release"
    release.touch()
    with start("segment", prelude=HOLD_MASKS.format(path=str(release))):
        camera, masks = probe.camera().connect(image_message(TWO)), probe.listen(Image, "masks")
        ask_both(probe, camera, TWO, masks)
        probe.status()
        release.unlink()
        masks.clear()
        try:
            answers = [camera.ask(image_message(TWO)) for _ in range(6)]
            assert "Masks are skipped" in probe.status("masks")[0].message
            assert not masks
        finally:
            release.touch()
        probe.until(lambda: masks and masks[-1].header == answers[-1].header)


@pytest.mark.parametrize("settings", [{}, {"tracking": True}])
def test_keypoints_have_a_row_for_each_detection(probe, start, settings):
    with start("pose", **settings):
        camera, clouds = probe.camera().connect(image_message(TWO)), probe.listen(PointCloud2, "keypoints")
        answer, cloud = ask_both(probe, camera, TWO, clouds)
        _, nothing = ask_both(probe, camera, 0 * TWO, clouds)
        assert probe.node.count_publishers("masks") == 0
    assert class_ids(answer) == ["green", "red"]
    np.testing.assert_allclose(xyxy(answer.detections[1]), box_of((0, 1)), atol=0.5)
    np.testing.assert_allclose(points_of(cloud), [keypoints_of((2, 3)), keypoints_of((0, 1))], atol=0.1)
    assert points_of(nothing).shape == (0, 2, 3)


def test_tiles_give_keypoints_at_their_place_in_the_frame(probe, start):
    picture = np.hstack([paint({}), paint({(2, 2): "green"})])
    with start("pose", tiles="2x1", tile_overlap=0.0, confidence_threshold=0.5):
        clouds = probe.listen(PointCloud2, "keypoints")
        camera = probe.camera().connect(image_message(picture))
        (_, cloud), (_, nothing) = (ask_both(probe, camera, one, clouds) for one in (picture, 0 * picture))
    np.testing.assert_allclose(points_of(cloud) - [256, 0, 0], [keypoints_of((2, 2))], atol=0.1)
    assert points_of(nothing).shape == (0, 2, 3)


def test_a_subscriber_is_told_that_the_model_has_no_masks(probe, colour_model):
    with probe.start_detector(model=colour_model) as node:
        probe.listen(Image, "masks")
        assert "not a segmentation model" in probe.status("masks")[0].message
        node.wait_for_log("not a segmentation model")


def test_after_a_change_of_task_a_subscriber_is_told_so_unless_another_node_has_masks(
    probe, start, colour_model
):
    with start("segment"):
        probe.listen(Image, "masks")
        probe.wait_for_state("active")
        assert probe.set("model", str(colour_model)) is None
        assert "not a segmentation model" in probe.status("masks")[0].message
        probe.node.create_publisher(Image, "masks", 1)
        reports = probe.listen(DiagnosticArray, "/diagnostics")
        ours = f"{probe.namespace}/detector"

        def is_quiet(report):
            names = [status.name for status in report.status if status.hardware_id == ours]
            return len(names) > 1 and not any(name.endswith("masks") for name in names)

        probe.until(lambda: any(map(is_quiet, reports)))


def test_detections_and_tracks_hold_turned_boxes(probe, start):
    with start("obb", tracking=True):
        camera, tracks = probe.camera().connect(image_message(TWO)), probe.listen(Detection2DArray, "tracks")
        probe.until(lambda: len(ask_both(probe, camera, TWO, tracks)[1].detections) == 2)
        answer, confirmed = ask_both(probe, camera, TWO, tracks)
    box = answer.detections[0].bbox
    found = box.center.position.x, box.center.position.y, box.size_x, box.size_y, box.center.theta
    assert found == pytest.approx((160, 224, 80, 32, -ANGLE), rel=0.01)
    assert confirmed.detections == answer.detections


def test_theta_is_counterclockwise_in_the_picture(probe, backend):
    """vision_msgs/Pose2D says so. A real model sees courts that Pillow has turned counterclockwise."""
    courts = [(170, 150, 30), (250, 400, 80), (460, 200, -50)]
    picture = np.asarray(aerial_picture(courts))
    blue = (picture[..., 2] > 140) & (picture[..., 0] < 80)
    assert np.nonzero(blue[:280, 230])[0].mean() < np.nonzero(blue[:280, 110])[0].mean()  # The first rises.
    with probe.start_detector(model=data_path("onnx/yolo26n-obb-raw.onnx"), backend=backend):
        frame = image_message(picture, "rgb8")
        answer = probe.camera().connect(frame).ask(stamped(frame))
    boxes = sorted((one.bbox for one in answer.detections), key=lambda box: box.center.position.x)
    assert [math.degrees(box.center.theta) for box in boxes] == pytest.approx([30, 80, -50], abs=6)
    assert all(box.size_x > 1.8 * box.size_y for box in boxes)
