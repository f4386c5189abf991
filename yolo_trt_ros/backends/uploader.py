"""Copies frames into pinned memory and on to the GPU, a piece crossing while the next is copied.

One core reads memory at a fifth of the bus's speed, so several share each large piece. They are ONNX
Runtime's, running a Gather: Python's own threads lose most of the gain to the interpreter's lock.
"""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.backends.cuda import Device
from yolo_trt_ros.frame import Frame
from yolo_trt_ros.plugins.pixels import Indices

# Waking the other cores takes about as long as one needs for a megabyte.
_SHARED_FROM_BYTES = 5 << 18
_SHARED_PIECE_BYTES, _OWN_PIECE_BYTES = 6 << 20, 1 << 19
_MAX_THREADS = 8
_GATHER = """<ir_version: 8, opset_import: ["" : 17]>
stage (uint8[height, step] frame, int64[count] rows) => (uint8[count, step] staged) {
    staged = Gather(frame, rows)
}"""


class Piece(NamedTuple):
    """Some rows of a frame, their place in pinned memory, and their address on the GPU."""

    frame_index: int
    rows: Indices
    staged: NDArray[np.uint8]
    address: int
    binding: Any = None


class Uploader:
    def __init__(self, device: Device) -> None:
        self._send = device.upload_async
        self._threads = min(_MAX_THREADS, len(os.sched_getaffinity(0)) // 2)
        self._session: Any = _gather_session(self._threads) if self._threads > 1 else None

    def cut(self, whole: Piece) -> Iterator[Piece]:
        height, step = whole.staged.shape
        shared = self._threads > 1 and whole.staged.nbytes >= _SHARED_FROM_BYTES
        count = round(whole.staged.nbytes / (_SHARED_PIECE_BYTES if shared else _OWN_PIECE_BYTES))
        size = math.ceil(height / max(1, count))
        for first in range(0, height, size):
            rows, staged = whole.rows[first : first + size], whole.staged[first : first + size]
            binding = None
            if shared:
                binding = self._session.io_binding()
                binding.bind_cpu_input("rows", rows)
                binding.bind_output("staged", "cpu", 0, np.uint8, staged.shape, staged.ctypes.data)
            yield Piece(whole.frame_index, rows, staged, whole.address + first * step, binding)

    def upload(self, pieces: Sequence[Piece], frames: Sequence[Frame], stream: Any) -> None:
        for index, rows, staged, address, binding in pieces:
            if binding:
                binding.bind_cpu_input("frame", frames[index].rows)
                self._session.run_with_iobinding(binding)
            else:
                frames[index].rows.take(rows, 0, staged, "clip")
            self._send(address, staged, stream)


def _gather_session(threads: int) -> Any:
    import onnx.parser
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Spinning would save 0.1 ms on frames that follow at once, but a robot needs its cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    model = onnx.parser.parse_model(_GATHER).SerializeToString()
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
