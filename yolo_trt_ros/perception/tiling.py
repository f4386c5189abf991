"""Cuts a frame into overlapping tiles, and merges what was detected in them and in the whole frame."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.core import extents, oriented
from yolo_trt_ros.core.detections import Detections
from yolo_trt_ros.core.extents import Extents
from yolo_trt_ros.core.frame import Crop
from yolo_trt_ros.core.regions import Region
from yolo_trt_ros.core.selection import Selection
from yolo_trt_ros.perception.array_types import Indices
from yolo_trt_ros.perception.seams import join_parts

MAX_CANDIDATES = 8192

_VIEWS_PER_POINT = 5  # four tiles and the whole frame
_ROOM_FOR_PARTS = 512
_SAME_OBJECT_IOU = 0.4
# A detector's box stops a little short of the edge that cuts its object.
_CUT_SHARE_OF_BOX, _CUT_SHARE_OF_TILE, _CUT_PIXELS = 0.1, 0.02, 2.0
# A whole box is preferred to a cut one unless it has less than this share of its score.
_CUT_WEIGHT = 0.25
_FRAGMENT_SHARE_INSIDE = 0.7
# Two halves of an oriented box that only touch have 0.12.
_PARTS_PROBIOU = 0.1


@lru_cache(maxsize=64)
def tile_crops(width: int, height: int, grid: tuple[int, int], overlap: float) -> tuple[Crop, ...]:
    """Returns the crops to detect in: the whole frame, then equal tiles row by row.

    `grid` is (columns, rows); (1, 1) gives no tiles.
    `overlap` is the share of a tile that it has in common with its neighbour.
    """
    whole = Crop(0, 0, width, height)
    if grid == (1, 1):
        return (whole,)
    lefts, tile_width = _tile_spans(width, grid[0], overlap)
    tops, tile_height = _tile_spans(height, grid[1], overlap)
    return (whole, *(Crop(x, y, tile_width, tile_height) for y in tops for x in lefts))


@lru_cache(maxsize=256)
def region_crops(region: Region, grid: tuple[int, int], overlap: float) -> tuple[Crop, ...]:
    """Returns the `tile_crops` of a part of a frame, in the frame's pixels."""
    x, y, width, height = region
    return tuple(at._replace(x=x + at.x, y=y + at.y) for at in tile_crops(width, height, grid, overlap))


def merge(results: Sequence[Detections], crops: Sequence[Crop], selection: Selection) -> Detections:
    """Merges the detections of a frame's `tile_crops`, each in frame pixels and clipped to its crop.

    Boxes of two views are one object if they agree in the region that both views see. The object gets
    its best score, and its best uncut box or else the box around its parts. Its mask, keypoints or
    oriented box are those of that uncut box, or else joined from the parts.
    """
    if len(results) == 1:
        return results[0]
    if len({result.masks is None for result in results}) > 1:
        results = [result.replace(masks=None) for result in results]  # They were switched between two tiles.
    found = Detections.concatenate(results)
    if not len(found):
        return found
    room = min(_VIEWS_PER_POINT * selection.max_detections + _ROOM_FOR_PARTS, MAX_CANDIDATES)
    order = (-found.scores).argsort(kind="stable")[:room]
    scores, classes = found.scores[order], found.class_indices[order]
    boxes = extents.from_xyxy(found.xyxy.take(order, axis=0))
    views = np.arange(len(results)).repeat([len(result.scores) for result in results])[order]
    kinds = np.zeros_like(classes) if selection.agnostic else classes

    windows, seams, margins = _view_table(tuple(crops)).take(views, axis=2)
    allowance = np.maximum(extents.sizes(boxes) * _CUT_SHARE_OF_BOX, _CUT_PIXELS)
    cut = boxes + np.minimum(np.concatenate((allowance, allowance)), margins) >= seams
    reaches = np.where(cut, windows, boxes)

    first, second = _overlapping_pairs(reaches, kinds, views, crops[0].width)
    agreement = extents.ious(
        np.minimum(reaches.take(first, axis=1), windows.take(second, axis=1)),
        np.minimum(reaches.take(second, axis=1), windows.take(first, axis=1)),
    )
    is_cut = cut.any(axis=0)
    if found.xywhr is not None:
        # The upright boxes of slanted neighbours overlap, even where the objects do not.
        shapes = oriented.gaussians(found.xywhr[order])
        turned = oriented.probabilistic_ious(shapes.take(first, axis=1), shapes.take(second, axis=1))
        agreement = np.where(is_cut[first] | is_cut[second], agreement * (turned > _PARTS_PROBIOU), turned)
    alike = (agreement > min(_SAME_OBJECT_IOU, selection.iou_threshold)).nonzero()[0]
    first, second = first[alike], second[alike]
    strongest = (-agreement[alike] * scores[first] * scores[second]).argsort(kind="stable")
    groups = _group_pairs(first[strongest], second[strongest], views)

    best, leaders, merged, open_sides = _combine_groups(groups, boxes, reaches, scores, is_cut)
    scores = _absorb_fragments(merged, open_sides, scores[best], kinds[best])
    kept = (-scores).argsort(kind="stable")[: min(np.count_nonzero(scores >= 0), selection.max_detections)]
    columns = {"xyxy": extents.to_xyxy(merged.take(kept, axis=1)), "scores": scores[kept]}
    if found.masks is not None or found.keypoints is not None or found.xywhr is not None:
        parts = [
            order[groups == group] if is_cut[leader] else order[leader : leader + 1]
            for group, leader in zip(best[kept].tolist(), leaders[kept].tolist(), strict=True)
        ]
        views_xyxy = np.repeat(_corners(crops), [len(result) for result in results], axis=0)
        columns |= join_parts(found, parts, views_xyxy)
    return found[order[best[kept]]].replace(**columns)


