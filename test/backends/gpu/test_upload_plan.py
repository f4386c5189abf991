import numpy as np
import pytest

from yolo_trt_ros.backends.gpu.upload_plan import batch_of_array, batch_of_views, plan_frame
from yolo_trt_ros.core.frame import Frame, View
from yolo_trt_ros.core.model import InputRecipe
from yolo_trt_ros.util.errors import FrameError

PIXELS = np.random.default_rng(0).integers(0, 256, (60, 60, 4), np.uint8)
ARRAYS = {
    "bgra": PIXELS,
    "bgr": PIXELS[..., :3].copy(),
    "grey": PIXELS[..., 0].copy(),
    "one channel": PIXELS[..., :1].copy(),
    "without alpha": PIXELS[..., :3],
    "swapped channels": PIXELS[..., ::-1],
    "crop": PIXELS[5:, 7:50],
    "upside down": PIXELS[::-1],
    "transposed": PIXELS.transpose(1, 0, 2),
    "one row": PIXELS[:1],
    "masked": np.ma.array(PIXELS),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_an_array_is_uploaded_and_read_as_its_frame_is(name):
    def uploaded(batch):
        [pixels], [geometry], _ = batch
        rows, row_map, slots = plan_frame(geometry, InputRecipe(16, 16))
        fields = [slots[field].tolist() for field in slots.dtype.names if field != "chroma_row"]
        return pixels[rows].tobytes(), row_map.tolist(), fields

    view = View.whole(Frame.from_array(ARRAYS[name]))
    assert uploaded(batch_of_array(ARRAYS[name], 0)) == uploaded(batch_of_views([view], 0))


@pytest.mark.parametrize(
    "array", [PIXELS.view(np.int8), PIXELS > 9, PIXELS[:0], PIXELS[..., :2], PIXELS[None]]
)
def test_an_array_that_is_no_frame_is_refused(array):
    with pytest.raises(FrameError):
        batch_of_array(array, 0)
