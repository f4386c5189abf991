"""Models as people publish them, against their own runtimes."""

import json

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from support.data import as_records, assert_same_boxes, data_path
from support.exports import corners
from support.opencv import nms_by_class

from yolo_trt_ros import engines, formats
from yolo_trt_ros.backends.cpu import CpuBackend
from yolo_trt_ros.core.frame import Frame, View
from yolo_trt_ros.core.selection import Selection
from yolo_trt_ros.core.settings import Settings
from yolo_trt_ros.detector import Detector
from yolo_trt_ros.formats.common.labels import class_names
from yolo_trt_ros.util.errors import ModelError, SettingError

STOCK_ANCHORS = "10,13,16,30,33,23,30,61,62,45,59,119,116,90,156,198,373,326"


def picture(name, side=None):
    """A BGR picture. At the network's own size, the oracle needs no resize."""
    image = cv2.imread(str(data_path(f"images/{name}.jpg")))
    return cv2.resize(image, (side, side)) if side else image


def planes(image):
    return image[None, ..., ::-1].transpose(0, 3, 1, 2) / np.float32(255)


def detect(name, image, backend, **settings):
    with Detector(data_path(f"wild/{name}"), backend=backend, **settings) as detector:
        return as_records(detector.detect(image), range(len(detector.labels)))


def records(xyxy, scores, classes, side):
    rows = zip(classes, scores.tolist(), xyxy.clip(0, side).tolist(), strict=True)
    return [{"label": label, "score": score, "xyxy": box} for label, score, box in rows]


def after_nms(boxes, scores, side, confidence=0.25):
    xyxy, best, classes = corners(boxes), scores.max(axis=1), scores.argmax(axis=1)
    kept = nms_by_class(np.c_[xyxy[:, :2], boxes[:, 2:]], best, classes, confidence, 0.45)
    return records(xyxy[kept], best[kept], classes[kept], side)


@pytest.mark.parametrize(
    ("name", "settings"), [("yolox-legacy", {}), ("yolov5-lite", {"anchors": STOCK_ANCHORS})]
)
def test_expected_boxes(name, settings, backend):
    for image, expected in json.loads(data_path(f"expected/{name}.json").read_text()).items():
        found = detect(f"{name}.onnx", picture(image), backend, precision="fp32", **settings)
        assert_same_boxes(found, [{"label": box["class_index"], **box} for box in expected])


def test_anchors_are_asked_for():
    with pytest.raises(SettingError, match=f"set anchors.*{STOCK_ANCHORS}"):
        formats.load(Settings(model=data_path("wild/yolov5-lite.onnx")))


def test_an_unknown_family_is_refused_for_what_is_seen():
    with pytest.raises(ModelError, match=r"1, 4, 80 channels.*no known family") as refusal:
        formats.load(Settings(model=data_path("wild/fastestdet.onnx")))
    assert "pose" not in str(refusal.value)


@pytest.mark.parametrize("form", ["as written", "in floats"])
def test_deimv2(form, backend):
    image, path = picture("dog", 320), data_path("wild/deimv2.onnx")
    feeds = {"images": planes(image), "orig_target_sizes": np.array([[320, 320]])}
    classes, xyxy, scores = onnxruntime.InferenceSession(path).run(None, feeds)
    is_exact = (form, backend) == ("as written", "cpu")
    with Detector(path, backend=backend) as detector:
        found = detector.detect(image)
    if (form, backend) == ("in floats", "cpu"):
        found = in_floats(path, image)
    sure = scores > 0.25
    assert sure.sum() >= 2
    tolerances = (0.25, 0.99, 0.005) if is_exact else (0.35, 0.85, 0.15)
    assert_same_boxes(
        as_records(found, range(80)), records(xyxy[sure], scores[sure], classes[sure], 320), *tolerances
    )


def in_floats(path, image, confidence=0.25):
    """Runs the graph that TensorRT is given on the CPU."""
    settings = Settings(model=path, backend="tensorrt", confidence_threshold=confidence)
    model = formats.load(settings)
    assert not any("Quantize" in node.op_type or "Integer" in node.op_type for node in model.graph.graph.node)
    selection = Selection.resolve(settings, model.spec.head, class_names(model.spec, settings))
    return CpuBackend(model).submit([View.whole(Frame.from_array(image))], selection)()[0]


