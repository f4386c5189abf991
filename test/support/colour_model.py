"""A tiny detector whose answers are known: it finds red, green, blue and white cells in a 4x4 grid."""

import numpy as np
import onnx

from yolo_trt_ros.graph.builder import GraphBuilder

LABELS = ("red", "green", "blue", "white")
BGR = {"red": (0, 0, 255), "green": (0, 255, 0), "blue": (255, 0, 0), "white": (255, 255, 255)}
SCORE = 0.9  # of a cell in full colour; it falls with the brightness
GRID = 4

_SIDE = 128
_CELL = _SIDE // GRID
_BOX_IN_CELLS = 1.25  # so that neighbours overlap, by an IoU of 0.11


def write_colour_model(path, ballast=0):
    """Writes it as a YOLOv8 export. Each unit of ballast is a convolution that only takes time."""
    graph = GraphBuilder(_SIDE, _SIDE)
    rows = 4 + len(LABELS)
    weights, bias = np.zeros((rows, 3, 1, 1)), np.zeros(rows)
    weights[4:7, :, 0, 0] = SCORE * (2 * np.eye(3) - 1)
    weights[7], bias[7] = SCORE * 2 / 3, -SCORE

    def level(source, stride, factor):
        side = _SIDE // stride
        window = {"kernel_shape": [stride] * 2, "strides": [stride] * 2}
        pooled = graph.node("AveragePool", [source], (3, side, side), **window)
        parameters = [graph.constant(weights * factor), graph.constant(bias * factor)]
        scores = graph.node("Conv", [pooled, *parameters], (rows, side, side))
        scores = graph.node("Relu", [scores], scores.shape)
        return graph.node("Reshape", [scores, graph.constant([0, rows, side * side])], (rows, side * side))

    heavy, random = graph.input, np.random.default_rng(0)
    for channels in [64] * ballast + [3] * bool(ballast):
        kernel = graph.constant(random.normal(0, 0.03, (channels, heavy.shape[0], 3, 3)))
        heavy = graph.node("Conv", [heavy, kernel], (channels, _SIDE, _SIDE), pads=[1] * 4)
    levels = [level(heavy, 8, 1e-4), level(graph.input, 16, 1e-4), level(graph.input, _CELL, 1)]
    candidates = sum(each.shape[1] for each in levels)
    joined = graph.node("Concat", levels, (rows, candidates), axis=2)
    boxes = np.zeros((1, rows, candidates))
    row, column = np.divmod(np.arange(GRID * GRID), GRID)
    boxes[0, :2, -GRID * GRID :] = (np.stack([column, row]) + 0.5) * _CELL
    boxes[0, 2:4] = _BOX_IN_CELLS * _CELL
    model = graph.finish([graph.node("Add", [joined, graph.constant(boxes)], joined.shape)])
    onnx.helper.set_model_props(model, {"names": str(dict(enumerate(LABELS))), "task": "detect"})
    onnx.save(model, str(path))
    return path


def paint(cells, width=256, height=256):
    """A black BGR picture with `cells`, a mapping of (column, row) to a label or a BGR colour."""
    picture = np.zeros((height, width, 3), np.uint8)
    for cell, colour in cells.items():
        left, top, right, bottom = np.rint(box_of(cell, width, height, 1)).astype(int)
        picture[top:bottom, left:right] = BGR.get(colour, colour)
    return picture


def box_of(cell, width=256, height=256, size_in_cells=_BOX_IN_CELLS):
    """The xyxy that the model gives for a cell of a letterboxed picture."""
    step, size = max(width, height) / GRID, np.array([width, height])
    centre = (np.array(cell) + 0.5 - GRID / 2) * step + size / 2
    half = size_in_cells * step / 2
    return np.clip([centre - half, centre + half], 0, size).ravel().tolist()
