"""The ways in which exporters wrap a YOLO's outputs, against NumPy on the network's own boxes and scores."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import exports
from support.data import as_records, assert_same_boxes, iou
from support.exports import ANCHORS, STRIDES, Sketch, corners, export, load, run, save

from yolo_trt_ros.detector import Detector
from yolo_trt_ros.util.errors import ModelError, SettingError

SIZE, CLASSES, CONFIDENCE = (192, 128), 3, 0.6
RGB = np.random.default_rng(2).integers(0, 256, (SIZE[1], SIZE[0], 3), np.uint8)
IMAGES = RGB.transpose(2, 0, 1)[None] / np.float32(255)
# The second decode is of no known family, so its graph runs uncut.
DECODES = pytest.mark.parametrize("shift", [-0.5, -0.4])


def candidates(g, shift):
    """Centres and sizes [1, N, 4], and scores [1, N, C]."""
    boxes, objectness, scores = g(
        "Split", exports.yolov5(g, CLASSES, shift), [4, 1, CLASSES], axis=2, outputs=3
    )
    return boxes, g("Mul", scores, objectness)


def to_corners(g, boxes):
    return g("MatMul", boxes, corners(np.eye(4)))


def suppressed(shift, threshold, every_class):
    g = Sketch(SIZE)
    [boxes], [scores] = run(g.model(*candidates(g, shift)), IMAGES)
    xyxy, kept = corners(boxes), []
    if not every_class:
        scores = np.where(scores == scores.max(axis=1, keepdims=True), scores, 0)
    for label, column in enumerate(scores.T):
        rows = [row for row in np.argsort(-column) if column[row] >= CONFIDENCE]
        while rows:
            box = xyxy[rows[0]]
            kept.append({"label": label, "score": column[rows[0]], "xyxy": box.clip(0, SIZE * 2)})
            rows = [row for row in rows[1:] if iou(box, xyxy[row])[0] <= threshold]
    return kept


def assert_detects(source, folder, backend, expected, **settings):
    options = {"precision": "fp32", "confidence_threshold": CONFIDENCE, "max_detections": 2000, **settings}
    with Detector(save(source, folder), backend=backend, **options) as detector:
        found = as_records(detector.detect(np.ascontiguousarray(RGB[..., ::-1])), range(CLASSES))
        assert len(detector.labels) == CLASSES
    assert len(expected) > 10
    # An engine's rounding may tip an overlap that is at the threshold.
    assert_same_boxes(
        *(_best(side) for side in (found, expected)),
        max(CONFIDENCE, _best(expected)[-1]["score"]),
        0.99,
        0.005,
    )


def _best(records):
    return sorted(records, key=lambda record: -record["score"])[:60]


WRAPPERS = {
    "yolo-nas": lambda g, boxes, scores: (to_corners(g, boxes), scores),
    "scores by class": lambda g, boxes, scores: (
        g("Transpose", scores, perm=[0, 2, 1]),
        to_corners(g, boxes),
    ),
    "normalised": lambda g, boxes, scores: (g("Div", boxes, np.array(SIZE * 2, float)), scores),
    "deepstream": lambda g, boxes, scores: exports.deepstream(g, to_corners(g, boxes), scores),
    "older deepstream": lambda g, boxes, scores: exports.deepstream(g, boxes, scores, joined=False),
}


@DECODES
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_outputs_before_nms(wrapper, shift, backend, tmp_path):
    g = Sketch(SIZE)
    source = g.model(*WRAPPERS[wrapper](g, *candidates(g, shift)))
    assert_detects(source, tmp_path, backend, suppressed(shift, 0.45, every_class=False))


def test_offsets_from_anchors_do_not_pass_for_boxes(tmp_path):
    g = Sketch(SIZE)
    offsets, scores = (
        g("Transpose", g.branch(g.features(), items), perm=[0, 2, 1]) for items in (4, CLASSES)
    )
    with pytest.raises(ModelError, match="negative size"):
        load(g.model(g("Mul", offsets, 10.0), g("Sigmoid", scores)), tmp_path)


def yolov7_table(g, boxes, scores):
    """Rows of the image's index, corners, class and score."""
    boxes, best = to_corners(g, boxes), g("ReduceMax", scores, axes=[2])
    ids = g("Cast", g("ArgMax", scores, axis=2), to=TensorProto.FLOAT)
    apart = g("Add", boxes, g("Mul", ids, 4096.0))
    kept = g("NonMaxSuppression", apart, g("Transpose", best, perm=[0, 2, 1]), [100], [0.3], [0.25])
    rows = g("GatherND", g("Concat", boxes, ids, best, axis=2), g("Gather", kept, [0, 2], axis=1))
    return [g("Concat", g("Cast", g("Gather", kept, [0], axis=1), to=TensorProto.FLOAT), rows, axis=1)]


