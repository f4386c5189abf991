"""Computes 3D boxes from 2D detections and a depth image."""

import numpy as np

from yolo_trt_ros.core.detections import Detections, Detections3D
from yolo_trt_ros.perception.array_types import Floats
from yolo_trt_ros.perception.depth.camera import DepthImage, Intrinsics
from yolo_trt_ros.perception.depth.keypoints_3d import locate_keypoints
from yolo_trt_ros.perception.depth.mask_points import sample_surfaces
from yolo_trt_ros.perception.depth.object_depth import measure_surfaces
from yolo_trt_ros.perception.depth.uncertainty import estimate_errors
from yolo_trt_ros.perception.depth.upright_boxes import fit_boxes
from yolo_trt_ros.perception.depth.vertical import find_up
from yolo_trt_ros.util.errors import FrameError

ALIGNMENT_REMEDY = (
    "Give the topics that are aligned to the colour image (aligned_depth_to_color on a RealSense)."
)

# Drivers round sizes: 848x480 has the view of 1280x720.
_ASPECT_TOLERANCE = 0.03
# Viewers refuse a box without thickness.
_MIN_THICKNESS = 0.01
# A box that ends within this share of the image's edge may be cut by it.
_EDGE = 0.004
_MASKS_AT_ONCE = 32
# Picks x for the left and right sides, and y for the top and bottom.
_ACROSS = np.eye(2, dtype=bool)


def locate(
    detections: Detections,
    size_wh: tuple[int, int],
    depth: DepthImage,
    intrinsics: Intrinsics,
    up: Floats | None = None,
) -> Detections3D:
    """Returns a 3D box for each detection whose object has depth. `size_wh` is the colour image's size.

    A mask gives an upright box around the object. `up` is a unit vector in the optical frame; without it, the
    depth image's floor tells. A 2D box alone gives a box around the visible surface, along the frame's axes.
    """
    _check_same_view("depth image", depth.values.shape[::-1], size_wh)
    _check_same_view("CameraInfo", (intrinsics.width, intrinsics.height), size_wh)
    count, pixels = len(detections), detections.xyxy.reshape(-1, 2, 2)
    corners = pixels / size_wh
    # The middles of the sides: a lens bends the corners away from the object's extent.
    across, down = intrinsics.rays(
        np.where(_ACROSS[:, None, None], corners, corners.mean(axis=1, keepdims=True))
    )
    first, last = np.where(_ACROSS[0], across, down).transpose(1, 0, 2)

    centers, sizes = np.zeros((2, count, 3))
    rotations, fitted = np.tile(np.eye(3), (count, 1, 1)), np.zeros(count, bool)
    if detections.masks is not None and count:
        up = find_up(depth, intrinsics) if up is None else up
        for start in range(0, count, _MASKS_AT_ONCE):
            found, points = sample_surfaces(
                detections.masks[start : start + _MASKS_AT_ONCE], depth, intrinsics
            )
            rows = start + found.nonzero()[0]
            centers[rows], sizes[rows], rotations[rows] = fit_boxes(points, up)
            fitted[rows] = True
    if len(rest := (~fitted).nonzero()[0]):
        near, distance, far = measure_surfaces(depth, corners[rest]).T
        centers[rest] = np.column_stack(((first + last)[rest] / 2 * distance[:, None], distance))
        sizes[rest] = np.column_stack(((last - first)[rest] * distance[:, None], far - near))

    rows = (centers[:, 2] > 0).nonzero()[0]
    source, pixels, centers, rotations = detections[rows], pixels[rows], centers[rows], rotations[rows]
    sizes = np.maximum(sizes[rows], np.where(fitted[rows, None], _MIN_THICKNESS, (0, 0, _MIN_THICKNESS)))
    at_start, at_end = corners[rows, 0] < _EDGE, corners[rows, 1] > 1 - _EDGE
    extents = (last - first)[rows] * centers[:, 2:]
    covariances, jitter = estimate_errors(centers, extents, sizes, rotations, at_start | at_end, fitted[rows])
    boxes = Detections3D(
        source,
        centers,
        sizes,
        rows=rows,
        rotations=rotations,
        covariances=covariances,
        jitter=jitter,
        extents=extents,
        cut_off=(at_end * 1.0 - at_start)[..., None] * np.eye(2, 3),
    )
    if source.keypoints is not None:
        spans = (pixels[:, 1] - pixels[:, 0]).max(axis=1, keepdims=True) / size_wh
        boxes.keypoints = locate_keypoints(
            source.keypoints[..., :2] / size_wh, spans, centers, sizes, depth, intrinsics
        )
    return boxes


def _check_same_view(name: str, size_wh: tuple[int, ...], colour_wh: tuple[int, int]) -> None:
    if abs(size_wh[0] * colour_wh[1] / (size_wh[1] * colour_wh[0]) - 1) > _ASPECT_TOLERANCE:
        raise FrameError(
            f"The {name} is {size_wh[0]}x{size_wh[1]}, another shape than the colour image's "
            f"{colour_wh[0]}x{colour_wh[1]}, so they are not aligned. {ALIGNMENT_REMEDY}"
        )
