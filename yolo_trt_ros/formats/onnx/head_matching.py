"""Finds the known head that equals an export's own decode, by feeding random head tensors to both."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.core.head import Field, Head, KeypointCoding, Prototypes
from yolo_trt_ros.core.priors import Size, direct_priors
from yolo_trt_ros.core.selection import Selection
from yolo_trt_ros.formats.common import heads
from yolo_trt_ros.formats.common.heads import Extras, Scale
from yolo_trt_ros.formats.onnx.decode_tail import DecodeTail, tail_graph
from yolo_trt_ros.formats.onnx.load import Export
from yolo_trt_ros.graph.editing import Shapes, noise, run
from yolo_trt_ros.graph.runtime import open_session
from yolo_trt_ros.plugins.decode import Candidates, decode
from yolo_trt_ros.plugins.extras import decode_keypoints, decode_oriented, gather

# The head tensors at each stride, in the tail's order.
Levels = Mapping[int, Sequence[str]]

_LOGIT_RANGE = 3
_PIXEL_TOLERANCE = 0.02
# Rounded grids move a box by some pixels. Two decodes differ by half a cell or more at the largest stride.
_ROUNDED_TOLERANCE_IN_CELLS = 0.4
# The gain and shift of a keypoint's offset from its cell's centre: in YOLOv8 to 12, and in YOLO26.
_KEYPOINT_OFFSETS = ((2.0, -0.5), (1.0, 0.0))


class HeadMatch(NamedTuple):
    family: str
    head_at: Callable[[Size], Head]


class _Table(NamedTuple):
    """A tensor of the tail with a row or a column for each candidate."""

    field: Field
    candidates: int
    items: int
    # The pixels in a coordinate of 1: the input's size, if the boxes are normalised.
    unit_wh: Size = (1, 1)


def group_levels(tail: DecodeTail, shapes: Shapes, size_wh: Size) -> Levels:
    """Groups the head tensors by stride.

    Returns nothing unless each is a whole grid over the input, and all levels are alike.
    """
    levels: dict[int, list[str]] = {}
    for name in tail.heads:
        shape = shapes[name]
        stride = size_wh[0] // shape[3] if len(shape) == 4 and shape[3] else 0
        if not stride or (shape[3] * stride, shape[2] * stride) != size_wh:
            return {}
        levels.setdefault(stride, []).append(name)
    channels = {tuple(shapes[name][1] for name in names) for names in levels.values()}
    return levels if len(channels) == 1 else {}


def match_head(
    export: Export,
    shapes: Shapes,
    tail: DecodeTail,
    levels: Levels,
    prototypes: Prototypes | None = None,
) -> HeadMatch | None:
    """Finds the head whose every box, score, class and extra are those that the graph's own decode gives."""
    model, size_wh = export.model, export.size_wh
    tolerance = _ROUNDED_TOLERANCE_IN_CELLS * max(levels) if export.is_rounded else _PIXEL_TOLERANCE
    cells = sum(shapes[names[0]][2] * shapes[names[0]][3] for names in levels.values())
    outputs = [value.name for value in model.graph.output if value.name in tail.dense]
    tables = [table for name in outputs or tail.dense for table in _tables(name, shapes[name], cells)]
    if not tables:
        return None
    session = open_session(tail_graph(model, shapes, tail, dict.fromkeys(t.field.tensor for t in tables)))
    sizes = [int(np.prod(shapes[name][1:])) for name in tail.heads]
    logits = np.split((noise((sum(sizes),)) - 0.5) * (2 * _LOGIT_RANGE), np.cumsum(sizes)[:-1])
    raw = {name: values.reshape(shapes[name][1:]) for name, values in zip(tail.heads, logits, strict=True)}

    def decoded(tensors: Mapping[str, Any]) -> dict[str, Any]:
        feeds = {name: np.broadcast_to(tensors[name], shapes[name]) for name in tail.heads}
        return {name: values[0] for name, values in run(session, feeds).items()}

    theirs = decoded(raw)
    channels = [shapes[name][1] for name in next(iter(levels.values()))]
    for table in [*tables, *(table._replace(unit_wh=size_wh) for table in tables)]:
        if len(channels) == 1:
            guesses = _anchored(
                table,
                levels,
                channels[0],
                size_wh,
                partial(decoded, dict.fromkeys(raw, np.float32(0))),
                Extras.masks(prototypes) if prototypes else None,
            )
        else:
            guesses = itertools.chain(
                () if prototypes else _anchor_free(table, levels, channels, size_wh),
                _with_third_branch(table, levels, channels, prototypes),
            )
        for guess, layout in guesses:
            head = guess.head_at(size_wh)
            if head.candidate_count == table.candidates and _decode_alike(
                head, raw, layout, theirs, tolerance
            ):
                return guess._replace(head_at=partial(_with_scaled_prototypes, guess.head_at, size_wh))
    return None


