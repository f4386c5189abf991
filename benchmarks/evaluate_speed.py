"""Times `yolo-trt evaluate` on a JPEG bag at two lengths, beside a loop of rosbags, OpenCV and Ultralytics.

python benchmarks/evaluate_speed.py --data FOLDER

The rate counts reading, decoding, detecting and writing every output. It leaves out starting Python and
loading the engine, on both sides; "command" is the time with those.
"""

import argparse
import json
import struct
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from yolo_trt_ros.evaluation.bag_export import bag_writer
from yolo_trt_ros.sources import open_source

_FRAME_TIME_NS = 10**8
_PEER_WARM_UP = 20

# A child starts with its parent's peak in ru_maxrss, so the parent stays small until ours have run.
_OURS = """
import resource, sys
from yolo_trt_ros.cli import main
code = main(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
sys.exit(code)
"""


def repeat_bag(source, path, frames):
    """The source's messages over and over, with stamps that go on."""
    with bag_writer(path) as write:
        for position, (channel, _, data) in enumerate(
            islice(cycle(source.bag.messages(source.topic)), frames)
        ):
            stamp = 1_700_000_000 * 10**9 + position * _FRAME_TIME_NS
            write(
                source.topic,
                channel.type,
                stamp,
                data[:4] + struct.pack("<iI", *divmod(stamp, 10**9)) + data[12:],
            )
    return path


def run_ours(bag, output, options):
    start = time.perf_counter()
    command = [sys.executable, "-c", _OURS, "evaluate", bag, "--output", output, *options]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    command_seconds = time.perf_counter() - start
    metrics = json.loads((output / "metrics.json").read_text())
    detecting, writing = metrics["speed"]["seconds"], metrics["speed"]["scoring_and_writing_seconds"]
    rate = metrics["frames"] / (detecting + writing)
    print(
        f"ours {metrics['frames']:6,} frames: {rate:7,.0f} a second ({detecting:.2f} s detecting, "
        f"{writing:.2f} s "
        f"writing, {command_seconds:.1f} s command), peak {int(done.stdout.split()[-1]) / 1024:,.0f} MiB, "
        f"{metrics['detections'] / metrics['frames']:.2f} boxes a frame",
        flush=True,
    )
    return rate


def run_peer(bag, model, frames, on_gpu):
    import cv2
    from peer import load_ultralytics
    from rosbags.highlevel import AnyReader

    peer = load_ultralytics(model, on_gpu)
    boxes = []
    with AnyReader([bag]) as reader:
        for position, (connection, _, data) in enumerate(islice(reader.messages(), _PEER_WARM_UP + frames)):
            if position == _PEER_WARM_UP:
                boxes, start = [], time.perf_counter()
            image = cv2.imdecode(reader.deserialize(data, connection.msgtype).data, cv2.IMREAD_COLOR)
            boxes.append(peer.predict(image, conf=0.25, iou=0.45, verbose=False)[0].boxes.data.cpu().numpy())
        rate = len(boxes) / (time.perf_counter() - start)
    print(
        f"peer {len(boxes):6,} frames: {rate:7,.0f} a second, "
        f"{sum(map(len, boxes)) / len(boxes):.2f} boxes a frame"
    )
    return rate


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--data", type=Path, required=True, help="Holds bags/vtest_mcap and onnx/yolov8n.onnx."
    )
    parser.add_argument("--model", type=Path, help="Another Ultralytics export.")
    parser.add_argument("--backend", default="tensorrt", choices=("tensorrt", "cpu"))
    parser.add_argument(
        "--frames", type=int, default=1500, help="The short bag's; the long one has ten times as many."
    )
    parser.add_argument("--peer-frames", type=int, default=300, help="0 leaves the peer out.")
    arguments, more_options = parser.parse_known_args()
    model = arguments.model or arguments.data / "onnx" / "yolov8n.onnx"
    options = ["--model", model, "--backend", arguments.backend, *more_options]
    source = open_source(arguments.data / "bags" / "vtest_mcap")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # The engine is built, and its kernels compiled, while the bags are written.
        first = [
            sys.executable,
            "-m",
            "yolo_trt_ros.cli",
            "evaluate",
            repeat_bag(source, folder / "first", 8),
            *options,
        ]
        with subprocess.Popen(first, stdout=subprocess.DEVNULL) as building:
            bags = [repeat_bag(source, folder / f"bag{times}", times * arguments.frames) for times in (1, 10)]
        if building.returncode:
            sys.exit(building.returncode)
        rates = [run_ours(bag, folder / f"{bag.name}-results", options) for bag in bags]
        print(f"Ten times the frames took {10 * rates[0] / rates[1]:.1f} times as long.", flush=True)
        if arguments.peer_frames:
            peer_rate = run_peer(bags[1], model, arguments.peer_frames, arguments.backend != "cpu")
            print(
                f"Ours is {rates[0] / peer_rate:.1f}x the peer on the short bag, "
                f"{rates[1] / peer_rate:.1f}x on the long."
            )


if __name__ == "__main__":
    main()
