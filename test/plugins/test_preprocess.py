import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.frames import random_frame

from yolo_trt_ros.backends.gpu.upload_plan import batch_of_views, plan_frame
from yolo_trt_ros.core.frame import ENCODINGS, Crop, Frame, View
from yolo_trt_ros.core.model import InputRecipe
from yolo_trt_ros.media.drawing import to_picture
from yolo_trt_ros.plugins.preprocess import place, preprocess, to_source

QUICK = settings(max_examples=60, deadline=None, derandomize=True, database=None)
SIDES = st.integers(1, 150)

# OpenCV names a Bayer pattern by its second row.
TO_RGB = {
    "rgb": None,
    "bgr": cv2.COLOR_BGR2RGB,
    "rgba": cv2.COLOR_RGBA2RGB,
    "bgra": cv2.COLOR_BGRA2RGB,
    "mono": cv2.COLOR_GRAY2RGB,
    "bayer_rggb": cv2.COLOR_BayerBG2RGB,
    "bayer_bggr": cv2.COLOR_BayerRG2RGB,
    "bayer_gbrg": cv2.COLOR_BayerGR2RGB,
    "bayer_grbg": cv2.COLOR_BayerGB2RGB,
}
CONVERSIONS = {f"{name}{bits}": code for name, code in TO_RGB.items() for bits in (8, 16)} | {
    "8uc1": cv2.COLOR_GRAY2RGB,
    "8uc3": cv2.COLOR_BGR2RGB,
    "8uc4": cv2.COLOR_BGRA2RGB,
    "16uc3": cv2.COLOR_BGR2RGB,
    "16uc4": cv2.COLOR_BGRA2RGB,
    "uyvy": cv2.COLOR_YUV2RGB_UYVY,
    "yuv422": cv2.COLOR_YUV2RGB_UYVY,
    "yuyv": cv2.COLOR_YUV2RGB_YUY2,
    "yuv422_yuy2": cv2.COLOR_YUV2RGB_YUY2,
    "nv12": cv2.COLOR_YUV2RGB_NV12,
    "nv21": cv2.COLOR_YUV2RGB_NV21,
}


@pytest.mark.parametrize("big_endian", [False, True])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_gives_opencvs_colours(encoding, big_endian):
    frame = random_frame(np.random.default_rng(0), encoding, 22, 14, padding=3, big_endian=big_endian)
    size = frame.encoding.sample_bytes
    samples = frame.rows[:, :-3].copy().view(f"{'>' if big_endian else '<'}u{size}").astype(f"u{size}")
    samples = samples.reshape(len(samples), 22, -1)
    code = CONVERSIONS[encoding]
    expected = (samples if code is None else cv2.cvtColor(samples, code)) / (257 if size == 2 else 1)
    np.testing.assert_allclose(np.asarray(to_picture(frame)), expected, atol=1)


@QUICK
@given(SIDES, SIDES, SIDES, SIDES, st.sampled_from(["letterbox", "pad", "stretch"]))
def test_fitting_is_opencvs_resize(width, height, input_width, input_height, fit):
    image = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    gain = min(input_width / width, input_height / height)
    size = {
        "letterbox": (round(width * gain), round(height * gain)),
        "pad": (round(width * gain), round(height * gain)),
        "stretch": (input_width, input_height),
    }[fit]
    resized = cv2.resize(image, np.maximum(size, 1))
    spare = np.array([input_height, input_width]) - resized.shape[:2]
    before = [round(side / 2 - 0.1) if fit == "letterbox" else 0 for side in spare]
    expected = np.pad(resized, [*zip(before, spare - before, strict=True), (0, 0)], constant_values=114)
    recipe = InputRecipe(input_width, input_height, "bgr", scale=(1, 1, 1), fit=fit)
    found = preprocess(View.whole(Frame.from_array(image)), recipe)
    np.testing.assert_allclose(found.transpose(1, 2, 0), expected, atol=1)


def test_mean_and_scale_follow_the_models_channel_order():
    frame = Frame.from_array(np.full((2, 2, 3), (10, 20, 30), np.uint8))
    found = preprocess(View.whole(frame), InputRecipe(2, 2, "rgb", (1, 2, 3), (1, 2, 4)))
    assert found[:, 0, 0].tolist() == [29, 36, 28]


def test_boxes_go_back_to_the_frame_and_are_clipped_to_the_crop():
    crop, recipe = Crop(100, 10, 200, 100), InputRecipe(100, 100)
    assert place(crop, recipe)[:4] == (0, 25, 100, 50)
    boxes = np.array([[10, 30, 20, 40], [-5, 0, 120, 99]], np.float32)
    assert to_source(boxes, crop, recipe).tolist() == [[120, 20, 140, 40], [100, 10, 300, 110]]


@QUICK
@given(st.sampled_from(sorted(ENCODINGS)), st.integers(2, 200), st.integers(1, 40), st.integers(0, 3))
def test_rows_that_are_not_uploaded_are_never_read(encoding, half_height, input_side, top):
    frame = random_frame(np.random.default_rng(1), encoding, 8, 2 * half_height)
    view, recipe = View(frame, Crop(0, top, 8, frame.height - top)), InputRecipe(input_side, input_side)
    expected = preprocess(view, recipe)
    plan = plan_frame(batch_of_views([view], 0)[1][0], recipe)
    frame.rows[:] = frame.rows[plan.rows][plan.row_map]
    np.testing.assert_array_equal(preprocess(view, recipe), expected)


def test_a_third_of_1080p_is_uploaded():
    view = View.whole(Frame.from_array(np.zeros((1080, 1920, 3), np.uint8)))
    assert len(plan_frame(batch_of_views([view], 0)[1][0], InputRecipe(640, 640)).rows) == 360
