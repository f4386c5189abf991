import threading
from contextlib import closing

import numpy as np
import pytest

from yolo_trt_ros.backends.gpu.row_copier import RowCopier

SHAPES = [(1, 6_000_000), (3, 2_000_000), (5, 10), (360, 1920, 3), (721, 11520)]


def batch(copier, random):
    """Frames, their sampled rows, the arrays that are to get those, and the copies that fill them."""
    frames, wanted, staged, copies = [], [], [], []
    for index, (count, *row) in enumerate(SHAPES):
        frames.append(random.integers(0, 256, (count + 2, *row), np.uint8))
        rows = np.sort(random.permutation(count + 2)[:count])
        wanted.append(frames[-1][rows])
        staged.append(np.zeros_like(wanted[-1]))
        copies.append(copier.divide(index, rows, staged[-1]))
    return frames, wanted, staged, copies


@pytest.mark.parametrize("cores", [1, 4, 16])
def test_any_number_of_threads_has_a_frames_rows_whole_when_it_is_handed_on(cores, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores))
    threads, handed_on = set(threading.enumerate()), []
    with closing(RowCopier()) as copier:
        frames, wanted, staged, copies = batch(copier, np.random.default_rng(cores))
        copier.copy(frames, copies, lambda frame: handed_on.append(staged[frame].copy()))
        np.testing.assert_equal(handed_on, wanted)
        assert len(set(threading.enumerate()) - threads) == {1: 0, 4: 1, 16: 3}[cores]
    assert set(threading.enumerate()) <= threads


def test_a_copy_that_fails_half_way_leaves_nothing_in_the_next(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16))
    with closing(RowCopier()) as copier:
        frames, wanted, staged, copies = batch(copier, np.random.default_rng(0))
        with pytest.raises(ZeroDivisionError):
            copier.copy([~frame for frame in frames], copies, lambda frame: 1 / frame)
        copier.copy(frames, copies)
    np.testing.assert_equal(staged, wanted)
