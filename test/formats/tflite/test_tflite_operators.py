"""Each operator against LiteRT."""

import math

import numpy as np
import pytest
from support.ssd import assert_builds, assert_same_rows, detect_rows, head_tensors, load, noise_image
from support.tflite_models import RELU, RELU6, RELU_N1_TO_1, VALID, LiteNet, interpreter

HEIGHT, WIDTH = 7, 10
SAME_SHAPE = (HEIGHT, WIDTH, 4)


def operator(kind, *constants, table=None, **options):
    return lambda net, x: net.add(kind, [x, *(net.constant(c, "int32") for c in constants)], table, **options)


def convolution(*arguments, **options):
    return lambda net, x: net.convolution(x, *arguments, **options)


def pool(kind, size, stride, **options):
    window = {"FilterHeight": size, "FilterWidth": size, "StrideH": stride, "StrideW": stride}
    return operator(kind, table="Pool2DOptions", **window, **options)


def join(kind, table, **options):
    return lambda net, x: net.add(kind, [x, net.convolution(x, 4, 4)], table, **options)


def nearest(size, **options):
    table = "ResizeNearestNeighborOptions"
    return operator("RESIZE_NEAREST_NEIGHBOR", size, table=table, **options), (*size, 4)


def bilinear(size, **options):
    return operator("RESIZE_BILINEAR", size, table="ResizeBilinearOptions", **options), (*size, 4)


def mean(keep):
    return operator("MEAN", [1, 2], table="ReducerOptions", KeepDims=keep)


def upsample_by_packing(net, x):
    x = net.reshape(net.add("PACK", [x, x], "PackOptions", ValuesCount=2, Axis=3), 7, 20, 4)
    x = net.reshape(net.add("PACK", [x, x], "PackOptions", ValuesCount=2, Axis=2), 14, 20, 4)
    return net.convolution(x, 4, 4, (3, 3))


def upsample_by_broadcasting(net, x):
    return net.add(
        "MUL", [net.reshape(x, 7, 1, 10, 1, 4), net.constant(np.ones((1, 1, 2, 1, 2, 1)))], "MulOptions"
    )


def attention_by_areas(net, x):
    """As LiteRT's converter writes YOLO12's: the areas take the batch's place."""
    areas = operator("RESHAPE", (5, 14, 4), shape=(5, 14, 4))(net, x)
    turned = operator("TRANSPOSE", (0, 2, 1), table="TransposeOptions")(net, areas)
    keys = operator("SLICE", (0, 0, 3), (5, 4, 6), shape=(5, 4, 6))(net, turned)
    scaled = net.add("MUL", [keys, net.constant(0.1)], "MulOptions")
    products = net.add("BATCH_MATMUL", [areas, scaled], "BatchMatMulOptions")
    return net.reshape(net.add("SOFTMAX", [products], "SoftmaxOptions", Beta=1.0), 7, 10, 6)


def transposed_convolution(net, x):
    inputs = [net.constant((1, 14, 30, 5), "int32"), net.random(5, 2, 3, 4), x, net.random(5)]
    return net.add("TRANSPOSE_CONV", inputs, "TransposeConvOptions", Padding=VALID, StrideH=2, StrideW=3)


def strided(begins, ends, steps, **masks):
    return operator("STRIDED_SLICE", begins, ends, steps, table="StridedSliceOptions", **masks)


def split(kind, part):
    def write(net, x):
        axis = net.constant(-1, "int32")
        inputs = [axis, x] if kind == "SPLIT" else [x, net.constant([1, -1], "int32"), axis]
        table = kind.title().replace("_", "") + "Options"
        return net.add("RELU", [net.add(kind, inputs, table, outputs=2, NumSplits=2) + part])

    return write


def transposed(*orders):
    def write(net, x):
        for order in orders:
            x = operator("TRANSPOSE", order, table="TransposeOptions")(net, x)
        return x

    return write


