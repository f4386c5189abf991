"""The node with cameras that it reads itself."""

import itertools
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import simplejpeg
from support.cameras import RtspCamera, http_server, require_gstreamer, send_jpegs, write_video
from support.colour_model import box_of, paint
from support.data import ROOT
from support.ros import class_ids, image_message, xyxy
from support.rtsp import PASSWORD

# isort: split
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from vision_msgs.msg import Detection2DArray

from yolo_trt_ros.media.cameras.address import CameraAddress
from yolo_trt_ros.media.cameras.capture_thread import make_reader
from yolo_trt_ros.media.drawing import to_picture
from yolo_trt_ros.media.image_messages import message_to_frame
from yolo_trt_ros.media.images import decode_image
from yolo_trt_ros.media.stamps import stamp_seconds
from yolo_trt_ros.ros.inputs.camera import Camera
from yolo_trt_ros.ros.inputs.own_source import OwnSource
from yolo_trt_ros.util.queue_worker import QueueWorker

CALIBRATION = ROOT / "test/media/cameras/front.yaml"


def scene(colour):
    return paint({(1, 1): colour}, 256, 144)


def mjpeg_camera(picture):
    return http_server(lambda request: send_jpegs(request, itertools.repeat(picture)))


def test_every_kind_of_camera_shares_one_model_and_an_absent_one_delays_none(
    probe, colour_model, backend, tmp_path
):
    clips = {
        "raw": write_video(tmp_path / "a.avi", [scene("red")] * 30, "rawvideo", "yuyv422"),
        "h264": write_video(tmp_path / "a.mp4", [scene("white")] * 30),
    }
    links = {name: tmp_path / f"{name}-link" for name in clips}
    with mjpeg_camera(scene("green")) as url:
        cameras = {**{name: str(link) for name, link in links.items()}, "web": url, "usb": "/dev/video999"}
        settings = {"cameras": list(cameras.values()), "camera_names": list(cameras), "queue_policy": "all"}
        with probe.start_detector(
            model=colour_model, backend=backend, image_topics=["top/image"], **settings
        ):
            answers = {name: probe.listen(Detection2DArray, f"{name}/detections") for name in cameras}
            topic = probe.camera("top/image", "top/detections").connect(image_message(scene("blue")))
            probe.status("usb", lambda status, _: "/dev/video999 does not exist" in status.message, own=True)
            started = time.time()
            for name, clip in clips.items():
                links[name].symlink_to(clip)
            probe.until(lambda: len(answers["raw"]) == len(answers["h264"]) == 30 and answers["web"])
            assert class_ids(topic.ask(image_message(scene("blue")))) == ["blue"]
            probe.status("raw", lambda status, _: "has ended" in status.message, own=True)
            assert probe.status()[1]["max_batch"] == "5"
    for name, colour in {"raw": "red", "h264": "white", "web": "green"}.items():
        assert {(each.header.frame_id, *class_ids(each)) for each in answers[name]} == {(name, colour)}
        np.testing.assert_allclose(xyxy(answers[name][0].detections[0]), box_of((1, 1), 256, 144), atol=1)
    stamps = [stamp_seconds(each.header) for each in answers["raw"]]
    assert len(stamps) == 30
    assert started < stamps[0] < stamps[-1] < time.time()
    assert np.median(np.diff(stamps)) == pytest.approx(1 / 30, abs=1e-3)


@pytest.mark.parametrize(("kind", "encoding"), [("mjpeg", "bgr8"), ("YUY2", "yuv422_yuy2"), ("NV12", "rgb8")])
def test_the_images_are_published_with_the_detections_header(probe, colour_model, tmp_path, kind, encoding):
    red = np.broadcast_to(np.uint8([0, 0, 255]), (144, 256, 3)).copy()
    caps = f"video/x-raw,format={kind},width=256,height=144,framerate=10/1"
    if kind != "mjpeg":
        require_gstreamer()
    with mjpeg_camera(red) as url:
        camera = url if kind == "mjpeg" else f"gst:videotestsrc is-live=true pattern=red ! {caps}"
        calibration = f"file://{CALIBRATION.parent}/${{NAME}}.yaml"
        with probe.start_detector(
            model=colour_model, cameras=camera, camera_names="front", camera_info_urls=calibration
        ):
            kinds = {"detections": Detection2DArray, "image_raw": Image, "camera_info": CameraInfo}
            heard = [probe.listen(kind, topic) for topic, kind in kinds.items()]
            heard.append(probe.listen(CompressedImage, "image_raw/compressed"))

            def one_frames_messages():
                by_stamp = [{str(each.header): each for each in messages} for messages in heard]
                common = set.intersection(*map(set, by_stamp))
                return common and [each[min(common)] for each in by_stamp]

            answer, raw, info, compressed = probe.until(one_frames_messages)
    assert (answer.header.frame_id, set(class_ids(answer)), raw.encoding) == ("front", {"red"}, encoding)
    for message in (raw, compressed):
        np.testing.assert_allclose(to_picture(message_to_frame(message)), red[..., ::-1], atol=3)
    assert (info.width, info.k[4], info.d[2], info.p[0]) == (256, 201.5, 1e-5, 190)


