import weakref

import numpy as np
import pytest

from yolo_trt_ros.perception.depth import Match, MatchingClock, StampMatcher
from yolo_trt_ros.perception.depth.stamp_matching import MAX_BUFFERED, MAX_WAIT_SECONDS


def play(events, tolerance=0.05):
    """Events such as "r1.0" and "d1.02" give (result's stamp, depth's stamp) pairs. No time passes."""
    matcher, matches = StampMatcher(tolerance, clock=lambda: 0), []
    for event in events:
        stamp = float(event[1:])
        matches += (matcher.add_result if event[0] == "r" else matcher.add_depth)(stamp, stamp)
    return [(match.result, match.depth) for match in matches]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ("", []),
        ("r1", []),
        ("d1 r1", [(1, 1)]),
        ("r1 d1", [(1, 1)]),
        ("d0.96 r1 d1.01", [(1, 1.01)]),
        ("d0.99 r1 d1.04", [(1, 0.99)]),
        ("d0.96 d0.99 r1", [(1, 0.99)]),
        ("d0.9 r1 d1.1", [(1, None)]),
        ("r1 r1.02 d1.03", [(1, 1.03), (1.02, 1.03)]),
        ("d9 r9 r1 r1.1 d1 d1.1", [(9, 9), (1, 1), (1.1, 1.1)]),
        ("d9 r9 d1 d1.1 r1 r1.1", [(9, 9), (1, 1), (1.1, 1.1)]),
        ("d9 r9 d1 r9.1 r1", [(9, 9), (9.1, None), (1, 1)]),
    ],
)
def test_pairs(events, expected):
    assert play(events.split()) == expected


@pytest.mark.parametrize("lateness", [-0.5, -0.02, 0, 0.02, 0.5])
@pytest.mark.parametrize("rate", [5, 30, 90])
def test_every_result_gets_the_nearest_depth(lateness, rate):
    random = np.random.default_rng(rate)
    results = (1 + np.sort(random.uniform(0, 3, 60))).tolist()
    depths = [
        stamp for stamp in (np.arange(6 * rate) / rate).tolist() if stamp < 0.5 or random.random() < 0.8
    ]
    arrivals = [(s, f"r{s}") for s in results] + [(s + lateness, f"d{s}") for s in depths]
    nearest = [min(depths, key=lambda depth: abs(depth - stamp)) for stamp in results]
    expected = [(r, d if abs(r - d) <= 0.05 else None) for r, d in zip(results, nearest, strict=True)]
    assert play(event for _, event in sorted(arrivals)) == expected


@pytest.mark.parametrize(
    ("stamps", "times"),
    [([0, 0, 5], [100, 101, 5]), ([5, 5, 6, 6], [5, 5, 6, 6]), ([5, 5, 5, 5, 5, 6], [5, 5, 5, 103, 104, 6])],
    ids=["zero", "coarse", "stuck"],
)
def test_zero_or_stuck_stamps_give_way_to_the_time_of_arrival(stamps, times):
    clock = MatchingClock()
    assert [clock.time_of(stamp, arrival) for arrival, stamp in enumerate(stamps, 100)] == times


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ("d0 r0 r1 r2", [(0, 0), (1, None), (2, None)]),
        ("d0 r0 r1 d1.01 r2 d2.01", [(0, 0), (1, 1.01), (2, 2.01)]),
        ("d0 r0.3 d1 r1.3 d2 r2.3", [(0.3, 0), (1.3, 1), (2.3, 2)]),
        ("d0 r0 r0.03", [(0, 0), (0.03, 0)]),
    ],
    ids=["depth has stopped", "depth comes second", "frames come late", "a coarse clock"],
)
def test_a_repeated_stamp_gets_no_old_depth(events, expected):
    """All have one stamp, and an event's number is its arrival."""
    now, matches = 0.0, []
    matcher = StampMatcher(0.05, clock=lambda: now)
    for event in events.split():
        now = float(event[1:])
        matches += (matcher.add_result if event[0] == "r" else matcher.add_depth)(5, now)
    now += MAX_WAIT_SECONDS
    assert [(match.result, match.depth) for match in matches + matcher.expire()] == expected


def test_a_result_does_not_wait_for_ever():
    now = [0.0]
    matcher = StampMatcher(0.05, clock=lambda: now[0])
    assert matcher.add_depth(5, "depth") + matcher.add_result(5.03125, "near") == []
    assert matcher.add_result(7, "far") + matcher.expire() == []
    now[0] += MAX_WAIT_SECONDS
    assert matcher.expire() == [Match("near", "depth", -0.03125), Match("far", None, -2)]


def test_neither_stream_piles_up_without_the_other():
    assert play(f"r{n}" for n in range(200)) == [(n, None) for n in range(200 - MAX_BUFFERED)]
    matcher, held = StampMatcher(0.05), weakref.WeakValueDictionary()
    for stamp in range(200):
        held[stamp] = depth = np.zeros(1)
        matcher.add_depth(stamp, depth)
    assert len(held) == MAX_BUFFERED
    matcher.add_result(199, "result")
    assert len(held) == 1