CASES = {
    "strided slice": (strided([0, 1, 0, 1], [1, -2, 0, 3], [1, 1, 2, 1], EndMask=4), (4, 5, 2)),
    "reversing slice": (strided([0] * 4, [0] * 4, [1, 1, 1, -1], BeginMask=15, EndMask=15), SAME_SHAPE),
    "slice": (
        operator("SLICE", [0, 1, 0, 2], [1, 4, -1, 2], table="SliceOptions", shape=(1, 4, 10, 2)),
        (4, 10, 2),
    ),
    "first half": (split("SPLIT", 0), (7, 10, 2)),
    "second half": (split("SPLIT", 1), (7, 10, 2)),
    "uneven split": (split("SPLIT_V", 1), (7, 10, 3)),
    "channels first": (transposed([0, 3, 1, 2]), (4, 7, 10)),
    "there and back": (transposed([0, 3, 1, 2], [0, 2, 3, 1]), SAME_SHAPE),
    "transpose": (transposed([0, 2, 1, 3]), (10, 7, 4)),
    "matrix product": (join("BATCH_MATMUL", "BatchMatMulOptions", AdjX=True), (7, 4, 4)),
    "exp": (lambda net, x: net.add("EXP", [net.add("LOGISTIC", [x])]), SAME_SHAPE),
    "convolution": (convolution(4, 8, (3, 3)), (7, 10, 8)),
    "uneven padding": (convolution(4, 8, (3, 3), 2), (4, 5, 8)),
    "valid and oblong": (convolution(4, 8, (2, 3), StrideW=3, Padding=VALID), (6, 3, 8)),
    "dilated": (convolution(4, 8, (3, 3), DilationHFactor=2, DilationWFactor=3), (7, 10, 8)),
    "grouped": (convolution(2, 8), (7, 10, 8)),
    "depthwise": (convolution(4, 4, (3, 3), 2, depthwise=True), (4, 5, 4)),
    "depth multiplier": (convolution(4, 8, (3, 3), depthwise=True), (7, 10, 8)),
    "fused relu": (convolution(4, 4, FusedActivationFunction=RELU), SAME_SHAPE),
    "fused relu6": (convolution(4, 4, FusedActivationFunction=RELU6), SAME_SHAPE),
    "fused relu1": (convolution(4, 4, FusedActivationFunction=RELU_N1_TO_1), SAME_SHAPE),
    "max pool": (pool("MAX_POOL_2D", 3, 2), (4, 5, 4)),
    "average pool": (pool("AVERAGE_POOL_2D", 3, 2), (4, 5, 4)),
    "valid average pool": (pool("AVERAGE_POOL_2D", 2, 2, Padding=VALID), (3, 5, 4)),
    "mean": (mean(False), (4,)),
    "squeeze": (
        lambda net, x: net.add(
            "SQUEEZE", [mean(True)(net, x)], "SqueezeOptions", (1, 4), SqueezeDims=np.int32([1, 2])
        ),
        (4,),
    ),
    "add": (join("ADD", "AddOptions", FusedActivationFunction=RELU), SAME_SHAPE),
    "subtract": (join("SUB", "SubOptions"), SAME_SHAPE),
    "subtract from a constant": (lambda net, x: net.add("SUB", [net.random(4), x], "SubOptions"), SAME_SHAPE),
    "add a scalar": (lambda net, x: net.add("ADD", [x, net.constant(3)], "AddOptions"), SAME_SHAPE),
    "squeeze and excite": (lambda net, x: net.add("MUL", [mean(True)(net, x), x], "MulOptions"), SAME_SHAPE),
    "join channels": (join("CONCATENATION", "ConcatenationOptions", Axis=-1), (7, 10, 8)),
    "join rows": (join("CONCATENATION", "ConcatenationOptions", Axis=1), (14, 10, 4)),
    "relu": (operator("RELU"), SAME_SHAPE),
    "relu6": (operator("RELU6"), SAME_SHAPE),
    "leaky relu": (operator("LEAKY_RELU", table="LeakyReluOptions", Alpha=0.1), SAME_SHAPE),
    "hard swish": (operator("HARD_SWISH"), SAME_SHAPE),
    "logistic": (operator("LOGISTIC"), SAME_SHAPE),
    "softmax": (operator("SOFTMAX", table="SoftmaxOptions", Beta=0.5), SAME_SHAPE),
    "pad": (operator("PAD", [[0, 0], [1, 2], [3, 0], [0, 1]]), (10, 13, 5)),
    "nearest": nearest((14, 20)),
    "nearest to an odd size": nearest((13, 19)),
    "nearest with half pixels": nearest((13, 19), HalfPixelCenters=True),
    "nearest with corners": nearest((12, 17), AlignCorners=True),
    "nearest, doubled with half pixels": nearest((14, 20), HalfPixelCenters=True),
    "nearest, shrunk": nearest((3, 4)),
    "bilinear, doubled": bilinear((14, 20)),
    "bilinear, shrunk with half pixels": bilinear((3, 4), HalfPixelCenters=True),
    "bilinear": bilinear((13, 19)),
    "bilinear with half pixels": bilinear((14, 20), HalfPixelCenters=True),
    "bilinear with corners": bilinear((13, 19), AlignCorners=True),
    "upsample by packing": (upsample_by_packing, (14, 20, 4)),
    "upsample by broadcasting": (upsample_by_broadcasting, (7, 2, 10, 2, 4)),
    "attention by areas": (attention_by_areas, (7, 10, 6)),
    "transposed convolution": (transposed_convolution, (14, 30, 5)),
}


