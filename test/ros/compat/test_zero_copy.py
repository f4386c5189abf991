import gc
import time
from array import array

import numpy as np
import psutil
import pytest

pytest.importorskip("rclpy")

from sensor_msgs.msg import Image
from support.ros import stamped

from yolo_trt_ros.ros.compat.zero_copy import BorrowedImage, make_rclpy_take, make_take


@pytest.fixture
def exchange(probe):
    """Publishes an image, and takes it both ways."""
    publisher = probe.node.create_publisher(Image, "taken", 1)
    takes = [
        make(probe.node.create_subscription(Image, "taken", lambda _: None, 1))
        for make in (make_take, make_rclpy_take)
    ]

    def exchange(message):
        publisher.publish(message)
        for take in takes:
            deadline = time.monotonic() + 30
            while (taken := take()) is None and time.monotonic() < deadline:
                time.sleep(0.001)
            assert take() is None
            yield taken

    return exchange


@pytest.mark.parametrize("size", [0, 1, 999, 2_000_000])
def test_a_borrowed_image_is_what_rclpy_takes(exchange, size):
    message = Image(height=size, width=7, encoding="é" * (size % 7), is_bigendian=size % 2, step=2**32 - 1)
    message.data = array("B", np.random.default_rng(size).bytes(size))
    (borrowed, number), (copied, rclpy_number) = exchange(stamped(message, (-5, 999_999_999), "caméra"))
    assert isinstance(borrowed, BorrowedImage)
    assert rclpy_number in (number, 0)
    assert borrowed.header == ((copied.header.stamp.sec, copied.header.stamp.nanosec), copied.header.frame_id)
    assert borrowed[1:-1] == tuple(getattr(copied, name) for name in BorrowedImage._fields[1:-1])
    pixels = np.frombuffer(borrowed.data, np.uint8)
    del borrowed
    gc.collect()
    message.data = array("B", bytes(size))
    list(exchange(message))
    assert pixels.tobytes() == copied.data.tobytes()


def test_borrowed_images_are_freed(exchange):
    message = Image()
    message.data = array("B", bytes(4_000_000))

    def resident_after(count):
        for _ in range(count):
            list(exchange(message))
        return psutil.Process().memory_info().rss

    before = resident_after(20)
    assert resident_after(60) - before < 100_000_000
