"""Finds the operators after a YOLO's last convolutions, and takes their top-k and quantisation off."""

from dataclasses import replace

import numpy as np

from yolo_trt_ros.formats.tflite.flatbuffer import Operator, Subgraph, Tensor

MOVERS = ("RESHAPE", "SLICE", "SPLIT", "SPLIT_V", "STRIDED_SLICE", "TRANSPOSE")

_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
_KEEPING_VALUES = (*MOVERS, "QUANTIZE", "DEQUANTIZE")


def before_top_k(subgraph: Subgraph) -> Subgraph | None:
    """Ends an end-to-end YOLO at the table of candidates that its top-k picks from."""
    kinds = [op.kind for op in subgraph.operators]
    start = [*kinds, "TOPK_V2"].index("TOPK_V2")
    # A DETR has layers after its top-k, and an NMS needs more than a top-k in its place.
    goes_on = any(kind in (*_LAYERS, "BATCH_MATMUL") or "SUPPRESSION" in kind for kind in kinds[start:])
    joins = [at for at in range(start) if kinds[at] == "CONCATENATION"]
    if start == len(kinds) or goes_on or not joins:
        return None
    operators = subgraph.operators[: joins[-1] + 1]
    return subgraph._replace(operators=operators, outputs=operators[-1].outputs)


def with_float_decode(subgraph: Subgraph) -> Subgraph:
    """Makes each tensor that the decode computes a float.

    A step that suits boxes in pixels, and that the scores in their table share, rounds every score to 0.
    """
    floats = {
        tensor: replace(tensor, dtype=np.dtype(np.float32), scales=tensor.scales[:0])
        for op in _decode(subgraph)
        for tensor in op.outputs
    }
    operators = [
        op._replace(
            inputs=[tensor and floats.get(tensor, tensor) for tensor in op.inputs],
            outputs=[floats.get(tensor, tensor) for tensor in op.outputs],
        )
        for op in subgraph.operators
    ]
    return subgraph._replace(operators=operators, outputs=[floats.get(t, t) for t in subgraph.outputs])


def has_rounded_constants(subgraph: Subgraph) -> bool:
    """Tells whether the decode's grids and strides are stored in 8 or 16 bits."""
    inputs = (tensor for op in _decode(subgraph) for tensor in op.inputs if tensor)
    return any(t.data is not None and (t.scales.size or t.dtype == np.float16) for t in inputs)


def _decode(subgraph: Subgraph) -> list[Operator]:
    softmaxed: set[Tensor | None] = set()
    for op in subgraph.operators:
        if op.kind == "SOFTMAX" or (op.kind in _KEEPING_VALUES and softmaxed.intersection(op.inputs)):
            softmaxed.update(op.outputs)
    needed: set[Tensor | None] = set(subgraph.outputs)
    found = []
    for op in reversed(subgraph.operators):
        # The convolution that averages distance bins belongs to the decode.
        is_layer = op.kind in _LAYERS and not softmaxed.intersection(op.inputs)
        if needed.intersection(op.outputs) and not is_layer:
            found.append(op)
            needed.update(op.inputs)
    return found
