"""Each layer against OpenCV's own Caffe reader."""

import math

import numpy as np
import pytest
from support.caffe_models import CaffeNet, options
from support.ssd import assert_builds, assert_same_rows, detect_rows, head_tensors, load, noise_image

from yolo_trt_ros.graph.half import to_half

HEIGHT, WIDTH = 10, 13
SAME = (4, HEIGHT, WIDTH)


def layer(kind, parameters="", *blobs):
    return lambda net, x: net.add(kind, x, parameters, *blobs)


def convolution(parameters, *blobs):
    return layer("Convolution", f"convolution_param {{ num_output: 8 {parameters} }}", *blobs)


def pooling(parameters):
    return layer("Pooling", f"pooling_param {{ {parameters} }}")


def normalize(parameters, gains):
    return layer("Normalize", f"norm_param {{ {parameters} }}", (gains,))


def reshape(parameters):
    return layer("Reshape", f"reshape_param {{ {parameters} }}")


def join(kind, parameters=""):
    return lambda net, x: net.add(kind, f"{x} {net.convolution(x, 4, 4, 1)}", parameters)


def batch_norm(net, x, parameters="", top=None):
    statistics = net.rng.normal(size=4), net.rng.uniform(0.5, 9, 4), np.array([3.0])
    return net.add("BatchNorm", x, parameters, *statistics, top=top)


def in_place(net, x):
    x = net.convolution(x, 4, 4, 1)
    batch_norm(net, x, top=x)
    net.add("Scale", x, "scale_param { bias_term: true }", (4,), (4,), top=x)
    return net.add("ReLU", x, top=x)


def used_before_and_after_its_norm(net, x):
    x = net.convolution(x, 4, 4, 1)
    return net.add("Concat", f"{x} {batch_norm(net, x)}")


CASES = {
    "convolution": (convolution("kernel_size: 3", (8, 4, 3, 3), (8,)), (8, 8, 11)),
    "strided": (convolution("kernel_size: 3 stride: 2 pad: 1 bias_term: false", (8, 4, 3, 3)), (8, 5, 7)),
    "dilated": (convolution("kernel_size: 3 dilation: 3 pad: 3", (8, 4, 3, 3), (8,)), (8, 10, 13)),
    "grouped": (convolution("kernel_size: 1 group: 2", (8, 2, 1, 1), (8,)), (8, 10, 13)),
    "oblong": (
        convolution("kernel_h: 1 kernel_w: 3 pad_h: 0 pad_w: 1 stride_h: 2 stride_w: 1", (8, 4, 1, 3), (8,)),
        (8, 5, 13),
    ),
    "oblong by repeats": (convolution("kernel_size: 3 kernel_size: 1", (8, 4, 3, 1), (8,)), (8, 8, 13)),
    "batch norm": (lambda net, x: batch_norm(net, net.add("ReLU", x), "batch_norm_param { eps: 0.1 }"), SAME),
    "folded in place": (in_place, SAME),
    "used before and after its norm": (used_before_and_after_its_norm, (8, 10, 13)),
    "scale": (layer("Scale", "", (4,)), SAME),
    "power": (layer("Power", "power_param { scale: 0.5 shift: -1 }"), SAME),
    "relu": (layer("ReLU"), SAME),
    "leaky": (layer("ReLU", "relu_param { negative_slope: 0.1 }"), SAME),
    "relu6": (lambda net, x: net.add("ReLU6", net.add("Power", x, "power_param { scale: 5 }")), SAME),
    "prelu": (layer("PReLU", "", (4,)), SAME),
    "shared prelu": (layer("PReLU", "prelu_param { channel_shared: true }", (1,)), SAME),
    "sigmoid": (layer("Sigmoid"), SAME),
    "softmax": (layer("Softmax"), SAME),
    "dropout": (layer("Dropout", "dropout_param { dropout_ratio: 0.5 }"), SAME),
    "split": (layer("Split"), SAME),
    "max rounded up": (pooling("pool: MAX kernel_size: 3 stride: 2"), (4, 5, 6)),
    "max rounded down": (pooling("kernel_size: 3 stride: 2 ceil_mode: false"), (4, 4, 6)),
    "max without a window in the padding": (pooling("kernel_size: 2 stride: 2 pad: 1"), (4, 6, 7)),
    "average": (pooling("pool: AVE kernel_size: 2 stride: 2"), (4, 5, 7)),
    "padded average": (pooling("pool: AVE kernel_size: 3 stride: 2 pad: 1"), (4, 6, 7)),
    "global average": (pooling("pool: AVE global_pooling: true"), (4, 1, 1)),
    "sum": (join("Eltwise"), SAME),
    "weighted sum": (join("Eltwise", "eltwise_param { coeff: 2 coeff: -1 }"), SAME),
    "product": (join("Eltwise", "eltwise_param { operation: PROD }"), SAME),
    "maximum": (join("Eltwise", "eltwise_param { operation: MAX }"), SAME),
    "concat": (join("Concat"), (8, 10, 13)),
    "concat on the last axis": (join("Concat", "concat_param { axis: -1 }"), (4, 10, 26)),
    "normalize": (normalize("across_spatial: false channel_shared: false", 4), SAME),
    "normalize across space": (normalize("across_spatial: true channel_shared: true", 1), SAME),
    "normalize with eps": (normalize("across_spatial: false channel_shared: true eps: 0.5", 1), SAME),
    "permute": (layer("Permute", "permute_param { order: [0, 3, 1, 2] }"), (13, 4, 10)),
    "flatten": (layer("Flatten", "flatten_param { axis: 1 end_axis: 2 }"), (40, 13)),
    "reshape": (reshape("shape { dim: [0, -1, 0] }"), (52, 10)),
    "reshape part": (reshape("shape { dim: [5, 2] } axis: 2 num_axes: 1"), (4, 5, 2, 13)),
}


