"""Measures the latency from a camera's publish to a consumer's callback, each in its own process.

python benchmarks/node_latency.py --model yolov8n.onnx --image street.jpg
python benchmarks/node_latency.py --model yolov8n-seg.onnx --image street.jpg --cases ours --subscribe masks

bare only receives, through rclpy, and publishes an empty array. floor does that without rclpy's copy of the
pixels, as ours does. plain is the usual node around Ultralytics.
With --subscribe, ours is timed again while a further process takes that topic: a row for `detections`,
and one for the topic itself.
For ours, start-up and memory are those of a warm cache only if the model has run here before.
"""

import subprocess
import sys
import time
from contextlib import closing

import node_rig as rig
import numpy as np
from peer import task_of

# isort: split
from rclpy.qos import DurabilityPolicy, QoSProfile
from vision_msgs.msg import LabelInfo

from yolo_trt_ros.media.stamps import stamp_seconds


def plain_node(arguments):
    if arguments.backend != "cpu":  # Built elsewhere, so that the build does not count as its memory.
        build = "import sys; sys.path.append(sys.argv[1]); import peer; peer.stock_engine(sys.argv[2])"
        subprocess.run(
            [sys.executable, "-c", build, rig.HERE, arguments.model], stdout=sys.stderr, check=True
        )
    task = task_of(arguments.model)
    return rig.child(rig.HERE / "node_neighbours.py", "plain", arguments.model, arguments.backend, task)


NODES = {
    "bare": lambda _: rig.child(rig.HERE / "node_neighbours.py", "bare", "rclpy"),
    "floor": lambda _: rig.child(rig.HERE / "node_neighbours.py", "bare", "ours"),
    "ours": rig.detector,
    "plain": plain_node,
}


def measure(name, arguments, shoot):
    """Prints a row for each size, and returns the figures that are compared."""
    gpu_before, figures = rig.gpu_megabytes(), {}
    with closing(rig.Consumer(["detections"])) as consumer:
        # Ours stamps label_info as it activates. Discovery, which may take 3 s, is not its start-up.
        labels, latched = [], QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        consumer.node.create_subscription(LabelInfo, "label_info", labels.append, latched)
        with NODES[name](arguments) as node:
            started = time.time()
            for size in arguments.sizes:
                consumer.warm_up(shoot, size, arguments.rate, node)
                before = rig.cpu_seconds(node)
                sent, ages = consumer.watch(shoot, size, arguments.rate, arguments.seconds)
                cpu = 1000 * (rig.cpu_seconds(node) - before) / len(ages)
                median, p99 = np.percentile(ages, [50, 99])
                host, gpu = rig.host_megabytes(node), rig.gpu_megabytes() - gpu_before
                figures[size] = {"median": median, "p99": p99, "cpu": cpu, "host": host}
                cells = [f"{median:.2f}", f"{p99:.2f}", f"{cpu:.2f}", f"{host:.0f}", f"{gpu:.0f}"]
                rig.row(name, "{}x{}".format(*size), f"{len(ages)} of {sent}", consumer.boxes, *cells)
                for topic in arguments.subscribe if name == "ours" else ():
                    measure_subscribed(topic, consumer, node, shoot, size, arguments)
            before = rig.cpu_seconds(node)
            consumer.spin(arguments.idle_seconds)
            idle = (rig.cpu_seconds(node) - before) / arguments.idle_seconds
    note = f"{name}: {idle:.1%} of a core when idle"
    if labels:
        note += f"; active {stamp_seconds(labels[-1].header) - started:.1f} s after its start"
    return figures, note + "."


def measure_subscribed(topic, consumer, node, shoot, size, arguments):
    """Prints the rows of `detections` and of `topic`, while that has a subscriber too."""
    with rig.listener(topic) as ages_of_topic:
        if not consumer.node.count_publishers(topic):
            print(f"This model gives no {topic}.", file=sys.stderr)
            return
        consumer.until(lambda: consumer.watch(shoot, size, arguments.rate, 0.3) and ages_of_topic(), node)
        ages_of_topic()
        before = rig.cpu_seconds(node)
        sent, ages = consumer.watch(shoot, size, arguments.rate, arguments.seconds)
        cpu = 1000 * (rig.cpu_seconds(node) - before) / len(ages)
        for title, values in ((f"ours, with {topic}", list(ages)), (f"its {topic}", ages_of_topic())):
            cells = [f"{value:.2f}" for value in (*np.percentile(values or [np.nan], [50, 99]), cpu)]
            cells += [f"{rig.host_megabytes(node):.0f}", ""]
            rig.row(title, "{}x{}".format(*size), f"{len(values)} of {sent}", consumer.boxes, *cells)


def compare(figures, size):
    ours, plain = (figures.get(name, {}).get(size) for name in ("ours", "plain"))
    label = "{}x{}".format(*size)
    for base in ("bare", "floor"):
        if ours and base in figures:
            above = [f"{name} {ours[name] - figures[base][size][name]:+.2f} ms" for name in ("median", "p99")]
            print(f"- {label}, ours above {base}: {', '.join(above)}.")
    if ours and plain:
        ratios = [f"{name} {plain[name] / ours[name]:.1f}x" for name in ("median", "cpu", "host")]
        print(f"- {label}, plain over ours: {', '.join(ratios)}.")


def main():
    parser = rig.argument_parser(__doc__, NODES)
    parser.add_argument("--sizes", nargs="+", type=rig.size, default=[(640, 480), (1920, 1080)])
    parser.add_argument("--subscribe", nargs="+", choices=["masks", "keypoints", "debug_image"], default=[])
    parser.add_argument("--rate", type=float, default=30)
    parser.add_argument("--seconds", type=float, default=30, help="For each node and size.")
    parser.add_argument("--idle-seconds", type=float, default=2.5)
    arguments = parser.parse_args()

    rig.heading(
        "Node", "Frames", "Answered", "Boxes", "Median ms", "p99 ms", "CPU ms a frame", "Host MB", "GPU MB"
    )
    with rig.camera(["image_raw"], arguments.image) as shoot:
        results = rig.run_cases(arguments.cases, lambda name: measure(name, arguments, shoot))
    print("", *(f"- {note}" for _, note in results.values()), sep="\n")
    for size in arguments.sizes:
        compare({name: figures for name, (figures, _) in results.items()}, size)
    return results.keys() != set(arguments.cases)


if __name__ == "__main__":
    sys.exit(main())
