"""What a change of model costs a 30 Hz camera, and the CPU that a disabled or paused node takes.

python benchmarks/model_change.py --data DIR [--backend cpu]

DIR holds onnx/yolov8n.onnx and onnx/yolov5n.onnx. An engine that is not cached is built first, in the
background of the running node, and that change is reported on a row of its own.
"""

import argparse
import itertools
import os
import sys
import tempfile
import time
from array import array
from contextlib import closing, suppress
from pathlib import Path

import av
import node_rig as rig
import numpy as np

# isort: split
import rclpy
from node_neighbours import make_frames
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import CompressedImage, Image
from std_srvs.srv import SetBool, Trigger
from vision_msgs.msg import LabelInfo

SIZE_WH = (1280, 720)
BUILD_SECONDS = 600


def write_clip(path, rate):
    """Writes a minute of H.264 that has a key frame every 10 frames. Returns the first ten packets."""
    encoder = av.CodecContext.create("libx264", "w")
    (encoder.width, encoder.height), encoder.pix_fmt = SIZE_WH, "yuv420p"
    encoder.options = {"preset": "ultrafast", "tune": "zerolatency"}
    picture = av.VideoFrame.from_ndarray(np.full((*SIZE_WH[::-1], 3), 99, np.uint8)).reformat(
        format="yuv420p"
    )
    packets = []
    for picture.pts in range(10):
        packets += map(bytes, encoder.encode(picture))
    Path(path).write_bytes(b"".join(packets) * 6 * rate)
    return packets