def _with_scaled_prototypes(head_at: Callable[[Size], Head], exported_wh: Size, size_wh: Size) -> Head:
    head = head_at(size_wh)
    if not (grid := head.prototypes):
        return head
    width, height = grid.width * size_wh[0] // exported_wh[0], grid.height * size_wh[1] // exported_wh[1]
    return replace(head, prototypes=replace(grid, width=width, height=height))


def _tables(name: str, shape: tuple[int, ...], cells: int) -> Iterator[_Table]:
    if len(shape) == 3 and min(shape[1:]) > 4:
        if shape[1] % cells == 0:
            yield _Table(Field.rows(name, shape[2]), shape[1], shape[2])
        if shape[2] % cells == 0:
            yield _Table(Field.planes(name, shape[2]), shape[2], shape[1])


def _table_layouts(table: _Table, classes: int, extras: Extras | None = None) -> list[Head]:
    """Lists the ways in which a table can hold boxes of this many classes."""
    before_scores = table.items - classes - (extras.items if extras else 0)
    if classes < 1 or before_scores not in (4, 5):
        return []
    read = partial(heads.decoded, table.field, table.candidates, classes, before_scores == 5, extras=extras)
    return [_in_units(read(form), table.unit_wh) for form in ("centre", "corners")]


def _in_units(layout: Head, unit_wh: Size) -> Head:
    priors = direct_priors(layout.candidate_count, layout.box_form, unit_wh)
    return replace(layout, levels=(replace(layout.levels[0], priors=priors),))


def _anchors_last(layout: Head, per_cell: int, cells: Sequence[int]) -> Head:
    """Reads a table whose rows go through a cell's anchors before the next cell, as in TensorFlow."""
    [whole], levels, first = layout.levels, [], 0
    for count in cells:
        fields: dict[str, Any] = {
            name: replace(
                field,
                offset=field.offset + first * field.cell_stride,
                anchor_stride=field.cell_stride,
                cell_stride=per_cell * field.cell_stride,
            )
            for name, (field, _) in layout.fields(whole).items()
        }
        priors = whole.priors[: per_cell * count]
        levels.append(replace(whole, anchors=per_cell, cells=count, priors=priors, **fields))
        first += per_cell * count
    return replace(layout, levels=tuple(levels))


def _anchored(
    table: _Table,
    levels: Levels,
    channels: int,
    size_wh: Size,
    decode_zeros: Callable[[], dict[str, Any]],
    masks: Extras | None,
) -> Iterator[tuple[HeadMatch, Head]]:
    scales = [Scale(stride, name, name) for stride, (name,) in levels.items()]
    cells = [int(np.prod(scale.grid(size_wh))) for scale in scales]
    per_cell, classes = channels // table.items, table.items - 5 - (masks.items if masks else 0)
    if channels % table.items or per_cell * sum(cells) != table.candidates:
        return
    layouts = _table_layouts(table, classes, masks)
    for layout in [*layouts, *(_anchors_last(layout, per_cell, cells) for layout in layouts)]:
        # At zero, a box is as large as its anchor.
        xyxy = every_candidate(layout, decode_zeros()).xyxy
        if len(xyxy) == table.candidates:
            parts = np.split(xyxy[:, 2:] - xyxy[:, :2], per_cell * np.cumsum(cells)[:-1])
            anchors = [part[::count] for part, count in zip(parts, cells, strict=True)]
            yield (
                HeadMatch(
                    "yolov5",
                    partial(heads.anchored, scales, classes=classes, anchors_wh=anchors, extras=masks),
                ),
                layout,
            )