def test_images_get_a_participant_of_their_own_once_they_have_a_subscriber(probe, colour_model):
    def senders():
        names = probe.node.get_node_names_and_namespaces()
        return {name for name, space in names if space == probe.namespace and name.startswith("detector_")}

    topics = {"image_raw": Image, "image_raw/compressed": CompressedImage, "debug_image": Image}
    with (
        mjpeg_camera(scene("red")) as url,
        probe.start_detector(model=colour_model, cameras=url) as node,
    ):
        answers = probe.listen(Detection2DArray, "detections")
        probe.until(lambda: len(answers) > 10 and all(map(probe.node.count_publishers, topics)))
        assert not senders()
        heard = [probe.listen(kind, topic) for topic, kind in topics.items()]
        for _ in range(2):
            for messages in heard:
                messages.clear()
            probe.until(lambda: all(len(messages) > 10 for messages in heard))
            probe.until(lambda: senders() == {"detector_images", "detector_debug_image"})
            probe.until(lambda: {probe.node.count_publishers(topic) for topic in topics} == {2})
            assert probe.transition("deactivate") and probe.transition("cleanup")
            probe.until(lambda: not senders() and not any(map(probe.node.count_publishers, topics)))
            assert probe.transition("configure") and probe.transition("activate")
        assert node.interrupt() == 0 and "Traceback" not in node.log


def test_a_calibration_of_another_size_is_reported_and_not_published(probe, colour_model):
    with (
        mjpeg_camera(paint({})) as url,
        probe.start_detector(model=colour_model, cameras=url, camera_info_urls=str(CALIBRATION)),
    ):
        infos = probe.listen(CameraInfo, "camera_info")
        status, _ = probe.status("camera calibration", own=True)
        probe.until(lambda: infos)
    assert "is for 256x144, but its frames are 256x256" in status.message
    assert (infos[0].height, infos[0].k[0]) == (256, 0)


def test_an_rtsp_server_that_stops_is_named_without_its_password_and_picked_up_again(
    probe, colour_model, tmp_path
):
    camera, shown = RtspCamera(tmp_path, lambda _: scene("red")), []
    with probe.start_detector(model=colour_model, cameras=[camera.url]) as node:
        answers = probe.listen(Detection2DArray, "detections")
        for _ in range(2):
            shown.append(probe.status("camera", lambda status, _: "refused" in status.message, own=True))
            answers.clear()
            with camera.running():
                probe.until(lambda: len(answers) > 5)
            assert class_ids(answers[-1]) == ["red"]
        assert probe.transition("deactivate")
        assert "rtsp://robot:***@" in node.log
        assert PASSWORD not in node.log + str(shown)


def test_stamps_follow_simulated_time(probe, colour_model):
    with (
        mjpeg_camera(scene("red")) as url,
        probe.start_detector("-r", "/clock:=clock", model=colour_model, cameras=url, use_sim_time=True),
    ):
        answers, clock = (
            probe.listen(Detection2DArray, "detections"),
            probe.node.create_publisher(Clock, "clock", 1),
        )
        now = Clock()
        now.clock.sec = 500
        probe.until(lambda: clock.publish(now) or (answers and answers[-1].header.stamp.sec > 0))
    assert 499 < stamp_seconds(answers[-1].header) <= 500


def test_behind_a_slow_model_only_the_jpegs_that_it_takes_are_decoded(probe):
    jpeg, decoded, taken, faults = simplejpeg.encode_jpeg(scene("red")), [], [], []

    def slow_batch(batch):
        taken.extend(batch)
        deadline = source.received + 5
        while source.received < deadline and len(taken) < 5:
            time.sleep(0.005)

    def decode(data):
        decoded.append(data)
        return decode_image(data)

    with mjpeg_camera(jpeg) as url, closing(QueueWorker("slow", slow_batch, faults.append)) as worker:
        reader = make_reader(CameraAddress.parse(url))
        source = OwnSource(probe.node, SimpleNamespace(name="web"), reader, decode, faults.append)
        with closing(source):
            source.start(Camera(0, source, worker, drops_expected=True))
            probe.until(lambda: len(taken) >= 5)
            count = len(decoded)
    assert not faults
    assert count < 5 < 20 <= source.received
    assert taken[3].frame == jpeg


def test_a_slow_model_answers_jpegs_and_a_broken_one_is_counted(probe, slow_model):
    jpeg = simplejpeg.encode_jpeg(scene("red"), 90, "BGR")
    stream = itertools.cycle([jpeg, jpeg, jpeg[: len(jpeg) * 2 // 3]])
    with (
        http_server(lambda request: send_jpegs(request, stream, 100)) as url,
        probe.start_detector(model=slow_model, cameras=url),
    ):
        answers = probe.listen(Detection2DArray, "detections")
        probe.status("camera", lambda _, values: int(values["bad_frames"]) and len(answers) > 20, own=True)
    assert {tuple(class_ids(each)) for each in answers} == {("red",)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"camera_info_urls": "package://no_such_package/a.yaml"}, "has a package 'no_such_package'"),
        ({"camera_names": "left eye"}, "cannot be part of a topic name"),
    ],
)
def test_wrong_settings_stop_the_node_with_their_cause(probe, colour_model, settings, message):
    with probe.start_detector(model=colour_model, cameras="/dev/video999", **settings) as node:
        assert node.wait() == 1
        assert message in node.log
