"""Streams from real servers on 127.0.0.1."""

import itertools
import time
import traceback
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
from support.cameras import (
    RtspCamera,
    Watcher,
    add_stream,
    captures_of,
    http_server,
    number_of,
    numbered,
    send_jpegs,
    write_video,
)
from support.rtsp import PASSWORD
from support.video import write_video_file

from yolo_trt_ros.media.cameras.reader import CameraError, Capture


def numbers(captures):
    return [number_of(each.image) for each in captures]


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_rtsp_is_picked_up_again_after_its_server_is_stopped_and_started(tmp_path, codec):
    camera = RtspCamera(tmp_path, codec=codec)
    with Watcher(camera.url) as watcher:
        problems, captures = [watcher.problem("Connection refused")], []
        for _ in range(2):
            with camera.running():
                captures += watcher.take(20)
                assert watcher.thread.problem is None
            problems.append(watcher.problem("Connection refused"))
            captures += watcher.rest()
    seen, times = numbers(captures), [each.time_ns for each in captures]
    assert seen == sorted(set(seen))
    assert set(seen) <= set(camera.sent_at)
    assert times == sorted(set(times))
    assert all(at / 1e9 > camera.sent_at[number] - 1e-3 for number, at in zip(seen, times, strict=True))
    assert watcher.thread.reconnects == 2
    assert all("rtsp://robot:***@127.0.0.1" in each and PASSWORD not in each for each in problems)


def test_a_stalled_stream_is_named_and_picked_up_again(tmp_path):
    with RtspCamera(tmp_path).running() as camera, Watcher(camera.url) as watcher:
        watcher.take(2)
        camera.paused = True
        watcher.problem("has stalled")
        last = max(camera.sent_at)
        watcher.rest()
        camera.paused = False
        assert numbers(watcher.take(3))[-1] > last


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [(PASSWORD, f"{PASSWORD}@x", "user and password"), ("front", "back", "400 Bad Request|404")],
)
def test_a_refusal_names_its_cause_and_never_the_password(tmp_path, old, new, cause):
    with RtspCamera(tmp_path).running() as camera, captures_of(camera.url.replace(old, new)) as captures:
        with pytest.raises(CameraError, match=cause) as raised:
            next(captures)
        assert PASSWORD not in "".join(traceback.format_exception(raised.value))


def test_a_reader_that_falls_behind_skips_to_the_present(tmp_path):
    with RtspCamera(tmp_path).running() as camera, captures_of(camera.url) as captures:
        before = number_of(next(captures).image)
        time.sleep(2)
        after = next(each for each in captures if isinstance(each, Capture))
        assert number_of(after.image) > before + 30


def test_mjpeg_over_http_gives_each_jpeg_undecoded():
    with (
        http_server(lambda request: send_jpegs(request, map(numbered, itertools.count()))) as url,
        Watcher(url) as watcher,
    ):
        captures = watcher.take(10)
    assert all(isinstance(each.image, bytes) for each in captures)
    assert set(np.diff(numbers(captures))) == {1}


@pytest.mark.parametrize("form", ["mpegts", "flv", "h264"])
def test_live_h264_over_http_gives_every_frame_in_order(form):
    def answer(request):
        request.send_response(200)
        request.end_headers()
        sink, options = SimpleNamespace(write=request.wfile.write), {"flush_packets": "1"}
        with av.open(sink, "w", form, container_options=options) as container:
            stream = add_stream(container, "libx264", "yuv420p", (64, 128), 100, tune="zerolatency", g="5")
            for number in itertools.count():
                container.mux(stream.encode(av.VideoFrame.from_ndarray(numbered(number), "bgr24")))
                time.sleep(0.01)

    with http_server(answer) as url, Watcher(url) as watcher:
        assert set(np.diff(numbers(watcher.take(10)))) == {1}


def serve_file(path):
    def answer(request):
        request.send_response(200)
        request.send_header("Content-Length", path.stat().st_size)
        request.end_headers()
        request.wfile.write(path.read_bytes())

    return http_server(answer)


@pytest.mark.parametrize("name", ["clip.mkv", "clip.h264"])
def test_a_recording_over_http_is_played_once_at_its_pace(tmp_path, name):
    path = Path(write_video(tmp_path / name, [numbered(index) for index in range(8)], rate=50))
    with serve_file(path) as url, Watcher(f"{url}/{name}") as watcher:
        captures = watcher.take(8)
        watcher.problem("has ended")
    assert numbers(captures) == list(range(8))
    assert np.median(np.diff([each.time_ns for each in captures])) == 20_000_000


@pytest.mark.parametrize("name", ["phone.mov", "phone.mkv"])
def test_a_phones_video_over_http_is_turned_upright(tmp_path, name):
    pictures = [np.rot90(numbered(index), -1).copy() for index in range(8)]
    path = write_video_file(tmp_path / name, pictures, rate=100, rotation=90)
    with serve_file(path) as url, captures_of(f"{url}/{name}") as captures:
        assert numbers(captures) == list(range(8))


def test_a_server_cannot_send_ffmpeg_to_a_file(tmp_path):
    private = write_video(tmp_path / "private.ts", [numbered(index) for index in range(8)])
    playlist = tmp_path / "list.m3u8"
    playlist.write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nfile://{private}\n#EXT-X-ENDLIST\n")
    with serve_file(playlist) as url, captures_of(f"{url}/list.m3u8") as captures, pytest.raises(CameraError):
        next(captures)
