import pytest
import support.ros  # noqa: F401 - it skips without ROS.

# isort: split
from sensor_msgs.msg import Image

from yolo_trt_ros.ros.inputs.subscription import TopicSubscription


@pytest.mark.parametrize(("publishers", "expected"), [(1, [0, 3]), (2, [0, 0])])
def test_a_sole_publishers_gaps_count_from_its_first_message(probe, publishers, expected):
    gaps = []
    images = TopicSubscription(probe.node, Image, "late", "image_topics", lambda _, gap: gaps.append(gap), 5)
    images.check_publishers()
    for _ in range(publishers):
        probe.node.create_publisher(Image, "late", 1)
    probe.until(lambda: probe.node.count_publishers("late") == publishers)
    for number in (1, 5):
        images.deliver(Image(), number)
    assert gaps == expected
