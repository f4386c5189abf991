"""Each export that is cut, at any size and batch, against the export's own decode on ONNX Runtime."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from support import exports
from support.exports import Sketch, corners, export, load, pictures, run, save

from yolo_trt_ros.detector import Detector
from yolo_trt_ros.formats.onnx.head_matching import every_candidate
from yolo_trt_ros.graph.editing import declare
from yolo_trt_ros.util.errors import ModelError, SettingError


def from_rows(table, size_wh):
    return corners(table), table[:, 5:] * table[:, 4:5]


def from_planes(table, size_wh):
    return corners(table.T), table.T[:, 4:]


def from_raw_yolox(table, size_wh):
    points, strides = (part[0].T for part in Sketch(size_wh).points(0))
    boxes = np.hstack([table[:, :2] + points, np.exp(table[:, 2:4])]) * strides
    return corners(boxes), table[:, 5:] * table[:, 4:5]


# The writer, its options, how to read what it gives, and the family and head tensors that it has.
FAMILIES = {
    "v5": (exports.yolov5, {}, from_rows, "yolov5", 3),
    "v8": (exports.yolov8, {}, from_planes, "yolov8", 6),
    "no bins": (exports.yolov8, {"bins": 1}, from_planes, "yolov8", 6),
    "yolox": (exports.yolox, {}, from_raw_yolox, "yolox", 9),
    "yolox decoded": (exports.yolox, {"decode": True}, from_rows, "yolox", 9),
}


def candidates(model, images):
    names = [value.name for value in model.graph.graph.output]
    batch = zip(*run(model.graph, images), strict=True)
    return [every_candidate(model.spec.head, dict(zip(names, one, strict=True))) for one in batch]


def assert_gives(model, reference, read, count=1, tolerance=1.0):
    size = model.spec.recipe.width, model.spec.recipe.height
    images = pictures(size, count)
    for image, found in zip(images, candidates(model, images), strict=True):
        xyxy, scores = read(run(reference, image[None])[0][0], size)
        np.testing.assert_allclose(found.xyxy, xyxy, rtol=1e-3 * tolerance, atol=0.02 * tolerance)
        np.testing.assert_allclose(found.scores, scores.max(axis=1), atol=1e-4 * tolerance)
        # The class may differ only where two scores tie.
        of_our_class = scores[np.arange(len(scores)), found.class_indices]
        np.testing.assert_allclose(of_our_class, scores.max(axis=1), atol=1e-4 * tolerance)


def is_cut(model):
    graph = model.graph.graph
    return {value.name for value in graph.output} <= {n.output[0] for n in graph.node if n.op_type == "Conv"}


# With 1, 4 or 64 classes, two branches have as many channels; with 1 or 2, the output has a 6 in its shape.
@pytest.mark.parametrize("classes", [1, 2, 4, 64])
@pytest.mark.parametrize("name", FAMILIES)
def test_the_graph_tells_the_family_at_any_class_count(name, classes, tmp_path):
    write, options, read, family, tensors = FAMILIES[name]
    source = export(write, classes, **options)
    model = load(source, tmp_path)
    assert (model.spec.family, model.spec.head.class_count) == (family, classes)
    assert is_cut(model) and len(model.spec.head.tensors) == tensors
    assert not {"Slice", "Concat", "Sigmoid"} & {node.op_type for node in model.graph.graph.node}
    assert_gives(model, source, read, count=2)


SIZES = st.tuples(*[st.integers(2, 6).map(lambda cells: 32 * cells)] * 2)


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(sorted(FAMILIES)), SIZES, SIZES, st.integers(1, 3))
def test_a_resized_export_is_the_export_at_that_size(tmp_path_factory, name, native, wanted, batch):
    write, options, read, _, _ = FAMILIES[name]
    source, folder = export(write, 3, native, batch, **options), tmp_path_factory.mktemp("resized")
    model = load(source, folder, input_width=wanted[0], input_height=wanted[1])
    assert model.fixed_batch is None
    assert_gives(model, export(write, 3, wanted, **options), read, count=3)


@pytest.mark.parametrize(
    ("write", "options", "read"),
    [
        (exports.yolov5, {"shift": -0.49}, from_rows),
        (exports.yolov5, {"power": 2.01}, from_rows),
        (exports.yolov8, {"offset": 0.51}, from_planes),
        (exports.yolov8, {"activation": "HardSigmoid"}, from_planes),
    ],
)
def test_a_decode_that_differs_slightly_is_run_uncut(write, options, read, tmp_path):
    source = export(write, 80, (256, 128), **options)
    model = load(source, tmp_path, max_batch=2)
    assert not is_cut(model)
    assert_gives(model, source, read, count=2)
    with pytest.raises(SettingError, match=r"fixed at 256x128.*export it again at 320x128"):
        load(source, tmp_path, input_width=320)


def test_an_end_to_end_head_gives_what_its_own_top_k_gives(backend, tmp_path):
    source = export(exports.yolo26, 5)
    model = load(source, tmp_path)
    assert is_cut(model) and model.spec.family == "yolov10"
    rgb = (pictures() * 255).astype(np.uint8)
    [[expected]] = run(source, rgb / np.float32(255))
    assert len(np.unique(expected[:, :4], axis=0)) < len(expected)
    with Detector(save(source, tmp_path), backend=backend, precision="fp32", max_detections=120) as detector:
        found = detector.detect(np.ascontiguousarray(rgb[0, ::-1].transpose(1, 2, 0)))
    rows = np.c_[found.xyxy / 100, found.scores, found.class_indices]
    expected[:, :4] = expected[:, :4].clip(0, (96, 64, 96, 64)) / 100
    assert all(np.abs(rows - row).max(axis=1).min() < 0.01 for row in expected)


@pytest.mark.parametrize("write", [exports.with_nms_inside, lambda g, n: exports.best_rows(g, n)[0]])
def test_a_selection_inside_the_export_gives_way_to_ours(write, tmp_path):
    model = load(export(write, 2), tmp_path)
    assert is_cut(model) and model.spec.head.suppression.enabled
    assert_gives(model, export(exports.yolov8, 2), from_planes)


def test_a_tensorrt_nms_plugin_is_cut_off(tmp_path):
    g = exports.Sketch()
    boxes, objectness, scores = g("Split", exports.yolov5(g, 3), [4, 1, 3], axis=2, outputs=3)
    source = g.model(g("Mul", scores, objectness))
    inputs = [boxes, source.graph.output.pop().name]
    source.graph.node.append(helper.make_node("EfficientNMS_TRT", inputs, ["kept"], domain="TRT"))
    source.opset_import.append(helper.make_opsetid("TRT", 1))
    source.graph.output.append(helper.make_tensor_value_info("kept", TensorProto.FLOAT, [1, 100, 4]))
    model = load(source, tmp_path)
    assert is_cut(model) and model.spec.head.classes_per_box == 3
    best_class = replace(model.spec, head=replace(model.spec.head, classes_per_box=1))
    assert_gives(replace(model, spec=best_class), export(exports.yolov5), from_rows)


def test_a_float16_file_runs_in_float32(tmp_path):
    source = export(exports.yolov8)
    del source.graph.value_info[:]
    for tensor in source.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype("f2"), tensor.name))
    for value in (*source.graph.input, *source.graph.output):
        value.type.tensor_type.elem_type = TensorProto.FLOAT16
    source.graph.node.reverse()
    model = load(source, tmp_path)
    assert is_cut(model)
    assert_gives(model, export(exports.yolov8), from_planes, tolerance=50)


def test_quantising_nodes_are_kept(tmp_path):
    class Quantised(Sketch):
        def conv(self, x, *arguments):
            return super().conv(self("DequantizeLinear", self("QuantizeLinear", x, *step), *step), *arguments)

    step, g = (1 / 64, np.int8(0)), Quantised()
    source = g.model(exports.yolov8(g, 3))
    model = load(source, tmp_path)
    counts = [
        sum(node.op_type == "QuantizeLinear" for node in one.graph.node) for one in (source, model.graph)
    ]
    assert is_cut(model) and counts[0] == counts[1] > 0
    assert_gives(model, source, from_planes)


def pinned(change):
    class Pinned(Sketch):
        def features(self):
            fine, *others = super().features()
            return change(self, fine), *others

    g = Pinned()
    return g.model(exports.yolov8(g, 3))


def test_a_network_with_a_position_table_keeps_its_size_but_takes_batches(tmp_path):
    source = pinned(lambda g, x: g("Add", x, g.cells(8)[..., 0]))
    assert_gives(load(source, tmp_path), source, from_planes, count=2)
    with pytest.raises(SettingError, match="fixed at 96x64"):
        load(source, tmp_path, input_width=128)


def test_a_network_that_would_mix_a_batch_keeps_its_batch(tmp_path):
    source = pinned(lambda g, x: g("Sub", x, g("ReduceMean", x, axes=[0, 2, 3])))
    model = load(source, tmp_path)
    assert model.fixed_batch == 1
    assert_gives(model, source, from_planes)


@pytest.mark.parametrize(("imgsz", "size"), [({"imgsz": [64, 96]}, (96, 64)), ({}, (640, 640))])
def test_a_dynamic_export_takes_its_size_from_its_metadata(imgsz, size, tmp_path):
    source = export(exports.yolov8, 3, size, metadata=imgsz)
    declare(source.graph.input[0], ["batch", 3, "height", "width"])
    recipe = load(source, tmp_path).spec.recipe
    assert (recipe.width, recipe.height) == size


def test_metadata_gives_the_names_and_the_family(tmp_path):
    metadata = {
        "names": {0: "no", 1: "it's"},
        "description": "Ultralytics YOLO11n model trained on yolov5.yaml",
    }
    spec = load(export(exports.yolov8, 2, metadata=metadata), tmp_path).spec
    assert (spec.family, spec.labels) == ("yolo11", ("no", "it's"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_width": 100}, r"input_width must be a multiple of 32.*Use 96"),
        ({"family": "yolox"}, r"family is yolox, but .* decodes as yolov8"),
        ({"family": "yolo99"}, r"family must be one of yolov5"),
    ],
)
def test_settings_that_do_not_fit_are_refused(options, message, tmp_path):
    with pytest.raises(SettingError, match=message):
        load(export(exports.yolov8), tmp_path, **options)


@pytest.mark.parametrize("task", ["classify", "depth", "semantic"])
def test_other_tasks_are_refused_by_their_metadata(task, tmp_path):
    with pytest.raises(ModelError, match=rf"another task \({task[:7]}"):
        load(export(exports.yolov8, metadata={"task": task}), tmp_path)


@pytest.mark.parametrize(("bins", "extra"), [(16, 1), (1, 1), (16, 51)])
def test_an_unknown_third_branch_does_not_pass_for_classes(bins, extra, tmp_path):
    with pytest.raises(ModelError, match="third branch"):
        load(export(exports.yolov8, 80 - extra, bins=bins, extra=extra), tmp_path, family="yolov8")
