"""Measures cameras that the node reads itself, from capture to a consumer's callback.

python benchmarks/own_cameras.py --data DIR

camera: a raw YUYV video at its pace stands in for a camera on both sides. Ours reads it itself. On the other
side a driver node reads it, converts it to BGR and publishes it to the usual node around Ultralytics; the CPU
time is that of both. Each side's CPU time includes its reading of the file, which a camera does by DMA.
streams: many H.264 streams of 6 Mbit/s at 1080p, over RTSP from MediaMTX. Only the node's CPU time counts.
files: the same from files at their pace. `streams` does this where mediamtx is not on PATH.
"""

import argparse
import math
import shutil
import struct
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from pathlib import Path

import av
import node_rig as rig
import numpy as np
from node_latency import plain_node
from PIL import Image
from rtsp_cameras import RtspServer, cameras

# isort: split
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.serialization import deserialize_message
from vision_msgs.msg import Detection2DArray

SETTLING_SECONDS = 1.0
START_SECONDS = 180  # The node may have an engine to build.


def encode_second(arguments, codec, pixel_format, boost=1):
    """Encodes the picture, panning to and fro. Returns each packet's bytes, and whether it is a key frame."""
    (width, height), rate = arguments.size, arguments.rate
    pixels = np.asarray(Image.open(arguments.image).convert("RGB").resize((width, height)))
    encoder, packets, bits = av.CodecContext.create(codec, "w"), [], 6e6 * width * height / (1920 * 1080)
    encoder.width, encoder.height, encoder.pix_fmt = width, height, pixel_format
    encoder.time_base, encoder.framerate = Fraction(1, rate), rate
    if codec != "rawvideo":
        encoder.bit_rate = round(boost * bits)
        encoder.options = {"preset": "superfast", "tune": "zerolatency", "g": str(rate)}
    for index in range(rate):
        shifted = np.roll(pixels, 2 * min(index, rate - 1 - index), axis=1)
        packets += encoder.encode(av.VideoFrame.from_ndarray(shifted, "rgb24"))
    packets += encoder.encode(None)
    # In one second, x264's rate control does not settle.
    if boost == 1 and (share := 8 * sum(each.size for each in packets) / bits) < 0.95:
        return encode_second(arguments, codec, pixel_format, 1 / share)
    return [(bytes(each), each.is_keyframe) for each in packets]


def write_clip(path, arguments, codec, pixel_format, seconds):
    """Writes one second's packets again and again. Returns how many frames that makes."""
    (width, height), rate = arguments.size, arguments.rate
    packets = encode_second(arguments, codec, pixel_format)
    with av.open(path, "w") as container:
        add_stream = container.add_stream if codec == "rawvideo" else container.add_mux_stream
        pixels = {"pix_fmt": pixel_format} if codec == "rawvideo" else {}
        stream = add_stream(codec.replace("libx", "h"), rate, width=width, height=height, **pixels)
        count = math.ceil(seconds * rate)
        for index in range(count):
            data, is_key = packets[index % rate]
            packet = av.Packet(data)
            packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, rate), is_key
            packet.pts = packet.dts = index
            container.mux(packet)
    return count


def play(consumer, processes, clip, link, seconds):
    """Starts the camera, by making its file appear. Returns the ages and cores of the settled part."""
    node, topics = processes[0], [each.topic_name for each in consumer.node.subscriptions]
    consumer.until(lambda: all(map(consumer.node.count_publishers, topics)), node, START_SECONDS)
    consumer.spin(1.0)  # Each end of a link finds the other alone.
    link.symlink_to(clip)
    consumer.until(lambda: consumer.ages_ms, node)
    consumer.spin(SETTLING_SECONDS)
    first, started, used = len(consumer.ages_ms), time.monotonic(), sum(map(rig.cpu_seconds, processes))
    consumer.spin(seconds)
    cores = (sum(map(rig.cpu_seconds, processes)) - used) / (time.monotonic() - started)
    return np.array(consumer.ages_ms[first:]), cores


