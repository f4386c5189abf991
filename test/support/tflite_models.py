"""Writes small TFLite models with seeded weights, in each way that a converter stores them."""

import copy
from dataclasses import dataclass

import flatbuffers
import numpy as np
import pytest
import tflite
from flatbuffers import flexbuffers

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6 = 1, 2, 3
POST_PROCESS = {
    "y_scale": 10.0,
    "x_scale": 10.0,
    "h_scale": 5.0,
    "w_scale": 5.0,
    "max_detections": 200,
    "max_classes_per_detection": 1,
    "nms_score_threshold": 0.25,
    "nms_iou_threshold": 0.5,
}
# These keep their input's scale and zero point.
_MOVERS = {"RESHAPE", "MAX_POOL_2D", "AVERAGE_POOL_2D"}


@dataclass
class Tensor:
    shape: tuple
    dtype: str = "float32"
    data: np.ndarray | None = None
    scales: np.ndarray | None = None
    zero_points: np.ndarray | None = None
    axis: int = 0

    def quantise(self, dtype, scales, zero_points, axis=0):
        self.dtype, self.scales, self.axis = dtype, np.atleast_1d(np.float32(scales)), axis
        self.zero_points = np.broadcast_to(zero_points, self.scales.shape).astype(np.int64)
        if self.data is not None:
            along = [-1 if at == axis else 1 for at in range(self.data.ndim)]
            self.data = (self.data / self.scales.reshape(along) + zero_points).round().astype(dtype)

    def quantise_range(self, dtype, values):
        low, high = min(values.min(), 0), max(values.max(), 0)
        scale = (high - low) / 254
        self.quantise(dtype, scale, np.ceil(-low / scale) + np.iinfo(dtype).min)


def _table(builder, table, **fields):
    """A field is a number, an offset, or a list of tables."""
    for name, value in fields.items():
        if isinstance(value, list):
            builder.StartVector(4, len(value), 4)
            for item in reversed(value):
                builder.PrependUOffsetTRelative(item)
            fields[name] = builder.EndVector()
        elif isinstance(value, np.ndarray):
            fields[name] = builder.CreateNumpyVector(value)
        elif isinstance(value, bytes):
            builder.Prep(16, len(value))
            fields[name] = builder.CreateByteVector(value)
        elif isinstance(value, str):
            fields[name] = builder.CreateString(value)
    if isinstance(table, str):
        getattr(tflite, f"{table}Start")(builder)
        for name, value in fields.items():
            getattr(tflite, f"{table}Add{name}")(builder, value)
    else:
        builder.StartObject(len(table))
        for name, value in fields.items():
            add = builder.PrependUint8Slot if name.endswith("type") else builder.PrependUOffsetTRelativeSlot
            add(table.index(name), value, 0)
    return builder.EndObject()


def normalisation_metadata(mean, std):
    builder = flatbuffers.Builder()
    options = _table(builder, ["mean", "std"], mean=np.float32(mean), std=np.float32(std))
    unit = _table(builder, ["options_type", "options"], options_type=1, options=options)
    tensor = _table(builder, ["name", "about", "axes", "content", "units"], name="image", units=[unit])
    graph = _table(builder, ["name", "about", "inputs"], inputs=[tensor])
    builder.Finish(_table(builder, ["name", "about", "version", "graphs"], graphs=[graph]), b"M001")
    return bytes(builder.Output())


