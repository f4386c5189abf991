import json

import numpy as np
import pytest
from support.data import as_records, assert_gives_expected_boxes, assert_same_boxes, data_path, iou
from support.rounding import with_noisy_weights

from yolo_trt_ros import formats
from yolo_trt_ros.core.settings import Settings
from yolo_trt_ros.detector import Detector
from yolo_trt_ros.media.images import read_image
from yolo_trt_ros.util.errors import SettingError


@pytest.mark.parametrize("name", ["yolov5n", "yolov5n-dynamic", "yolov8n", "yolo11n", "yolo26n"])
def test_expected_boxes(name, backend):
    with Detector(data_path(f"onnx/{name}.onnx"), backend=backend) as detector:
        assert len(detector.spec.head.levels) == 3
        assert_gives_expected_boxes(detector, name.removesuffix("-dynamic"))


def test_yolox_gives_its_expected_boxes_on_the_cpu():
    with Detector(data_path("onnx/yolox_nano.onnx"), backend="cpu", labels="coco") as detector:
        assert len(detector.spec.head.levels) == 3
        assert_gives_expected_boxes(detector, "yolox_nano")


def test_yolox_in_fp16_has_each_expected_box_before_nms(backend):
    # Two overlapping boxes score 0.282 and 0.274. FP16 swaps them, and NMS then keeps the other one.
    model = data_path("onnx/yolox_nano.onnx")
    with Detector(
        model, backend=backend, labels="coco", confidence_threshold=0.2, nms_threshold=1
    ) as detector:
        for picture, expected in json.loads(data_path("expected/yolox_nano.json").read_text()).items():
            found = as_records(
                detector.detect(read_image(data_path(f"images/{picture}.jpg"))), detector.labels
            )
            for box in expected:
                rivals = [one for one in found if one["label"] == box["label"]]
                nearest = rivals[iou(box["xyxy"], [one["xyxy"] for one in rivals]).argmax()]
                unsteady = backend != "cpu" and (picture, box["label"]) == ("dog", "cat")
                assert_same_boxes([nearest], [box], threshold=0, score_tolerance=0.04 if unsteady else 0.02)


def test_noise_in_the_weights_as_small_as_fp16s_rounding_moves_the_score_of_yoloxs_cat():
    settings = Settings(model=data_path("onnx/yolox_nano.onnx"), confidence_threshold=0.2)
    [cat] = [
        box
        for box in json.loads(data_path("expected/yolox_nano.json").read_text())["dog"]
        if box["label"] == "cat"
    ]
    scores = [
        found.scores[iou(cat["xyxy"], found.xyxy).argmax()]
        for found in with_noisy_weights(settings, read_image(data_path("images/dog.jpg")), 8)
    ]
    assert 0.02 < np.abs(np.subtract(scores, cat["score"])).max() < 0.04


def test_a_static_export_at_another_size_gives_what_the_dynamic_one_does():
    frame, found = read_image(data_path("images/zidane.jpg")), []
    for name in ("yolov5n", "yolov5n-dynamic"):
        with Detector(
            data_path(f"onnx/{name}.onnx"), backend="cpu", input_width=512, input_height=288
        ) as one:
            found.append(as_records(one.detect(frame), one.labels))
    assert len(found[0]) >= 2
    assert_same_boxes(*found, min_iou=0.999, score_tolerance=0.001)


# YOLOX-nano's own boxes are that loose. test_cut.py compares a resized Focus with its export exactly.
@pytest.mark.parametrize(("name", "min_iou"), [("yolo11n", 0.9), ("yolo26n", 0.9), ("yolox_nano", 0.6)])
def test_attention_and_focus_work_at_another_size_in_a_batch(name, min_iou, backend):
    frames = [read_image(data_path(f"images/{picture}.jpg")) for picture in ("dog", "zidane")]
    size = {"input_width": 480, "input_height": 352, "max_batch": 2}
    with Detector(data_path(f"onnx/{name}.onnx"), backend=backend, labels="coco", **size) as detector:
        dog, people = (as_records(found, detector.labels) for found in detector.detect_batch(frames))
    for found, label, box in ((dog, "dog", (131, 221, 311, 541)), (people, "person", (746, 42, 1145, 712))):
        assert any(one["label"] == label and iou(box, one["xyxy"])[0] > min_iou for one in found), found


def test_integer_convolutions_run_uncut_on_the_cpu():
    with Detector(data_path("onnx/yolov8n-convinteger.onnx"), backend="cpu") as detector:
        found = detector.detect(read_image(data_path("images/dog.jpg")))
    print(
        "Q",
        as_records(found, detector.labels),
        json.loads(data_path("expected/yolov8n.json").read_text())["dog"],
    )
    # The same weights with float convolutions. Rounding the activations moves one score by 0.08.
    expected = json.loads(data_path("expected/yolov8n.json").read_text())["dog"]
    assert_same_boxes(as_records(found, detector.labels), expected, min_iou=0.9, score_tolerance=0.12)


def test_a_dynamic_export_refuses_a_size_that_its_stride_does_not_divide():
    with pytest.raises(SettingError, match=r"input_height must be a multiple of 32.*Use 352"):
        formats.load(Settings(model=data_path("onnx/yolov5n-dynamic.onnx"), input_height=360))
