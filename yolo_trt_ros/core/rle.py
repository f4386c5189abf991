"""COCO's run-length encoding, to and from a part of a frame, and to an image of mask numbers.

The counts are the lengths of alternating runs of 0 and 1, column by column. As text, each count after the
third is its difference from the count two before, in signed groups of five bits, the lowest first.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_FIRST_CHARACTER, _MORE, _SIGN, _DIGIT = 48, 32, 16, 31
# A count needs one more group for each of these that it reaches.
_GROUP_LIMITS = _SIGN << 5 * np.arange(7)
# Setting pixels one by one takes this many times as long for each as setting whole columns.
_SCATTER_COST = 6


def encode(
    owners: NDArray[np.int64], edges: NDArray[np.int64], pixels: NDArray[np.int64]
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Encodes masks in frames of so many `pixels`. Returns their texts in one array, and where each ends.

    `edges` has the places, counted column by column, at which mask `owners` goes on or off, in any order.
    """
    lasts = np.cumsum(pixels + 1) - 1
    places = np.concatenate([((lasts - pixels)[owners] + edges)[edges < pixels[owners]], lasts])
    places.sort()
    # A run that ends at a column's foot and starts again at the next one's top is one run.
    twice = np.flatnonzero(places[1:] == places[:-1])
    places = np.delete(places, np.concatenate([twice, twice + 1]))
    ends = np.searchsorted(places, lasts, "right")
    sizes = np.diff(ends, prepend=0)
    counts = np.diff(places, prepend=-1)
    counts[ends - sizes] -= 1
    counts[2:] -= counts[:-2] * (_count_within(sizes)[2:] > 2)
    groups = 1 + np.searchsorted(_GROUP_LIMITS, counts ^ (counts >> 63), "right")
    text = ((counts.repeat(groups) >> 5 * _count_within(groups)) & _DIGIT).astype(np.uint8)
    text += _FIRST_CHARACTER + _MORE
    text_ends = np.cumsum(groups)
    text[text_ends - 1] -= _MORE
    return text, text_ends[ends - 1]


def record(text: NDArray[np.uint8], size_wh: tuple[int, int]) -> dict[str, Any]:
    """Returns one mask's text as COCO's JSON has it."""
    return {"size": [size_wh[1], size_wh[0]], "counts": text.tobytes().decode()}