def _corners(crops: Sequence[Crop]) -> NDArray[np.float32]:
    return np.array([(x, y, x + w, y + h) for x, y, w, h in crops], np.float32)


def _tile_spans(length: int, count: int, overlap: float) -> tuple[list[int], int]:
    size = min(math.ceil(length / (count - (count - 1) * overlap)), length)
    return [(length - size) * index // max(count - 1, 1) for index in range(count)], size


@lru_cache(maxsize=64)
def _view_table(crops: tuple[Crop, ...]) -> Extents:
    """Returns three values for each side of each view: its limit, its seam and its margin.

    The seam is where the view cuts objects; a box within the margin of it counts as cut.
    """
    edges = extents.from_xyxy(_corners(crops))
    seams = np.where(edges < edges[:, :1], edges, np.inf)
    margins = np.maximum(np.tile(extents.sizes(edges), (2, 1)) * _CUT_SHARE_OF_TILE, _CUT_PIXELS)
    # The extra pixel gives tiles that only touch a strip in common.
    return np.array([edges + 1, seams, margins], np.float32)


def _overlapping_pairs(
    boxes: Extents, kinds: NDArray[Any], views: Indices, width: int
) -> tuple[Indices, Indices]:
    """Finds the overlapping pairs of boxes of one class and different views, by a sweep along x."""
    lanes = kinds * (width + 4.0)
    lefts = lanes - boxes[0]
    order = lefts.argsort()
    following = np.arange(1, len(order) + 1)
    counts = np.maximum(lefts[order].searchsorted((lanes + boxes[2])[order]) - following, 0)
    first = order.repeat(counts)
    second = order[np.arange(len(first)) + (following + counts - counts.cumsum()).repeat(counts)]
    up, down = boxes[1], boxes[3]
    meet = (up[first] + down[second] > 0) & (up[second] + down[first] > 0) & (views[first] != views[second])
    kept = meet.nonzero()[0]
    return first[kept], second[kept]


def _group_pairs(first: Indices, second: Indices, views: Indices) -> Indices:
    """Joins the pairs in turn, but never two boxes of one view. A group is named by its lowest index."""
    parents = list(range(len(views)))
    seen_by = [1 << view for view in views.tolist()]  # 65 views do not fit NumPy's integers
    for one, other in zip(first.tolist(), second.tolist(), strict=True):
        while parents[one] != one:
            one = parents[one]
        while parents[other] != other:
            other = parents[other]
        if not seen_by[one] & seen_by[other]:
            if one > other:
                one, other = other, one
            parents[other] = one
            seen_by[one] |= seen_by[other]
    for index, parent in enumerate(parents):
        parents[index] = parents[parent]
    return np.fromiter(parents, np.intp, len(parents))


def _combine_groups(
    groups: Indices, boxes: Extents, reaches: Extents, scores: NDArray[np.float32], cut: NDArray[Any]
) -> tuple[Indices, Indices, Extents, NDArray[np.bool_]]:
    """Returns each group's best-scoring and preferred members, its box, and that box's sides that are cut."""
    # Scores are at most 1, so this sorts by group and then by preference.
    order = (2.0 * groups - np.where(cut, scores * _CUT_WEIGHT, scores)).argsort(kind="stable")
    best = (groups == np.arange(len(groups))).nonzero()[0]
    starts = groups[order].searchsorted(best)
    leaders = order[starts]
    in_parts = cut[leaders]
    around = np.maximum.reduceat(boxes.take(order, axis=1), starts, axis=1)
    open_sides = in_parts & (np.maximum.reduceat(reaches.take(order, axis=1), starts, axis=1) > around)
    return best, leaders, np.where(in_parts, around, boxes.take(leaders, axis=1)), open_sides


def _absorb_fragments(
    boxes: Extents, open_sides: NDArray[np.bool_], scores: NDArray[np.float32], kinds: NDArray[Any]
) -> NDArray[np.float32]:
    """Drops each cut box that lies inside a box which goes on past the cut.

    Returns the new scores: -1 for such a part, whose owner takes over its score if that is higher.
    A part, an arm for instance, is too thin to agree with its owner's box.
    """
    suspects = open_sides.max(axis=0).nonzero()[0]
    if not len(suspects):
        return scores
    credible = (kinds[suspects, None] == kinds) & (scores[suspects, None] * _CUT_WEIGHT <= scores)
    rows, owners = credible.nonzero()
    parts = suspects[rows]
    part, owner = boxes.take(parts, axis=1), boxes.take(owners, axis=1)
    area = extents.areas(boxes)
    inside = extents.areas(np.minimum(part, owner)) > _FRAGMENT_SHARE_INSIDE * area[parts]
    goes_on = (open_sides.take(parts, axis=1) & (owner > part)).any(axis=0)
    owned = (inside & goes_on & (area[owners] > area[parts])).nonzero()[0]
    if len(owned):
        parts, best_owned = np.unique(parts[owned], return_index=True)
        np.maximum.at(scores, owners[owned[best_owned]], scores[parts])
        scores[parts] = -1
    return scores
