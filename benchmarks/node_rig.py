"""Starts the processes of the node's benchmarks, consumes their results, and reads their memory use.

Import it before rclpy: it keeps DDS on loopback.
"""

import argparse
import json
import runpy
import signal
import struct
import subprocess
import sys
import time
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

HERE = Path(__file__).resolve().parent
PATIENCE_SECONDS = 30

runpy.run_path(str(HERE.parent / "scripts" / "loopback.py"))


def argument_parser(description, cases):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--model", required=True, type=Path)
    parser.add_argument("--backend", default="tensorrt", choices=["tensorrt", "cpu"])
    parser.add_argument(
        "--image", type=Path, help="What the camera shows. Default: noise, with nothing in it."
    )
    return parser


def run_cases(names, run):
    """Returns `run(name)` of each case that succeeds, and prints why the others fail."""
    results = {}
    for name in names:
        try:
            results[name] = run(name)
        except (Exception, SystemExit):
            traceback.print_exc()
    return results


def print_cases(names, run):
    """Runs cases that print their own tables, a blank line after each, and tells whether any failed."""

    def spaced(name):
        try:
            run(name)
        finally:
            print()

    return run_cases(names, spaced).keys() != set(names)


def size(text):
    width, height = text.split("x")
    return int(width), int(height)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heading(*cells):
    row(*cells)
    print("|---" * len(cells) + "|")


@contextmanager
def child(*arguments, **streams):
    """Runs a Python process, whose own output goes to standard error."""
    process = subprocess.Popen([sys.executable, *map(str, arguments)], **{"stdout": sys.stderr, **streams})
    try:
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(6)
        process.kill()


def detector(arguments, **settings):
    settings = {"model": str(arguments.model), "backend": arguments.backend, **settings}
    flags = [part for name, value in settings.items() for part in ("-p", f"{name}:={json.dumps(value)}")]
    return child("-m", "yolo_trt_ros.ros.detector_node", "--ros-args", "--log-level", "warn", *flags)


@contextmanager
def camera(topics, image):
    """Yields `shoot(size_wh, rate, seconds)`, which starts a run and gives a function for its count."""
    command = [HERE / "node_neighbours.py", "camera", image or "", *topics]
    with child(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def shoot(size_wh, rate, seconds):
            print(json.dumps([size_wh, rate, seconds]), file=process.stdin, flush=True)
            process.stdout.readline()  # Its frames are made.
            return lambda: int(process.stdout.readline())

        yield shoot


@contextmanager
def listener(topic):
    """Subscribes in another process. Yields a function for the ages of the messages since its last call."""
    command = [HERE / "node_neighbours.py", "listener", topic]
    with child(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ages():
            print(file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ages


def gpu_megabytes():
    """Returns the whole GPU's used memory, as a container seldom sees a process's. NaN without NVML."""
    with suppress(Exception):
        import pynvml

        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).used / 1e6
    return float("nan")


def host_megabytes(process):
    return psutil.Process(process.pid).memory_info().rss / 1e6


def cpu_seconds(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


class Consumer:
    """Notes each answer's age and its number of boxes. It reads only those bytes, to add no delay."""

    def __init__(self, topics, clock=time.monotonic_ns):
        import rclpy
        from vision_msgs.msg import Detection2DArray

        try:
            from rclpy.experimental.events_executor import EventsExecutor as Executor
        except ImportError:
            from rclpy.executors import SingleThreadedExecutor as Executor

        if not rclpy.ok():
            rclpy.init(args=[])
        self.node = rclpy.create_node("consumer")
        self.ages_ms, self.boxes, self.last_answer, self._clock = [], 0, None, clock
        for topic in topics:
            self.node.create_subscription(Detection2DArray, topic, self._on_answer, 1000, raw=True)
        self._executor = Executor()
        self._executor.add_node(self.node)

    def close(self):
        self._executor.shutdown()
        self.node.destroy_node()

    def spin(self, seconds):
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._executor.spin_once(left)

    def until(self, condition, node, seconds=PATIENCE_SECONDS):
        deadline = time.monotonic() + seconds
        while not condition():
            if node.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"The node has ended or does not answer (exit code {node.poll()}).")
            self._executor.spin_once(0.01)

    def watch(self, shoot, size_wh, rate, seconds):
        """Runs the camera. Returns how many frames it sent, and the age of each answer in ms."""
        self.ages_ms.clear()
        count = shoot(size_wh, rate, seconds)
        self.spin(seconds + 0.3)
        sent = count()
        self.spin(0.1)
        return sent, np.array(self.ages_ms)

    def warm_up(self, shoot, size_wh, rate, node, seconds=600):
        """Returns once the node, which may have an engine to build, answers without delay."""

        def prompt():
            ages = self.watch(shoot, size_wh, rate, 0.5)[1]
            return len(ages) > 1 and ages.max() < 900

        self.until(
            lambda: self.node.count_publishers(next(self.node.subscriptions).topic_name), node, seconds
        )
        self.until(prompt, node, seconds)
        self.until(lambda: not len(self.watch(shoot, size_wh, rate, 0)[1]), node)

    def _on_answer(self, data):
        now, self.last_answer = self._clock(), data
        seconds, nanoseconds, name_length = struct.unpack_from("<iII", data, 4)
        self.ages_ms.append((now - seconds * 10**9 - nanoseconds) / 1e6)
        [self.boxes] = struct.unpack_from("<I", data, 16 + (name_length + 3) // 4 * 4)
