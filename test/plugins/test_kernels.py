"""Each CUDA kernel against its NumPy reference, with no engine between them."""

import dataclasses

import numpy as np
import pytest
from support.frames import random_frame
from support.kernels import BATCH, gpu_runner, selection_of, submit

from yolo_trt_ros.core.colour import yuv_matrix
from yolo_trt_ros.core.frame import ENCODINGS, Crop, Frame, View
from yolo_trt_ros.core.head import Field, Head, Level, Suppression
from yolo_trt_ros.core.model import InputRecipe
from yolo_trt_ros.core.priors import anchor_priors, direct_priors, grid_distance_priors
from yolo_trt_ros.plugins.decode import decode
from yolo_trt_ros.plugins.nms import suppress
from yolo_trt_ros.plugins.preprocess import preprocess, to_source
from yolo_trt_ros.util.cuda.memory import DeviceRows, FrameBuffers

pytestmark = pytest.mark.gpu

RECIPE = InputRecipe(320, 256)
BLANK = View.whole(Frame.from_array(np.zeros((300, 500, 3), np.uint8)))


def assert_matches_reference(head, tensors, selections, exact):
    with gpu_runner(RECIPE, head, tensors) as (runner, _):
        total = 0
        for settings in selections:
            selection = selection_of(head, **settings)
            for count in (BATCH, 2, 1):
                results = runner.wait(submit(runner, [BLANK] * count, selection))
                if count == BATCH:
                    expected = [reference(head, tensors, image, selection) for image in range(BATCH)]
                for found, (xyxy, scores, classes) in zip(results, expected[:count], strict=True):
                    np.testing.assert_allclose(
                        found.scores, scores, rtol=0 if exact else 1e-5, err_msg=str(settings)
                    )
                    # Scores that differ in the last bit may swap places.
                    ours, theirs = (np.arange(len(scores)),) * 2
                    if not exact:
                        distance = np.abs(found.xyxy[:, None] - xyxy).max(axis=2, initial=0)
                        distance += 1e3 * (found.class_indices[:, None] != classes)
                        theirs = distance.argmin(axis=1) if len(scores) else theirs
                    np.testing.assert_array_equal(found.class_indices[ours], classes[theirs])
                    np.testing.assert_allclose(found.xyxy[ours], xyxy[theirs], atol=0.02)
                    total += len(found)
        assert total > 0


def reference(head, tensors, image, selection):
    candidates = decode(head, {name: tensor[image] for name, tensor in tensors.items()}, selection)
    kept = suppress(candidates, head, selection)
    xyxy = to_source(candidates.xyxy[kept], BLANK.crop, RECIPE)
    return xyxy, candidates.scores[kept], candidates.class_indices[kept]


