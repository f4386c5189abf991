"""A stream's stamps, against simulated capture times."""

import numpy as np
import pytest

from yolo_trt_ros.media.cameras.stream_clock import StreamClock

MS, PERIOD = 10**6, 33_333_333


def run(pts, arrivals, work=MS, wholes=None, reports=()):
    """Reads packets as they arrive, with `work` for each one decoded. Returns stamps, or NaN if skipped."""
    clock, now, stamps = StreamClock(), int(arrivals[0]), []
    wholes, reports = arrivals if wholes is None else wholes, list(reports)
    for pts_ns, arrival, whole in np.column_stack([pts, arrivals, wholes]).astype(int).tolist():
        asked, now = now, max(now, whole)
        while reports and reports[0][1] <= now:
            clock.observe_report(*reports.pop(0))
        skipped = clock.observe(pts_ns, asked, arrival if whole > arrival else now, now)
        stamps.append(np.nan if skipped else clock.time_of(pts_ns))
        now += 0 if skipped else work
    return np.array(stamps)


@pytest.mark.parametrize("held_back", [False, True])
@pytest.mark.parametrize("drift", [-1e-4, 0, 1e-4])
def test_jitter_and_drift_move_no_stamp_by_a_millisecond(drift, held_back):
    random = np.random.default_rng(0)
    captured = 10**12 + PERIOD * np.arange(9000)
    arrivals = captured + random.exponential(3 * MS, len(captured)) * (random.random(len(captured)) < 0.8)
    pts = (captured[:-1] - captured[0]) * (1 + drift)
    stamps = run(pts, arrivals[:-1], wholes=arrivals[1:] if held_back else None)
    assert np.abs(stamps - captured[:-1])[30:].max() < MS


@pytest.mark.parametrize("encoding", [2 * MS, 180 * MS])
def test_reports_take_the_encoding_time_off_and_a_wrong_one_changes_nothing(encoding):
    captured = 10**12 + PERIOD * np.arange(1500)
    arrivals = captured + encoding + np.random.default_rng(0).exponential(MS / 2, len(captured))
    errors = [0, 90 * MS, 0, 3600 * 10**9, -200 * MS, 0, -3600 * 10**9, 0, 0]
    times = [10**12 + 5 * 10**9 * index for index in range(len(errors))]
    reports = [(at - 7 - error, at) for at, error in zip(times, errors, strict=True)]
    stamps = run(captured - 7, arrivals, reports=reports)
    assert np.abs(stamps - captured)[40:].max() < MS
    assert np.diff(stamps).min() > 0.4 * PERIOD


def test_frames_that_the_network_held_up_keep_their_capture_time():
    captured = PERIOD * np.arange(1, 200)
    arrivals = np.where((captured > 2e9) & (captured < 2.4e9), 2.4e9, captured)
    assert np.abs(run(captured, arrivals) - captured).max() < MS


@pytest.mark.parametrize("jump", [-3600e9, -2e8, 2e8, 3600e9])
def test_a_jump_of_the_streams_clock_is_followed_and_loses_no_frame(jump):
    captured = 10**13 + PERIOD * np.arange(200)
    stamps = run(captured + jump * (np.arange(200) >= 100), captured)
    assert (np.diff(stamps) > 0).all()
    assert np.abs(stamps - captured).max() < MS


def test_a_decoder_that_is_too_slow_skips_rather_than_lags():
    captured = PERIOD * np.arange(1, 3000)
    decoded = np.isfinite(run(captured, captured, work=40 * MS))
    assert decoded.sum() * 40 * MS < captured[-1] + 600 * MS
    assert decoded.mean() > 0.8
