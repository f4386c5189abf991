import numpy as np
import pytest
from pycocotools import mask as coco

from yolo_trt_ros import Detections, Masks

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")


def random_masks(seed):
    """Blobs and noise in a small frame, with an empty mask, a full one, and ones that touch each border."""
    random = np.random.default_rng(seed)
    height, width = random.integers(1, 90, 2)
    dense = np.zeros((8, height, width), bool)
    for mask in dense[:5]:
        (y0, y1), (x0, x1) = (np.sort(random.integers(0, side + 1, 2)) for side in (height, width))
        mask[y0:y1, x0:x1] = random.random((y1 - y0, x1 - x0)) < random.choice([0.1, 0.9, 1])
    dense[6], dense[7] = True, random.random((height, width)) < 0.7
    return dense


def coco_rle(mask):
    encoded = coco.encode(np.asfortranarray(mask, np.uint8))
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}


@pytest.mark.parametrize("seed", range(20))
def test_every_form_holds_the_same_pixels(seed):
    dense = random_masks(seed)
    masks = Masks.from_dense(dense)
    assert np.array_equal(np.asarray(masks), dense) and np.array_equal(list(masks), dense)
    assert masks.areas().tolist() == dense.sum(axis=(1, 2)).tolist()
    assert all(np.array_equal(masks.crop(i), dense[i][masks.window(i)]) for i in range(8))
    encoded = [masks.rle(index) for index in range(8)]
    assert encoded == masks.rles() == list(map(coco_rle, dense)) and masks[:0].rles() == []
    assert np.array_equal(Masks.from_rle(encoded, masks.size_wh).dense(), dense)

    labels = masks.label_image()
    assert labels.dtype == np.uint16 and np.array_equal(labels, dense.argmax(axis=0) + 1)
    assert np.array_equal(Masks.from_label_image(labels, 8).label_image(np.ones_like(labels)), labels)
    assert np.array_equal(masks.unions([[1], [0, 2, 5]]).dense(), [dense[1], dense[0] | dense[2] | dense[5]])


def test_uncompressed_counts_are_read():
    assert Masks.from_rle([{"counts": [3, 2, 1]}], (3, 2))[0].tolist() == [[0, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize("counts", [[3, 2], [3, 10**15], [7, -1], "", "3i"])
def test_counts_that_do_not_fill_the_frame_are_refused(counts):
    with pytest.raises(ValueError, match="run lengths"):
        Masks.from_rle([{"counts": counts}], (3, 2))


def test_detections_select_and_join_their_masks():
    dense = random_masks(0)
    found = Detections(np.zeros((8, 4)), np.arange(8), np.zeros(8), masks=Masks.from_dense(dense))
    joined = Detections.concatenate([found[6], found[:0], found[found.scores < 3][::-1]])
    assert np.array_equal(joined.masks.dense(), dense[[6, 2, 1, 0]])
    assert not found[:0].masks.label_image().any()
    with pytest.raises(ValueError, match="different sizes"):
        Masks.concatenate([found.masks, Masks.from_dense(np.ones((1, 99, 99)))])


def test_300_masks_of_a_4k_frame_take_less_than_one_frame():
    crops = [np.ones((200, 150), bool)] * 300
    masks = Masks.from_crops(crops, [(12 * n, 6 * n) for n in range(300)], (3840, 2160))
    assert masks.bits.nbytes < 3840 * 2160 / 6
    assert masks.rle(299) == coco_rle(masks[299])
