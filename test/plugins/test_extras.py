"""Masks, keypoints and rotated NMS against known answers, and each kernel against its twin."""

import dataclasses

import cv2
import numpy as np
import pytest
from support.kernels import BATCH, gpu_runner, selection_of, submit

from yolo_trt_ros.backends.gpu import result_buffers
from yolo_trt_ros.core.frame import Crop, Frame, View
from yolo_trt_ros.core.head import Field, KeypointCoding, Prototypes
from yolo_trt_ros.core.model import InputRecipe
from yolo_trt_ros.formats.common import heads
from yolo_trt_ros.formats.common.heads import Extras, Scale
from yolo_trt_ros.plugins.postprocess import survivors, to_detections
from yolo_trt_ros.plugins.preprocess import preprocess

RECIPE = InputRecipe(320, 256)


def blank(width, height):
    return View.whole(Frame.from_array(np.zeros((height, width), np.uint8)))


def twin(head, tensors, view, recipe, selection):
    kept, size = survivors(head, tensors, selection), (view.frame.width, view.frame.height)
    return to_detections(head, tensors, kept, size, view.crop, recipe, selection.masks)


def detect(backend, head, tensors, view, recipe=RECIPE, **settings):
    """Post-processes one image's tensors."""
    tensors = {name: np.float32(tensor) for name, tensor in tensors.items()}
    selection = selection_of(head, **settings)
    if backend == "cpu":
        return twin(head, tensors, view, recipe, selection)
    batch = {name: np.stack([tensor] * BATCH) for name, tensor in tensors.items()}
    with gpu_runner(recipe, head, batch) as (runner, _):
        return runner.wait(submit(runner, [view], selection))[0]


def table_head(table, classes, extras):
    count, items = np.shape(table)
    return heads.decoded(Field.rows("table", items), count, classes, extras=extras)


def masks_of(backend, planes, view, recipe):
    """A mask for each plane, whose box reaches past the frame on all sides."""
    count = len(planes)
    table = np.hstack([[[100, 100, 9999, 9999]] * count, np.eye(count), np.eye(count)])
    head = table_head(table, count, Extras.masks(Prototypes("planes", *planes.shape)))
    return detect(backend, head, {"table": table, "planes": planes}, view, recipe).masks


