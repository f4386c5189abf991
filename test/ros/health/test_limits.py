"""The warnings about heavy dropping, `max_latency` and `min_rate`, on a clock that the test moves."""

from types import SimpleNamespace

import pytest
import support.ros  # noqa: F401 - it skips without ROS.

from yolo_trt_ros.media.stamps import FrameHeader, Stamp
from yolo_trt_ros.ros.health import camera_health
from yolo_trt_ros.ros.health.camera_health import CameraHealth, Limits
from yolo_trt_ros.ros.health.diagnostics import OK, WARN


@pytest.mark.parametrize(
    ("limits", "traffic", "warning"),
    [
        ({}, {"answered": 7, "dropped": 93}, "93% of the frames on eye are dropped"),
        ({}, {"answered": 60, "dropped": 30}, None),
        ({"max_rate": 2}, {"answered": 6, "skipped": 94}, None),
        ({"max_rate": 2}, {"answered": 6, "skipped": 50, "dropped": 44}, None),
        ({"max_rate": 20}, {"answered": 6, "skipped": 40, "dropped": 54}, "90% of the frames"),
        ({"min_rate": 30}, {"answered": 89}, None),
        (
            {"min_rate": 30},
            {"answered": 45},
            "15.0 answers a second, and min_rate is 30. The camera sends only",
        ),
        ({"min_rate": 30}, {"answered": 60, "dropped": 40}, "min_rate is 30. Use a smaller model"),
        ({"min_rate": 30, "max_rate": 10}, {"answered": 30, "skipped": 70}, "max_rate is lower"),
        ({"max_latency": 0.1}, {"answered": 9, "latency": 0.05, "age": 0.09}, None),
        ({"max_latency": 0.1}, {"answered": 9, "latency": 0.2, "age": 0.3}, "take 0.2 s"),
        ({"max_latency": 0.1}, {"answered": 9, "latency": 0.05, "age": 0.3}, "0.3 s older than their stamps"),
        ({"max_latency": 0.1}, {"answered": 9, "latency": 0.05, "age": 900}, None),
    ],
)
def test_three_seconds_of_frames(monkeypatch, limits, traffic, warning):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(camera_health, "time", clock)
    source = SimpleNamespace(name="eye", received=0, paused=False, diagnostic_values=dict)
    health = CameraHealth(source, True, lambda: 1000 * 10**9)
    health.limits, clock.monotonic = Limits(**limits), lambda: 3
    traffic = SimpleNamespace(**{"dropped": 0, "skipped": 0, "latency": 0.01, "age": 0.02, **traffic})
    header = FrameHeader(Stamp(*divmod(round((1000 - traffic.age) * 1e9), 10**9)), "")
    for _ in range(traffic.answered):
        health.count_answer(3 - traffic.latency, header)
    health.dropped, health.skipped = traffic.dropped, traffic.skipped
    source.received = traffic.answered + traffic.dropped + traffic.skipped
    status = health.status()
    assert status.level == (WARN if warning else OK) and (warning or "Answering") in status.message
    assert float(status.values["age_p50_ms"]) == pytest.approx(1000 * traffic.age)
    assert float(status.values["latency_p50_ms"]) == pytest.approx(1000 * traffic.latency)


def test_a_status_may_come_while_the_first_answer_is_being_counted():
    source, statuses = SimpleNamespace(name="eye", received=1, paused=False, diagnostic_values=dict), []
    health = CameraHealth(source, True, now_ns=lambda: statuses.append(health.status()) or 0)
    health.limits = Limits(max_latency=0.1)
    health.count_answer(0.0, FrameHeader(Stamp(0, 0), "eye"))
    assert [status.level for status in statuses] == [OK]
