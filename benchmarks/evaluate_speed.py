"""Times `yolo-trt evaluate` and `detect` on a JPEG bag, beside a loop of rosbags, OpenCV and Ultralytics.

python benchmarks/evaluate_speed.py --data FOLDER [--model yolov8n-seg]

The rate counts reading, decoding, detecting and writing every output. It leaves out starting Python and
loading the engine, on both sides; "command" is the time with those. The peer brings its results to the host,
with masks at the frame's size, and writes nothing.
"""

import argparse
import json
import struct
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, wait
from functools import cache
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path

from yolo_trt_ros.evaluation.exports.bag import bag_writer
from yolo_trt_ros.media.sources import open_source

_FRAME_TIME_NS = 10**8
_PEER_WARM_UP = 20

# A child starts with its parent's peak in ru_maxrss, so the peer runs in a process of its own.
OURS = """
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
    command = [sys.executable, "-c", OURS, "evaluate", bag, "--output", output, *options]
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


def run_detect(bag, options):
    command = [sys.executable, "-m", "yolo_trt_ros.cli", "detect", bag, "--json", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        times = [time.perf_counter() for _ in process.stdout]
    print(f"detect --json: {(len(times) - 1) / (times[-1] - times[0]):,.0f} lines a second", flush=True)


@cache
def loaded_peer(model, on_gpu):
    import numpy as np
    from peer import load_ultralytics, task_of

    peer = load_ultralytics(model, on_gpu, task_of(model))
    peer.predict(np.zeros((576, 768, 3), np.uint8), verbose=False)
    return peer


def prepare_peer(model, on_gpu):
    loaded_peer(model, on_gpu)


def run_peer(bag, model, frames, on_gpu):
    import cv2
    from rosbags.highlevel import AnyReader

    peer = loaded_peer(model, on_gpu)
    boxes = []
    with AnyReader([bag]) as reader:
        for position, (connection, _, data) in enumerate(islice(reader.messages(), _PEER_WARM_UP + frames)):
            if position == _PEER_WARM_UP:
                boxes, start = [], time.perf_counter()
            image = cv2.imdecode(reader.deserialize(data, connection.msgtype).data, cv2.IMREAD_COLOR)
            result = peer.predict(image, conf=0.25, iou=0.45, retina_masks=True, verbose=False)[0]
            parts = result.boxes, result.obb, result.masks, result.keypoints
            on_host = [part.data.cpu().numpy() for part in parts if part is not None]
            boxes.append(on_host[0])
        rate = len(boxes) / (time.perf_counter() - start)
    return rate, sum(map(len, boxes)) / len(boxes)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--data", type=Path, required=True, help="Holds bags/vtest_mcap and onnx/yolov8n.onnx."
    )
    parser.add_argument(
        "--model", type=Path, default="yolov8n", help="An Ultralytics export of any task, or a name in onnx/."
    )
    parser.add_argument("--backend", default="tensorrt", choices=("tensorrt", "cpu"))
    parser.add_argument(
        "--frames", type=int, default=2000, help="The short bag's; the long one has ten times as many."
    )
    parser.add_argument("--peer-frames", type=int, default=300, help="0 leaves the peer out.")
    arguments, more_options = parser.parse_known_args()
    model = arguments.model if arguments.model.suffix else arguments.data / "onnx" / f"{arguments.model}.onnx"
    options = ["--model", model, "--backend", arguments.backend, *more_options]
    source = open_source(arguments.data / "bags" / "vtest_mcap")
    on_gpu = arguments.backend != "cpu"

    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1, get_context("spawn")) as peer:
        folder = Path(name)
        # Both engines are built, and their kernels compiled, while the bags are written.
        peer_ready = [peer.submit(prepare_peer, model, on_gpu)] if arguments.peer_frames else []
        first = ["evaluate", repeat_bag(source, folder / "first", 8), *options]
        with subprocess.Popen([sys.executable, "-c", OURS, *first], stdout=subprocess.DEVNULL) as building:
            bags = [repeat_bag(source, folder / f"bag{times}", times * arguments.frames) for times in (1, 10)]
        if building.returncode:
            sys.exit(building.returncode)
        wait(peer_ready)
        rates = [run_ours(bag, folder / f"{bag.name}-results", options) for bag in bags]
        print(f"Ten times the frames took {10 * rates[0] / rates[1]:.1f} times as long.", flush=True)
        run_detect(bags[1], options)
        if arguments.peer_frames:
            rate, boxes = peer.submit(run_peer, bags[1], model, arguments.peer_frames, on_gpu).result()
            print(f"peer: {rate:,.0f} frames a second, {boxes:.2f} boxes a frame")
            print(
                f"Ours is {rates[0] / rate:.1f}x as fast on the short bag, "
                f"{rates[1] / rate:.1f}x on the long."
            )


if __name__ == "__main__":
    main()