def end_with(net, scores, classes):
    """Ends the network so that `scores` are those of one anchor."""
    boxes = net.reshape(net.convolution(0, 3, 4, (HEIGHT, WIDTH), Padding=VALID), 1, 4)
    options = {"num_classes": classes, "use_regular_nms": True}
    return net.post_process(boxes, net.reshape(scores, 1, classes), [(0.5, 0.5, 0.4, 0.4)], **options)


@pytest.mark.parametrize("case", CASES)
def test_operator_matches_litert(case, tmp_path):
    build, shape = CASES[case]
    net = LiteNet(HEIGHT, WIDTH)
    result = build(net, net.convolution(0, 3, 4, (3, 3)))
    inputs = net.rng.normal(0, 3, (2, HEIGHT, WIDTH, 3)).astype(np.float32)
    expected = np.concatenate([interpreter(net.to_bytes(), one).get_tensor(result) for one in inputs])
    last = len(net.operators) - 1

    # The product keeps a last sigmoid or softmax in the graph.
    scores = net.add("MUL", [result, net.constant(1)], "MulOptions")
    model = load(end_with(net, scores, math.prod(shape)).save(tmp_path))
    assert model.layers[last].shape == shape == expected.shape[1:]
    found = head_tensors(model, inputs.transpose(0, 3, 1, 2))[1]
    np.testing.assert_allclose(found, expected.reshape(2, -1), atol=1e-4)


def every_operator(tmp_path):
    """An SSD with one anchor, whose scores depend on every value of every case."""
    net = LiteNet(HEIGHT, WIDTH)
    x = net.convolution(0, 3, 4, (3, 3))
    parts = [net.reshape(build(net, x), math.prod(shape)) for build, shape in CASES.values()]
    size = sum(math.prod(shape) for _, shape in CASES.values())
    logits = net.convolution(net.reshape(net.concatenate(parts, 1), 1, 1, size), size, 32)
    return end_with(net, net.add("LOGISTIC", [logits]), 32).save(tmp_path)


def test_every_operator_builds_on_tensorrt(tmp_path):
    assert_builds(load(every_operator(tmp_path)))


@pytest.mark.gpu
def test_every_operator_gives_on_tensorrt_what_it_gives_on_the_cpu(tmp_path):
    path, image = every_operator(tmp_path), noise_image(HEIGHT, WIDTH)
    expected = detect_rows(path, image, confidence_threshold=0)
    assert_same_rows(detect_rows(path, image, "tensorrt", confidence_threshold=0), expected, 3e-3)