def network(build):
    net = CaffeNet(HEIGHT, WIDTH)
    return net, build(net, net.convolution("data", 3, 4, 3, "pad: 1"))


def as_scores(net, top, size):
    """Ends the network so that `top` is the scores of one prior box."""
    cell = net.add("Pooling", "data", "pooling_param { pool: AVE global_pooling: true }")
    prior = net.add("PriorBox", f"{cell} data", "prior_box_param { min_size: 4 }")
    # The Power keeps a last sigmoid or softmax in the graph.
    bottoms = f"{net.convolution(cell, 3, 4, 1)} {net.add('Power', net.add('Flatten', top))} {prior}"
    net.add("DetectionOutput", bottoms, f"detection_output_param {{ num_classes: {size} }}")
    return net


@pytest.mark.parametrize("case", CASES)
def test_layer_matches_opencv(case, tmp_path):
    cv2 = pytest.importorskip("cv2")
    build, shape = CASES[case]
    net, top = network(build)
    inputs = net.rng.normal(size=(2, 3, HEIGHT, WIDTH)).astype(np.float32)
    oracle = cv2.dnn.readNetFromCaffe(str(net.save(tmp_path)), str(tmp_path / "net.caffemodel"))
    oracle.setInput(inputs)
    expected = oracle.forward()
    last = len(net.lines) - 3

    model = load(as_scores(net, top, math.prod(shape)).save(tmp_path), mean=0)
    assert model.layers[last].shape == shape
    np.testing.assert_allclose(head_tensors(model, inputs)[1], expected.reshape(2, -1), atol=1e-4)


@pytest.mark.parametrize(
    ("plain", "spelled"),
    [
        (
            layer("Permute", "permute_param { order: [0, 1, 3, 2] }"),
            layer("Permute", "permute_param { order: [0, 1, 3] }"),
        ),
        (
            convolution("kernel_size: 3 group: 4", (8, 1, 3, 3), (8,)),
            layer(
                "ConvolutionDepthwise",
                "convolution_param { num_output: 8 kernel_size: 3 }",
                (8, 1, 3, 3),
                (8,),
            ),
        ),
        (
            pooling("kernel_size: 3 stride: 2 ceil_mode: false"),
            pooling("kernel_size: 3 stride: 2 round_mode: FLOOR"),
        ),
    ],
)
def test_a_spelling_that_opencv_lacks_gives_the_same_graph(plain, spelled, tmp_path):
    graphs = []
    for build in (plain, spelled):
        net, top = network(build)
        channels = 8 if "convolution" in top else 4
        graphs.append(load(net.detect({top: channels}).save(tmp_path), mean=0).graph)
    assert graphs[0] == graphs[1]


def test_batch_norm_and_scale_fold_into_their_convolution(tmp_path):
    net, top = network(in_place)
    operations = {node.op_type for node in load(net.detect({top: 4}).save(tmp_path), mean=0).graph.graph.node}
    assert operations == {"Conv", "Relu", "Transpose", "Reshape", "Concat"}


@pytest.mark.parametrize("magnitude", [0, 1e-3, 1, 5000])
def test_normalize_is_right_in_float16(magnitude, tmp_path):
    from onnx.reference import ReferenceEvaluator

    net = CaffeNet(HEIGHT, WIDTH)
    top = net.add("Normalize", "data", "norm_param { across_spatial: false }", np.array([20.0]))
    net.detect({top: 3})
    model = load(net.save(tmp_path), mean=0)
    inputs = (net.rng.normal(size=(1, 3, HEIGHT, WIDTH)) * magnitude).astype(np.float16)
    # ONNX Runtime would compute in float32 between its casts.
    half = ReferenceEvaluator(to_half(model.graph)).run(None, {"images": inputs})[1]
    np.testing.assert_allclose(half.reshape(1, -1), head_tensors(model, inputs)[1], atol=0.1)


def every_layer(tmp_path):
    """An SSD with one cell, whose scores depend on every value of every case."""
    net = CaffeNet(HEIGHT, WIDTH)
    x = net.convolution("data", 3, 4, 3, "pad: 1")
    tops = " ".join(net.add("Flatten", build(net, x)) for build, _ in CASES.values())
    size = sum(math.prod(shape) for _, shape in CASES.values())
    cell = net.add("Reshape", net.add("Concat", tops), "reshape_param { shape { dim: [0, -1, 1, 1] } }")
    cell = net.add("Power", cell, "power_param { scale: 0.2 }")
    return net.detect({cell: size}, 8, options("nms_threshold: 1"), activation="Sigmoid").save(tmp_path)


def test_every_layer_builds_on_tensorrt(tmp_path):
    assert_builds(load(every_layer(tmp_path), mean=0))


@pytest.mark.gpu
def test_every_layer_gives_on_tensorrt_what_it_gives_on_the_cpu(tmp_path):
    path, image = every_layer(tmp_path), noise_image(HEIGHT, WIDTH)
    settings = {"mean": 128, "scale": 1 / 64, "confidence_threshold": 0}
    expected = detect_rows(path, image, **settings)
    assert_same_rows(detect_rows(path, image, "tensorrt", **settings), expected, 3e-3)
