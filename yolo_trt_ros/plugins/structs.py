"""The structs and constants that Python and the kernels share. `header` writes them as C++."""

from typing import Any, get_args

import numpy as np

from yolo_trt_ros.core.colour import YuvMatrix
from yolo_trt_ros.core.frame import Layout
from yolo_trt_ros.core.head import Activation, SizeFunction
from yolo_trt_ros.core.settings import MAX_DETECTIONS

FUNCTIONS = tuple(dict.fromkeys(get_args(Activation) + get_args(SizeFunction)))
NMS_THREADS = 1024
EXTRAS_THREADS = 256

_C_TYPES = {"i4": "int", "f4": "float", "u8": "Address"}
_structs: dict[str, np.dtype[Any]] = {}


def _struct(name: str, **members: Any) -> np.dtype[Any]:
    _structs[name] = np.dtype(list(members.items()), align=True)
    return _structs[name]


RESULT = _struct(
    "Result",
    xyxy=("f4", (MAX_DETECTIONS, 4)),
    scores=("f4", MAX_DETECTIONS),
    classes=("i4", MAX_DETECTIONS),
    count="i4",
    # The batch's masks share one buffer. This image's follow those of the image before, up to here.
    mask_bytes_end="u8",
)
YUV_MATRIX = _struct("YuvMatrix", **dict.fromkeys(YuvMatrix._fields, "f4"))
# One input of the batch. Of a pageable frame, only the sampled rows are uploaded, and `row_map` says where
# each one is. It is 0 for a frame that is read in place.
SLOT = _struct(
    "Slot",
    pixels="u8",
    row_map="u8",
    result="u8",
    step="i4",
    width="i4",
    height="i4",
    layout="i4",
    samples="i4",
    sample_bytes="i4",
    offsets=("i4", 3),
    big_endian="i4",
    sample_divisor="f4",
    yuv_matrix=YUV_MATRIX,
    chroma_row="i4",
    crop=("i4", 4),
    placed=("i4", 4),
    ratio=("f4", 2),
)
SELECTION = _struct(
    "Selection", confidence="f4", iou_threshold="f4", max_detections="i4", agnostic="i4", masks="i4"
)
FIELD = _struct(
    "Field", data="u8", half="i4", image_stride="i4", anchor_stride="i4", cell_stride="i4", item_stride="i4"
)
LEVEL = _struct(
    "Level",
    boxes=FIELD,
    scores=FIELD,
    objectness=FIELD,
    class_ids=FIELD,
    mask_coefficients=FIELD,
    keypoints=FIELD,
    angles=FIELD,
    end="i4",
    cells="i4",
)
HEAD_TABLES = _struct("HeadTables", levels="u8", priors="u8", corners="i4", angle_activation="i4")
# What NMS hands on. For each image: a count, and that many boxes with their origins.
KEPT = _struct("Kept", counts="u8", boxes="u8")
# What decode hands to NMS. For each image: a count, that many unordered keys, and the boxes that they name.
CANDIDATES = _struct(
    "Candidates",
    counts="u8",
    keys="u8",
    boxes="u8",
    keys_per_image="i4",
    boxes_per_image="i4",
    class_count="i4",
    boxes_per_class="i4",
)
FETCH_JOB = _struct("FetchJob", source="u8", target="u8", words="i4")
PREPROCESS_JOB = _struct(
    "PreprocessJob",
    slots="u8",
    input="u8",
    half="i4",
    width="i4",
    height="i4",
    bgr="i4",
    mean=("f4", 3),
    scale=("f4", 3),
    pad_value="f4",
)
DECODE_JOB = _struct(
    "DecodeJob",
    slots="u8",
    selection="u8",
    lowest_scores="u8",
    levels="u8",
    priors="u8",
    out=CANDIDATES,
    candidate_count="i4",
    corners="i4",
    centre_activation="i4",
    size_function="i4",
    bins="i4",
    score_activation="i4",
    score_columns="i4",
    background="i4",
    classes_per_box="i4",
)
NMS_JOB = _struct(
    "NmsJob",
    slots="u8",
    selection="u8",
    head=HEAD_TABLES,
    kept=KEPT,
    class_tallies="u8",
    candidates=CANDIDATES,
    distance_power="f4",
    eta="f4",
    candidates_per_class="i4",
    detections_per_class="i4",
    classes_per_detection="i4",
)
KEPT_BYTES = 32
# Where the extras go: `rows` has a detection's keypoints, oriented box or `MaskRow`, in host memory.
EXTRAS_OUTPUT = _struct(
    "ExtrasOutput", rows="u8", device_bits="u8", host_bits="u8", bits_capacity="u8", rows_per_image="i4"
)
MASK_ROW = _struct("MaskRow", region=("i4", 4), start="u8")
MASK_PLAN = _struct("MaskPlan", region=("i4", 4), first_word="u8", first_square="u8", image="i4", origin="i4")
MASK_TOTALS = _struct("MaskTotals", words="u8", squares="u8", masks="i4")
KEYPOINT_CODING = _struct(
    "KeypointCoding", count="i4", items="i4", gain="f4", shift="f4", confidence_activation="i4"
)
EXTRAS_JOB = _struct(
    "ExtrasJob",
    slots="u8",
    selection="u8",
    output="u8",
    head=HEAD_TABLES,
    candidates=CANDIDATES,
    kept=KEPT,
    batch="i4",
    keypoint_coding=KEYPOINT_CODING,
    prototypes=FIELD,
    prototype_count="i4",
    prototype_size=("i4", 2),
    input_size=("i4", 2),
    mask_plans="u8",
    mask_totals="u8",
)


def record(dtype: np.dtype[Any], **values: Any) -> np.ndarray[Any, Any]:
    """Makes a struct, as an array of no dimensions. Members that are not given are zero."""
    result = np.zeros((), dtype)
    for name, value in values.items():
        result[name] = value
    return result


def header() -> str:
    constants = {"MAX_DETECTIONS": MAX_DETECTIONS, "NMS_THREADS": NMS_THREADS, "KEPT_BYTES": KEPT_BYTES}
    constants |= {"EXTRAS_THREADS": EXTRAS_THREADS}
    constants |= {layout.name: layout.value for layout in Layout}
    constants |= {name.upper(): index for index, name in enumerate(FUNCTIONS)}
    lines = ["typedef unsigned long long Address;"]
    lines += [f"constexpr int {name} = {value};" for name, value in constants.items()]
    struct_names = {dtype: name for name, dtype in _structs.items()}
    for name, dtype in _structs.items():
        lines.append(f"struct {name} {{")
        for member in dtype.names or ():
            base, shape = dtype[member].base, dtype[member].shape
            extents = "".join(f"[{size}]" for size in shape)
            lines.append(f"  {struct_names.get(base) or _C_TYPES[base.str[1:]]} {member}{extents};")
        lines += [
            "};",
            f'static_assert(sizeof({name}) == {dtype.itemsize}, "NumPy lays {name} out otherwise");',
        ]
    return "\n".join(lines) + "\n"
