"""Measures the node under lasting load.

python benchmarks/node_soak.py --model yolov8n.onnx --image street.jpg

rounds    memory over rounds of configure, activate, a frame, deactivate and cleanup
frames    memory over many frames
cameras   several 640x480 cameras, all of whose frames should be answered
overload  the age of results at three times the rate that the node can take
"""

import sys
import time
from contextlib import closing

import node_rig as rig
import numpy as np

# isort: split
from lifecycle_msgs.srv import ChangeState
from node_neighbours import make_frames, publish_stamped
from sensor_msgs.msg import Image

# The model's work is the same at any size, and transport could not carry large frames fast enough.
SMALL = (160, 120)
WARM_UP_ROUNDS = 3


class Feeder(rig.Consumer):
    """A consumer that is also the camera, and so sends no faster than the node answers."""

    def __init__(self, image):
        super().__init__(["detections"])
        self._publisher = self.node.create_publisher(Image, "image_raw", 100)
        self._frames = make_frames(image, SMALL)

    def connect(self, node):
        def answered():
            publish_stamped(self._publisher, self._frames[0])
            self.spin(0.03)
            return self.ages_ms

        self.until(self._publisher.get_subscription_count, node, 600)
        self.ages_ms.clear()
        self.until(answered, node)

    def feed(self, count, node, in_flight):
        """Returns the frames answered in a second."""
        self.spin(0.5)
        self.ages_ms.clear()
        started = time.monotonic()
        for index in range(count):
            self.until(lambda index=index: len(self.ages_ms) > index - in_flight, node)
            publish_stamped(self._publisher, self._frames[index % len(self._frames)])
        self.until(lambda: len(self.ages_ms) >= count, node)
        return count / (time.monotonic() - started)


def memory(node):
    return np.array([rig.host_megabytes(node), rig.gpu_megabytes()])


def growth(before, after):
    return (
        f"host memory {after[0] - before[0]:+.1f} MB (of {after[0]:.0f}), GPU {after[1] - before[1]:+.1f} MB"
    )


def rounds(arguments):
    with closing(Feeder(arguments.image)) as feeder, rig.detector(arguments, autostart=False) as node:
        client = feeder.node.create_client(ChangeState, "detector/change_state")
        feeder.until(client.service_is_ready, node)

        def change(*labels):
            for label in labels:
                request = ChangeState.Request()
                request.transition.label = label
                answer = client.call_async(request)
                feeder.until(answer.done, node, 600)
                if not answer.result().success:
                    raise SystemExit(f"The node failed to {label}.")

        def run(count):
            for _ in range(count):
                change("configure", "activate")
                feeder.connect(node)
                change("deactivate", "cleanup")
            return memory(node)

        before, started = run(WARM_UP_ROUNDS), time.monotonic()
        after = run(arguments.rounds)
        each = (time.monotonic() - started) / arguments.rounds
        rig.row(f"{arguments.rounds} lifecycle rounds", f"{growth(before, after)}; {each:.2f} s a round")


def frames(arguments):
    settings = {"queue_policy": "all", "max_batch": arguments.cameras}
    with closing(Feeder(arguments.image)) as feeder, rig.detector(arguments, **settings) as node:
        feeder.connect(node)
        feeder.feed(arguments.frames // 50, node, 32)
        before = memory(node)
        rate = feeder.feed(arguments.frames, node, 32)
        rig.row(
            f"{arguments.frames:,} frames", f"{growth(before, memory(node))}; {rate:,.0f} frames a second"
        )


def cameras(arguments):
    names = [f"camera_{index}" for index in range(arguments.cameras)]
    topics = [f"{name}/image_raw" for name in names]
    with (
        closing(rig.Consumer([f"{name}/detections" for name in names])) as consumer,
        rig.camera(topics, arguments.image) as shoot,
        rig.detector(arguments, image_topics=topics) as node,
    ):
        for _ in range(2):  # The first may end before the last camera is matched.
            consumer.warm_up(shoot, (640, 480), arguments.rate, node)
        before = rig.cpu_seconds(node)
        sent, ages = consumer.watch(shoot, (640, 480), arguments.rate, arguments.seconds)
        cores = (rig.cpu_seconds(node) - before) / arguments.seconds
        median, p99 = np.percentile(ages, [50, 99])
        rig.row(
            f"{len(names)} cameras, 640x480 at {sent / len(names) / arguments.seconds:.0f} Hz",
            f"{len(ages):,} of {sent:,} answered; median {median:.2f} ms, p99 {p99:.2f} ms; "
            f"{cores:.0%} of a core",
        )


def overload(arguments):
    with rig.detector(arguments) as node:
        with closing(Feeder(arguments.image)) as feeder:
            feeder.connect(node)
            # One frame at a time, since a second would push out the first.
            capacity = feeder.feed(round(feeder.feed(10, node, 1)) + 10, node, 1)
        with (
            closing(rig.Consumer(["detections"])) as consumer,
            rig.camera(["image_raw"], arguments.image) as shoot,
        ):
            consumer.warm_up(shoot, SMALL, 30, node)
            capacity = max(capacity, len(consumer.watch(shoot, SMALL, 2 * capacity, 1)[1]))
            sent, ages = consumer.watch(shoot, SMALL, 3 * capacity, arguments.seconds)
    medians = ", ".join(f"{np.median(part):.2f}" for part in np.array_split(ages, 5))
    rig.row(
        f"{sent / arguments.seconds:,.0f} frames a second, with a capacity of {capacity:,.0f}",
        f"{len(ages) / arguments.seconds:,.0f} answered a second; "
        f"median age by fifth of the run: {medians} ms",
    )


CASES = {case.__name__: case for case in (rounds, frames, cameras, overload)}


def main():
    parser = rig.argument_parser(__doc__, CASES)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--frames", type=int, default=100_000)
    parser.add_argument(
        "--cameras", type=int, default=8, help="Also the batch size of frames, to share an engine."
    )
    parser.add_argument("--rate", type=float, default=60, help="Of each of the cameras.")
    parser.add_argument("--seconds", type=float, default=10, help="For cameras and for overload.")
    arguments = parser.parse_args()
    rig.heading("Load", "Result")
    results = rig.run_cases(arguments.cases, lambda name: CASES[name](arguments))
    return results.keys() != set(arguments.cases)


if __name__ == "__main__":
    sys.exit(main())
