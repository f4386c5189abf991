"""Frames in pinned and device memory give the boxes of the same pictures as plain arrays."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from support.colour_model import paint, write_colour_model
from support.data import data_path

from yolo_trt_ros import Detector, Frame
from yolo_trt_ros.util.cuda.driver import Context
from yolo_trt_ros.util.cuda.memory import BlockPool, DeviceRows, allocate_on_device, is_pinned
from yolo_trt_ros.util.errors import FrameError

pytestmark = pytest.mark.gpu

PICTURES = [paint({(index % 4, 1): ("red", "green", "blue")[index % 3]}, 1280, 720) for index in range(7)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_colour_model(tmp_path_factory.mktemp("model") / "colours.onnx")


@pytest.fixture(scope="module", params=[1, 3])
def detector(model, request):
    with Detector(model, backend="tensorrt", max_batch=request.param) as detector:
        yield detector


@pytest.fixture(params=["torch", "cupy"])
def to_gpu(request):
    library = pytest.importorskip(request.param)
    return library.asarray if request.param == "cupy" else lambda array: library.tensor(array, device="cuda")


def summary(results):
    return [(found.class_indices.tolist(), found.xyxy.tolist()) for found in results]


@pytest.fixture
def expected(detector):
    results = detector.detect_batch(PICTURES)
    assert [len(found) for found in results] == [1] * len(PICTURES)
    return summary(results)


def as_jpeg(picture):
    Image.fromarray(picture[..., ::-1]).save(file := io.BytesIO(), "JPEG", quality=95)
    return file.getvalue()


def refilled(buffer, convert=np.asarray):
    for picture in PICTURES:
        buffer[:] = convert(picture)
        yield buffer


def test_a_pinned_array_may_be_refilled(detector, expected):
    buffer = detector.pinned_array(PICTURES[0].shape)
    assert is_pinned(Frame.from_array(buffer[10:]).memory) and not is_pinned(buffer.copy())
    assert summary(map(detector.detect, refilled(buffer))) == expected
    assert summary(detector.detect_stream(refilled(buffer))) == expected


@pytest.mark.parametrize("part", [np.s_[100:], np.s_[:, 300:1101], np.s_[::-1], np.s_[..., ::-1]])
def test_a_part_of_a_pinned_array_gives_the_boxes_of_its_copy(detector, part):
    buffer = detector.pinned_array(PICTURES[0].shape)
    buffer[:] = PICTURES[1]
    assert summary([detector.detect(buffer[part])]) == summary(detector.detect_batch([PICTURES[1][part]]))


def test_a_device_array_may_be_refilled(detector, expected, to_gpu):
    buffer = to_gpu(PICTURES[0])
    assert summary(map(detector.detect, refilled(buffer, to_gpu))) == expected
    assert summary(detector.detect_stream(refilled(buffer, to_gpu))) == expected
    assert summary(detector.detect_batch([to_gpu(picture) for picture in PICTURES])) == expected


def test_a_crop_of_a_device_array_is_read_with_its_pitch(detector, to_gpu):
    crop = np.s_[100:, 300:1101]
    frame = Frame.from_array(to_gpu(PICTURES[1])[crop])
    assert summary([detector.detect(frame)]) == summary([detector.detect(PICTURES[1][crop])])
    assert summary([detector.detect(frame)]) == summary([detector.detect(to_gpu(PICTURES[1])[crop])])
    np.testing.assert_array_equal(frame.rows[:, : 3 * frame.width].reshape(620, -1, 3), PICTURES[1][crop])


def test_other_device_arrays_are_refused_with_the_cause(detector, to_gpu):
    with pytest.raises(FrameError, match="side by side"):
        detector.detect(to_gpu(PICTURES[0])[:, ::2])
    with pytest.raises(FrameError, match=r"not float32 \[720, 1280, 3\]"):
        detector.detect(to_gpu(np.float32(PICTURES[0])))


@pytest.mark.parametrize("own_stream", [False, True])
def test_work_that_is_still_queued_on_a_tensor_comes_first(detector, expected, own_stream):
    torch = pytest.importorskip("torch")
    pictures = [torch.tensor(picture, device="cuda") for picture in PICTURES]
    buffer, ballast = torch.zeros_like(pictures[0]), torch.ones((4096, 4096), device="cuda")
    torch.cuda.synchronize()
    results = []
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        for picture in pictures:
            for _ in range(5):
                ballast @ ballast
            results.append(detector.detect(buffer.copy_(picture)))
    assert summary(results) == expected


def test_a_frame_alone_in_a_batch_and_in_a_stream_gives_the_same_boxes_in_any_order(detector, expected):
    """Only the first is read where it was copied to."""
    ways = [
        lambda: map(detector.detect, PICTURES),
        lambda: detector.detect_batch(PICTURES),
        lambda: detector.detect_stream(iter(PICTURES)),
    ]
    for way in np.random.default_rng(0).integers(0, len(ways), 12):
        assert summary(ways[way]()) == expected


def test_a_jpeg_that_is_not_waited_for_is_whole_for_every_reader(detector):
    jpegs = [as_jpeg(picture.repeat(3, axis=0).repeat(3, axis=1)) for picture in PICTURES]
    waited = [detector.decode(jpeg) for jpeg in jpegs]
    if not isinstance(waited[0].memory, DeviceRows):
        pytest.skip("this GPU has no JPEG decoder")
    expected = summary(detector.detect_batch(waited))
    assert len({str(boxes) for boxes in expected}) == len(jpegs)
    assert summary(map(detector.detect, jpegs)) == expected
    assert summary(detector.detect_batch(jpegs)) == summary(detector.detect_stream(iter(jpegs))) == expected
    for dropped, jpeg, frame in zip(np.roll(range(len(jpegs)), 1), jpegs, waited, strict=True):
        detector.decode_as_stored(jpegs[dropped], wait=False)  # Its memory must not be lent again yet.
        assert np.array_equal(detector.decode_as_stored(jpeg, wait=False).rows, frame.rows)


def test_jpegs_may_flow_while_another_detector_captures_its_graphs(detector, caplog):
    """A JPEG is ordered through CUDA's default stream, whose use would spoil a blocking stream's capture."""
    jpegs, other = [as_jpeg(picture) for picture in PICTURES], data_path("onnx/yolov8n.onnx")
    caplog.set_level("INFO", "yolo_trt_ros")
    expected, rounds = summary(map(detector.detect, jpegs)), 0
    with ThreadPoolExecutor(1) as pool:
        opening = pool.submit(Detector, other, backend="tensorrt", max_batch=2)
        while not opening.done():
            assert summary(map(detector.detect, jpegs)) == expected
            rounds += 1
    with opening.result() as opened:
        assert rounds and len(opened.detect(data_path("images/zidane.jpg").read_bytes())) >= 2
    assert "cannot be captured" not in caplog.text


def test_frames_outlive_their_detector_and_suit_the_cpu(model):
    with Detector(model, backend="tensorrt") as detector:
        frames = [detector.decode(as_jpeg(PICTURES[0])), detector.pinned_array(PICTURES[0].shape)]
        on_gpu = detector.detect(frames[0])
    frames[1][:] = PICTURES[0]
    with Detector(model, backend="cpu") as detector:
        for found in detector.detect_batch(frames):
            np.testing.assert_allclose(found.xyxy, on_gpu.xyxy, atol=0.5)
            assert found.class_indices.tolist() == on_gpu.class_indices.tolist() != []
    if not isinstance(frames[0].memory, DeviceRows):
        pytest.skip("this GPU has no JPEG decoder, so only pinned memory was tried")


def test_a_pool_lends_a_block_again_only_once_it_is_dropped_and_keeps_its_limit():
    pool = BlockPool(Context(0), allocate_on_device, limit=2 << 20)
    first, second = pool.take(1 << 20), pool.take(1 << 20)
    assert first.address != second.address and pool.take(1) is None
    address = first.address
    del first
    assert pool.take(1000).address == address
    del second
    assert pool.take(2 << 20).size == 2 << 20
