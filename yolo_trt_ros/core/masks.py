"""Instance masks, each kept as bits inside its own region of the frame."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from yolo_trt_ros.core import rle

Bitmap = NDArray[np.bool_]

WORD_BITS = 32


def row_bytes(width: Any) -> Any:
    """Computes the bytes of a row of this many pixels, which is padded to whole words."""
    return (width + WORD_BITS - 1) // WORD_BITS * (WORD_BITS // 8)


@dataclass(eq=False, slots=True)
class Masks:
    """A mask for each detection of a frame of `size_wh`.

    Mask `i` is empty outside `regions[i]`: x0, y0, x1, y1 in whole pixels, the ends excluded. The region's
    rows lie in `bits` from byte `starts[i]` on, a bit for each pixel, the lowest bit first.
    """

    size_wh: tuple[int, int]
    regions: NDArray[np.int32]
    starts: NDArray[np.int64]
    bits: NDArray[np.uint8]

    @classmethod
    def from_crops(cls, crops: Sequence[Bitmap], origins_xy: ArrayLike, size_wh: tuple[int, int]) -> "Masks":
        """Packs boolean arrays, each with the place of its top left pixel in the frame."""
        origins = np.reshape(origins_xy, (-1, 2))
        ends = origins + np.reshape([crop.shape[::-1] for crop in crops], (-1, 2))
        return cls._from_rows(size_wh, np.hstack([origins, ends]), [_pack(crop) for crop in crops])

    @classmethod
    def from_dense(cls, dense: ArrayLike) -> "Masks":
        """Packs an array [count, height, width], whose pixels are set where they are not 0."""
        stack = np.asarray(dense, bool)
        trimmed = [_trim(mask) for mask in stack]
        size_wh = stack.shape[2], stack.shape[1]
        return cls.from_crops([crop for crop, _ in trimmed], [origin for _, origin in trimmed], size_wh)

    @classmethod
    def from_label_image(cls, labels: NDArray[Any], count: int) -> "Masks":
        """Packs the `count` masks of an image in which n stands for the n-th."""
        trimmed = [_trim(labels == number) for number in range(1, count + 1)]
        size_wh = labels.shape[1], labels.shape[0]
        return cls.from_crops([crop for crop, _ in trimmed], [origin for _, origin in trimmed], size_wh)

    @classmethod
    def from_rle(cls, encoded: Sequence[Mapping[str, Any]], size_wh: tuple[int, int]) -> "Masks":
        """Packs masks in COCO's run-length encoding, compressed or not."""
        decoded = [rle.decode(one["counts"], size_wh) for one in encoded]
        return cls.from_crops([crop for crop, _ in decoded], [origin for _, origin in decoded], size_wh)

    @classmethod
    def concatenate(cls, parts: Sequence["Masks"]) -> "Masks":
        """Joins the masks of frames of one size, in order."""
        if len({part.size_wh for part in parts}) != 1:
            raise ValueError("Masks of frames of different sizes cannot be joined.")
        rows = [part._rows(index) for part in parts for index in range(len(part))]
        return cls._from_rows(parts[0].size_wh, np.concatenate([part.regions for part in parts]), rows)

    @classmethod
    def _from_rows(cls, size_wh: tuple[int, int], regions: NDArray[Any], rows: Sequence[Any]) -> "Masks":
        starts = np.cumsum([0, *(packed.size for packed in rows)], dtype=np.int64)[:-1]
        bits = np.concatenate([np.empty(0, np.uint8), *rows], axis=None)
        return cls(size_wh, regions.astype(np.int32), starts, bits)

    def __len__(self) -> int:
        return len(self.starts)

    @overload
    def __getitem__(self, which: int) -> Bitmap: ...

    @overload
    def __getitem__(self, which: slice | list[int] | NDArray[Any]) -> "Masks": ...

    def __getitem__(self, which: Any) -> "Masks | Bitmap":
        """Selects masks, which share these bits. One index gives that mask as an array [height, width]."""
        if isinstance(which, int | np.integer):
            return self[[int(which)]].dense()[0]  # type: ignore[no-any-return]
        return Masks(self.size_wh, self.regions[which], self.starts[which], self.bits)

    def __iter__(self) -> Iterator[Bitmap]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.dense(), dtype)

    def window(self, index: int) -> tuple[slice, slice]:
        """Returns the rows and columns of a mask's region: `image[window]` has the shape of its `crop`."""
        x0, y0, x1, y1 = self.regions[index].tolist()
        return slice(y0, y1), slice(x0, x1)

    def crop(self, index: int) -> Bitmap:
        """Unpacks one mask inside its region."""
        x0, y0, x1, y1 = self.regions[index].tolist()
        if x0 == x1:
            return np.zeros((y1 - y0, 0), bool)
        return np.unpackbits(self._rows(index), axis=1, count=x1 - x0, bitorder="little").view(bool)

    def dense(self) -> Bitmap:
        """Unpacks all masks as an array [count, height, width], which takes a byte for each of those."""
        stack = np.zeros((len(self), *self.size_wh[::-1]), bool)
        for index, mask in enumerate(stack):
            mask[self.window(index)] = self.crop(index)
        return stack

    def areas(self) -> NDArray[np.int64]:
        """Counts each mask's pixels."""
        return np.array([np.count_nonzero(self.crop(index)) for index in range(len(self))], np.int64)

    def label_image(self, out: NDArray[np.uint16] | None = None) -> NDArray[np.uint16]:
        """Paints the n-th mask as n, from 1, on zeros. Where masks overlap, the earlier one shows."""
        if out is None:
            out = np.zeros(self.size_wh[::-1], np.uint16)
        else:
            out.fill(0)
        for index in reversed(range(len(self))):
            np.copyto(out[self.window(index)], np.uint16(index + 1), where=self.crop(index))
        return out

    def rle(self, index: int) -> dict[str, Any]:
        """Encodes one mask as COCO's compressed RLE, at the frame's size."""
        return self[[index]].rles()[0]

    def rles(self) -> list[dict[str, Any]]:
        """Encodes all masks as `rle` does, in little more time than one takes."""
        if not len(self):
            return []
        text, ends = encode_masks([self])
        return [rle.record(part, self.size_wh) for part in np.split(text, ends[:-1])]

    def unions(self, groups: Sequence[Sequence[int]]) -> "Masks":
        """Makes one mask of each group of indices, with the pixels of all its members."""
        regions, rows = np.empty((len(groups), 4), np.int32), []
        for region, members in zip(regions, groups, strict=True):
            if len(members) == 1:
                region[:] = self.regions[members[0]]
                rows.append(self._rows(members[0]))
                continue
            parts = self.regions[list(members)]
            region[:2], region[2:] = parts[:, :2].min(axis=0), parts[:, 2:].max(axis=0)
            union = np.zeros((region[3] - region[1], region[2] - region[0]), bool)
            for index, (x0, y0, x1, y1) in zip(members, parts - np.tile(region[:2], 2), strict=True):
                union[y0:y1, x0:x1] |= self.crop(index)
            rows.append(_pack(union))
        return self._from_rows(self.size_wh, regions, rows)

    def _rows(self, index: int) -> NDArray[np.uint8]:
        x0, y0, x1, y1 = self.regions[index].tolist()
        start, step = int(self.starts[index]), row_bytes(x1 - x0)
        return self.bits[start : start + (y1 - y0) * step].reshape(y1 - y0, step)