def pinto_table(g, boxes, scores):
    """Rows of the image's index, class, score and corners, with y before x."""
    boxes = g("Gather", to_corners(g, boxes), [1, 0, 3, 2], axis=2)
    scores = g("Transpose", scores, perm=[0, 2, 1])
    kept = g("NonMaxSuppression", boxes, scores, [100], [0.3], [0.25])
    first = g("Cast", g("Gather", kept, [0, 1], axis=1), to=TensorProto.FLOAT)
    best = g("Unsqueeze", g("GatherND", scores, kept), [1])
    return [g("Concat", first, best, g("GatherND", boxes, g("Gather", kept, [0, 2], axis=1)), axis=1)]


@DECODES
@pytest.mark.parametrize("table", [yolov7_table, pinto_table])
def test_tables_after_nms_keep_its_options(table, shift, backend, tmp_path):
    g = Sketch(SIZE)
    source = g.model(*table(g, *candidates(g, shift)))
    assert_detects(source, tmp_path, backend, suppressed(shift, 0.3, every_class=table is pinto_table))


@DECODES
def test_an_efficient_nms_node_keeps_its_options(shift, backend, tmp_path):
    g = Sketch(SIZE)
    inputs, names = candidates(g, shift), ["num_dets", "det_boxes", "det_scores", "det_classes"]
    source = g.model(*inputs)
    options = {"box_coding": 1, "iou_threshold": 0.3, "background_class": [-1]}
    source.graph.node.append(helper.make_node("EfficientNMS_TRT", inputs, names, domain="TRT", **options))
    source.opset_import.append(helper.make_opsetid("TRT", 1))
    del source.graph.output[:]
    source.graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names)
    assert_detects(source, tmp_path, backend, suppressed(shift, 0.3, every_class=True))


@pytest.mark.parametrize("order", ["ibcs", "ibsc", "icsb", "count"])
def test_a_fixed_number_of_final_rows(order, backend, tmp_path):
    g = Sketch(SIZE)
    boxes, scores = candidates(g, -0.4)
    best, rows = g("TopK", g("Reshape", g("ReduceMax", scores, axes=[2]), [-1]), [50], outputs=2)
    boxes, ids = (
        g("Gather", part, rows, axis=1) for part in (to_corners(g, boxes), g("ArgMax", scores, axis=2))
    )
    if order == "count":
        count = g("ReduceSum", g("Cast", g("Greater", g.reshape(best, -1), 0.25), to=TensorProto.INT32))
        source = g.model(count, boxes, g.reshape(best, -1), g.reshape(ids, -1))
    else:
        columns = {
            "i": np.zeros((1, 50, 1)),
            "b": boxes,
            "c": g("Cast", ids, to=1),
            "s": g.reshape(best, -1, 1),
        }
        source = g.model(g("Squeeze", g("Concat", *map(columns.get, order), axis=2), [0]))
    assert_detects(source, tmp_path, backend, _best(suppressed(-0.4, 1, every_class=False))[:50])


