"""Streams from a real RTSP server, sent to it picture by picture."""

import subprocess
import time
from contextlib import closing, contextmanager
from itertools import count

import numpy as np
import pytest
from support.cameras import RtspCamera, Watcher, captures_of, number_of, numbered, until
from support.colour_model import paint, write_colour_model
from support.rtsp import TICKS, Numbering, RtspServer, packetised, publisher
from support.video import decoded_arrays, encode, moving_pictures

from yolo_trt_ros import Detector
from yolo_trt_ros.media.cameras.reader import CameraError
from yolo_trt_ros.media.drawing import to_picture

GOP = 5
codecs = pytest.mark.parametrize("codec", ["h264", "hevc"])


@pytest.fixture(autouse=True)
def never_skip_to_catch_up(monkeypatch):
    """On a busy host, NVDEC takes over half a second to open for a new size."""
    monkeypatch.setattr("yolo_trt_ros.media.cameras.stream_clock._MOST_LATE_NS", 60 * 10**9)


@contextmanager
def joined(folder, codec, pictures, transports=("tcp",), size=300, gpu_id=None):
    """Yields a watcher that has had all that was sent, and `send(index, keep)` for one of `pictures`."""
    packets, numbering = packetised([data for _, data in pictures], codec, size), Numbering()
    lead_in = packetised([data for _, data in encode([numbered(0, 256, 144)] * 2, codec)], codec, size)
    with (
        RtspServer(folder, rtspTransports=list(transports)).running() as server,
        publisher(server, codec=codec, udp="udp" in transports) as publish,
        Watcher(server.url, gpu_id=gpu_id) as watcher,
    ):
        started = time.monotonic()

        def send(each, ahead=0, keep=lambda packet: True):
            time.sleep(0.01)
            now = round((time.monotonic() - started) * TICKS)
            publish(list(filter(keep, numbering(each, now + ahead * TICKS // 50))))

        def has_joined():
            for each in lead_in:
                send(each)
            return watcher.rest()

        until(has_joined)
        # A picture of another size tells the last of the lead-in from what follows.
        send(packetised([encode([numbered(0, 256, 160)], codec)[0][1]], codec, size)[0])
        until(lambda: watcher.take(1)[0].image.height == 160)
        yield watcher, lambda index, **more: send(packets[index], pictures[index][0] - index, **more)


def coded(codec, pictures, slices=1, b_frames=0):
    return encode(pictures, codec, GOP, b_frames, params=f"slices={slices}:pools=1")


def assert_same(capture, array):
    assert np.abs(np.asarray(to_picture(capture.image))[..., ::-1].astype(int) - array).max() <= 3


@codecs
@pytest.mark.parametrize(("slices", "transport"), [(1, "tcp"), (4, "tcp"), (4, "udp")])
def test_each_frame_is_delivered_before_the_next_is_sent(tmp_path, codec, slices, transport):
    pictures = coded(codec, moving_pictures(15), slices)
    with joined(tmp_path, codec, pictures, [transport]) as (watcher, send):
        for index, array in enumerate(decoded_arrays(pictures, codec)):
            send(index)
            assert_same(*watcher.take(1), array)
    assert (watcher.bad, watcher.reader.lost) == ([], 0)
    assert watcher.reader.mode[::2] == ((320, 240), codec)


@codecs
def test_b_frames_come_in_the_order_of_showing(tmp_path, codec):
    pictures = coded(codec, moving_pictures(20), 2, b_frames=2)
    with joined(tmp_path, codec, pictures) as (watcher, send):
        for index in range(len(pictures)):
            send(index)
        for capture, array in zip(watcher.take(17), decoded_arrays(pictures, codec), strict=False):
            assert_same(capture, array)


@codecs
@pytest.mark.parametrize(
    ("transports", "b_frames", "size"),
    # MediaMTX packs large packets anew. It then leaves broken slices out, with no gap in its own numbers.
    [(["tcp"], 2, 300), (["udp"], 0, 300), (["tcp", "udp"], 0, 1460)],
    ids=["tcp", "udp", "repacked"],
)
def test_after_a_lost_packet_nothing_comes_until_a_key_frame(
    tmp_path, backend, codec, transports, b_frames, size
):
    noise = np.random.default_rng(0).integers(0, 40, (144, 256, 3), np.uint8)
    shown = [numbered(index, 256, 144) // 4 * 3 + np.roll(noise, index, 0) for index in range(70)]
    pictures, gpu_id = coded(codec, shown, 3, b_frames), None if backend == "cpu" else 0
    arrays, spoilt, captures = decoded_arrays(pictures, codec), set(), []
    # The first packet, the last, a middle one and all, of key frames and of others.
    losses = {10: "half", 17: "last", 25: "last", 32: "middle", 40: "middle", 47: "all", 53: "first"}
    with joined(tmp_path, codec, pictures, transports, size, gpu_id) as (watcher, send):
        for index, packets in enumerate(packetised([data for _, data in pictures], codec, size)):
            kind, places = losses.get(index), count()
            middle = len(packets) // 2
            lost = {
                "first": [0],
                "half": range(len(packets) // 2),
                "last": [len(packets) - 1],
                "middle": [middle],
                "all": range(999),
                None: [],
            }
            send(index, keep=lambda _, places=places, lost=lost[kind]: next(places) not in lost)
            if kind:
                spoilt |= {number for number, _ in pictures[index : index // GOP * GOP + GOP]}
        while not captures or number_of(captures[-1].image) < 60:
            captures += watcher.take(1)
    numbers = [number_of(each.image) for each in captures]
    assert numbers == sorted(set(range(61)) - spoilt)
    for number, capture in zip(numbers, captures, strict=True):
        assert_same(capture, arrays[number])
    assert watcher.reader.lost >= len(losses) - 1  # Behind a relay, only the decoder misses a whole picture.


@codecs
def test_frames_give_the_boxes_of_the_same_pictures_as_arrays(tmp_path, backend, codec):
    colours = ["red", "green", "blue"]
    shown = [
        paint({(index % 4, 1): colours[index % 3]}, 256, 144).repeat(5, 0).repeat(5, 1) for index in range(8)
    ]
    pictures = coded(codec, shown, 4)
    with (
        closing(Detector(write_colour_model(tmp_path / "colours.onnx"), backend=backend)) as detector,
        joined(tmp_path, codec, pictures, gpu_id=detector.gpu_id) as (watcher, send),
    ):
        for index, array in enumerate(decoded_arrays(pictures, codec)):
            send(index)
            found, expected = detector.detect(watcher.take(1)[0].image), detector.detect(array)
            assert len(expected)
            np.testing.assert_array_equal(found.class_indices, expected.class_indices)
            np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=1)
            np.testing.assert_allclose(found.scores, expected.scores, atol=0.02)
    assert watcher.reader.memory == ("pageable" if backend == "cpu" else "device")


def test_digest_login(tmp_path):
    users = [{"user": "robot", "pass": "a@b#c", "permissions": [{"action": "read"}, {"action": "publish"}]}]
    camera = RtspCamera(tmp_path, rtspAuthMethods=["digest"], authInternalUsers=users)
    camera.publish_url = f"rtsp://robot:a%40b%23c@{camera.address}/front"
    with camera.running():
        for url in (camera.publish_url, f"RTSP://robot:a@b%23c@{camera.address}/front"):
            with captures_of(url) as captures:
                assert number_of(next(captures).image) in camera.sent_at


def test_tls_needs_a_trusted_certificate(tmp_path, monkeypatch):
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout server.key -out server.crt -subj /CN=camera"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names], cwd=tmp_path, check=True, capture_output=True)
    camera = RtspCamera(tmp_path, rtspEncryption="strict")
    camera.publish_url, url = (each.replace("rtsp:", "rtsps:") for each in (camera.publish_url, camera.url))
    with camera.running():
        with captures_of(url) as captures, pytest.raises(CameraError, match=r"not trusted.*SSL_CERT_FILE"):
            next(captures)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "server.crt"))
        with captures_of(url) as captures:
            assert number_of(next(captures).image) in camera.sent_at


def test_another_codec_is_left_to_ffmpeg(tmp_path):
    with RtspCamera(tmp_path, codec="mpeg4").running() as camera, Watcher(camera.url) as watcher:
        assert set(np.diff([number_of(each.image) for each in watcher.take(5)])) == {1}
        assert watcher.reader.mode.format == "mpeg4"
