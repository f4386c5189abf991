import numpy as np
import pytest
from support.data import data_path

from yolo_trt_ros import formats
from yolo_trt_ros.core.settings import Settings
from yolo_trt_ros.graph.editing import attributes_of, declared_shape, noise, run
from yolo_trt_ros.graph.runtime import open_session
from yolo_trt_ros.graph.widening import widen_narrow_convolutions


def narrow_count(model):
    dims = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    return sum(
        max(dims[at.input[1]][:2]) <= 32 and attributes_of(at).get("group", 1) == 1 for at in convolutions
    )


@pytest.mark.parametrize("name", ["yolov8n", "yolov5n", "yolo11n-pose", "yolo26n-obb-raw"])
def test_widening_changes_no_result(name):
    source = formats.load(
        Settings(model=data_path(f"onnx/{name}.onnx"), input_width=96, input_height=64)
    ).graph
    before = source.SerializeToString()
    widened = widen_narrow_convolutions(source, narrow=32, wide=64, most_pixels=12 * 8)
    assert source.SerializeToString() == before
    assert 0 < narrow_count(widened) < narrow_count(source)
    image = source.graph.input[0]
    feeds = {image.name: noise((1, *declared_shape(image)[1:]))}
    expected, found = (run(open_session(model), feeds) for model in (source, widened))
    for output, values in expected.items():
        np.testing.assert_allclose(found[output], values, atol=1e-3)