def encode_masks(frames: Sequence[Masks]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Encodes the masks of frames as COCO's RLE. Returns their texts in one array, and where each ends.

    It takes all at once and leaves their bits packed, which is many times faster than one by one.
    """
    left, top, right, bottom = np.concatenate([masks.regions for masks in frames]).astype(np.int64).T
    sizes = np.array([masks.size_wh for masks in frames], np.int64)
    widths, heights = sizes.repeat([len(masks) for masks in frames], axis=0).T
    steps = row_bytes(right - left)
    bounds = np.append(0, np.cumsum((bottom - top + 1) * steps))
    # Where each row differs from the one above, with an empty row below the last.
    changes = np.zeros(bounds[-1], np.uint8)
    sources = ((masks.bits, start) for masks in frames for start in masks.starts.tolist())
    for (bits, start), at, end, step in zip(
        sources, bounds[:-1].tolist(), bounds[1:].tolist(), steps.tolist(), strict=True
    ):
        changes[at : end - step] = rows = bits[start : start + end - step - at]
        changes[at + step : end] ^= rows
    changed = np.flatnonzero(changes != 0)
    owners = np.arange(len(steps)).repeat(np.diff(np.searchsorted(changed, bounds)))
    y, byte = np.divmod(changed - bounds[owners], steps[owners])
    firsts = (left[owners] + 8 * byte) * heights[owners] + top[owners] + y
    set_bits = np.flatnonzero(np.unpackbits(changes[changed], bitorder="little").view(bool))
    owners = owners[set_bits >> 3]
    edges = firsts[set_bits >> 3] + (set_bits & 7) * heights[owners]
    inside = 8 * byte[set_bits >> 3] + (set_bits & 7) < (right - left)[owners]  # Not in a row's padding.
    return rle.encode(owners[inside], edges[inside], widths * heights)


def _pack(crop: Bitmap) -> NDArray[np.uint8]:
    height, width = crop.shape
    rows = np.zeros((height, row_bytes(width)), np.uint8)
    rows[:, : (width + 7) // 8] = np.packbits(crop, axis=1, bitorder="little")
    return rows


def _trim(mask: Bitmap) -> tuple[Bitmap, tuple[int, int]]:
    """Cuts a mask to its set pixels. Returns that, and the x and y at which it starts."""
    rows = np.flatnonzero(mask.any(axis=1))
    if not len(rows):
        return np.zeros((0, 0), bool), (0, 0)
    band = mask[rows[0] : rows[-1] + 1]
    columns = np.flatnonzero(band.any(axis=0))
    return band[:, columns[0] : columns[-1] + 1].copy(), (int(columns[0]), int(rows[0]))
