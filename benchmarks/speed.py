"""Frame to boxes beside Ultralytics, at a camera's pace and with CPU time: the tables of docs/performance.md.

python benchmarks/speed.py --data DATA [CASE...]

DATA holds the test models and pictures. Each time is a median over frames that rotate through 400 MB.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cached_property, partial
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
from load_models import DATA, random_model
from peer import load_ultralytics

from yolo_trt_ros import Detector, Frame, engines
from yolo_trt_ros.backends.gpu.device import Device
from yolo_trt_ros.core.settings import Settings
from yolo_trt_ros.util.cuda.driver import describe_gpu, has_nvidia_gpu
from yolo_trt_ros.util.timing import frames_per_second, rotating_copies, time_calls

sys.path.insert(0, str(Path(__file__).parents[1] / "test"))
from support.data import as_records, assert_same_boxes

FULL_HD, VGA = (1920, 1080), (640, 480)
OTHER_SIZES = (
    VGA,
    (848, 480),
    (1241, 376),
    (1280, 720),
    (1280, 1024),
    (1440, 1080),
    (2448, 2048),
    (3840, 2160),
)
CAMERA_PERIOD, TURN_SECONDS = 1 / 30, 0.5


def row(work, **figures):
    cells = (
        f"{name.replace('_', ' ')} {value:,.{3 if value < 100 else 0}f}" for name, value in figures.items()
    )
    print(f"| {work} | {' | '.join(cells)} |", flush=True)


@contextmanager
def bare_engine(engine):
    """Yields a function that launches the plan alone, as a CUDA graph, and waits for it."""
    from yolo_trt_ros.backends.gpu.loaded_plan import LoadedPlan

    device = Device(0)
    with device, closing(device):
        plan = LoadedPlan(device, engine, Settings().cache_path)
        device.write(plan.input, np.random.default_rng(0).random(plan.input.shape))
        enqueue = partial(plan.enqueue, plan.batch_sizes[-1])
        enqueue()
        device.stream.synchronize()
        launch = device.capture(enqueue)
        yield lambda _: (launch(), device.stream.synchronize())


class Cases:
    def __init__(self, data, seconds, scratch):
        self.data, self.seconds, self.scratch = data, seconds, scratch
        self.model = data / "onnx/yolov8n.onnx"

    @cached_property
    def ours(self):
        return Detector(self.model, backend="tensorrt")

    @cached_property
    def peer(self):
        return partial(load_ultralytics(self.model).predict, conf=0.25, iou=0.45, verbose=False)

    def picture(self, size, name="zidane"):
        return cv2.resize(cv2.imread(str(self.data / f"images/{name}.jpg")), size)

    def timings(self, *contenders, period=CAMERA_PERIOD):
        """Returns the median and the CPU time of each contender, which is a function and its inputs.

        They take turns, so that the host's drift hits all.
        """
        count = max(2, round(self.seconds / TURN_SECONDS))
        share = self.seconds / count / (1 if period else 3)
        # Each goes on where the last stopped, or it would find its frames in the caches.
        queues = {id(inputs): cycle(inputs) for _, inputs in contenders}
        rounds = [
            [time_calls(work, queues[id(inputs)], share, period) for work, inputs in contenders]
            for _ in range(count)
        ]
        return [
            (np.median(np.concatenate(times)), np.mean(cpu))
            for times, cpu in (zip(*own, strict=True) for own in zip(*rounds, strict=True))
        ]

    def medians(self, *contenders, **options):
        return [median for median, _ in self.timings(*contenders, **options)]

    def compare(self, peer, ours, **options):
        """Prints a row for each of our named contenders, beside the peer."""
        (peer_ms, peer_cpu), *timings = self.timings(peer, *ours.values(), **options)
        for name, (ms, cpu) in zip(ours, timings, strict=True):
            row(
                name,
                ours_ms=ms,
                CPU=cpu,
                peer_ms=peer_ms,
                its_CPU=peer_cpu,
                faster=peer_ms / ms,
                less_CPU=peer_cpu / cpu,
            )

    def require_same_boxes(self, detector, peer, image, ours=None):
        found = as_records(detector.detect(image if ours is None else ours), detector.labels)
        theirs = peer(image)[0].boxes.data.float().tolist()
        expected = [
            {"label": detector.labels[int(box[5])], "score": box[4], "xyxy": box[:4]} for box in theirs
        ]
        assert found, "nothing was found"
        assert_same_boxes(found, expected)

    def memory(self):
        """A 1080p frame in each kind of memory, beside the peer on an array."""
        import cupy
        import torch

        def pinned(frame):
            array = self.ours.pinned_array(frame.shape)
            array[:] = frame
            return array

        frames = rotating_copies(self.picture(FULL_HD))
        kinds = {
            "NumPy": np.asarray,
            "pinned": pinned,
            "CuPy": cupy.asarray,
            "PyTorch": partial(torch.tensor, device="cuda"),
        }
        ours = {f"1080p, {name}": (self.ours.detect, list(map(move, frames))) for name, move in kinds.items()}
        for _, copies in ours.values():
            self.require_same_boxes(self.ours, self.peer, frames[0], copies[0])
        self.compare((self.peer, frames), ours)
        self.compare((self.peer, frames), {"1080p, back to back": (self.ours.detect, frames)}, period=0)

    def sizes(self):
        for size in OTHER_SIZES:
            frames = rotating_copies(self.picture(size))
            self.require_same_boxes(self.ours, self.peer, frames[0])
            self.compare((self.peer, frames), {"{}x{}".format(*size): (self.ours.detect, frames)})

    def breakdown(self):
        """Ours by differences: the engine alone, then a frame too small to take any copying, then 1080p."""
        frames = rotating_copies(self.picture(FULL_HD))
        with bare_engine(engines.provide_engine(self.ours.settings)) as launch:
            tiny = [self.picture((64, 36))]
            engine, small, whole = self.medians(
                (launch, [None]), (self.ours.detect, tiny), (self.ours.detect, frames)
            )
        row("Ours at 1080p", copy_ms=whole - small, engine_ms=engine, kernels_and_python_ms=small - engine)

    def crowd(self):
        empty = np.full((*FULL_HD[::-1], 3), 114, np.uint8)
        crowd = np.tile(self.picture((192, 270), "bus"), (4, 10, 1))

        def detect_with(image, **settings):
            frames = rotating_copies(image)
            self.ours.update(**settings)
            count = len(self.ours.detect(image))
            return count, self.medians((self.ours.detect, frames))[0]

        _, floor = detect_with(empty)
        for name, image in (("a photograph", self.picture(FULL_HD, "bus")), ("a crowd", crowd)):
            count, took = detect_with(image, confidence_threshold=0.001)
            row(
                f"Confidence 0.001, {name}: {count} boxes", ours_ms=took, above_an_empty_frame_ms=took - floor
            )
        self.ours.update(confidence_threshold=0.25)

    def encodings(self):
        bgr = self.picture(FULL_HD)
        bayer = bgr[..., 1].copy()
        bayer[::2, ::2], bayer[1::2, 1::2] = bgr[::2, ::2, 2], bgr[1::2, 1::2, 0]
        images = {"bgr8": bgr, "yuyv": cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_YUY2), "bayer_rggb8": bayer}
        frames = [
            [Frame.from_array(copy, name) for copy in rotating_copies(image)]
            for name, image in images.items()
        ]
        times = self.medians(*((self.ours.detect, copies) for copies in frames))
        row("1080p encodings", **{f"{name}_ms": took for name, took in zip(images, times, strict=True)})

    def jpeg(self):
        for name in ("zidane", "bus"):
            data = cv2.imencode(".jpg", self.picture(FULL_HD, name), [cv2.IMWRITE_JPEG_QUALITY, 90])[
                1
            ].tobytes()

            def peer(data):
                return self.peer(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR))

            self.require_same_boxes(self.ours, peer, data)
            self.compare((peer, [data]), {f"1080p JPEG, {len(data) // 1000} kB": (self.ours.detect, [data])})

    def batches(self):
        frames = rotating_copies(self.picture(VGA))
        eights = [frames[start : start + 8] for start in range(0, len(frames) - 7, 8)]
        with Detector(self.model, backend="tensorrt", max_batch=8) as detector:
            batch, peer = self.medians((detector.detect_batch, eights), (self.peer, frames), period=0)
            streamed = frames_per_second(
                detector.detect_stream, list(map(Frame.from_array, frames)), self.seconds, 8
            )
        for name, rate in (("detect_batch", 8e3 / batch), ("detect_stream", streamed)):
            row(f"Batches of 8 at 640x480, {name}", frames_a_second=rate, times_the_peer=rate * peer / 1e3)

    def families(self):
        def darknet(name):
            cfg = random_model(self.data / f"cfg/darknet/{name}.cfg", self.scratch)
            return Settings(model=cfg, input_width=416, input_height=416)

        models = {
            "YOLOv4": darknet("yolov4"),
            "YOLOv4-tiny": darknet("yolov4-tiny"),
            "Yolo-Fastest": Settings(model=self.data / "darknet/yolo-fastest-1.1.cfg"),
            "YOLOv5n": Settings(model=self.data / "onnx/yolov5n.onnx"),
            "YOLO26n": Settings(model=self.data / "onnx/yolo26n.onnx"),
            "Caffe SSD": Settings(model=self.data / "caffe/deploy.prototxt", mean="104,177,123"),
            "TFLite SSD": Settings(model=self.data / "tflite/ssd_mobilenet_v1_quant.tflite"),
        }
        with ThreadPoolExecutor() as pool:
            built = list(pool.map(engines.provide_engine, models.values()))
        frames = rotating_copies(self.picture(VGA))
        for (name, settings), engine in zip(models.items(), built, strict=True):
            with Detector(settings) as detector, bare_engine(engine) as launch:
                ours, bare = self.medians((detector.detect, frames), (launch, [None]))
            row(f"{name} at 640x480", ours_ms=ours, bare_ms=bare, above_bare_ms=ours - bare)

    def cpu(self):
        peer = partial(load_ultralytics(self.model, False).predict, iou=0.45, device="cpu", verbose=False)
        with Detector(self.model, backend="cpu") as detector:
            for size in (FULL_HD, VGA, (1440, 1080)):
                frames = rotating_copies(self.picture(size))
                self.require_same_boxes(detector, peer, frames[0])
                self.compare(
                    (peer, frames), {"CPU backend, {}x{}".format(*size): (detector.detect, frames)}, period=0
                )

    def start(self):
        def seconds(*arguments):
            begin = time.perf_counter()
            subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
            return time.perf_counter() - begin

        commands = {"help": ["-m", "yolo_trt_ros.cli", "--help"], "import": ["-c", "import yolo_trt_ros"]}
        if has_nvidia_gpu():
            picture = str(self.data / "images/dog.jpg")
            commands["warm_detect"] = [
                "-m",
                "yolo_trt_ros.cli",
                "detect",
                "--model",
                str(self.model),
                picture,
            ]
        row(
            "Start",
            **{f"{name}_s": np.median([seconds(*line) for _ in range(3)]) for name, line in commands.items()},
        )

    def node(self):
        script, picture = Path(__file__).with_name("node_latency.py"), self.data / "images/zidane.jpg"
        subprocess.run([sys.executable, script, "--model", self.model, "--image", picture], check=True)


# The CPU case is late because Ultralytics hides the GPU from its process for it.
CASES = (
    "memory",
    "sizes",
    "breakdown",
    "crowd",
    "encodings",
    "jpeg",
    "batches",
    "families",
    "start",
    "node",
    "cpu",
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"Of {', '.join(CASES)}. Default: all.")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--seconds", type=float, default=1.5, help="For each figure.")
    arguments = parser.parse_args()
    print(describe_gpu(0).name if has_nvidia_gpu() else "No GPU", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        cases = Cases(arguments.data, arguments.seconds, Path(folder))
        for case in arguments.cases or CASES:
            getattr(cases, case)()
