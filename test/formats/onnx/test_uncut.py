"""Exports that are run uncut: the DETRs, and what only looks like a detector."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import exports
from support.exports import Sketch, corners, load, run, save

from yolo_trt_ros.core.settings import Settings
from yolo_trt_ros.detector import Detector
from yolo_trt_ros.formats.common.labels import class_names
from yolo_trt_ros.util.errors import ModelError, SettingError

# Twice the input's size, in one colour, so that no resize changes it.
FRAME = np.full((128, 192, 3), (200, 90, 30), np.uint8)
FRAME_SIDES = np.array([192, 128] * 2)
PLAIN = np.broadcast_to(np.float32([30, 90, 200])[:, None, None] / 255, (1, 3, 64, 96))
MEAN, DEVIATION = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
NORMALISED = (PLAIN - MEAN) / DEVIATION


def assert_detects(source, folder, backend, boxes, scores, ranks_every_class, **settings):
    """`scores` are [queries, classes], and `boxes` their normalised centres and sizes."""
    if not ranks_every_class:
        scores = np.where(scores == scores.max(axis=1, keepdims=True), scores, 0)
    rows, classes = np.unravel_index(np.argsort(-scores, axis=None)[:10], scores.shape)
    options = {"backend": backend, "precision": "fp32", "max_detections": 20, **settings}
    with Detector(save(source, folder), **options) as detector:
        found = detector.detect(FRAME)
        assert len(detector.labels) == scores.shape[1]
    xyxy = corners(boxes).clip(0, 1) * FRAME_SIDES
    for row, index in zip(rows, classes, strict=True):
        same = (np.abs(found.xyxy - xyxy[row]).max(axis=1) < 0.5) & (found.class_indices == index)
        assert np.abs(found.scores[same] - scores[row, index]).min() < 0.005


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


def test_detr_takes_normalised_pixels_and_never_reports_its_last_class(backend, tmp_path):
    g = Sketch()
    source = g.model(*exports.queries(g, 100, 6))
    source.graph.input.append(helper.make_tensor_value_info("pixel_mask", TensorProto.INT64, ["n", "h", "w"]))
    [logits], [boxes] = run(source, NORMALISED, pixel_mask=np.ones((1, 64, 96), np.int64))
    scores = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    assert_detects(source, tmp_path, backend, boxes, scores[:, :-1], ranks_every_class=False)


def test_rt_detr_ranks_every_class_of_a_query(backend, tmp_path):
    g = Sketch()
    source = g.model(*exports.queries(g, 300, 4))
    [logits], [boxes] = run(source, PLAIN)
    assert_detects(source, tmp_path, backend, boxes, sigmoid(logits), ranks_every_class=True)


def ranked(g, classes):
    """RT-DETR's own post-processing: the classes, boxes and scores of the best 300 pairs."""
    logits, boxes = exports.queries(g, 300, classes)
    scores, order = g("TopK", g("Flatten", g("Sigmoid", logits)), [300], outputs=2)
    rows = g("Tile", g("Unsqueeze", g("Div", order, classes), [2]), [1, 1, 4])
    return g("Mod", order, classes, name="labels"), g("GatherElements", boxes, rows, axis=1), scores


def dense_outputs(classes):
    g = Sketch()
    [logits], [boxes] = run(g.model(*exports.queries(g, 300, classes)), PLAIN)
    return boxes, sigmoid(logits)


def test_rt_detr_with_its_post_processor_and_size_input(backend, tmp_path):
    g = Sketch()
    g.inputs.append(helper.make_tensor_value_info("orig_target_sizes", TensorProto.INT64, [1, 2]))
    labels, boxes, scores = ranked(g, 7)
    sides = g("Cast", g("Tile", "orig_target_sizes", [1, 2]), to=TensorProto.FLOAT)
    boxes = g("Mul", g("MatMul", boxes, corners(np.eye(4))), sides, name="boxes")
    source = g.model(labels, boxes, g("Identity", scores, name="scores"))
    assert_detects(source, tmp_path, backend, *dense_outputs(7), ranks_every_class=True)


@pytest.mark.parametrize("top_k", [False, True])
def test_both_of_ultralytics_rt_detr_layouts_with_two_classes(top_k, tmp_path):
    g = Sketch()
    if top_k:
        labels, boxes, scores = ranked(g, 2)
        columns = [g("Unsqueeze", part, [2]) for part in (scores, g("Cast", labels, to=TensorProto.FLOAT))]
    else:
        logits, boxes = exports.queries(g, 300, 2)
        columns = [g("Sigmoid", logits)]
    table = g("Concat", boxes, *columns, axis=2)
    source = g.model(table, names=["a", "b"], description="Ultralytics rtdetr-l model")
    assert_detects(source, tmp_path, "cpu", *dense_outputs(2), ranks_every_class=top_k)
    assert_detects(g.model(table), tmp_path, "cpu", *dense_outputs(2), ranks_every_class=top_k)


