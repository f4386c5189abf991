"""The cut of a YOLO's decode, as TensorFlow's converter writes it."""

import numpy as np
import pytest
from support.exports import corners
from support.tflite_models import LiteNet, interpreter

from yolo_trt_ros import formats
from yolo_trt_ros.core.settings import Settings
from yolo_trt_ros.detector import Detector

SIDE, STRIDES, BINS, CLASSES, CELLS = 64, (8, 16, 32), 4, 3, 84
IMAGE = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8)
PIXELS = IMAGE[..., ::-1] / np.float32(255)
# TensorRT-RTX 1.4 multiplies in TF32 even where that is switched off, which keeps as many bits as FP16.
TF32_PIXELS, TF32_SCORE = 0.2, 0.002


def yolov8(unit, offset=0.5):
    """Its output is [1, cells, 4 + classes], with boxes in `unit` pixels."""
    net = LiteNet(SIDE, SIDE)

    def branch(channels):
        levels = [net.convolution(0, 3, channels, (step, step), step) for step in STRIDES]
        counts = [(SIDE // step) ** 2 for step in STRIDES]
        return net.concatenate([net.reshape(x, n, channels) for x, n in zip(levels, counts, strict=True)], 1)

    def times(x, factors):
        return net.add("MUL", [x, net.constant(factors)], "MulOptions")

    cells = [(x, y, step) for step in STRIDES for y, x in np.ndindex(SIDE // step, SIDE // step)]
    points, strides = np.hsplit(np.array(cells, float), [2])
    shares = net.add("SOFTMAX", [net.reshape(branch(4 * BINS), CELLS, 4, BINS)], "SoftmaxOptions", Beta=1.0)
    weights = net.constant([[[range(BINS)]]]), net.constant([0])
    means = net.add("CONV_2D", [shares, *weights], "Conv2DOptions", StrideH=1, StrideW=1)
    distances = net.reshape(means, CELLS, 4)
    size = net.constant([1, CELLS, 2], "int32")
    before, after = (
        net.add("SLICE", [distances, net.constant([0, 0, at], "int32"), size], shape=(1, CELLS, 2))
        for at in (0, 2)
    )
    shifts = times(net.add("SUB", [after, before], "SubOptions"), [0.5])
    centres = net.add("ADD", [shifts, net.constant(points + offset)], "AddOptions")
    boxes = times(
        net.concatenate([centres, net.add("ADD", [before, after], "AddOptions")], 2), strides / unit
    )
    net.concatenate([boxes, net.add("LOGISTIC", [branch(CLASSES)])], 2)
    return net


def in_8_bits(net):
    floats = interpreter(net.to_bytes(), PIXELS)
    for index, tensor in enumerate(net.tensors):
        if index and tensor.dtype == "float32" and floats.get_tensor(index).any():
            tensor.quantise_range("int8", floats.get_tensor(index))
    net.tensors[0].quantise("int8", 1 / 255, -128)
    net.has_older_codes = False  # As LiteRT's quantiser leaves it.
    return net


@pytest.mark.parametrize("unit", [1, SIDE])
@pytest.mark.parametrize(
    ("store", "pixels", "score"),
    [(lambda net: net, 0.01, 1e-4), (LiteNet.with_float16_weights, 0.2, 0.002), (in_8_bits, 1.5, 0.03)],
    ids=["float32", "float16", "int8"],
)
def test_it_is_cut_and_gives_the_float_boxes(unit, store, pixels, score, backend, tmp_path):
    net = yolov8(unit)
    [table] = interpreter(net.to_bytes(), PIXELS).get_tensor(len(net.tensors) - 1)
    settings = {"confidence_threshold": 0, "nms_threshold": 1, "precision": "fp32"}
    with Detector(store(net).save(tmp_path), backend=backend, **settings) as detector:
        assert detector.spec.head.bins == BINS
        found = detector.detect(IMAGE)
    if backend != "cpu":
        pixels, score = max(pixels, TF32_PIXELS), max(score, TF32_SCORE)
    gaps = np.abs(found.xyxy[:, None] - (corners(table) * unit).clip(0, SIDE)).max(axis=2)
    alike = (gaps < pixels) & (np.abs(found.scores[:, None] - table[:, 4:].max(axis=1)) < score)
    assert len(found) == CELLS and alike.any(axis=0).all()


def test_an_end_to_end_file_ranks_every_class_without_nms(backend, tmp_path):
    net = yolov8(1)
    table = len(net.tensors) - 1
    scores = interpreter(net.to_bytes(), PIXELS).get_tensor(table)[0, :, 4:]
    best = net.add("TOPK_V2", [table, net.constant(1, "int32")], outputs=2)
    net.tensors[net.add("LESS", [best, best])].dtype = "bool"
    with Detector(
        net.save(tmp_path), backend=backend, confidence_threshold=0.6, precision="fp32"
    ) as detector:
        found = detector.detect(IMAGE)
    tolerance = 1e-4 if backend == "cpu" else TF32_SCORE
    np.testing.assert_allclose(np.sort(found.scores), np.sort(scores[scores > 0.6]), atol=tolerance)


def test_rounding_does_not_excuse_another_grid(tmp_path):
    path = in_8_bits(yolov8(SIDE, offset=0)).save(tmp_path)
    assert len(formats.load(Settings(model=path, family="yolov8")).spec.head.tensors) == 1


def test_a_cut_file_takes_another_size(tmp_path):
    settings = Settings(model=yolov8(SIDE).save(tmp_path), input_width=128, input_height=32)
    assert formats.load(settings).spec.head.candidate_count == 4 * 16 + 2 * 8 + 4