def last_answer(consumer, node, total):
    """Waits for the clip's end. Returns the last answer's classes and boxes."""
    deadline = time.monotonic() + 1.5
    consumer.until(lambda: len(consumer.ages_ms) >= total or time.monotonic() > deadline, node)
    found = deserialize_message(consumer.last_answer, Detection2DArray).detections
    return sorted(
        (
            each.results[0].hypothesis.class_id,
            *(round(getattr(each.bbox.center.position, axis)) for axis in "xy"),
            round(each.bbox.size_x),
            round(each.bbox.size_y),
        )
        for each in found
    )


def camera(arguments, folder):
    clip, figures, boxes = folder / "raw.avi", {}, {}
    total = write_clip(clip, arguments, "rawvideo", "yuyv422", SETTLING_SECONDS + arguments.seconds + 0.2)
    rig.heading("Node", "Answered", "Boxes", "Median ms", "p99 ms", "CPU ms a frame")
    for side in arguments.sides:
        link = folder / f"{side}.avi"
        with ExitStack() as stack:
            clock = time.monotonic_ns if side == "plain" else time.time_ns
            consumer = stack.enter_context(closing(rig.Consumer(["detections"], clock)))
            if side == "plain":
                driver = rig.child(rig.HERE / "node_neighbours.py", "driver", link)
                processes = [stack.enter_context(plain_node(arguments)), stack.enter_context(driver)]
            else:
                processes = [stack.enter_context(rig.detector(arguments, cameras=[str(link)]))]
            ages, cores = play(consumer, processes, clip, link, arguments.seconds)
            boxes[side] = last_answer(consumer, processes[0], total)
            figures[side] = np.array(
                [*np.percentile(ages, [50, 99]), 1000 * cores * arguments.seconds / len(ages)]
            )
            cells = (f"{figure:.2f}" for figure in figures[side])
            rig.row(side, f"{len(consumer.ages_ms)} of {total}", consumer.boxes, *cells)
    print()
    if {"ours", "plain"} <= figures.keys():
        median, _, cpu = figures["plain"] / figures["ours"]
        same = len(boxes["ours"]) == len(boxes["plain"]) and all(
            ours[0] == plain[0] and np.allclose(ours[1:], plain[1:], atol=arguments.size[0] / 200)
            for ours, plain in zip(boxes["ours"], boxes["plain"], strict=True)
        )
        print(f"- plain over ours: median {median:.1f}x, CPU {cpu:.1f}x.")
        print("- The boxes are the same." if same else f"- The boxes DIFFER: {boxes}")


class StampConsumer(rig.Consumer):
    """Notes each answer's stamp too, under its camera's name."""

    def __init__(self, topics):
        super().__init__(topics, time.time_ns)
        self.stamps = defaultdict(list)

    def _on_answer(self, data):
        super()._on_answer(data)
        seconds, nanoseconds, name_length = struct.unpack_from("<iII", data, 4)
        self.stamps[data[16 : 15 + name_length]].append(seconds + nanoseconds / 1e9)


def streams(arguments, folder):
    if not shutil.which("mediamtx"):
        print("mediamtx is not on PATH, so files stand in for the streams.\n")
        files(arguments, folder)
        return
    pictures = [data for data, _ in encode_second(arguments, "libx264", "yuv420p")]
    print(f"Each stream has {8e-6 * sum(map(len, pictures)):.1f} Mbit/s.\n")
    server = RtspServer(folder, [f"c{index}" for index in range(arguments.streams)])
    with server.running():
        watch_many(arguments, "RTSP", server.urls, cameras(server, pictures, arguments.rate))


def files(arguments, folder):
    clip, links = folder / "h264.mp4", [folder / f"{index}.mp4" for index in range(arguments.streams)]
    write_clip(clip, arguments, "libx264", "yuv420p", arguments.seconds + 20)

    @contextmanager
    def appearing():
        for link in links:
            link.symlink_to(clip)
        yield

    watch_many(arguments, "files", list(map(str, links)), appearing())


