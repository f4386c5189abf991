"""Real segmentation, pose and oriented-box models, against Ultralytics' own results."""

import json
from contextlib import ExitStack

import cv2
import numpy as np
import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16
from pycocotools import mask as coco
from support.data import as_records, assert_same_boxes, data_path, iou, model_path
from support.rounding import with_noisy_weights

from yolo_trt_ros import Detector
from yolo_trt_ros.backends.cpu import CpuBackend
from yolo_trt_ros.cli import main
from yolo_trt_ros.core.frame import View
from yolo_trt_ros.core.model import Model
from yolo_trt_ros.core.selection import Selection
from yolo_trt_ros.core.settings import Settings
from yolo_trt_ros.engines.build.plan import build_plan
from yolo_trt_ros.formats.common.layouts import infer_spec
from yolo_trt_ros.media.images import read_image

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")

SEGMENT, POSE, ORIENTED = "yolov8n-seg", "yolo11n-pose", "yolo26n-obb-raw"
MODELS = [SEGMENT, "yolo11n-seg", POSE, "yolo26n-pose", ORIENTED, "yolo26n-obb"]
HARBOUR = "P0861__1024__0___1648"
CONFIDENCE, SCORE_TOLERANCE = 0.25, 0.02
# The harbour has a square box, whose angle the network hardly decides. A test below shows that FP16 cannot
# hold its corners; in Ultralytics' own FP16 engine they move by 6 pixels.
SQUARE_CENTRE, SQUARE_PIXELS = (649.5, 459.4), 12
# FP16 cannot hold three of its scores either: in Ultralytics' own engine they move by up to 0.12. A test
# below holds ours to that engine's error.
UNSTEADY_CENTRES, UNSTEADY_SCORE = [(1008.3, 311.9), (864.8, 552.3), (834.7, 276.7)], 0.15


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture
def detector_of(folder, backend):
    with ExitStack() as stack:
        yield lambda name, **settings: stack.enter_context(
            Detector(model_path(name, folder), backend=backend, **settings)
        )


def picture_path(name):
    return data_path(f"obb/images/{name}.jpg" if "__" in name else f"images/{name}.jpg")


def expected_of(name):
    return json.loads(data_path(f"expected/{name}.json").read_text())


def sure_of(records):
    return [record for record in records if record["score"] > CONFIDENCE + SCORE_TOLERANCE]


def corner_gaps(corners, record):
    """For each oriented box, how far its farthest corner is from the record's."""
    return np.linalg.norm(corners[:, :, None] - np.array(record["corners"]), axis=3).min(axis=1).max(axis=1)


def is_the_square(record):
    return record["label"] == "harbor" and np.allclose(record["xywhr"][:2], SQUARE_CENTRE, atol=1)


def is_unsteady(record):
    return np.abs(np.subtract(UNSTEADY_CENTRES, record["xywhr"][:2])).max(axis=1).min() < 1


def write_ultralytics_engine(export, path):
    metadata = json.dumps({entry.key: entry.value for entry in export.metadata_props}).encode()
    path.write_bytes(len(metadata).to_bytes(4, "little") + metadata + bytes(build_plan(export)))
    return path


def mask_iou(found, index, record):
    return coco.iou([found.masks.rle(index)], [record["mask"]], [0])[0, 0]


