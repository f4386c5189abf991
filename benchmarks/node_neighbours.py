"""The processes that the node's benchmarks start: a camera, a driver, a listener, and other nodes."""

import json
import os
import signal
import struct
import sys
import threading
import time
from array import array
from contextlib import suppress

import numpy as np
import rclpy
from rclpy.executors import ExternalShutdownException
from sensor_msgs.msg import Image, PointCloud2
from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

DIFFERENT_FRAMES = 8


def make_frames(image, size_wh):
    from PIL import Image as Picture

    width, height = size_wh
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    if image:
        pixels = np.asarray(Picture.open(image).convert("RGB").resize((width, height)))[..., ::-1]
    frames = [
        Image(width=width, height=height, step=3 * width, encoding="bgr8") for _ in range(DIFFERENT_FRAMES)
    ]
    for shift, frame in enumerate(frames):
        frame.header.frame_id = "camera"
        frame.data = array("B", np.roll(pixels, shift, axis=1).tobytes())
    return frames


def publish_stamped(publisher, frame):
    frame.header.stamp.sec, frame.header.stamp.nanosec = divmod(time.monotonic_ns(), 10**9)
    publisher.publish(frame)


def camera(node, image, *topics):
    """For each line of [size, rate, seconds] on its input, publishes on all topics and prints the count."""
    from yolo_trt_ros.util.allocator import tune_allocator

    tune_allocator()
    publishers = [node.create_publisher(Image, topic, 5) for topic in topics]
    made = {}
    for line in sys.stdin:
        size_wh, rate, seconds = json.loads(line)
        frames = made[str(size_wh)] = made.get(str(size_wh)) or make_frames(image, size_wh)
        print("ready", flush=True)
        started, ticks = time.monotonic(), 0
        while ticks < rate * seconds and time.monotonic() - started < seconds:
            if (early := started + ticks / rate - time.monotonic()) > 0:
                time.sleep(early)
            for publisher in publishers:
                publish_stamped(publisher, frames[ticks % len(frames)])
            ticks += 1
        print(ticks * len(publishers), flush=True)


def driver(node, path):
    """Does a camera driver's work for a raw YUYV video, once that exists: converts to BGR, and publishes."""
    import cv2

    from yolo_trt_ros.media.cameras.address import CameraAddress
    from yolo_trt_ros.media.cameras.capture_thread import make_reader
    from yolo_trt_ros.util.allocator import tune_allocator

    tune_allocator()
    cv2.setNumThreads(1)  # More would add CPU time.
    publisher, message = node.create_publisher(Image, "image_raw", 5), None
    while not (os.path.exists(path) and publisher.get_subscription_count()):
        time.sleep(0.05)
    for frame, time_ns in make_reader(CameraAddress.parse(path)).captures():
        width, height = frame.width, frame.height
        if not message:
            message = Image(width=width, height=height, step=3 * width, encoding="bgr8")
            message.data = array("B", bytes(3 * width * height))
        pixels = np.ndarray((height, width, 3), np.uint8, message.data)
        cv2.cvtColor(frame.rows.reshape(height, width, 2), cv2.COLOR_YUV2BGR_YUYV, pixels)
        message.header.stamp.sec, message.header.stamp.nanosec = divmod(time_ns, 10**9)
        publisher.publish(message)
    threading.Event().wait()


def listener(node, topic):
    """For each line on its input, prints the ages in ms of the messages that have come since the last."""
    ages = []

    def note(data):
        seconds, nanoseconds = struct.unpack_from("<iI", data, 4)
        ages.append((time.monotonic_ns() - seconds * 10**9 - nanoseconds) / 1e6)

    def report():
        for _ in sys.stdin:
            print(json.dumps(ages), flush=True)
            ages.clear()

    node.create_subscription(PointCloud2 if topic == "keypoints" else Image, topic, note, 10, raw=True)
    threading.Thread(target=report, daemon=True).start()
    rclpy.spin(node)


def bare(node, taking):
    """Receives and publishes an empty array, with the detector's tuning, to measure transport alone."""
    from yolo_trt_ros.core.detections import Detections
    from yolo_trt_ros.media.cdr import pack_detections_2d
    from yolo_trt_ros.ros.compat.zero_copy import make_rclpy_take
    from yolo_trt_ros.ros.inputs.receiver import Receiver
    from yolo_trt_ros.ros.inputs.subscription import TopicSubscription
    from yolo_trt_ros.util.allocator import tune_allocator

    tune_allocator()
    publisher, nothing = node.create_publisher(Detection2DArray, "detections", 10), Detections.empty()

    def answer(message, missed):
        header = message.header
        publisher.publish(
            pack_detections_2d(header.stamp.sec, header.stamp.nanosec, header.frame_id, nothing, ())
        )

    images = TopicSubscription(node, Image, "image_raw", "image_topics", answer, 5)
    if taking == "rclpy":
        images.make_take = make_rclpy_take
    receiver = Receiver("images", [images], "reliable", lambda _: None)
    receiver.follow_publishers()
    try:
        threading.Event().wait()
    finally:
        receiver.close()


def plain(node, model, backend, task="detect"):
    """Runs the usual node around Ultralytics, with every default."""
    from peer import load_ultralytics

    yolo = load_ultralytics(model, on_gpu=backend != "cpu", task=task)

    def predict(pixels):
        return yolo.predict(pixels, conf=0.25, iou=0.45, verbose=False)[0]

    def answer(message):
        # All that cv_bridge does for an image in the encoding that is asked for.
        result = predict(np.ndarray((message.height, message.width, 3), np.uint8, message.data))
        found = Detection2DArray(header=message.header)
        boxes = (result.obb if task == "obb" else result.boxes).cpu()
        places = boxes.xywhr if task == "obb" else boxes.xywh
        for box, score, index in zip(places.tolist(), boxes.conf.tolist(), boxes.cls.tolist(), strict=True):
            detection, guess = Detection2D(header=message.header), ObjectHypothesisWithPose()
            centre = detection.bbox.center.position
            centre.x, centre.y, detection.bbox.size_x, detection.bbox.size_y = box[:4]
            if task == "obb":
                detection.bbox.center.theta = -box[4]
            guess.hypothesis.class_id, guess.hypothesis.score = result.names[int(index)], score
            detection.results.append(guess)
            found.detections.append(detection)
        publisher.publish(found)

    predict(np.zeros((480, 640, 3), np.uint8))
    publisher = node.create_publisher(Detection2DArray, "detections", 10)
    node.create_subscription(Image, "image_raw", answer, 10)
    rclpy.spin(node)


def main(role, *arguments):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
    rclpy.init(args=[])
    node = rclpy.create_node(role)
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        {"camera": camera, "driver": driver, "listener": listener, "bare": bare, "plain": plain}[role](
            node, *arguments
        )
    node.destroy_node()


if __name__ == "__main__":
    main(*sys.argv[1:])
