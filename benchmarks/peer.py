"""The peer of the benchmarks: Ultralytics, on the stock FP16 engine of an export.

Ultralytics is AGPL and no dependency of this package: install it beside the benchmarks yourself.
"""

import hashlib
import json
import os
import sys
import types
from pathlib import Path

from yolo_trt_ros.backends.gpu.tensorrt_api import load_tensorrt, trt_logger
from yolo_trt_ros.core.settings import Settings
from yolo_trt_ros.util.cuda.driver import describe_gpu, has_nvidia_gpu
from yolo_trt_ros.util.files import atomic_write


def stock_engine(onnx_path):
    """The whole export in FP16, with default options, in Ultralytics' file: a length, JSON, the plan."""
    source = Path(onnx_path).read_bytes()
    key = hashlib.sha256(source + f"{load_tensorrt().__version__} {describe_gpu(0)}".encode()).hexdigest()[
        :16
    ]
    path = Settings().cache_path / "benchmarks" / f"{Path(onnx_path).stem}-{key}.engine"
    if not path.exists():
        import onnx
        from onnxruntime.transformers.float16 import convert_float_to_float16

        model = onnx.load_from_string(source)
        metadata = json.dumps(_metadata(model)).encode()
        plan = _build(convert_float_to_float16(model, op_block_list=[]))
        with atomic_write(path) as file:
            file.write(len(metadata).to_bytes(4, "little") + metadata + plan)
    return path


def task_of(onnx_path):
    import onnx

    return _metadata(onnx.load(onnx_path)).get("task", "detect")


def load_ultralytics(onnx_path, on_gpu=None, task="detect"):
    """A `YOLO` on the stock engine, or on the ONNX itself for the CPU."""
    os.environ.update(YOLO_AUTOINSTALL="false", YOLO_OFFLINE="true", YOLO_VERBOSE="false")
    on_gpu = has_nvidia_gpu() if on_gpu is None else on_gpu
    if on_gpu and load_tensorrt().__name__ != "tensorrt":
        # Ultralytics asks for `tensorrt` by name, and picks its calls by the version.
        sys.modules["tensorrt"] = types.ModuleType("tensorrt")
        vars(sys.modules["tensorrt"]).update(vars(load_tensorrt()), __version__="10.15.0")
    from ultralytics import YOLO

    return YOLO(str(stock_engine(onnx_path) if on_gpu else onnx_path), task=task)


def _metadata(model):
    return {item.key: item.value for item in model.metadata_props}


def _build(model):
    trt = load_tensorrt()
    builder = trt.Builder(trt_logger())
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, trt_logger())
    if not parser.parse(model.SerializeToString()):
        raise RuntimeError(parser.get_error(0))
    return bytes(builder.build_serialized_network(network, builder.create_builder_config()))
