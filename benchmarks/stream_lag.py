"""Measures how late an RTSP stream's frames and stamps are, with our receiver and with FFmpeg's.

python benchmarks/stream_lag.py

mediamtx: pictures that were encoded beforehand are sent to MediaMTX, and their sending counts as the capture.
gstreamer: gst-rtsp-server stands in for a camera that takes 80 ms to encode, and whose RTCP reports follow
its capture clock. It needs apt's gir1.2-gst-rtsp-server-1.0 and gstreamer1.0-plugins-good.
The lag runs from the capture to the decoded frame, in software.
"""

import argparse
import tempfile
import threading
import time
import traceback
from contextlib import closing, contextmanager
from itertools import count, islice
from pathlib import Path

import node_rig as rig
import numpy as np
from rtsp_cameras import RtspServer, cameras

from yolo_trt_ros.media.cameras.address import CameraAddress
from yolo_trt_ros.media.cameras.network_stream import StreamReader
from yolo_trt_ros.media.cameras.reader import Capture
from yolo_trt_ros.media.cameras.rtsp.reader import RtspReader

# isort: split
from support.cameras import number_of, numbered
from support.video import encode

RATE, CLIP_FRAMES, ENCODING_SECONDS = 30, 30, 0.08


@contextmanager
def mediamtx(pictures, codec):
    """Yields a URL, and a function for the capture time of the first picture."""
    with (
        tempfile.TemporaryDirectory() as folder,
        RtspServer(Path(folder)).running() as server,
        cameras(server, pictures, RATE, codec) as start,
    ):
        yield server.url, lambda: start


@contextmanager
def gstreamer(pictures, codec):
    import gi

    gi.require_versions({"Gst": "1.0", "GstRtspServer": "1.0"})
    from gi.repository import GLib, Gst, GstRtspServer

    Gst.init(None)
    name, starts, stop, loop = codec.replace("hevc", "h265"), [], threading.Event(), GLib.MainLoop()

    def feed(source):
        while not source.get_clock():
            time.sleep(0.01)
        first = time.monotonic_ns()  # GStreamer's clock is the monotonic one.
        starts.append(first / 1e9)
        for index in count():
            captured = first + index * 10**9 // RATE
            if stop.wait(captured / 1e9 + ENCODING_SECONDS - time.monotonic()):
                return
            buffer = Gst.Buffer.new_wrapped(pictures[index % len(pictures)])
            buffer.pts = buffer.dts = captured - source.get_base_time()
            source.emit("push-buffer", buffer)

    def configure(_, media):
        source = media.get_element().get_by_name("camera")
        threading.Thread(target=feed, args=[source], daemon=True).start()

    factory, server = (
        GstRtspServer.RTSPMediaFactory(),
        GstRtspServer.RTSPServer(address="127.0.0.1", service="0"),
    )
    caps = f"video/x-{name},stream-format=byte-stream,alignment=au"
    factory.set_launch(f"appsrc name=camera is-live=true format=time ! {caps} ! rtp{name}pay name=pay0 pt=96")
    factory.set_protocols(gi.repository.GstRtsp.RTSPLowerTrans.TCP)
    factory.set_shared(True)
    factory.connect("media-configure", configure)
    server.get_mount_points().add_factory("/front", factory)
    server.attach(None)
    threading.Thread(target=loop.run, daemon=True).start()
    try:
        yield f"rtsp://127.0.0.1:{server.get_bound_port()}/front", lambda: starts[-1]
    finally:
        stop.set()
        loop.quit()


def measure(reader, start, seconds):
    """Returns the lags and stamp errors in ms. The first seconds, before any report, are left out."""
    with closing(reader.captures()) as captures:
        frames = (each for each in captures if isinstance(each, Capture))
        taken = [(time.monotonic(), each) for each in islice(frames, round(2 * seconds * RATE))]
    figures, period = [], CLIP_FRAMES / RATE
    for at, (image, stamp_ns) in taken[len(taken) // 2 :]:
        lag = (at - start() - number_of(image) / RATE) % period
        figures.append((lag, stamp_ns / 1e9 - (at - lag)))
    return 1000 * np.array(figures).T


def main():
    servers = {"mediamtx": mediamtx, "gstreamer": gstreamer}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=servers, default=list(servers))
    parser.add_argument("--codecs", nargs="+", choices=["h264", "hevc"], default=["h264"])
    parser.add_argument(
        "--seconds", type=float, default=5, help="For each measurement, after as long to settle."
    )
    arguments = parser.parse_args()
    rig.heading(
        "Server", "Codec", "Receiver", "Median lag ms", "p99 ms", "Median stamp error ms", "Largest ms"
    )
    for codec in arguments.codecs:
        shown = [numbered(index, 640, 360) for index in range(CLIP_FRAMES)]
        pictures = [data for _, data in encode(shown, codec)]
        for name in arguments.cases:
            for receiver, reader in (("ours", RtspReader), ("FFmpeg", StreamReader)):
                try:
                    with servers[name](pictures, codec) as (url, start):
                        lags, errors = measure(reader(CameraAddress.parse(url)), start, arguments.seconds)
                except (Exception, SystemExit):
                    traceback.print_exc()
                    continue
                figures = *np.percentile(lags, [50, 99]), np.median(errors), np.abs(errors).max()
                rig.row(name, codec, receiver, *(f"{each:.2f}" for each in figures))


if __name__ == "__main__":
    main()