class LiteNet:
    """Tensors are known by index, and 0 is the image. LiteRT works out the shapes that are not given."""

    has_older_codes = True

    def __init__(self, height, width, seed=0):
        self.rng = np.random.default_rng(seed)
        self.tensors, self.operators, self.metadata = [Tensor((1, height, width, 3))], [], None

    def _tensor(self, tensor):
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def constant(self, values, dtype="float32"):
        values = np.asarray(values, dtype)
        return self._tensor(Tensor(values.shape, dtype, values))

    def random(self, *shape, deviation=1):
        return self.constant(self.rng.normal(0, deviation, shape))

    def add(self, kind, inputs, table=None, shape=(1,), outputs=1, **options):
        results = [self._tensor(Tensor(shape)) for _ in range(outputs)]
        self.operators.append((kind, list(inputs), results, table, options))
        return results[0]

    def convolution(self, x, inputs, outputs, size=(1, 1), stride=1, depthwise=False, **options):
        shape = (1, *size, outputs) if depthwise else (outputs, *size, inputs)
        fan_in = np.prod(size) * (1 if depthwise else inputs)
        weights = self.random(*shape, deviation=np.sqrt(2 / fan_in)), self.random(outputs, deviation=0.1)
        options = {"StrideH": stride, "StrideW": stride, **options}
        if depthwise:
            options["DepthMultiplier"] = outputs // inputs
            return self.add("DEPTHWISE_CONV_2D", [x, *weights], "DepthwiseConv2DOptions", **options)
        return self.add("CONV_2D", [x, *weights], "Conv2DOptions", **options)

    def reshape(self, x, *shape):
        return self.add("RESHAPE", [x, self.constant((1, *shape), "int32")], shape=(1, *shape))

    def concatenate(self, parts, axis):
        return self.add("CONCATENATION", parts, "ConcatenationOptions", Axis=axis)

    def post_process(self, boxes, scores, anchors, **options):
        inputs = [boxes, scores, self.constant(anchors)]
        self.add("TFLite_Detection_PostProcess", inputs, outputs=4, **{**POST_PROCESS, **options})
        return self

    def with_float16_weights(self):
        for index, tensor in enumerate(list(self.tensors)):
            if tensor.dtype == "float32" and tensor.data is not None:
                self.operators.insert(
                    0, ("DEQUANTIZE", [self.constant(tensor.data, "float16")], [index], None, {})
                )
                tensor.data = None
        return self

    def with_int8_weights(self):
        for kind, inputs, *_ in self.operators:
            if kind == "CONV_2D":
                kernel = self.tensors[inputs[1]]
                kernel.quantise("int8", np.abs(kernel.data).max(axis=(1, 2, 3)) / 127, 0)
        return self

    def quantised(self, dtype, image):
        """Calibrated on one image. uint8 is TensorFlow 1's scheme; int8 has a scale for each channel."""
        floats = interpreter(self.to_bytes(), (np.float32(image) - 128) / 128)
        net, lowest = copy.deepcopy(self), np.iinfo(dtype).min
        net.tensors[0].quantise(dtype, 1 / 128, lowest + 128)
        for kind, inputs, outputs, _, options in net.operators[:-1]:
            source, output = net.tensors[inputs[0]], net.tensors[outputs[0]]
            if kind in _MOVERS:
                output.quantise(dtype, source.scales, source.zero_points)
            elif kind == "LOGISTIC":
                output.quantise(dtype, 1 / 256, lowest)
            elif options.pop("FusedActivationFunction", None) == RELU6:
                output.quantise(dtype, 6 / 255, lowest)
            else:
                output.quantise_range(dtype, floats.get_tensor(outputs[0]))
            if "CONV" in kind:
                kernel, bias = (net.tensors[index] for index in inputs[1:])
                if dtype == "uint8":
                    kernel.quantise_range(dtype, kernel.data)
                else:
                    axis, others = (0, (1, 2, 3)) if kind == "CONV_2D" else (3, (0, 1, 2))
                    kernel.quantise(dtype, np.abs(kernel.data).max(axis=others) / 127, 0, axis)
                bias.quantise("int32", source.scales * kernel.scales, 0)
        last = net.operators.pop()
        if dtype == "uint8":
            net.tensors[last[1][2]].quantise_range(dtype, net.tensors[last[1][2]].data)
        else:
            last[1][:2] = [net.add("DEQUANTIZE", [index]) for index in last[1][:2]]
        net.operators.append(last)
        return net

    def to_bytes(self):
        builder = flatbuffers.Builder()
        contents = [b"", *(b"" if t.data is None else t.data.tobytes() for t in self.tensors), self.metadata]
        buffers = [_table(builder, "Buffer", **({"Data": data} if data else {})) for data in contents]
        tensors = [_write_tensor(builder, tensor, index) for index, tensor in enumerate(self.tensors)]
        operators = [
            _write_operator(builder, index, *rest) for index, (_, *rest) in enumerate(self.operators)
        ]
        ends = {"Inputs": np.int32([0]), "Outputs": np.int32(self.operators[-1][2])}
        graph = _table(builder, "SubGraph", Tensors=tensors, Operators=operators, **ends)
        codes = [_write_code(builder, kind, self.has_older_codes) for kind, *_ in self.operators]
        metadata = [_table(builder, "Metadata", Name="TFLITE_METADATA", Buffer=len(buffers) - 1)]
        parts = {"Subgraphs": [graph], "Buffers": buffers, "Metadata": metadata if self.metadata else []}
        builder.Finish(_table(builder, "Model", Version=3, OperatorCodes=codes, **parts), b"TFL3")
        return bytes(builder.Output())

    def save(self, folder):
        (folder / "net.tflite").write_bytes(self.to_bytes())
        return folder / "net.tflite"


