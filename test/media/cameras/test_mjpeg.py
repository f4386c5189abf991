"""MJPEG as cameras and small web servers send it."""

import queue
import random

import pytest
import simplejpeg
from support.cameras import Watcher, http_server, numbered

from yolo_trt_ros.media.cameras import mjpeg
from yolo_trt_ros.media.cameras.mjpeg import is_mjpeg, jpegs
from yolo_trt_ros.media.cameras.reader import Capture

FORMS = {
    "length": lambda data: (
        b"--f\r\nContent-Length: %d\r\nContent-Type: image/jpeg\r\n\r\n%b\r\n" % (len(data), data)
    ),
    "no length": lambda data: b"--f\r\nContent-Type: image/jpeg\r\n\r\n%b\r\n" % data,
    "loose": lambda data: b"\n--f\ncontent-type:image/jpeg\ncontent-length:%d\n\n%b" % (len(data), data),
    "bare": lambda data: data,
}
forms = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def jpeg(number):
    """Every other one has a thumbnail."""
    data, small = (simplejpeg.encode_jpeg(numbered(number, width)) for width in (128, 16))
    thumbnail = b"\xff\xe1" + (len(small) + 2).to_bytes(2, "big") + small
    return data[:2] + thumbnail * (number % 2) + data[2:]


def images(chunks):
    return [each.image if isinstance(each, Capture) else str(each) for each in jpegs(chunks)]


@forms
def test_each_jpeg_is_delivered_before_the_next_is_sent(form):
    parts = queue.SimpleQueue()

    def answer(request):
        request.send_response(200)
        request.end_headers()
        while part := parts.get():
            request.wfile.write(part)

    with http_server(answer) as url, Watcher(url) as watcher:
        try:
            for number in range(5):
                parts.put(form(jpeg(number)))
                assert watcher.take(1)[0].image == jpeg(number)
        finally:
            parts.put(None)
    assert str(watcher.reader.mode) == "128x64 mjpeg"


@forms
@pytest.mark.parametrize("most", [1, 7, 5000])
def test_it_does_not_matter_where_the_stream_is_cut(form, most):
    chance, sent, chunks = random.Random(most), [jpeg(number) for number in range(6)], []
    stream = b"".join(map(form, sent))
    assert {is_mjpeg(stream[:size]) for size in range(100)} == {None, True}
    while stream:
        size = chance.randint(1, most)
        chunks, stream = [*chunks, stream[:size]], stream[size:]
    assert images(chunks) == sent


def test_a_jpeg_that_is_cut_short_or_too_large_costs_only_itself(monkeypatch):
    monkeypatch.setattr(mjpeg, "MAX_JPEG_BYTES", 5000)
    parts = [jpeg(0)[:-20], jpeg(1), jpeg(2)[:-2] + bytes(5000), jpeg(3)]
    first, second, third, fourth = images(map(FORMS["no length"], parts))
    assert "cut short" in first
    assert "larger" in third
    assert [second, fourth] == parts[1::2]