def publish(domain, rate, clip):
    """The cameras' process. Stamps are the frames' due times, so that a missing answer can be counted."""
    rclpy.init(args=[], domain_id=domain, signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node("cameras")
    raw, video = (
        node.create_publisher(Image, "image_raw", 5),
        node.create_publisher(CompressedImage, "video/compressed", 5),
    )
    packets = [CompressedImage(format="h264", data=array("B", each)) for each in write_clip(clip, rate)]
    frames, started = make_frames(None, SIZE_WH), time.monotonic_ns()
    for tick in itertools.count():
        due = started + tick * 10**9 // rate
        time.sleep(max(0, due - time.monotonic_ns()) / 1e9)
        for publisher, messages in ((raw, frames), (video, packets)):
            message = messages[tick % len(messages)]
            message.header.stamp.sec, message.header.stamp.nanosec = divmod(due, 10**9)
            publisher.publish(message)


class Operator(rig.Consumer):
    """Also notes when each answer came, and calls the node's services."""

    def __init__(self, topics):
        self.arrivals_ms, self.label_infos = [], []
        super().__init__(topics, self._note_arrival)
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.node.create_subscription(LabelInfo, "label_info", self.label_infos.append, latched, raw=True)
        services = {SetParameters: "set_parameters", SetBool: "enable", Trigger: "detect"}
        self._clients = {
            kind: self.node.create_client(kind, f"detector/{name}") for kind, name in services.items()
        }

    def call(self, node, kind, **fields):
        self.until(self._clients[kind].service_is_ready, node)
        future = self._clients[kind].call_async(kind.Request(**fields))
        self.until(future.done, node)
        return future.result()

    def set(self, node, name, value):
        [result] = self.call(
            node, SetParameters, parameters=[Parameter(name, value=value).to_parameter_msg()]
        ).results
        assert result.successful, result.reason

    def wait_until_answering(self, node):
        self.until(lambda: len(self.ages_ms) > 10 and self.label_infos, node, BUILD_SECONDS)

    def _note_arrival(self):
        self.arrivals_ms.append((now := time.monotonic_ns()) / 1e6)
        return now


def changes(arguments, _):
    other = arguments.data / "onnx/yolov5n.onnx"
    with closing(Operator(["detections"])) as operator, rig.detector(arguments) as node:
        operator.wait_until_answering(node)
        rig.gpu_megabytes()  # The first call is slow.
        rig.heading(
            "Case",
            "Seconds a change",
            "Frames",
            "Unanswered",
            "Longest gaps, ms",
            "GPU MB, each model",
            "Host MB",
        )
        models = itertools.cycle([other, arguments.model])
        for case, count in (
            ("No change", 0),
            ("First change", 1),
            (f"{arguments.changes} more", arguments.changes),
        ):
            first, seconds, memory = len(operator.ages_ms) - 1, [], []
            for model in itertools.islice(models, count):
                started = time.monotonic()
                operator.label_infos.clear()
                operator.set(node, "model", str(model))
                operator.until(lambda: operator.label_infos, node, BUILD_SECONDS)
                seconds.append(time.monotonic() - started)
                operator.spin(0.2)  # The old model closes.
                memory.append((rig.gpu_megabytes(), rig.host_megabytes(node)))
            operator.spin(0.1 if count else 1)
            arrivals = np.array(operator.arrivals_ms[first:])
            stamps = arrivals - operator.ages_ms[first:]
            sent = round((stamps[-1] - stamps[0]) * arguments.rate / 1000) + 1
            memory = np.array(memory or [(rig.gpu_megabytes(), rig.host_megabytes(node))])
            gpu, host = (
                "; ".join(
                    f"{each[0]:.0f} to {each[-1]:.0f}" for each in (column[::2], column[1::2]) if len(each)
                )
                for column in memory.T
            )
            gaps = ", ".join(f"{gap:.0f}" for gap in np.sort(np.diff(arrivals))[:-4:-1])
            rig.row(case, f"{np.median(seconds or [0]):.2f}", sent, sent - len(stamps), gaps, gpu, host)


def idle(arguments, clip):
    settings = {"image_topics": ["image_raw", "video/compressed"], "cameras": [str(clip)], "max_batch": 1}
    settings["detection_topics"] = ["detections", "video/detections", "own/detections"]
    with closing(Operator(["detections"])) as operator, rig.detector(arguments, **settings) as node:

        def measure(case, seconds):
            operator.spin(0.3)
            before, started = rig.cpu_seconds(node), time.monotonic()
            operator.spin(seconds)
            rig.row(case, f"{100 * (rig.cpu_seconds(node) - before) / (time.monotonic() - started):.1f}")

        operator.wait_until_answering(node)
        rig.heading("A raw topic, an H.264 topic and an own H.264 camera", "% of a core")
        measure("Running", 0.5)
        operator.call(node, SetBool, data=False)
        measure("Disabled", arguments.idle_seconds)
        started = time.monotonic()
        answer = operator.call(node, Trigger)
        took = time.monotonic() - started
        operator.set(node, "paused_cameras", ["0", "1", "2"])
        operator.call(node, SetBool, data=True)
        measure("Paused", arguments.idle_seconds)
        print(f"~/detect while disabled: {1000 * took:.0f} ms, {answer.message[:100]}")


def main():
    cases = {"changes": changes, "idle": idle}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", required=True, type=Path)
    parser.add_argument("--backend", default="tensorrt", choices=["tensorrt", "cpu"])
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--changes", type=int, default=20)
    parser.add_argument("--rate", type=int, default=30)
    parser.add_argument(
        "--idle-seconds", type=float, default=3, help="CPU time is counted in steps of 10 ms."
    )
    arguments = parser.parse_args()
    arguments.model = arguments.data / "onnx/yolov8n.onnx"
    with tempfile.TemporaryDirectory() as folder:
        clip = Path(folder, "clip.h264")
        with rig.child(__file__, "publish", os.environ["ROS_DOMAIN_ID"], arguments.rate, clip):
            rig.print_cases(arguments.cases, lambda name: cases[name](arguments, clip))


if __name__ == "__main__":
    if sys.argv[1:2] == ["publish"]:
        with suppress(KeyboardInterrupt):
            publish(int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
    else:
        main()
