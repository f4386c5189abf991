"""A run's masks, against pycocotools' encoding."""

import numpy as np
import pytest

from yolo_trt_ros.core.masks import Masks
from yolo_trt_ros.evaluation.runs.encoded_masks import MaskEncoder

coco_masks = pytest.importorskip("pycocotools.mask")


def test_frames_of_any_size_are_encoded_as_pycocotools_does():
    random, encoder, frames = np.random.default_rng(0), MaskEncoder(), []
    for _ in range(150):
        count, height, width = random.integers((0, 1, 1), (6, 70, 70))
        dense = random.random((count, height, width)) < random.choice([0, 0.01, 0.5, 0.99, 1], (count, 1, 1))
        order = random.permutation(count)
        encoder.add(Masks.from_dense(dense)[order])
        frames += list(dense[order])
    encoded = encoder.finish()
    for row, mask in enumerate(frames):
        expected = coco_masks.encode(np.asfortranarray(mask, np.uint8))
        assert encoded.rles([row], mask.shape[::-1]) == [{**expected, "counts": expected["counts"].decode()}]


def test_they_are_painted_as_the_node_paints_them():
    random, encoder, frames, expected, done = np.random.default_rng(0), MaskEncoder(), [], [], 0
    for number in range(700):  # The last are so small that many are settled at once.
        count, height, width = random.integers((0, 1, 1), (6, 40, 40) if number < 300 else (3, 3, 3))
        dense = random.random((count, height, width)) < random.choice([0, 0.01, 0.5, 0.99, 1], (count, 1, 1))
        encoder.add(masks := Masks.from_dense(dense))
        rows = np.flatnonzero(random.random(count) < 0.8)
        frames.append((done + rows, height * width))
        expected.append(masks[rows].label_image())
        done += count
    encoded = encoder.finish()
    alone = (runs for frame in frames[:150] for runs in encoded.label_runs([frame]))
    for runs, image in zip([*encoded.label_runs(frames), *alone], expected + expected[:150], strict=True):
        runs.paint(out := np.ones_like(image))
        np.testing.assert_array_equal(out, image)


def test_their_size_follows_the_outlines_and_not_the_frame():
    encoder = MaskEncoder()
    for _ in range(10):
        encoder.add(Masks.from_crops([np.ones((300, 200), bool)] * 30, [(3000, 1800)] * 30, (3840, 2160)))
    assert encoder.finish().text.size < 300 * 500