def test_a_quantised_output_scores_as_the_network_does_before_it(backend):
    image, source = picture("person", 640), onnx.load(data_path("wild/quantised-output.onnx"))
    names = ["/model.22/Mul_2_output_0", "/model.22/Sigmoid_output_0"]
    source.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(source.SerializeToString(), options)
    [table], [boxes], [scores] = session.run(None, {"images": planes(image)})
    assert not table[4:].any()
    best = scores.max()
    found = detect("quantised-output.onnx", image, backend, confidence_threshold=best / 2)
    assert found and found[0]["score"] == pytest.approx(best, rel=0.3)
    if backend == "cpu":
        assert_same_boxes(found, after_nms(boxes.T, scores.T, 640, best / 2), best * 0.6, 0.8, best * 0.3)
    else:  # TensorRT is given the float form, in which one score is 0.12 for the quantised graph's 0.18.
        expected = in_floats(data_path("wild/quantised-output.onnx"), image, best / 2)
        assert_same_boxes(found, as_records(expected, range(80)), best / 2)


@pytest.mark.parametrize(
    ("name", "side", "min_iou", "tolerance"),
    # LiteRT also rounds the activations of a layer that has 8-bit weights.
    [("yolov5n-fp16", 640, 0.97, 0.01), ("yolov8n_int8", 320, 0.9, 0.06)],
)
def test_yolo_in_tflite(name, side, min_iou, tolerance, backend):
    path = data_path(f"wild/{name}.tflite")
    with Detector(path, backend=backend, max_batch=2) as detector:
        assert (detector.labels[16] == "dog") == (name == "yolov8n_int8")
        assert len(detector.spec.head.tensors) == (6 if "v8" in name else 3)
        images = [picture(image, side) for image in ("dog", "zidane")]
        results = detector.detect_batch(images)
    for image, found in zip(images, results, strict=True):
        runtime = pytest.importorskip("ai_edge_litert.interpreter").Interpreter(str(path))
        runtime.allocate_tensors()
        runtime.set_tensor(0, np.ascontiguousarray(planes(image).transpose(0, 2, 3, 1)))
        runtime.invoke()
        [table] = runtime.get_tensor(runtime.get_output_details()[0]["index"])
        boxes, scores = (
            (table.T[:, :4], table.T[:, 4:]) if "v8" in name else (table[:, :4], table[:, 5:] * table[:, 4:5])
        )
        expected = after_nms(boxes * side, scores, side)
        assert len(expected) >= 2
        assert_same_boxes(as_records(found, range(80)), expected, 0.25, min_iou, tolerance)


@pytest.mark.skipif(not hasattr(cv2, "QRCodeEncoder"), reason="needs a later OpenCV than 4.5.4")
def test_a_grey_caffe_ssd(backend):
    path, image = data_path("wild/grey-ssd.prototxt"), picture("dog", 384)
    code = cv2.resize(
        cv2.QRCodeEncoder.create().encode("a robot"), (150, 150), interpolation=cv2.INTER_NEAREST
    )
    image[60:210, 180:330] = np.where(code[..., None], (120, 230, 250), (90, 20, 10))
    if backend == "cpu":
        net = cv2.dnn.readNetFromCaffe(str(path), str(path.with_suffix(".caffemodel")))
        net.setInput(cv2.dnn.blobFromImage(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), 1 / 255))
        rows = net.forward().reshape(-1, 7)
        rows = rows[rows[:, 2] > 0.25]
        expected = records(rows[:, 3:] * 384, rows[:, 2], rows[:, 1], 384)
    else:  # A GPU host may have OpenCV 5, which reads no Caffe.
        expected = detect(path.name, image, "cpu", mean=0, scale=1 / 255)
    assert expected
    assert_same_boxes(detect(path.name, image, backend, mean=0, scale=1 / 255), expected)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("deimv2.onnx", {}),
        ("quantised-output.onnx", {}),
        ("yolox-legacy.onnx", {}),
        ("yolov5-lite.onnx", {"anchors": STOCK_ANCHORS}),
        ("yolov5n-fp16.tflite", {}),
        ("yolov8n_int8.tflite", {"max_batch": 2}),
        ("grey-ssd.prototxt", {"mean": 0}),
    ],
)
def test_tensorrt_builds_it(name, settings, needs_builder, tmp_path):
    given = {"model": data_path(f"wild/{name}"), "cache_dir": tmp_path, **settings}
    assert engines.build_engine(Settings.from_mapping(given)).stat().st_size > 1e5
