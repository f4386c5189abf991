"""Writes small Caffe models with seeded weights, without the product's schema."""

import numpy as np

PRIORS = "min_size: 8 max_size: 16 aspect_ratio: 2 flip: true clip: false variance: [0.1, 0.15, 0.2, 0.25]"


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, payload):
    return _varint(number << 3 | 2) + _varint(len(payload)) + payload


def _blob(array, storage):
    shape = _field(7, _field(1, b"".join(map(_varint, array.shape))))
    data = array.astype(storage).tobytes()
    half = b"\x50\x02" + _field(12, data)
    return shape + {"float32": _field(5, data), "float64": _field(8, data), "float16": half}[storage]


def caffemodel(weights, storage="float32"):
    return b"".join(
        _field(100, _field(1, name.encode()) + b"".join(_field(7, _blob(blob, storage)) for blob in blobs))
        for name, blobs in weights.items()
    )


class CaffeNet:
    def __init__(self, height, width, seed=0):
        self.rng = np.random.default_rng(seed)
        self.lines = ['input: "data"', f"input_shape {{ dim: 1 dim: 3 dim: {height} dim: {width} }}"]
        self.weights = {}

    def add(self, kind, bottoms, parameters="", *blobs, top=None):
        """A blob is an array, or the shape of a random one. Returns the top's name."""
        name = f"{kind.lower()}{len(self.lines)}"
        links = " ".join(f'bottom: "{bottom}"' for bottom in bottoms.split())
        self.lines.append(
            f'layer {{ name: "{name}" type: "{kind}" {links} top: "{top or name}" {parameters} }}'
        )
        if blobs:
            self.weights[name] = [self.random(blob) if isinstance(blob, tuple) else blob for blob in blobs]
        return top or name

    def random(self, shape):
        return self.rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)

    def convolution(self, bottom, inputs, outputs, size=3, extra=""):
        parameters = f"convolution_param {{ num_output: {outputs} kernel_size: {size} {extra} }}"
        kernel = (outputs, inputs, size, size)
        return self.add("Convolution", bottom, parameters, kernel, self.rng.normal(0, 0.1, outputs))

    def rows(self, bottom):
        return self.add("Flatten", self.add("Permute", bottom, "permute_param { order: [0, 2, 3, 1] }"))

    def detect(self, sources, classes=3, options="", priors=PRIORS, per_cell=4, activation="Softmax"):
        """SSD's heads on `sources`, which maps tops to their channels."""
        box_items = 4 * classes if "share_location: false" in options else 4
        parts = [
            (
                self.rows(self.convolution(source, channels, per_cell * box_items, 1)),
                self.rows(self.convolution(source, channels, per_cell * classes, 1)),
                self.add("PriorBox", f"{source} data", f"prior_box_param {{ {priors} }}"),
            )
            for source, channels in sources.items()
        ]
        boxes, scores, prior_boxes = (
            self.add("Concat", " ".join(tops), f"concat_param {{ axis: {axis} }}")
            for tops, axis in zip(zip(*parts, strict=True), (1, 1, 2), strict=True)
        )
        scores = self.add("Reshape", scores, f"reshape_param {{ shape {{ dim: [0, -1, {classes}] }} }}")
        scores = self.add("Flatten", self.add(activation, scores, "softmax_param { axis: 2 }"))
        output = f"detection_output_param {{ num_classes: {classes} {options} }}"
        self.add("DetectionOutput", f"{boxes} {scores} {prior_boxes}", output)
        return self

    def save(self, folder, storage="float32"):
        (folder / "net.prototxt").write_text("\n".join(self.lines))
        (folder / "net.caffemodel").write_bytes(caffemodel(self.weights, storage))
        return folder / "net.prototxt"


def options(nms="nms_threshold: 0.45", **given):
    fields = {
        "share_location": "true",
        "background_label_id": 0,
        "code_type": "CENTER_SIZE",
        "keep_top_k": 999,
    }
    text = " ".join(f"{name}: {value}" for name, value in {**fields, **given}.items())
    return f"{text} confidence_threshold: 0.25 nms_param {{ {nms} }}"


def small_ssd(output_options=None, **head):
    """A two-scale SSD for 32x24 images."""
    net = CaffeNet(24, 32)
    fine = net.add("ReLU", net.convolution("data", 3, 8, 4, "stride: 4"))
    coarse = net.convolution(fine, 8, 8, 2, "stride: 2")
    return net.detect({fine: 8, coarse: 8}, options=output_options or options(), **head)