def _count_within(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Counts from 0 within each of consecutive parts of these sizes."""
    return np.arange(sizes.sum()) - (np.cumsum(sizes) - sizes).repeat(sizes)


def run_lengths(counts: str | bytes | Sequence[int], size_wh: tuple[int, int]) -> NDArray[np.int64]:
    """Reads the counts, compressed or not. Raises ValueError unless they fill the frame."""
    if isinstance(counts, str | bytes):
        text = np.frombuffer(counts.encode() if isinstance(counts, str) else counts, np.uint8)
        lengths, _ = _from_texts(text, np.array([len(text)]))
    else:
        lengths = np.array(counts, np.int64)
    width, height = size_wh
    if lengths.ndim != 1 or (lengths < 0).any() or lengths.sum(dtype=float) != width * height:
        raise ValueError(f"A mask's run lengths do not add up to a frame of {width}x{height}.")
    return lengths


def decode(
    counts: str | bytes | Sequence[int], size_wh: tuple[int, int]
) -> tuple[NDArray[np.bool_], tuple[int, int]]:
    """Decodes the smallest part of a frame that holds the mask. Returns it, and its x and y."""
    lengths, height = run_lengths(counts, size_wh), size_wh[1]
    lengths = lengths[: len(lengths) // 2 * 2]
    if not lengths[1::2].any():
        return np.zeros((0, 0), bool), (0, 0)
    left, lengths[0] = divmod(int(lengths[0]), height)
    lengths = np.append(lengths, -lengths.sum() % height)
    columns = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(-1, height)
    rows = np.flatnonzero(columns.any(axis=0))
    return columns[:, rows[0] : rows[-1] + 1].T.copy(), (left, int(rows[0]))


class LabelRuns(NamedTuple):
    """The runs of a frame in which a mask shows, in order, each with that mask's number from 1."""

    starts: NDArray[np.int64]
    lengths: NDArray[np.int64]
    numbers: NDArray[np.uint16]

    def paint(self, out: NDArray[np.uint16]) -> None:
        """Paints the numbers on zeros."""
        starts, lengths, numbers = self
        out.fill(0)
        if not len(starts):
            return
        height, width = out.shape
        (x, y), ends = np.divmod(starts, height), np.cumsum(lengths)
        left, right = x[0], -(-(starts[-1] + lengths[-1]) // height)
        if ends[-1] * _SCATTER_COST < (right - left) * height and (y + lengths).max() <= height:
            places = ((y - ends + lengths) * width + x).repeat(lengths)
            places += np.arange(0, ends[-1] * width, width)
            out.put(places, numbers.repeat(lengths))
            return
        cuts = np.column_stack([starts, starts + lengths]).ravel()
        values = np.zeros(len(cuts) + 1, np.uint16)
        values[1::2] = numbers
        spans = np.diff(cuts, prepend=left * height, append=right * height)
        out[:, left:right] = values.repeat(spans).reshape(-1, height).T


def label_runs(
    text: NDArray[np.uint8], ends: NDArray[np.int64], counts: NDArray[np.int64], pixels: NDArray[np.int64]
) -> list[LabelRuns]:
    """Settles which mask shows where, in frames of so many masks and pixels. The earlier one shows.

    The masks are as `encode` gives them. It goes run by run, so each pixel is later written once however
    many masks lie on it, and it takes many frames at once, since it has a fixed cost.
    """
    lengths, sizes = _from_texts(text, ends) if len(ends) else (ends, ends)
    runs = np.flatnonzero(_count_within(sizes) & 1)
    owners = np.arange(len(ends)).repeat(sizes)[runs]
    # The frames are laid end to end, and each mask is moved onto its own.
    frame_starts, own_pixels = np.append(0, np.cumsum(pixels)), pixels.repeat(counts)
    shifts = frame_starts[:-1].repeat(counts) - (np.cumsum(own_pixels) - own_pixels)
    stops = np.cumsum(lengths)[runs] + shifts[owners]
    # Between two neighbouring cuts, no mask goes on or off.
    cuts, places = np.unique(np.concatenate([stops - lengths[runs], stops]), return_inverse=True)
    firsts, spans = places[: len(runs)], places[len(runs) :] - places[: len(runs)]
    earliest = np.full(len(cuts), len(ends))
    np.minimum.at(earliest, firsts.repeat(spans) + _count_within(spans), owners.repeat(spans))
    shown = np.flatnonzero(earliest < len(ends))
    starts, lengths = cuts[shown], cuts[shown + 1] - cuts[shown]
    numbers = (_count_within(counts) + 1).astype(np.uint16)[earliest[shown]]
    bounds = pairwise(np.searchsorted(starts, frame_starts).tolist())
    return [
        LabelRuns(starts[first:last] - offset, lengths[first:last], numbers[first:last])
        for (first, last), offset in zip(bounds, frame_starts.tolist(), strict=False)
    ]


def _from_texts(
    text: NDArray[np.uint8], ends: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Reads consecutive texts. Returns all their counts, and how many each has."""
    groups = text.astype(np.int64) - _FIRST_CHARACTER
    if not len(groups) or groups[-1] & _MORE:
        raise ValueError("A mask's run lengths are cut short.")
    lasts = np.flatnonzero(groups & _MORE == 0)
    widths = np.diff(lasts, prepend=-1)
    digits = groups & _DIGIT
    digits[lasts] -= 2 * (digits[lasts] & _SIGN)
    counts = np.add.reduceat(digits * (1 << 5 * _count_within(widths)), lasts + 1 - widths)
    stops = np.searchsorted(lasts, ends)
    sizes = np.diff(stops, prepend=0)
    firsts = (stops - sizes).repeat(sizes)
    # Sums of every second count. Each text's second and third count start anew.
    sums = np.append(0, counts)
    sums[::2], sums[1::2] = sums[::2].cumsum(), sums[1::2].cumsum()
    within = np.arange(len(counts)) - firsts
    return np.where(within > 0, sums[1:] - sums[firsts + 1 - (within & 1)], counts), sizes