def _anchor_free(
    table: _Table, levels: Levels, channels: Sequence[int], size_wh: Size
) -> Iterator[tuple[HeadMatch, Head]]:
    for roles in itertools.permutations(range(len(channels))) if len(channels) <= 3 else ():
        box_items, classes, *objectness = (channels[role] for role in roles)
        scales = [Scale(stride, *(names[role] for role in roles)) for stride, names in levels.items()]
        layouts = _table_layouts(table, classes)
        if not objectness and box_items % 4 == 0:
            family = "yolov6" if table.items == classes + 5 else "yolov8"
            guess = HeadMatch(family, partial(heads.distances, scales, classes=classes, bins=box_items // 4))
        elif objectness == [1] and box_items == 4 and table.items == classes + 5:
            guess = HeadMatch("yolox", partial(heads.yolox, scales, classes=classes))
            layouts.insert(0, heads.undecoded_yolox(table.field, classes, size_wh, list(levels)))
        else:
            continue
        yield from ((guess, layout) for layout in layouts)


def _with_third_branch(
    table: _Table, levels: Levels, channels: Sequence[int], prototypes: Prototypes | None
) -> Iterator[tuple[HeadMatch, Head]]:
    """Guesses at YOLOv8's head with a branch for mask coefficients, keypoints or an angle."""
    for roles in itertools.permutations(range(3)) if len(channels) == 3 else ():
        box_items, classes, items = (channels[role] for role in roles)
        if box_items % 4 or table.items != 4 + classes + items:
            continue
        boxes, scores, third = roles
        scales = [Scale(stride, at[boxes], at[scores], extras=at[third]) for stride, at in levels.items()]
        for raw, decoded in _possible_extras(items, prototypes):
            head_at = partial(heads.distances, scales, classes=classes, bins=box_items // 4, extras=raw)
            for layout in _table_layouts(table, classes, decoded):
                yield HeadMatch("yolov8", head_at), layout


def _possible_extras(items: int, prototypes: Prototypes | None) -> Iterator[tuple[Extras, Extras]]:
    """Lists what a branch of this many channels can hold: as the convolution gives it, and as decoded."""
    if prototypes:
        if items == prototypes.count:
            yield Extras.masks(prototypes), Extras.masks(prototypes)
        return
    if items == 1:
        yield Extras.angles("sigmoid"), Extras.angles("identity")
        yield Extras.angles("identity"), Extras.angles("identity")
    for each, (gain, shift) in itertools.product((3, 2), _KEYPOINT_OFFSETS):
        if items % each == 0:
            raw = KeypointCoding(items // each, each, gain, shift, "sigmoid")
            yield Extras.keypoints(raw), Extras.keypoints(KeypointCoding(items // each, each))


def every_candidate(head: Head, tensors: Mapping[str, Any]) -> Candidates:
    """Decodes every candidate, in the head's order, with the same decode that detection uses."""
    everything = Selection(-np.inf, 1.0, head.candidate_count, False, np.ones(head.class_count, bool))
    found = decode(head, tensors, everything)
    return found.take(np.argsort(found.origins))


def geometry(head: Head, tensors: Mapping[str, Any], found: Candidates) -> NDArray[np.float32]:
    """Lists each candidate's box and extras in a row, in the same form for raw and decoded heads."""
    if head.task == "obb":
        return decode_oriented(head, tensors, found)
    if head.task == "pose":
        points = decode_keypoints(head, tensors, found.origins)
        return np.hstack([found.xyxy, points.reshape(-1, points.shape[1] * 3)])
    if head.task == "segment":
        return np.hstack([found.xyxy, gather(head, tensors, "mask_coefficients", found.origins)[0]])
    return found.xyxy


def _decode_alike(
    head: Head, raw: Mapping[str, Any], layout: Head, decoded: Mapping[str, Any], tolerance: float
) -> bool:
    ours, theirs = every_candidate(head, raw), every_candidate(layout, decoded)
    return (
        len(ours.scores) == len(theirs.scores)
        and np.allclose(ours.scores, theirs.scores, rtol=0, atol=1e-4)
        # Two logits that are all but equal can round to one score.
        and np.mean(ours.class_indices != theirs.class_indices) < 0.005
        and np.allclose(
            geometry(head, raw, ours), geometry(layout, decoded, theirs), rtol=1e-4, atol=tolerance
        )
    )