def _write_tensor(builder, tensor, index):
    fields = {"Shape": np.int32(tensor.shape), "Type": getattr(tflite.TensorType, tensor.dtype.upper())}
    if tensor.scales is not None:
        numbers = {"Scale": tensor.scales, "ZeroPoint": tensor.zero_points, "QuantizedDimension": tensor.axis}
        fields["Quantization"] = _table(builder, "QuantizationParameters", **numbers)
    return _table(builder, "Tensor", Name=f"t{index}", Buffer=index + 1, **fields)


def _write_code(builder, kind, has_older_field):
    code = getattr(tflite.BuiltinOperator, kind, tflite.BuiltinOperator.CUSTOM)
    custom = {"CustomCode": kind} if code == tflite.BuiltinOperator.CUSTOM else {}
    older = min(code, 127) if has_older_field else 0
    return _table(builder, "OperatorCode", BuiltinCode=code, DeprecatedBuiltinCode=older, **custom)


def _write_operator(builder, index, inputs, outputs, table, options):
    fields = {"OpcodeIndex": index, "Inputs": np.int32(inputs), "Outputs": np.int32(outputs)}
    if table:
        fields["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, table)
        fields["BuiltinOptions"] = _table(builder, table, **options)
    elif options:
        fields["CustomOptions"] = bytes(flexbuffers.Dumps(options))
    return _table(builder, "Operator", **fields)


def interpreter(content, one_input):
    """LiteRT's own kernels after a run, with every tensor kept."""
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    kernels = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    result = litert.Interpreter(
        model_content=content, experimental_op_resolver_type=kernels, experimental_preserve_all_tensors=True
    )
    result.allocate_tensors()
    result.set_tensor(result.get_input_details()[0]["index"], np.ascontiguousarray(one_input[None]))
    result.invoke()
    return result


def small_ssd(columns=5, box_items=4, activation="LOGISTIC", **options):
    """An SSD for 32x24 images, with two anchors in each of 8x6 cells."""
    net = LiteNet(24, 32)
    x = net.convolution(0, 3, 8, (3, 3), 2, FusedActivationFunction=RELU6)
    x = net.convolution(x, 8, 8, (3, 3), 2, depthwise=True, FusedActivationFunction=RELU6)
    x = net.add("ADD", [x, net.convolution(x, 8, 8)], "AddOptions")
    boxes, scores = (
        net.reshape(net.convolution(x, 8, 2 * items), 96, items) for items in (box_items, columns)
    )
    extra = {"table": "SoftmaxOptions", "Beta": 1.0} if activation == "SOFTMAX" else {}
    anchors = [
        ((row + 0.5) / 6, (column + 0.5) / 8, *size)
        for row, column in np.ndindex(6, 8)
        for size in ((0.5, 0.3), (0.4, 0.45))
    ]
    return net.post_process(
        boxes, net.add(activation, [scores], **extra), anchors, **{"num_classes": 4, **options}
    )
