import threading
from contextlib import closing

import numpy as np
import pytest

from yolo_trt_ros.backends.gpu.row_copier import RowCopier

SHAPES = [(1, 6_000_000), (3, 2_000_000), (5, 10), (360, 1920, 3), (721, 11520)]


def batch(copier, random):
    """Frames, the bytes of their sampled rows, and the pieces that bring those to address 0 onwards."""
    frames, wanted, pieces = [], [], []
    for index, (count, *row) in enumerate(SHAPES):
        frames.append(random.integers(0, 256, (count + 2, *row), np.uint8))
        rows = np.sort(random.permutation(count + 2)[:count])
        pieces += copier.divide(index, rows, np.zeros((count, *row), np.uint8), sum(map(len, wanted)))
        wanted.append(frames[-1][rows].ravel())
    return frames, np.concatenate(wanted), pieces


def upload(address, staged, target):
    target[address : address + staged.nbytes] = staged.ravel()


@pytest.mark.parametrize("cores", [1, 4, 16])
def test_any_number_of_threads_sends_the_same_rows(cores, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores))
    threads = set(threading.enumerate())
    with closing(RowCopier(upload)) as copier:
        frames, wanted, pieces = batch(copier, np.random.default_rng(cores))
        copier.send(frames, pieces, sent := np.zeros_like(wanted))
        assert np.array_equal(sent, wanted)
        assert len(set(threading.enumerate()) - threads) == {1: 0, 4: 1, 16: 3}[cores]
    assert set(threading.enumerate()) <= threads


def test_a_send_that_fails_half_way_leaves_nothing_in_the_next(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16))
    with closing(RowCopier(upload)) as copier:
        frames, wanted, pieces = batch(copier, np.random.default_rng(0))
        with pytest.raises(TypeError):
            copier.send([~frame for frame in frames], pieces, None)
        copier.send(frames, pieces, sent := np.zeros_like(wanted))
    assert np.array_equal(sent, wanted)