def assert_as_expected(found, labels, expected, pixels):
    sure = sure_of(expected)
    if found.xywhr is not None:
        matched = set()
        for record in expected:
            gaps = corner_gaps(found.corners, record) + 1e3 * (found.class_indices != record["class_index"])
            at = gaps.argmin()
            bound = SQUARE_PIXELS if pixels > 1 and is_the_square(record) else pixels
            tolerance = SCORE_TOLERANCE if pixels == 1 else UNSTEADY_SCORE if is_unsteady(record) else 0.05
            if gaps[at] <= bound and abs(found.scores[at] - record["score"]) <= tolerance:
                matched.add(at)
            else:
                assert record not in sure, f"missing: {record}; {gaps[at]} pixels from {found[at]}"
        unexpected = set(np.flatnonzero(found.scores > CONFIDENCE + SCORE_TOLERANCE)) - matched
        assert not unexpected, found[np.array(sorted(unexpected))]
        assert (found.xywhr[:, 2] >= found.xywhr[:, 3]).all()
        return
    assert_same_boxes(as_records(found, labels), expected)
    for record in sure:
        at = (iou(record["xyxy"], found.xyxy) * (found.class_indices == record["class_index"])).argmax()
        if "mask" in record:
            assert mask_iou(found, at, record) >= 0.95, record["xyxy"]
        else:
            gaps = np.abs(found.keypoints[at] - record["keypoints"])
            assert gaps[:, :2].max() <= pixels and gaps[:, 2].max() < 0.03, gaps


@pytest.mark.parametrize("name", MODELS)
def test_expected_results(name, detector_of, backend):
    detector, faults = detector_of(name), []
    assert len(detector.spec.head.levels) == 3
    for picture, expected in expected_of(name).items():
        found = detector.detect(read_image(picture_path(picture)))
        try:
            assert_as_expected(found, detector.labels, expected, 1 if backend == "cpu" else 2)
        except AssertionError as error:
            faults.append(f"{picture}: {error}")
    assert not faults, "\n".join(faults)


def test_noise_in_the_weights_as_small_as_fp16s_rounding_moves_only_the_square_box():
    settings, frame = Settings(model=data_path(f"onnx/{ORIENTED}.onnx")), read_image(picture_path(HARBOUR))
    records = sure_of(expected_of(ORIENTED)[HARBOUR])
    gaps = [
        [corner_gaps(found.corners, record).min() for record in records]
        for found in with_noisy_weights(settings, frame, 4)
    ]
    worst, square = np.max(gaps, axis=0), np.array([is_the_square(record) for record in records])
    assert worst[~square].max() < 1 and 2 < worst[square].item() < SQUARE_PIXELS


@pytest.mark.parametrize("name", [SEGMENT, "yolo26n-pose", "yolo26n-obb"])
def test_the_exports_own_outputs_give_the_same_as_in_a_prebuilt_engine(name, folder):
    graph = onnx.load(model_path(name, folder))
    [image, *outputs] = (
        (value.name, tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim))
        for value in (*graph.graph.input, *graph.graph.output)
    )
    spec = infer_spec(image[1], dict(outputs), {at.key: at.value for at in graph.metadata_props}, Settings())
    picture, expected = next(iter(expected_of(name).items()))
    view, selection = View.whole(read_image(picture_path(picture))), Selection.resolve(Settings(), spec.head)
    [found] = CpuBackend(Model(spec, graph)).submit([view], selection)()
    assert_as_expected(found, spec.labels, expected, 1)


def test_a_batch_of_several_sizes_with_chosen_classes_and_masks_switched_off(detector_of):
    detector, expected = detector_of(SEGMENT, max_batch=3), expected_of(SEGMENT)
    frames = [read_image(picture_path(picture)) for picture in expected]
    detector.with_masks = False
    detector.update(classes=["person"])
    boxes = detector.detect_batch(frames)
    detector.with_masks = True
    for found, plain, records in zip(detector.detect_batch(frames), boxes, expected.values(), strict=True):
        assert plain.masks is None and np.array_equal(plain.xyxy, found.xyxy)
        assert_as_expected(found, detector.labels, [one for one in records if one["label"] == "person"], 2)


@pytest.mark.parametrize(
    "settings", [{"fit": "pad"}, {"fit": "stretch"}, {"input_width": 480, "input_height": 640}]
)
def test_another_fit_or_size_gives_much_the_same_mask(settings, detector_of):
    found = detector_of(SEGMENT, **settings).detect(read_image(picture_path("bus")))
    best = expected_of(SEGMENT)["bus"][0]
    assert max(mask_iou(found, index, best) for index in range(len(found))) > 0.9


