"""Reads Darknet's cfg and binary weights."""

from pathlib import Path

from yolo_trt_ros.formats import deepstream
from yolo_trt_ros.formats.cfg.draft import assemble, input_size
from yolo_trt_ros.formats.cfg.sections import read_sections
from yolo_trt_ros.formats.cfg.weights import is_hex_file, open_darknet_weights, required
from yolo_trt_ros.formats.darknet.network import EPSILON, SECTIONS, Network, add_sections
from yolo_trt_ros.model import InputRecipe, Model
from yolo_trt_ros.priors import Size
from yolo_trt_ros.settings import Settings

_MID_GREY = 127.5


def read_model(path: Path, weights: Path | None, settings: Settings) -> Model:
    weights = required(path, weights)
    if is_hex_file(weights):
        return deepstream.read(path, weights, settings)
    net, sections = read_sections(path)
    new_stream = open_darknet_weights(weights)

    def sketch(size: Size) -> Network:
        network = Network(size, new_stream(), epsilon=settings.batch_norm_epsilon or EPSILON)
        return add_sections(network, net, sections, SECTIONS)

    recipe = InputRecipe(
        *input_size(net, settings),
        fit="letterbox" if net.flag("letter_box") else "stretch",
        pad_value=_MID_GREY,
    )
    family = "region" if any(section.kind == "region" for section in sections) else "yolo"
    return assemble(path, sketch, "darknet", family, recipe)