def test_a_yolov7_of_one_class_is_scored_by_its_objectness_as_its_nms_does(tmp_path):
    g = Sketch(SIZE)
    table = exports.yolov5(g, 1)
    source = g.model(
        *yolov7_table(g, *(g("Slice", table, [start], [end], [2]) for start, end in ((0, 4), (4, 5))))
    )
    with Detector(save(source, tmp_path), backend="cpu") as detector:
        found = detector.detect(np.ascontiguousarray(RGB[..., ::-1]))
    np.testing.assert_allclose(found.scores[:20], run(source, IMAGES)[0][:20, 6], atol=1e-4)


def test_a_yolov7_of_one_class_without_nms_is_scored_so_if_it_is_named(tmp_path):
    source = export(exports.yolov5, 1, SIZE)
    with Detector(save(source, tmp_path), backend="cpu", family="yolov7") as detector:
        found = detector.detect(np.ascontiguousarray(RGB[..., ::-1]))
    assert found.scores[0] == pytest.approx(run(source, IMAGES)[0][..., 4].max(), abs=1e-4)


@pytest.mark.parametrize(
    "change",
    [lambda g, x: g("Sqrt", x), lambda g, x: g("Gather", x, [2, 0], axis=2)],
    ids=["root", "classes"],
)
def test_scores_that_are_changed_before_the_nms_stay_so(change, tmp_path):
    g = Sketch(SIZE)
    table = exports.yolov5(g, CLASSES)
    boxes, objectness, scores = g("Split", table, [4, 1, CLASSES], axis=2, outputs=3)
    source = g.model(*pinto_table(g, boxes, change(g, g("Mul", scores, objectness))))
    with Detector(save(source, tmp_path), backend="cpu") as detector:
        found = detector.detect(np.ascontiguousarray(RGB[..., ::-1]))
    [rows] = run(source, IMAGES)
    best = rows[np.argsort(-rows[:, 2])[:10]]
    np.testing.assert_allclose(np.c_[found.class_indices, found.scores][:10], best[:, 1:3], atol=1e-4)


@pytest.mark.parametrize("form", ["table", "levels", "convolutions"])
def test_an_undecoded_yolov5_asks_for_its_anchors(form, tmp_path):
    g, levels = Sketch(SIZE), []
    for x, stride in zip(g.features(), STRIDES, strict=True):
        x = g.conv(x, exports.WIDTH, 24)
        if form != "convolutions":
            x = g("Transpose", g.reshape(x, 3, 8, *g.grid(stride)), perm=[0, 1, 3, 4, 2])
        levels.append(g.reshape(g("Sigmoid", x), -1, 8) if form == "table" else x)
    source = g.model(*([g("Concat", *levels, axis=1)] if form == "table" else levels))
    with pytest.raises(SettingError, match="set anchors to 18 numbers, not 2"):
        load(source, tmp_path, anchors="1,2")
    assert_detects(source, tmp_path, "cpu", suppressed(-0.5, 0.45, False), anchors=ANCHORS.ravel().tolist())


def test_a_quantised_table_does_not_round_the_scores_away(backend, tmp_path):
    g, step = Sketch(SIZE), (2.86, np.int8(-128))
    source = g.model(g("DequantizeLinear", g("QuantizeLinear", exports.yolov5(g, CLASSES), *step), *step))
    assert not run(source, IMAGES)[0][..., 4:].any()
    assert_detects(source, tmp_path, backend, suppressed(-0.5, 0.45, every_class=False))


def test_yolox_behind_deepstreams_outputs_keeps_its_own_input(tmp_path):
    g = Sketch()
    boxes, objectness, scores = g("Split", exports.yolox(g, 3, decode=True), [4, 1, 3], axis=2, outputs=3)
    source = g.model(*exports.deepstream(g, boxes, g("Mul", scores, objectness), joined=False))
    assert load(source, tmp_path).spec.recipe == load(export(exports.yolox), tmp_path).spec.recipe
