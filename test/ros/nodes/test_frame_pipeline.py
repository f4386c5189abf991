"""The pipeline's seams, in this process: a source that is no topic, one more output, and another model."""

import dataclasses
import threading
import time
from contextlib import closing
from queue import SimpleQueue
from types import SimpleNamespace

import pytest
from support.colour_model import LABELS, paint
from support.ros import PATIENCE, class_ids
from support.task_models import write_task_model

# isort: split
from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import Header
from vision_msgs.msg import Detection2DArray

from yolo_trt_ros.core.frame import Frame
from yolo_trt_ros.media.stamps import FrameHeader, Stamp
from yolo_trt_ros.perception.tracking import TrackerFactory
from yolo_trt_ros.ros.health import silence
from yolo_trt_ros.ros.nodes.active_model import ActiveModel
from yolo_trt_ros.ros.nodes.frame_pipeline import FramePipeline
from yolo_trt_ros.ros.nodes.resources import DetectorResources
from yolo_trt_ros.ros.outputs.output import Output
from yolo_trt_ros.ros.parameters.settings import NodeSettings
from yolo_trt_ros.util.progress import ignore_progress

RED = Frame.from_array(paint({(1, 1): "red"}, 64, 64))


class ArraySource:
    name, loss_remedy, received = "array", "Use a shorter cable.", 0

    def start(self, camera):
        self.camera, self.paused = camera, False

    def pause(self):
        self.paused = True

    def close(self):
        self.camera = None

    def why_silent(self):
        return "It is unplugged."

    def diagnostic_values(self):
        return {"mode": "64x64"}

    def send(self, number, wake=True):
        self.received += 1
        self.camera.put(FrameHeader(Stamp(0, number * 10**7), "array"), RED, time.monotonic())
        if wake:
            self.camera.wake()


class GatedOutput(Output):
    """Records each result, then holds the batch up until its gate is open."""

    message_type = Header

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.results, self.gate = SimpleQueue(), threading.Event()

    def topic_of(self, camera):
        return "gated"

    def publish(self, result):
        self.results.put(result)
        assert self.gate.wait(PATIENCE)

    def next(self):
        return self.results.get(timeout=PATIENCE)


@pytest.fixture
def rig(probe, colour_model):
    settings, faults = NodeSettings(model=str(colour_model), backend="cpu", tracking=True), []
    with closing(DetectorResources(probe.node, settings, ignore_progress, TrackerFactory())) as resources:
        output, source = GatedOutput(probe.node, settings, resources.topics), ArraySource()
        resources.outputs.append(output)

        def subscribe():
            probe.listen(Header, "gated")
            answers = probe.listen(Detection2DArray, "detections")
            probe.until(lambda: output.has_subscribers(0) and resources.outputs[0].has_subscribers(0))
            return answers

        with closing(FramePipeline(settings, resources, [source], faults.append)) as pipeline:
            yield SimpleNamespace(
                settings=settings,
                model=resources.model,
                pipeline=pipeline,
                source=source,
                output=output,
                subscribe=subscribe,
            )
            output.gate.set()
    assert (source.camera, faults) == (None, [])


def test_an_output_is_called_only_while_it_has_a_subscriber(probe, rig):
    rig.source.send(1)
    probe.until(lambda: rig.source.camera.health.answered)
    assert rig.output.results.empty()
    rig.subscribe()
    rig.source.send(2)
    assert rig.output.next().header.stamp.nanosec == 2 * 10**7


def test_the_newest_frame_replaces_those_that_wait_for_a_busy_model(rig):
    rig.subscribe()
    rig.source.send(0)
    rig.output.next()
    for number in range(1, 51):
        rig.source.send(number)
    rig.output.gate.set()
    assert rig.output.next().header.stamp.nanosec == 50 * 10**7
    [status] = rig.pipeline.statuses()
    assert (status.values["received"], status.values["dropped"]) == (51, 49)


def test_any_kind_of_source_is_diagnosed_in_its_own_words(rig, monkeypatch):
    rig.source.camera.health.lost += 1
    [status] = rig.pipeline.statuses()
    assert (status.subject, status.values["mode"]) == ("array", "64x64")
    assert status.message.endswith("are being lost. Use a shorter cable.")
    monkeypatch.setattr(silence, "_SILENT_SECONDS", 0)
    assert rig.pipeline.statuses()[0].message == "Nothing arrives on array. It is unplugged."


def test_a_model_is_replaced_between_batches_and_tracks_and_publishers_go_on(probe, rig, tmp_path):
    (tmp_path / "names.txt").write_text("\n".join(f"new {name}" for name in LABELS))
    old = rig.model.current
    new = ActiveModel(dataclasses.replace(rig.settings, labels=str(tmp_path / "names.txt")), ignore_progress)
    answers = rig.subscribe()
    rig.source.send(1)
    rig.output.next()
    replacing = threading.Thread(target=rig.model.replace, args=[new])
    replacing.start()
    probe.until(lambda: rig.model._replacing)
    assert rig.model.current is old  # Its batch has not ended.
    rig.source.send(2)
    rig.output.gate.set()
    replacing.join(PATIENCE)
    old.close()
    probe.until(lambda: len(answers) == 2)
    assert list(map(class_ids, answers)) == [["red"], ["new red"]]
    assert answers[0].detections[0].id == answers[1].detections[0].id != ""


@pytest.mark.parametrize(
    ("task", "topic", "kind"), [("segment", "masks", Image), ("pose", "keypoints", PointCloud2)]
)
def test_a_whole_batchs_detections_are_published_before_any_other_output_is_begun(
    probe, tmp_path, task, topic, kind
):
    model = write_task_model(tmp_path / "model.onnx", task)
    settings = NodeSettings(model=str(model), backend="cpu", image_topics=("a/image", "b/image"))
    sources, calls, faults = [ArraySource(), ArraySource()], [], []

    def record(output):
        def publish(result, real=output.publish):
            begun = output.topic_of(output.cameras[result.camera]).removeprefix(f"{probe.namespace}/")
            calls.append((begun, result.detections.masks is not None))
            real(result)

        output.publish = publish

    def run_batch():
        calls.clear()
        for source in sources:
            source.send(1, wake=source is sources[-1])
        probe.until(lambda: all(source.camera.health.answered == source.received for source in sources))
        return calls

    with (
        closing(DetectorResources(probe.node, settings, ignore_progress, TrackerFactory())) as resources,
        closing(FramePipeline(settings, resources, sources, faults.append)),
    ):
        for output in resources.outputs:
            record(output)
        assert run_batch() == [("a/detections", False), ("b/detections", False)]
        for camera in "ab":
            probe.listen(kind, f"{camera}/{topic}")
        probe.until(lambda: all(any(each.has_subscribers(at) for each in resources.outputs) for at in (0, 1)))
        order = ["a/detections", "b/detections", f"a/{topic}", f"b/{topic}"]
        assert run_batch() == [(name, task == "segment") for name in order]
    assert not faults
