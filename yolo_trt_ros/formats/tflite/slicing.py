"""Converts the TFLite operators that take parts of a tensor, or reorder its axes."""

from collections.abc import Sequence

import numpy as np

from yolo_trt_ros.formats.common.checked_builder import inner_axis
from yolo_trt_ros.formats.common.errors import require
from yolo_trt_ros.formats.tflite.flatbuffer import Operator, Tensor
from yolo_trt_ros.formats.tflite.importer import ComputedTensor, TfliteImporter
from yolo_trt_ros.graph import layers

# Where each of TFLite's height, width and channels lies in a channels-first tensor.
_NCHW_AXES = (1, 2, 0)


def transpose(net: TfliteImporter, op: Operator) -> ComputedTensor:
    source = net.computed(op.inputs[0])
    order = _per_axis(net, op.inputs[1], source, before=-1)
    order = [axis + 1 for axis in order] if order[0] < 0 else order
    require(order[0] == 0 and sorted(order) == [*range(len(order))], f"its order {order} is not supported")
    axes = tuple(_axis(source, axis - 1) for axis in order[1:])
    if axes in (_NCHW_AXES, tuple(sorted(axes))):
        return source._replace(is_nchw=axes == _NCHW_AXES)
    return ComputedTensor(net.graph.add(layers.transpose(source.value, axes)), False, source.limits)


def strided_slice(net: TfliteImporter, op: Operator) -> ComputedTensor:
    source = net.computed(op.inputs[0])
    masks = ("EllipsisMask", "NewAxisMask", "ShrinkAxisMask", "Offset")
    require(not any(map(op.options.get, masks)), "only its begin_mask and end_mask are supported")
    begins, ends, steps = (_per_axis(net, tensor, source) for tensor in op.inputs[1:])
    require(all(steps), "one of its strides is 0")
    begins_or_none, ends_or_none = (
        [None if op.options.get(mask, 0) >> axis & 1 else bound for axis, bound in enumerate(bounds)]
        for mask, bounds in (("BeginMask", begins), ("EndMask", ends))
    )
    return _part(net, source, list(map(slice, begins_or_none, ends_or_none, steps)))


def plain_slice(net: TfliteImporter, op: Operator) -> ComputedTensor:
    source = net.computed(op.inputs[0])
    bounds = zip(
        _per_axis(net, op.inputs[1], source, 0), _per_axis(net, op.inputs[2], source, 1), strict=True
    )
    return _part(net, source, [slice(begin, None if size < 0 else begin + size) for begin, size in bounds])


def split(net: TfliteImporter, op: Operator) -> ComputedTensor:
    """Gives one part of a SPLIT or SPLIT_V. `op.outputs` are that part and those after it."""
    axes, data = op.inputs if op.kind == "SPLIT" else op.inputs[::-2]
    source, given = net.computed(data), net.constant(axes).ravel()
    require(given.size == 1, "it takes one axis")
    axis = inner_axis(int(given[0]), len(source.shape))
    side, count = source.shape[axis], op.options.get("NumSplits", 0)
    require(len(op.outputs) <= count <= side, f"its {side} items cannot be split in {count}")
    sizes = np.full(count, side // count) if op.kind == "SPLIT" else net.constant(op.inputs[1], 1).astype(int)
    sizes = np.where(sizes < 0, side - sizes.sum() - 1, sizes)
    require(len(sizes) == count and sizes.sum() == side, f"its parts do not add up to {side}")
    index = count - len(op.outputs)
    start = int(sizes[:index].sum())
    return _part(net, source, [*[slice(None)] * (axis + 1), slice(start, start + int(sizes[index]))])


def _axis(source: ComputedTensor, axis: int) -> int:
    return _NCHW_AXES[axis] if source.is_nchw else axis


def _per_axis(
    net: TfliteImporter, tensor: Tensor | None, source: ComputedTensor, before: int = 0
) -> list[int]:
    """Reads a number for each axis. `before` is for the batch, where a reshape has dropped that."""
    values, rank = net.constant(tensor, 1), len(source.shape) + 1
    values = np.r_[[before], values] if len(values) == rank - 1 else values
    require(
        len(values) == rank and values.dtype.kind == "i", f"it takes a whole number for each of {rank} axes"
    )
    return list(values.tolist())


def _part(net: TfliteImporter, source: ComputedTensor, slices: Sequence[slice]) -> ComputedTensor:
    require(range(1)[slices[0]], "it leaves nothing of the batch")
    value = source.value
    for axis, (part, side) in enumerate(zip(slices[1:], source.shape, strict=False)):
        kept, at = range(side)[part], _axis(source, axis)
        if kept.step != 1:
            value = net.graph.add(layers.gather(value, list(kept), at))
        elif len(kept) != side:
            value = net.graph.add(layers.crop(value, kept.start, kept.stop, at))
    return source._replace(value=value)
