"""Keeps a run's masks as COCO's RLE, so that their size follows their outlines and not their frames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.core import rle
from yolo_trt_ros.core.masks import Masks, encode_masks

# Encoding has a fixed cost, so masks wait until there are this many, or this many bytes of them.
_WAITING_MASKS, _WAITING_BYTES = 128, 1 << 20
# So has painting, but its arrays should stay in the caches.
_TEXT_AT_ONCE, _FRAMES_AT_ONCE = 1 << 14, 256


@dataclass(eq=False)
class EncodedMasks:
    """The text of a mask for each box of a run. That of box `i` is `text[bounds[i] : bounds[i + 1]]`."""

    text: NDArray[np.uint8]
    bounds: NDArray[np.int64]

    def rles(self, rows: Iterable[int], size_wh: tuple[int, int]) -> list[dict[str, Any]]:
        """Returns the masks of some boxes of one frame, as COCO writes them."""
        return [rle.record(self.text[self.bounds[row] : self.bounds[row + 1]], size_wh) for row in rows]

    def label_runs(self, frames: Iterable[tuple[NDArray[np.intp], int]]) -> Iterator[rle.LabelRuns]:
        """Yields what `Masks.label_image` would paint, for each frame's rows and number of pixels."""
        waiting: list[tuple[NDArray[np.intp], int]] = []
        size = 0
        for frame in frames:
            waiting.append(frame)
            size += (self.bounds[frame[0] + 1] - self.bounds[frame[0]]).sum()
            if size >= _TEXT_AT_ONCE or len(waiting) >= _FRAMES_AT_ONCE:
                yield from self._label_runs(waiting)
                waiting, size = [], 0
        if waiting:
            yield from self._label_runs(waiting)

    def _label_runs(self, frames: Sequence[tuple[NDArray[np.intp], int]]) -> list[rle.LabelRuns]:
        rows_by_frame, pixels = zip(*frames, strict=True)
        rows, counts = np.concatenate(rows_by_frame), np.array([len(rows) for rows in rows_by_frame])
        starts, stops = self.bounds[rows], self.bounds[rows + 1]
        texts = [self.text[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
        text = np.concatenate([self.text[:0], *texts])
        return rle.label_runs(text, np.cumsum(stops - starts), counts, np.array(pixels))


class MaskEncoder:
    """Collects the masks of frame after frame."""

    def __init__(self) -> None:
        self._text, self._bounds = bytearray(), bytearray(np.int64(0).tobytes())
        self._waiting: list[Masks] = []
        self._count = self._bytes = 0

    def add(self, masks: Masks) -> None:
        if len(masks):
            self._waiting.append(masks)
            self._count += len(masks)
            self._bytes += masks.bits.size
        if self._count >= _WAITING_MASKS or self._bytes >= _WAITING_BYTES:
            self._encode()

    def finish(self) -> EncodedMasks:
        if self._waiting:
            self._encode()
        return EncodedMasks(np.frombuffer(self._text, np.uint8), np.frombuffer(self._bounds, np.int64))

    def _encode(self) -> None:
        text, ends = encode_masks(self._waiting)
        self._bounds += (ends + len(self._text)).tobytes()
        self._text += text.tobytes()
        self._waiting, self._count, self._bytes = [], 0, 0
