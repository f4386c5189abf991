"""Cameras for tests: video files, and RTSP and HTTP servers on 127.0.0.1. Each picture shows its number."""

import itertools
import os
import queue
import threading
import time
from contextlib import closing, contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import pytest
import simplejpeg

from support.rtsp import RtspServer
from yolo_trt_ros.media.cameras.address import CameraAddress
from yolo_trt_ros.media.cameras.capture_thread import CaptureThread, make_reader
from yolo_trt_ros.media.cameras.reader import Capture
from yolo_trt_ros.media.drawing import to_picture
from yolo_trt_ros.media.images import decode_image

PATIENCE = float(os.environ.get("YOLO_TRT_TEST_PATIENCE", 120))
_BITS = 16


def numbered(number, width=128, height=64):
    """A BGR picture whose bars are the bits of a number."""
    bits = (number >> np.arange(_BITS) & 1).astype(np.uint8)
    return np.ascontiguousarray(
        np.broadcast_to(np.repeat(255 * bits, width // _BITS)[:, None], (height, width, 3))
    )


def number_of(image):
    frame = decode_image(image) if isinstance(image, bytes) else image
    bars = np.asarray(to_picture(frame))[frame.height // 2, :, 1].reshape(_BITS, -1).mean(1)
    return int(((bars > 128) << np.arange(_BITS)).sum())


def add_stream(container, codec, pixels, shape, rate, **options):
    height, width = shape[:2]
    return container.add_stream(codec, rate, options, width=width, height=height, pix_fmt=pixels)


def write_video(path, pictures, codec="libx264", pixels="yuv420p", rate=30, **options):
    with av.open(str(path), "w") as container:
        stream = add_stream(container, codec, pixels, pictures[0].shape, rate, **options)
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "bgr24")))
        container.mux(stream.encode(None))
    return str(path)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)
    return result


class Watcher:
    """Runs a camera as the node does, and keeps all that it delivers."""

    def __init__(self, text, mode="", **details):
        self.reader = make_reader(CameraAddress.parse(text, mode), **details)
        self.bad, self._captures = [], queue.SimpleQueue()
        self.thread = CaptureThread(self.reader, self._keep, self._captures.put)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.thread.close()

    def take(self, count):
        captures = []
        while len(captures) < count:
            try:
                captures.append(self._captures.get(timeout=PATIENCE))
            except queue.Empty:
                pytest.fail(f"no frame came: {self.thread.problem}")
            if isinstance(captures[-1], Exception):
                raise captures[-1]
        return captures

    def rest(self):
        return self.take(self._captures.qsize())

    def problem(self, text):
        """Waits for a problem that holds the text, and returns it."""
        with suppress(AssertionError):
            return until(lambda: text in (problem := self.thread.problem or "") and problem)
        pytest.fail(f"the problem is {self.thread.problem!r}, without {text!r}")

    def _keep(self, capture):
        (self._captures.put if isinstance(capture, Capture) else self.bad.append)(capture)


def captures_of(text, mode="", **details):
    return closing(make_reader(CameraAddress.parse(text, mode), **details).captures())


def require_gstreamer():
    pytest.importorskip("gi", reason="needs GStreamer and PyGObject")


class RtspCamera(RtspServer):
    """A real RTSP server, and a thread that sends it video through FFmpeg."""

    def __init__(self, folder, picture=numbered, codec="libx264", rate=30, **settings):
        super().__init__(folder, **settings)
        self.publish_url = f"rtsp://{self.address}/front"
        self.sent_at, self.paused = {}, False
        self._picture, self._codec, self._rate, self._numbers = picture, codec, rate, itertools.count()

    @contextmanager
    def running(self):
        stop = threading.Event()
        sender = threading.Thread(target=self._send, args=[stop])
        try:
            with super().running():
                before = len(self.sent_at)
                sender.start()
                until(lambda: len(self.sent_at) > before + 1)
                yield self
        finally:
            stop.set()
            if sender.ident:
                sender.join()

    def _send(self, stop):
        url, options = self.publish_url, {"rtsp_transport": "tcp", "tls_verify": "0"}
        encoding = {"g": "5"} | (
            {"preset": "ultrafast", "tune": "zerolatency"} if "x26" in self._codec else {}
        )
        encoding |= {"x265-params": "log-level=none"} if self._codec == "libx265" else {}
        with suppress(av.FFmpegError), av.open(url, "w", "rtsp", container_options=options) as container:
            stream = add_stream(
                container, self._codec, "yuv420p", self._picture(0).shape, self._rate, **encoding
            )
            started, tick = time.monotonic(), -1
            while not stop.is_set():
                tick = max(tick + 1, int((time.monotonic() - started) * self._rate))
                due = started + tick / self._rate
                stop.wait(due - time.monotonic())
                if not self.paused:
                    number = next(self._numbers)
                    picture = av.VideoFrame.from_ndarray(self._picture(number), "bgr24")
                    picture.pts, picture.time_base = tick, Fraction(1, self._rate)
                    self.sent_at[number] = due
                    container.mux_one(*stream.encode(picture))


@contextmanager
def http_server(answer):
    """Yields the URL of a server that calls `answer(request)` for each GET."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(ConnectionError):
                answer(self)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def send_jpegs(request, pictures, rate=30):
    """Answers as an MJPEG camera does."""
    request.send_response(200)
    request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
    request.end_headers()
    for picture in pictures:
        data = picture if isinstance(picture, bytes) else simplejpeg.encode_jpeg(picture, 90, "BGR")
        head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(data)}\r\n\r\n"
        request.wfile.write(head.encode() + data + b"\r\n")
        time.sleep(1 / rate)
