"""YOLOv5 in plain NumPy, run from the text of a cfg. It makes up its weights as it goes."""

import ast
import math
import re

import numpy as np

from support.darknet import FUNCTIONS, Checkpoint, decode_yolov5, focus, max_pool

TINY_CFG = """[net]
width=64
height=32
channels=3
nc=2
depth_multiple=0.33
width_multiple=0.25
anchors=4, 5, 9, 7, 12, 20, 30, 25
""" + "".join(
    f"[{kind}]\nfrom={source}\nnumber={number}\nargs={args}\n"
    for kind, source, number, args in (
        ("Focus", -1, 1, "32, 3"),
        ("C3", -1, 6, "32"),
        ("Conv", -1, 1, "32, 3, 2"),
        ("SPPF", -1, 1, "32, 5"),
        ("Conv", -1, 1, "32, 1, 1"),
        ("nn.Upsample", -1, 1, "'None', 2, 'nearest'"),
        ("Concat", "-1, 1", 1, "1"),
        ("C3", -1, 3, "32, False"),
        ("Conv", -1, 1, "32, 3, 2"),
        ("Concat", "-1, 4", 1, "1"),
        ("C3", -1, 3, "32, False"),
        ("Detect", "7, 10", 1, "'nc', 'anchors'"),
    )
)


class Reference(Checkpoint):
    """`xyxy` and `scores` are the result for the image. Training has made the anchors half as large again."""

    def __init__(self, text, image, activation="silu"):
        super().__init__()
        self.activation, self.width = FUNCTIONS[activation], image.shape[2]
        parts = re.split(r"(?m)^\[(.+)\]", text)[1:]
        self.net, *layers = (
            {key: ast.literal_eval(f"[{value}]") for key, value in re.findall(r"(\w+)=(.*)", body)}
            for body in parts[1::2]
        )
        outputs = []
        for kind, layer in zip(parts[2::2], layers, strict=True):
            inputs = [outputs[at] for at in layer["from"]] if outputs else [image]
            name, args = f"model.{len(outputs)}", layer["args"]
            self.repeats = max(round(layer["number"][0] * self.net["depth_multiple"][0]), 1)
            if kind in ("Concat", "Detect"):
                outputs.append(np.concatenate(inputs) if kind == "Concat" else self.detect(name, inputs))
            elif kind == "nn.Upsample":
                outputs.append(inputs[0].repeat(2, 1).repeat(2, 2))
            else:
                channels = math.ceil(args[0] * self.net["width_multiple"][0] / 8) * 8
                outputs.append(getattr(self, kind)(name, inputs[0], channels, *args[1:]))

    def Conv(self, name, x, channels, size=1, stride=1, padding=None):
        x = self.norm(self.conv(x, channels, size, stride, f"{name}.conv"), f"{name}.bn")
        self.tensors.append((f"{name}.bn.num_batches_tracked", [1]))
        return self.activation(x)

    def Focus(self, name, x, *args):
        return self.Conv(f"{name}.conv", focus(x), *args)

    def bottlenecks(self, name, x, shortcut):
        for at in (f"{name}.m.{index}" for index in range(self.repeats)):
            x = shortcut * x + self.Conv(f"{at}.cv2", self.Conv(f"{at}.cv1", x, len(x)), len(x), 3)
        return x

    def C3(self, name, x, channels, shortcut=True):
        first, second = (self.Conv(f"{name}.cv{n}", x, channels // 2) for n in (1, 2))
        return self.Conv(
            f"{name}.cv3", np.concatenate([self.bottlenecks(name, first, shortcut), second]), channels
        )

    def BottleneckCSP(self, name, x, channels, shortcut=True):
        inner = self.bottlenecks(name, self.Conv(f"{name}.cv1", x, channels // 2), shortcut)
        halves = [self.conv(y, channels // 2, name=f"{name}.cv{n}") for n, y in ((3, inner), (2, x))]
        return self.Conv(
            f"{name}.cv4", FUNCTIONS["leaky"](self.norm(np.concatenate(halves), f"{name}.bn")), channels
        )

    def SPP(self, name, x, channels, sizes, chained=False):
        parts = [self.Conv(f"{name}.cv1", x, len(x) // 2)]
        for size in sizes:
            parts.append(max_pool(parts[-1 if chained else 0], size, 1, size // 2, size // 2))
        return self.Conv(f"{name}.cv2", np.concatenate(parts), channels)

    def SPPF(self, name, x, channels, size):
        return self.SPP(name, x, channels, [size] * 3, chained=True)

    def detect(self, name, inputs):
        anchors = 1.5 * np.reshape(self.net["anchors"], (len(inputs), -1, 2))
        strides = np.array([self.width / x.shape[2] for x in inputs])
        self.tensors.append((f"{name}.anchors", anchors / strides[:, None, None]))
        channels = anchors.shape[1] * (self.net["nc"][0] + 5)
        scales = [
            decode_yolov5(self.conv(x, channels, name=f"{name}.m.{at}", bias=True), anchors[at], strides[at])
            for at, x in enumerate(inputs)
        ]
        self.xyxy, self.scores = map(np.concatenate, zip(*scales, strict=True))