def boxes_outright(rng, count, classes, score_steps=None, **details):
    """A head with no arithmetic, so that kernel and reference must agree to the bit."""
    centres = rng.uniform(0, 300, (BATCH, 60, 2))[:, rng.integers(0, 60, count)] + rng.normal(
        0, 6, (BATCH, count, 2)
    )
    half = rng.uniform(5, 30, (BATCH, count, 2))
    scores = rng.uniform(0, 1, (BATCH, count, classes)) ** 4
    if score_steps:
        scores = np.ceil(scores * score_steps) / score_steps
    tensor = np.concatenate([centres - half, centres + half, scores], axis=2).astype(np.float32)
    fields = Field.rows("out", 4 + classes), Field.rows("out", 4 + classes, 4)
    level = Level(1, count, direct_priors(count, "corners"), *fields)
    return Head((level,), classes, "corners", **details), {"out": tensor}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    "recipe",
    [
        InputRecipe(96, 64),
        InputRecipe(70, 90, "bgr", (104, 177, 123), (1, 0.5, 2), "stretch"),
        InputRecipe(64, 64, "bgr", scale=(1, 1, 1), fit="pad", pad_value=127.5),
    ],
)
def test_preprocess_of_every_encoding_size_and_crop(recipe, dtype):
    rng = np.random.default_rng(1)
    head, tensors = boxes_outright(rng, 4, 1)
    sizes = [(4, 4), (96, 64), (288, 192), (192, 108), (50, 334), (1280, 722)]
    with gpu_runner(recipe, head, tensors, dtype) as (runner, read_input):
        for encoding in ENCODINGS:
            first, second = (
                random_frame(rng, encoding, *sizes[index], rng.integers(0, 4), rng.random() < 0.5)
                for index in rng.choice(len(sizes), 2)
            )
            crop = Crop(1, first.height // 3, first.width // 2, first.height // 2)
            views = [View.whole(first), View(first, crop), View.whole(second)]
            runner.wait(submit(runner, views, selection_of(head)))
            for found, view in zip(read_input(), views, strict=True):
                np.testing.assert_array_equal(found, preprocess(view, recipe).astype(dtype), err_msg=encoding)


def test_large_frames_arrive_whole():
    rng = np.random.default_rng(5)
    recipe, (head, tensors) = InputRecipe(640, 640), boxes_outright(rng, 4, 1)
    sizes = [(640, 480), (1920, 1080), (3840, 2160)]
    batches = [[View.whole(random_frame(rng, "bgr8", *size, 1)) for size in sizes] for _ in range(2)]
    selection = selection_of(head)
    with gpu_runner(recipe, head, tensors) as (runner, read_input):
        for views in batches:
            runner.wait(submit(runner, views, selection))
            np.testing.assert_array_equal(read_input(), [preprocess(view, recipe) for view in views])


def placed(frame, where):
    """The same frame in pageable, pinned or device memory."""
    if where == "pinned":
        rows = FrameBuffers(0).take(frame.rows.size).reshape(frame.rows.shape)
        rows[:] = frame.rows
    elif where == "device":
        cupy = pytest.importorskip("cupy")
        array = cupy.asarray(frame.rows)
        rows = DeviceRows(array.data.ptr, array.shape, array.shape[1], 0, array)
    return frame if where == "pageable" else dataclasses.replace(frame, memory=rows)


def test_preprocess_reads_any_memory_depth_and_colour_matrix():
    rng = np.random.default_rng(6)
    recipe, (head, tensors) = InputRecipe(96, 64), boxes_outright(rng, 4, 1)
    matrices = [yuv_matrix(name, full) for name in ("bt601", "bt709", "bt2020") for full in (False, True)]
    with gpu_runner(recipe, head, tensors) as (runner, read_input):
        for encoding in [*ENCODINGS, *["nv12"] * 6]:
            frames = [random_frame(rng, encoding, 150, 122, rng.integers(0, 4)) for _ in range(BATCH)]
            for frame in frames:
                frame.bit_depth, frame.yuv_matrix = int(rng.integers(14, 17)), matrices[rng.integers(6)]
                if encoding == "nv12":  # As a decoder gives it, with rows of padding below the luma.
                    frame.height, frame.chroma_row = 118, 122
            expected = [preprocess(View.whole(frame), recipe) for frame in frames]
            places = rng.permutation(["pageable", "pinned", "device"])
            views = [View.whole(placed(*pair)) for pair in zip(frames, places, strict=True)]
            runner.wait(submit(runner, views, selection_of(head)))
            np.testing.assert_array_equal(read_input(), expected, err_msg=encoding)


def grid_head(rng, dtype, anchors, classes, **details):
    levels, tensors, width = [], {}, 5 + classes
    for name, grid in (("fine", (20, 16)), ("coarse", (10, 8))):
        cells = grid[0] * grid[1]
        raw = rng.normal(0, 1.5, (BATCH, anchors * width, *grid[::-1]))
        tensors[name] = (raw if details["score_activation"] != "identity" else 1 / (1 + np.exp(-raw))).astype(
            dtype
        )
        priors = anchor_priors(grid, (320, 256), rng.uniform(8, 40, (anchors, 2)), 2)
        fields = (Field.planes(name, cells, first, width) for first in (0, 5, 4))
        levels.append(Level(anchors, cells, priors, *fields))
    return Head(tuple(levels), classes, **details), tensors


def distance_head(rng, dtype, bins, **details):
    tensors = {"box": rng.normal(1, 2, (BATCH, 4 * bins, 320)), "class": rng.normal(-3, 2, (BATCH, 320, 37))}
    level = Level(
        1, 320, grid_distance_priors((20, 16), 16), Field.planes("box", 320), Field.rows("class", 37)
    )
    head = Head((level,), 37, "corners", bins=bins, score_activation="sigmoid", **details)
    return head, {name: tensor.astype(dtype) for name, tensor in tensors.items()}


def prior_head(rng, dtype, classes, columns, per_class=False, **details):
    items = 4 * classes if per_class else 4
    tensors = {"box": rng.normal(0, 1, (BATCH, 200, items)), "class": rng.normal(0, 2, (BATCH, 200, columns))}
    priors = np.hstack(
        [rng.uniform(20, 250, (200, 2)), rng.uniform(10, 60, (200, 2)), np.full((200, 4), 0.3)]
    )
    level = Level(1, 200, priors.astype(np.float32), Field.rows("box", items), Field.rows("class", columns))
    head = Head(
        (level,),
        classes,
        size_function="exp",
        score_activation="softmax",
        boxes_per_class=per_class,
        **details,
    )
    return head, {name: tensor.astype(dtype) for name, tensor in tensors.items()}


def end_to_end_head(rng, dtype):
    _, tensors = boxes_outright(rng, 100, 2)
    tensors["out"][..., 5] = rng.integers(-1, 6, (BATCH, 100))
    fields = Field.rows("out", 6), Field.rows("out", 6, 4), None, Field.rows("out", 6, 5)
    level = Level(1, 100, direct_priors(100, "corners"), *fields)
    return Head((level,), 5, "corners", suppression=Suppression(enabled=False)), {
        "out": tensors["out"].astype(dtype)
    }


SIGMOIDS = {"centre_activation": "sigmoid", "score_activation": "sigmoid"}
HEADS = {
    "darknet": lambda *a: grid_head(*a, 3, 20, size_function="exp", **SIGMOIDS),
    "yolov5": lambda *a: grid_head(*a, 3, 1, size_function="sigmoid_square", **SIGMOIDS),
    "new_coords": lambda *a: grid_head(*a, 2, 3, size_function="square", score_activation="identity"),
    "region": lambda *a: grid_head(*a, 5, 4, size_function="exp", score_activation="softmax"),
    "yolov8": lambda *a: distance_head(*a, 16),
    "seventeen_bins": lambda *a: distance_head(*a, 17, classes_per_box=3),
    "yolo26": lambda *a: distance_head(*a, 1, classes_per_box=37, suppression=Suppression(enabled=False)),
    "detr": lambda *a: prior_head(*a, 6, 7, background=6),
    "caffe": lambda *a: prior_head(*a, 5, 5, background=0, classes_per_box=5),
    "caffe_per_class": lambda *a: prior_head(*a, 5, 5, True, background=2, classes_per_box=5),
    "end_to_end": end_to_end_head,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", HEADS)
def test_decode_of_every_head(name, dtype):
    head, tensors = HEADS[name](np.random.default_rng(2), dtype)
    everything = {"nms_threshold": 1, "max_detections": 4096}
    selections = [
        {"confidence_threshold": 0.3, **everything},
        {"classes": [0, head.class_count - 1], **everything},
    ]
    assert_matches_reference(head, tensors, selections, exact=False)


RULES = {
    "plain": {},
    "every_class": {"classes_per_box": 3},
    "diou": {"suppression": Suppression(distance_power=1)},
    "caffe": {"classes_per_box": 3, "suppression": Suppression(0.8, 200, eta=0.98, candidates_per_class=700)},
    "tflite_regular": {"classes_per_box": 3, "suppression": Suppression(0.6, 100, detections_per_class=7)},
    "tflite_fast": {"classes_per_box": 2, "suppression": Suppression(0.6, 10, agnostic=True)},
    "none": {"suppression": Suppression(enabled=False)},
}


@pytest.mark.parametrize(("count", "score_steps"), [(33, None), (1025, None), (9000, None), (5000, 4)])
@pytest.mark.parametrize("rule", RULES)
def test_nms_keeps_exactly_the_same_boxes(rule, count, score_steps):
    head, tensors = boxes_outright(np.random.default_rng(count), count, 3, score_steps, **RULES[rule])
    selections = [
        {"confidence_threshold": 1},
        {},
        {"confidence_threshold": 0, "nms_threshold": 0.3, "max_detections": 4096},
        {"confidence_threshold": 0.001, "agnostic_nms": True, "nms_threshold": 0.1},
        {"confidence_threshold": 0.001, "max_detections": 1},
    ]
    assert_matches_reference(head, tensors, selections, exact=True)


def test_values_that_are_not_finite_give_no_box():
    rng = np.random.default_rng(3)
    head, tensors = boxes_outright(rng, 500, 3)
    tensors["out"][rng.random(tensors["out"].shape) < 0.05] = np.nan
    tensors["out"][:, ::7, 2] = np.inf
    assert_matches_reference(head, tensors, [{}], exact=True)


def test_batches_in_flight_keep_their_own_frames_and_settings():
    head, tensors = boxes_outright(np.random.default_rng(4), 400, 3)
    views = [View.whole(Frame.from_array(np.zeros((50 * n, 70 * n, 3), np.uint8))) for n in range(1, 8)]
    selections = [dataclasses.replace(selection_of(head), max_detections=n) for n in range(1, 8)]
    with gpu_runner(RECIPE, head, tensors) as (runner, _):
        jobs = list(zip(views, selections, strict=True))
        alone = [runner.wait(submit(runner, [view], selection))[0] for view, selection in jobs]
        tickets = [submit(runner, [view], selection) for view, selection in jobs]
        for ticket, expected in reversed(list(zip(tickets, alone, strict=True))):
            np.testing.assert_array_equal(runner.wait(ticket)[0].xyxy, expected.xyxy)
    assert [len(found) for found in alone] == list(range(1, 8))


@pytest.mark.parametrize("classes_per_box", [1, 2, 5])
def test_each_class_has_its_own_threshold(classes_per_box):
    head, tensors = boxes_outright(np.random.default_rng(8), 3000, 5, classes_per_box=classes_per_box)
    own = {"class_thresholds": ["0:0.9", "1:0", "3:0.05", "4:1"]}
    selections = [own, {**own, "agnostic_nms": True}, {**own, "classes": ["1", "2"], "max_detections": 7}, {}]
    assert_matches_reference(head, tensors, selections, exact=True)
