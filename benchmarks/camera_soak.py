"""Watches the node's memory, threads and descriptors while it reads its own cameras for long.

python benchmarks/camera_soak.py --backend cpu

frames: small H.264 streams over RTSP, H.264 files and raw files, all at a high rate.
reconnects: ten RTSP cameras on a server that is stopped and started.
Both need mediamtx on PATH. With GStreamer, a pipeline joins them; in the second it keeps failing.
"""

import argparse
import math
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path

import node_rig as rig
import psutil
from own_cameras import StampConsumer, encode_second, write_clip
from rtsp_cameras import RtspServer, cameras

# isort: split
from diagnostic_msgs.msg import DiagnosticArray
from support.colour_model import write_colour_model

PIPELINE = "gst:videotestsrc is-live=true ! video/x-raw,format=NV12,width=64,height=48,framerate={}/1"
VIDEO_SIZE = 256, 144  # NVDEC refuses much smaller ones.
CAMERAS_OF_A_KIND, RECONNECTING_CAMERAS = 4, 10


class WatchedNode:
    """Follows the counts that the node gives for each camera in /diagnostics."""

    def __init__(self, consumer, process, names):
        self._consumer, self._process, self._names = consumer, process, names
        self._values, self._started = {}, time.monotonic()
        consumer.node.create_subscription(DiagnosticArray, "/diagnostics", self._note, 1)
        consumer.until(lambda: self._values, process, 180)  # It may have an engine to build.
        rig.heading(
            "Seconds", "Frames", "Answers", "Reconnects", "Host MB", "GPU MB", "Threads", "Descriptors"
        )

    def total(self, key):
        return sum(int(values[key]) for values in self._values.values())

    def until(self, condition, seconds=rig.PATIENCE_SECONDS):
        try:
            self._consumer.until(condition, self._process, seconds)
        except SystemExit:
            print(self._values)
            raise

    def until_answered(self, names):
        """Waits until each of those cameras has an answer for a frame from after this call."""
        stamps, now = self._consumer.stamps, time.time()
        self.until(lambda: all(stamps[name.encode()][-1:] > [now] for name in names))

    def report(self, reconnects=0):
        process = psutil.Process(self._process.pid)
        counts = self.total("received"), len(self._consumer.ages_ms), reconnects
        memory = f"{rig.host_megabytes(process):.1f}", f"{rig.gpu_megabytes():.0f}"
        rig.row(
            round(time.monotonic() - self._started),
            *counts,
            *memory,
            process.num_threads(),
            process.num_fds(),
        )

    def report_memory_kinds(self):
        kinds = {
            (name.rstrip("0123456789"), values.get("memory", "?")) for name, values in self._values.items()
        }
        print(f"\n- Frames lay in: {', '.join(map(' '.join, sorted(kinds)))}.")

    def _note(self, message):
        for status in message.status:
            if (name := status.name.rpartition(" ")[2]) in self._names:
                self._values[name] = {item.key: item.value for item in status.values}


@contextmanager
def watched_node(arguments, addresses, pipeline):
    addresses = addresses | ({"gst": pipeline} if find_spec("gi") else {})
    with (
        closing(StampConsumer([f"{name}/detections" for name in addresses])) as consumer,
        rig.detector(arguments, cameras=list(addresses.values()), camera_names=list(addresses)) as process,
    ):
        node = WatchedNode(consumer, process, addresses)
        yield node
        node.report_memory_kinds()


def clip(size, rate):
    return argparse.Namespace(size=size, rate=rate, image=rig.HERE.parent / "docs/demo.jpg")


def rtsp_server(folder, count, rate):
    """Returns a server, its URLs by name, and the pictures to send it."""
    names = [f"rtsp{index}" for index in range(count)]
    server = RtspServer(folder, names)
    pictures = [data for data, _ in encode_second(clip(VIDEO_SIZE, rate), "libx264", "yuv420p")]
    return server, dict(zip(names, server.urls, strict=True)), pictures


def frames(arguments, folder):
    rate = arguments.rate
    server, addresses, pictures = rtsp_server(folder, CAMERAS_OF_A_KIND, rate)
    seconds = 30 + 2 * arguments.frames / (3 * CAMERAS_OF_A_KIND * rate)
    write_clip(folder / "video.mp4", clip(VIDEO_SIZE, rate), "libx264", "yuv420p", seconds)
    write_clip(folder / "raw.avi", clip((32, 32), rate), "rawvideo", "yuyv422", seconds)
    for path in (folder / "video.mp4", folder / "raw.avi"):
        for index in range(CAMERAS_OF_A_KIND):
            (link := path.with_stem(f"{path.stem}{index}")).symlink_to(path)
            addresses[link.stem] = str(link)
    with (
        server.running(),
        cameras(server, pictures, rate),
        watched_node(arguments, addresses, PIPELINE.format(rate)) as node,
    ):
        for share in (0.1, 0.25, 0.5, 0.75, 1):
            node.until(lambda share=share: node.total("received") >= share * arguments.frames, seconds)
            node.report()


def reconnects(arguments, folder):
    server, addresses, pictures = rtsp_server(folder, RECONNECTING_CAMERAS, 30)
    with watched_node(arguments, addresses, PIPELINE.format(30) + " ! identity error-after=3") as node:
        for restarts in range(1 + math.ceil(arguments.reconnects / RECONNECTING_CAMERAS)):
            with server.running(), cameras(server, pictures, 30, worker=threading.Thread):
                node.until_answered(addresses)
                node.report(restarts * RECONNECTING_CAMERAS)


def main():
    cases = {"frames": frames, "reconnects": reconnects}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--backend", default="tensorrt", choices=["tensorrt", "cpu"])
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--frames", type=int, default=100_000, help="From all cameras together.")
    parser.add_argument("--rate", type=int, default=180, help="Of each camera, for `frames`.")
    parser.add_argument("--reconnects", type=int, default=100, help="Of all RTSP cameras together.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        arguments.model = write_colour_model(Path(folder, "colours.onnx"))
        return rig.print_cases(arguments.cases, lambda name: cases[name](arguments, Path(folder)))


if __name__ == "__main__":
    raise SystemExit(main())