@pytest.mark.parametrize("form", ["one table", "three outputs", "three outputs with logits"])
def test_deepstream_yolos_rt_detr_is_stretched(form, backend, tmp_path):
    g = Sketch()
    logits, boxes = exports.queries(g, 300, 7)
    scores = logits if "logits" in form else g("Sigmoid", logits)
    if form == "one table":
        boxes = g("MatMul", boxes, corners(np.eye(4)))
    parts = exports.deepstream(g, g("Mul", boxes, [96.0, 64, 96, 64]), scores, joined=form == "one table")
    assert_detects(g.model(*parts), tmp_path, backend, *dense_outputs(7), ranks_every_class=False)
    assert load(g.model(*parts), tmp_path).spec.recipe.fit == "stretch"


@pytest.mark.parametrize("columns", [4, 91])
def test_rf_detr_takes_normalised_pixels_and_ranks_every_class(columns, backend, tmp_path):
    g = Sketch()
    logits, boxes = exports.queries(g, 300, columns)
    source = g.model(g("Identity", boxes, name="dets"), g("Identity", logits, name="labels"))
    [boxes], [logits] = run(source, NORMALISED)
    assert_detects(source, tmp_path, backend, boxes, sigmoid(logits), ranks_every_class=True)


@pytest.mark.parametrize(
    ("by_id", "labels"),
    [({0: "a", 1: "b", 2: "c"}, ("a", "b", "c")), ({1: "a", 3: "c"}, ("N/A", "a", "N/A", "c"))],
)
def test_rf_detr_names_its_classes_and_its_unused_column(by_id, labels, tmp_path):
    g = Sketch()
    logits, boxes = exports.queries(g, 300, 4)
    outputs = g("Identity", boxes, name="dets"), g("Identity", logits, name="labels")
    source = g.model(*outputs, rfdetr_inference=json.dumps({"class_id_to_name": by_id}))
    assert load(source, tmp_path).spec.labels == labels
    [boxes], [logits] = run(source, NORMALISED)
    assert_detects(source, tmp_path, "cpu", boxes, sigmoid(logits[:, : len(labels)]), ranks_every_class=True)

    (tmp_path / "names").write_text("a\nb\nc\n")
    with pytest.raises(ModelError, match="Add a line `background`"):
        class_names(load(g.model(*outputs), tmp_path).spec, Settings(model="x", labels=tmp_path / "names"))


def test_a_constant_without_an_output_is_passed_over(tmp_path):
    source = exports.export(exports.yolov8)
    source.graph.node.add(op_type="Constant").attribute.add(name="value")
    assert load(source, tmp_path).spec.family == "yolov8"


def test_deim_takes_normalised_pixels_if_its_backbone_is_a_vit(tmp_path):
    g = Sketch()
    source = g.model(*exports.queries(g, 300, 5))
    source.graph.node[0].name = "/model/backbone/dinov3/patch_embed/proj/Conv"
    [logits], [boxes] = run(source, NORMALISED)
    assert_detects(source, tmp_path, "cpu", boxes, sigmoid(logits), ranks_every_class=True)


def test_an_unusual_detr_needs_its_family(tmp_path):
    g = Sketch()
    source = g.model(*exports.queries(g, 50, 6))
    with pytest.raises(ModelError, match="set family to detr or rt-detr or rf-detr"):
        load(source, tmp_path)
    assert load(source, tmp_path, family="D-FINE").spec.head.class_count == 6


def test_keypoints_in_the_place_of_scores_are_refused(tmp_path):
    g = Sketch()
    table = exports.yolov5(g, 1)
    source = g.model(g("Concat", table, g("Slice", table, [0], [2], [2]), axis=2))
    with pytest.raises(ModelError, match="scores outside 0 to 1"):
        load(source, tmp_path)


def test_landmarks_are_refused_even_where_the_objectness_hides_them(tmp_path):
    g = Sketch()
    box, objectness, classes = g("Split", exports.yolov5(g, 2), [4, 1, 2], axis=2, outputs=3)
    # A trained model sees no object in a test pattern.
    source = g.model(g("Concat", box, g("Mul", objectness, 1e-6), box, box, classes, axis=2))
    with pytest.raises(ModelError, match=r"columns 5 to 12 run from .* landmarks"):
        load(source, tmp_path)


def test_an_unknown_decode_with_a_varying_number_of_boxes_is_refused(tmp_path):
    g = Sketch()
    rows, _, best = exports.best_rows(g, 3, offset=0)
    source = g.model(g("Compress", rows, g("Greater", g("Reshape", best, [-1]), 0.5), axis=1))
    with pytest.raises(ModelError, match="Export it without NMS"):
        load(source, tmp_path)


def test_a_classifier_is_refused(tmp_path):
    g = Sketch()
    with pytest.raises(ModelError, match="classification"):
        load(g.model(g("Flatten", g("GlobalAveragePool", g.conv("images", 3, 10)))), tmp_path)


def test_yolov7_without_its_grid_is_refused_with_the_option_to_use(tmp_path):
    g = Sketch()
    levels = zip(g.features(), exports.STRIDES, strict=True)
    raw = [g.reshape(g.conv(x, exports.WIDTH, 24), 3, 8, *g.grid(stride)) for x, stride in levels]
    with pytest.raises(SettingError, match=r"set anchors to 18 numbers.*--grid"):
        load(g.model(*raw), tmp_path)