@pytest.mark.parametrize("fit", ["letterbox", "pad", "stretch"])
@pytest.mark.parametrize(
    ("size", "input_size"),
    [
        ((1920, 1080), (640, 640)),
        ((1241, 376), (640, 640)),
        ((643, 1001), (640, 384)),
        ((203, 151), (256, 320)),
    ],
)
def test_a_known_shape_is_masked_within_a_pixel(size, input_size, fit, backend):
    # Each channel shows the distance to a shape's edge, and the network only shrinks its input.
    (width, height), (y, x) = size, np.indices(size[::-1]) + 0.5
    disc = 0.35 * min(size) - np.hypot(x - 0.55 * width, y - 0.48 * height)
    upright, lying = 0.2 * width - np.abs(x - 0.31 * width), 0.3 * height - np.abs(y - 0.9 * height)
    distances = np.stack([disc, upright, lying])
    picture = np.rint(128 + 4 * distances).clip(0, 255).astype(np.uint8).transpose(1, 2, 0)
    view = View.whole(Frame.from_array(picture.copy(), "rgb8"))
    recipe = InputRecipe(*input_size, mean=(128,) * 3, fit=fit, pad_value=128)
    planes = preprocess(view, recipe).reshape(3, recipe.height // 4, 4, -1, 4).mean(axis=(2, 4))
    wrong = masks_of(backend, planes, view, recipe).dense() != (distances > 0)
    assert np.abs(distances[wrong]).max(initial=0) < 1


def test_the_padding_does_not_eat_into_a_mask(backend):
    planes = np.full((1, 160, 160), -50.0)
    planes[:, 35:125] = 1
    assert masks_of(backend, planes, blank(1920, 1080), InputRecipe(640, 640)).dense().all()


def test_a_mask_ends_at_its_box_and_one_outside_the_frame_is_empty(backend):
    table = [[100, 100, 41, 21, 0.9, 1], [100, 300, 20, 20, 0.8, 1]]
    head = table_head(table, 1, Extras.masks(Prototypes("planes", 1, 64, 80)))
    found = detect(backend, head, {"table": table, "planes": np.ones((1, 64, 80))}, blank(640, 512))
    expected = np.zeros((2, 512, 640), bool)
    expected[0, 179:221, 159:241] = True
    assert np.array_equal(found.masks.dense(), expected)


def test_a_stretched_input_gives_the_frames_keypoints_and_angle(backend):
    recipe, view = dataclasses.replace(RECIPE, fit="stretch"), blank(640, 256)
    table = [[100, 100, 20, 20, 0.9, 50, 60, -5, 900]]
    head = table_head(table, 1, Extras.keypoints(KeypointCoding(2, 2)))
    found = detect(backend, head, {"table": table}, view, recipe)
    assert found.keypoints.tolist() == [[[100, 60, 1], [0, 256, 1]]]

    table = [[100, 100, 10, 50 * 2**0.5, 0.9, -np.pi / 4]]  # Its long side goes right and down.
    found = detect(backend, table_head(table, 1, Extras.angles("identity")), {"table": table}, view, recipe)
    np.testing.assert_allclose(
        found.xywhr[0, [0, 1, 2, 4]], [200, 100, np.hypot(100, 50), np.arctan(0.5)], 1e-5
    )


def probiou_matrix(xywhr):
    """From OpenCV's moments of each box's polygon, and the Bhattacharyya distance in matrix form."""
    covariances = []
    for _, _, width, height, angle in xywhr:
        at = cv2.moments(cv2.boxPoints(((0, 0), (width, height), np.degrees(angle))))
        covariances.append(np.array([[at["mu20"], at["mu11"]], [at["mu11"], at["mu02"]]]) / at["m00"])
    covariances, gaps = np.array(covariances), xywhr[:, None, :2] - xywhr[:, :2]
    means, own = (covariances[:, None] + covariances) / 2, np.linalg.det(covariances)
    distances = np.einsum("abi,abij,abj->ab", gaps, np.linalg.inv(means), gaps) / 8
    distances += np.log(np.linalg.det(means) / np.sqrt(np.outer(own, own))) / 2
    return 1 - np.sqrt(1 - np.exp(-distances.clip(0)))


def crowd(seed, count):
    """Objects seen several times over, each time described by any of the angles that give the same box."""
    random = np.random.default_rng(seed)
    objects = random.uniform((0, 0, 15, 4, -2), (320, 256, 60, 15, 2), (count // 8 + 1, 5))
    objects[::3, 4] = np.pi / 2
    boxes = objects[random.integers(0, len(objects), count)] + random.normal(
        0, (2, 2, 1, 0.5, 0.1), (count, 5)
    )
    quarters = random.integers(-2, 4, count)
    boxes[:, 4] += quarters * np.pi / 2
    boxes[quarters % 2 == 1, 2:4] = boxes[quarters % 2 == 1, 3:1:-1]
    return (
        np.float32(boxes),
        np.float32(random.permutation(count) / count * 0.7 + 0.3),
        random.integers(0, 2, count),
    )


@pytest.mark.parametrize(
    ("count", "threshold", "agnostic"),
    [(40, 0.45, False), (300, 0.1, True), (300, 0.7, False), (1200, 0.45, False)],
)
def test_rotated_nms_equals_an_independent_one(count, threshold, agnostic, backend):
    boxes, scores, classes = crowd(count, count)
    rivals = (probiou_matrix(boxes.astype(float)) > threshold) & (agnostic | (classes[:, None] == classes))
    kept = []
    for index in np.argsort(-scores):
        if not rivals[index, kept].any():
            kept.append(index)
    table = np.column_stack([boxes[:, :4], np.eye(2)[classes] * scores[:, None], boxes[:, 4]])
    settings = {"nms_threshold": threshold, "agnostic_nms": agnostic, "max_detections": 4096}
    head = table_head(table, 2, Extras.angles("identity"))
    found = detect(backend, head, {"table": table}, blank(320, 256), **settings)
    assert found.scores.tolist() == scores[kept].tolist() and 3 < len(kept) < count
    for ours, (x, y, width, height, angle) in zip(found.corners, boxes[kept].tolist(), strict=True):
        theirs = cv2.boxPoints(((x, y), (width, height), np.degrees(angle)))
        assert np.linalg.norm(ours[:, None] - theirs, axis=2).min(axis=0).max() < 0.01


def test_a_box_is_one_with_itself_across_the_angles_wrap_but_not_with_one_that_crosses_it(backend):
    turns = [(80, 8, np.pi / 2 - 0.01), (80, 8, 0.01 - np.pi / 2), (8, 80, np.pi), (80, 8, 0), (8, 8, np.nan)]
    table = [[100, 100, width, height, 0.9 - n / 10, angle] for n, (width, height, angle) in enumerate(turns)]
    found = detect(
        backend, table_head(table, 1, Extras.angles("identity")), {"table": table}, blank(320, 256)
    )
    np.testing.assert_allclose(found.xywhr[:, 2:], [turns[0], turns[3]], atol=1e-5)


EXTRAS = {
    "masks": Extras.masks(Prototypes("planes", 11, 64, 80)),
    "keypoints": Extras.keypoints(KeypointCoding(17, 3, 2, -0.5, "sigmoid")),
    "keypoints without confidence": Extras.keypoints(KeypointCoding(5, 2)),
    "bounded angle": Extras.angles("sigmoid"),
    "unbounded angle": Extras.angles("identity"),
}
VIEWS = [blank(1001, 563), blank(50, 77), View(blank(900, 700).frame, Crop(333, 101, 500, 401))]


def raw_head(name, dtype):
    random, extras = np.random.default_rng(7), EXTRAS[name]
    scales = [Scale(stride, f"box{stride}", f"class{stride}", extras=f"more{stride}") for stride in (16, 32)]
    head, tensors = heads.distances(scales, (320, 256), 2, 1, extras), {}
    for scale, level in zip(scales, head.levels, strict=True):
        tensors[scale.boxes] = random.uniform(0.1, 3, (BATCH, 4, level.cells))
        # No two scores are close, so both sides keep one order.
        tensors[scale.scores] = (
            random.permutation(BATCH * 2 * level.cells).reshape(BATCH, 2, -1) / level.cells - 5
        )
        tensors[scale.scores] += 1 / 1024 * (scale.stride == 32)
        tensors[scale.extras] = random.normal(0, 1.5, (BATCH, extras.items, level.cells))
    tensors["planes"] = random.normal(0, 1, (BATCH, 11, 64, 80))
    return head, {name: tensor.astype(dtype) for name, tensor in tensors.items()}


def assert_as_twin(results, head, tensors, views, recipe, selection):
    for image, (found, view) in enumerate(zip(results, views, strict=True)):
        own = {name: tensor[image] for name, tensor in tensors.items()}
        expected = twin(head, own, view, recipe, selection).columns()
        assert found.columns().keys() == expected.keys()
        if (masks := expected.pop("masks", None)) is not None:
            assert found.masks.size_wh == masks.size_wh
            # A box's edge may round to the other side of a pixel, and a logit to the other side of 0.
            same = np.flatnonzero((found.masks.regions == masks.regions).all(axis=1))
            assert len(same) >= 0.98 * len(masks), (found.masks.regions, masks.regions)
            differing = [np.count_nonzero(found.masks.crop(at) != masks.crop(at)) for at in same]
            assert max(differing, default=0) <= 3, differing
        for name, column in expected.items():
            np.testing.assert_allclose(
                getattr(found, name), column, atol=0.005, err_msg=f"{name}, image {image}"
            )


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "fit"), [(np.float32, "stretch"), (np.float16, "letterbox")])
@pytest.mark.parametrize("name", EXTRAS)
def test_the_kernels_equal_their_twins(name, dtype, fit):
    (head, tensors), recipe = raw_head(name, dtype), dataclasses.replace(RECIPE, fit=fit)
    many = selection_of(head, confidence_threshold=0.01, nms_threshold=1, max_detections=400)
    selections = [
        selection_of(head, max_detections=7),
        dataclasses.replace(many, masks=False),
        many,
        selection_of(head, confidence_threshold=1),
        selection_of(head, classes=[1]),
    ]
    with gpu_runner(recipe, head, tensors) as (runner, _):
        for selection, count in zip(selections, (3, 1, 3, 2, 2), strict=True):
            results = runner.wait(submit(runner, VIEWS[:count], selection))
            assert_as_twin(results, head, tensors, VIEWS[:count], recipe, selection)
            assert selection is not many or len(results[0]) > 300


@pytest.mark.gpu
def test_masks_that_outgrow_their_buffer_are_whole_with_batches_in_flight(monkeypatch):
    monkeypatch.setattr(result_buffers, "_FIRST_MASK_BYTES", 1)
    head, tensors = raw_head("masks", np.float16)
    jobs = [
        (VIEWS[n % 3 :], selection_of(head, max_detections=count))
        for n, count in enumerate((9, 20, 1, 90, 5))
    ]
    with gpu_runner(RECIPE, head, tensors) as (runner, _):
        tickets = [submit(runner, *job) for job in jobs]
        for ticket, (views, selection) in zip(tickets, jobs, strict=True):
            assert_as_twin(runner.wait(ticket), head, tensors, views, RECIPE, selection)
