"""Converts frames to Pillow images, and draws detections on them."""

import colorsys
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from yolo_trt_ros.core.detections import NO_TRACK, VISIBLE_CONFIDENCE, Detections
from yolo_trt_ros.core.frame import ENCODINGS, Frame, Layout
from yolo_trt_ros.core.masks import Masks
from yolo_trt_ros.plugins.pixels import read_pixels

Colour = tuple[int, ...]

_GOLDEN_RATIO = 0.618  # Steps of this round the hue circle keep neighbouring indices far apart.
_RAW_MODES = {
    ENCODINGS[name]: mode
    for name, mode in {"rgb8": "RGB", "bgr8": "BGR", "rgba8": "RGBX", "bgra8": "BGRX"}.items()
}
_MASK_OPACITY = 110
# A model's file does not say which keypoints are joined, so only COCO's 17 of a person get limbs.
_COCO_KEYPOINTS = 17
_COCO_CHAINS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12))
_COCO_LIMBS = [limb for chain in _COCO_CHAINS for limb in pairwise(chain)]


def to_picture(frame: Frame) -> Image.Image:
    """Converts a frame to an RGB Pillow image."""
    if mode := _RAW_MODES.get(frame.encoding):
        rows = frame.rows
        return Image.frombytes("RGB", (frame.width, frame.height), rows.data, "raw", mode, rows.shape[1])
    if frame.encoding.layout >= Layout.YUV422:
        return _from_yuv(frame)
    planes = read_pixels(frame, np.arange(frame.height), np.arange(frame.width))
    if planes.dtype != np.uint8:
        planes = np.rint(planes).astype(np.uint8)
    return Image.merge("RGB", [Image.fromarray(plane) for plane in planes])


def annotate(frame: Frame, detections: Detections, labels: Sequence[str]) -> Image.Image:
    """Draws each detection's shapes and caption, coloured by track or else by class."""
    picture = to_picture(frame)
    thickness = line_thickness(picture)
    classes = detections.class_indices.tolist()
    tracks = [NO_TRACK] * len(classes) if detections.track_ids is None else detections.track_ids.tolist()
    colours = [
        colour_of(index if track == NO_TRACK else track) for index, track in zip(classes, tracks, strict=True)
    ]
    draw_shapes(picture, detections, colours, thickness)
    pen, corners = ImageDraw.Draw(picture), detections.corners
    for row in reversed(range(len(detections))):
        caption = caption_of(labels[classes[row]], detections.scores[row], tracks[row])
        if corners is None:
            x, y, right, bottom = detections.xyxy[row].tolist()
            pen.rectangle((x, y, max(x, right), max(y, bottom)), outline=colours[row], width=thickness)
        else:
            x, y = corners[row, corners[row, :, 1].argmin()].tolist()
        letters = _lettering(caption, thickness)
        left = max(0, min(round(x), picture.width - letters.width))
        top = max(0, round(y) - letters.height)
        picture.paste(colours[row], (left, top, left + letters.width, top + letters.height))
        picture.paste("black", (left, top), letters)
    return picture


def draw_shapes(
    picture: Image.Image, detections: Detections, colours: Sequence[Colour], thickness: int
) -> None:
    """Draws masks, skeletons and turned boxes on a picture of the frame's size, the best one on top.

    `colours` has one for each detection. Upright boxes and captions are left to the caller.
    """
    pen, corners = ImageDraw.Draw(picture), detections.corners
    for row in reversed(range(len(detections))):
        if detections.masks is not None:
            _draw_mask(picture, detections.masks, row, colours[row], max(1, thickness // 2))
        if detections.keypoints is not None:
            _draw_skeleton(pen, detections.keypoints[row], colours[row], thickness)
        if corners is not None:
            pen.line(corners[row, [0, 1, 2, 3, 0]].ravel().tolist(), colours[row], thickness)


def _from_yuv(frame: Frame) -> Image.Image:
    """Converts as `read_pixels` does, but in Pillow, whose speed a video's frames need."""
    size = width, height = frame.width, frame.height
    y_at, *chroma_offsets = frame.encoding.offsets
    if frame.encoding.layout == Layout.YUV420:
        luma, top = frame.rows[:height, :width], frame.chroma_row or height
        chromas = [frame.rows[top : top + height // 2, at:width:2] for at in chroma_offsets]
    else:
        luma = frame.rows[:, y_at : 2 * width : 2]
        chromas = [frame.rows[:, at : 2 * width : 4] for at in chroma_offsets]
    black, gain, red_v, green_v, green_u, blue_u = frame.yuv_matrix
    planes = [Image.fromarray(np.maximum(luma, np.uint8(black)))]
    for chroma in chromas:
        planes.append(Image.fromarray(np.ascontiguousarray(chroma)).resize(size, Image.Resampling.NEAREST))
    matrix = np.array([[gain, 0, red_v], [gain, -green_u, -green_v], [gain, blue_u, 0]])
    affine = np.column_stack([matrix, -matrix @ (black, 128, 128)])
    return Image.merge("RGB", planes).convert("RGB", tuple(affine.ravel().tolist()))


def line_thickness(picture: Image.Image) -> int:
    return max(2, round(max(picture.size) / 500))


def caption_of(label: str, score: float, track: int = NO_TRACK) -> str:
    caption = f"{label} {score:.2f}"
    return caption if track == NO_TRACK else f"#{track} {caption}"


def limbs_of(keypoint_count: int) -> Sequence[tuple[int, int]]:
    return _COCO_LIMBS if keypoint_count == _COCO_KEYPOINTS else ()


def colour_of(identity: int) -> Colour:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(identity * _GOLDEN_RATIO % 1, 0.6, 1))


@lru_cache(maxsize=8)
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


@lru_cache(maxsize=1024)
def _lettering(caption: str, thickness: int) -> Image.Image:
    """Renders a caption as a stencil. Rendering takes longer than all else that is drawn for a box."""
    font = _font(7 * thickness)
    letters = Image.new("L", (round(font.getlength(caption)) + 2 * thickness, 9 * thickness))
    ImageDraw.Draw(letters).text((thickness, 0), caption, fill=255, font=font)
    return letters


def _draw_mask(picture: Image.Image, masks: Masks, row: int, colour: Colour, rim: int) -> None:
    """Tints a mask, with a solid rim, which tells it from a neighbour of the same colour."""
    crop = masks.crop(row)
    if not crop.size:
        return
    around, across = np.pad(crop, rim), 2 * rim
    inner = around[across:, rim:-rim] & around[:-across, rim:-rim]
    inner &= around[rim:-rim, across:] & around[rim:-rim, :-across] & crop
    opacity = crop * np.uint8(255) - inner * np.uint8(255 - _MASK_OPACITY)
    picture.paste(colour, tuple(masks.regions[row].tolist()), Image.fromarray(opacity))


def _draw_skeleton(
    pen: ImageDraw.ImageDraw, keypoints: NDArray[np.float32], colour: Colour, thickness: int
) -> None:
    points = {
        index: (x, y)
        for index, (x, y, confidence) in enumerate(keypoints.tolist())
        if confidence >= VISIBLE_CONFIDENCE
    }
    for first, second in limbs_of(len(keypoints)):
        if first in points and second in points:
            pen.line([points[first], points[second]], colour, thickness)
    radius = 2 * thickness
    for x, y in points.values():
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), "white", colour, (thickness + 1) // 2)