def test_tiles_give_each_person_one_whole_mask(detector_of):
    found = detector_of(SEGMENT, tiles="1x2", classes=["person"]).detect(read_image(picture_path("bus")))
    for record in expected_of(SEGMENT)["bus"]:
        if record["label"] == "person" and record["score"] > 0.8:
            overlaps = sorted(mask_iou(found, index, record) for index in range(len(found)))
            assert overlaps[-1] > 0.85 and overlaps[-2] < 0.1


def test_tiles_give_each_ship_once(detector_of):
    harbour = cv2.imread(str(picture_path(HARBOUR)))
    found = detector_of(ORIENTED, tiles="2x1", classes=["ship"]).detect(harbour)
    ships = [one for one in expected_of(ORIENTED)[HARBOUR] if one["label"] == "ship" and one["score"] > 0.8]
    counts = [np.count_nonzero(np.hypot(*(found.xywhr[:, :2] - one["xywhr"][:2]).T) < 6) for one in ships]
    assert len(ships) > 50 and set(counts) == {1}


@pytest.mark.parametrize(
    ("name", "line"),
    [
        (SEGMENT, "segment: masks from 32 prototypes of 160x160"),
        (POSE, "pose: 17 keypoints, with confidence"),
        (ORIENTED, "ProbIoU 0.45"),
    ],
)
def test_inspect_tells_the_task(name, line, folder, capsys):
    assert main(["inspect", str(model_path(name, folder))]) == 0
    assert line in capsys.readouterr().out
    assert main(["inspect", str(model_path(name, folder)), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["task"] in ("segment", "pose", "obb")


@pytest.mark.gpu
@pytest.mark.parametrize("name", [SEGMENT, POSE, ORIENTED])
def test_verify_passes_a_real_engine(name, folder, capsys):
    images = picture_path(HARBOUR if name == ORIENTED else "bus")
    status = main(["verify", str(images), "--model", str(model_path(name, folder)), "--backend", "tensorrt"])
    assert status == 0, capsys.readouterr().out


@pytest.mark.gpu
@pytest.mark.parametrize("name", [SEGMENT, "yolo26n-pose"])
def test_an_engine_in_ultralytics_file_gives_the_expected_results(name, folder):
    path = write_ultralytics_engine(onnx.load(model_path(name, folder)), folder / f"{name}.engine")
    with Detector(path, backend="tensorrt") as detector:
        found = detector.detect(read_image(picture_path("bus")))
        assert_as_expected(found, detector.labels, expected_of(name)["bus"], 2)


@pytest.mark.gpu
def test_fp16_moves_the_harbours_scores_no_more_than_in_the_stock_engine_of_the_export(folder):
    """One picture gives one draw of the rounding, so this takes copies that differ in a few lowest bits."""
    random, pictures = np.random.default_rng(0), [cv2.imread(str(picture_path(HARBOUR))) for _ in range(24)]
    for picture in pictures:
        picture.ravel()[random.integers(0, picture.size, 3000)] ^= 1
    records = sure_of(expected_of(ORIENTED)[HARBOUR])

    def scores(model, backend):
        with Detector(model, backend=backend, confidence_threshold=0.1) as detector:
            return np.array(
                [
                    [found.scores[corner_gaps(found.corners, record).argmin()] for record in records]
                    for found in detector.detect_batch(pictures)
                ]
            )

    source = model_path(ORIENTED, folder)
    export = convert_float_to_float16(onnx.load(source), op_block_list=[])
    reference = scores(source, "cpu")
    ours, stock = (
        np.sqrt(np.mean((scores(model, "tensorrt") - reference) ** 2))
        for model in (source, write_ultralytics_engine(export, folder / "stock.engine"))
    )
    assert ours < min(1.25 * stock, 0.01), (ours, stock)