def watch_many(arguments, kind, addresses, playing):
    """Measures the node alone, over a window in which every camera plays."""
    names, each_sent = (
        [f"c{index}" for index in range(len(addresses))],
        round(arguments.rate * arguments.seconds),
    )
    topics, reports = [f"{name}/detections" for name in names], []
    with (
        closing(StampConsumer(topics)) as consumer,
        rig.detector(arguments, cameras=addresses, camera_names=names, detection_topics=topics) as node,
    ):
        consumer.until(lambda: all(map(consumer.node.count_publishers, topics)), node, START_SECONDS)
        with playing:
            consumer.until(lambda: len(consumer.stamps) == len(names), node)
            consumer.spin(SETTLING_SECONDS)
            first, started, used = len(consumer.ages_ms), time.time(), rig.cpu_seconds(node)
            consumer.spin(arguments.seconds)
            used, seconds, ages = (
                rig.cpu_seconds(node) - used,
                time.time() - started,
                consumer.ages_ms[first:],
            )
            consumer.spin(0.5)  # for the window's last frames
            host = rig.host_megabytes(node)
            consumer.node.create_subscription(DiagnosticArray, "/diagnostics", reports.append, 1)
            consumer.until(lambda: reports, node)
    answered, period = 0, 1 / arguments.rate
    for stamps in map(np.array, consumer.stamps.values()):
        # The window opens between two of this camera's frames, so that jitter moves none across its edge.
        edge = started + (stamps[stamps < started].max() + period / 2 - started) % period
        answered += ((stamps >= edge) & (stamps < edge + each_sent * period)).sum()
    values = [{item.key: item.value for item in status.values} for status in reports[0].status[1:]]
    share = f"{len(ages) / (len(names) * arguments.rate * seconds):.1%}"
    memory = ", ".join({each.get("memory", "?") for each in values})
    rig.heading(
        "Cameras", "Answered", "Rate in the window", "Cores", "Median ms", "p99 ms", "Frames in", "Host MB"
    )
    cells = (f"{figure:.2f}" for figure in (used / seconds, *np.percentile(ages, [50, 99])))
    total = f"{answered} of {len(names) * each_sent}"
    rig.row(f"{len(names)} {kind}", total, share, *cells, f"{memory} memory", f"{host:.0f}")
    counts = (
        f"{key} {sum(int(each[key]) for each in values)}" for key in ("received", "dropped", "bad_frames")
    )
    print(f"\n- Since its start, the node counted: {', '.join(counts)}.")


def main():
    cases = {"camera": camera, "streams": streams, "files": files}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", required=True, type=Path, metavar="DIR")
    parser.add_argument("--model", type=Path, help="Default: DIR/onnx/yolov8n.onnx.")
    parser.add_argument("--image", type=Path, help="Default: DIR/images/zidane.jpg.")
    parser.add_argument("--backend", default="tensorrt", choices=["tensorrt", "cpu"])
    parser.add_argument("--cases", nargs="+", choices=cases, default=["camera", "streams"])
    parser.add_argument("--sides", nargs="+", choices=["ours", "plain"], default=["ours", "plain"])
    parser.add_argument("--size", type=rig.size, default=(1920, 1080))
    parser.add_argument("--rate", type=int, default=30)
    parser.add_argument("--streams", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=3, help="For each measurement.")
    arguments = parser.parse_args()
    arguments.model = arguments.model or arguments.data / "onnx/yolov8n.onnx"
    arguments.image = arguments.image or arguments.data / "images/zidane.jpg"

    def run(name):
        with tempfile.TemporaryDirectory() as folder:
            cases[name](arguments, Path(folder))

    return rig.print_cases(arguments.cases, run)


if __name__ == "__main__":
    raise SystemExit(main())
