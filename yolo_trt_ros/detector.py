"""Frames in, detections out: what the node, the command line and Python programs all use."""

import copy
import dataclasses
import logging
import math
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from yolo_trt_ros import engines
from yolo_trt_ros.backends import Backend, Pending
from yolo_trt_ros.backends.choice import choose_backend
from yolo_trt_ros.core.detections import Detections
from yolo_trt_ros.core.frame import Crop, Frame, View, as_array
from yolo_trt_ros.core.regions import Region, clip_region
from yolo_trt_ros.core.selection import Selection
from yolo_trt_ros.core.settings import LIVE, MAX_DETECTIONS, Settings
from yolo_trt_ros.formats.common.labels import class_names
from yolo_trt_ros.media.bit_depth import BitDepthEstimator
from yolo_trt_ros.media.images import decode_upright
from yolo_trt_ros.perception.tiling import merge, region_crops
from yolo_trt_ros.perception.tracking import LOW_CONFIDENCE
from yolo_trt_ros.util.cuda.driver import Context
from yolo_trt_ros.util.cuda.memory import allocate_pinned, is_pinned
from yolo_trt_ros.util.errors import SettingError, UserError
from yolo_trt_ros.util.progress import Progress, ignore_progress

logger = logging.getLogger(__name__)

# A Frame, JPEG or PNG bytes, or an array: NumPy's, or any other with DLPack.
Image = Any

# What the backend selects, `min_box_size`, and how many boxes may stay.
_Filters = tuple[Selection, float | None, int]

FAINTEST_SCORE = 0.01
_UNFILTERED = Settings(confidence_threshold=FAINTEST_SCORE, max_detections=20)


class Detector:
    """Detects objects in images. Making one loads or builds the engine. Threads may share it."""

    def __init__(
        self,
        model: str | Path | Settings | None = None,
        *,
        progress: Progress = ignore_progress,
        **settings: Any,
    ) -> None:
        if isinstance(model, Settings):
            self.settings = model.from_mapping({**dataclasses.asdict(model), **settings})
        else:
            self.settings = Settings.from_mapping({"model": model, **settings})
        self._lock = threading.Lock()
        self._backend, self.precision = _open_backend(self.settings, progress)
        # It runs once: from `close`, or else when this detector is dropped.
        self._close_backend = weakref.finalize(self, self._backend.close)
        self.backend = self._backend.name
        self.spec = self._backend.spec
        self.max_batch = self._backend.max_batch
        # Where frames may lie to be read in place; None on the CPU.
        self.gpu_id = self.settings.gpu_id if self.backend == "tensorrt" else None
        try:
            self.labels = class_names(self.spec, self.settings)
            self._for_tracking = False
            self._select(self.settings, Selection.resolve(self.settings, self.spec.head, self.labels))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees the model and the GPU's memory."""
        with self._lock:
            self._close_backend()

    def update(self, **live_settings: Any) -> None:
        """Changes live settings from the next frame on. If one is refused, none changes."""
        settings = self.settings.from_mapping({**dataclasses.asdict(self.settings), **live_settings})
        for name in live_settings:
            if settings.options()[name].group != LIVE:
                raise SettingError(f"{name} cannot change while the detector runs. Make a new one.")
        selection = Selection.resolve(settings, self.spec.head, self.labels)
        with self._lock:
            self._select(settings, dataclasses.replace(selection, masks=self.selection.masks))

    def keep_weak_boxes(self) -> None:
        """Also returns, from now on, the boxes under the thresholds that keep a `Tracker`'s tracks alive.

        `selection.thresholds_of` gives the tracker its thresholds, and `selection.without_weak_boxes` takes
        those boxes out of its result.
        """
        with self._lock:
            self._for_tracking = True
            self._select(self.settings, self.selection)

    @property
    def with_masks(self) -> bool:
        """Whether a segmentation model's masks are assembled. It may be set before any frame."""
        return self.selection.masks

    @with_masks.setter
    def with_masks(self, wanted: bool) -> None:
        if wanted != self.selection.masks:
            with self._lock:
                self._select(self.settings, dataclasses.replace(self.selection, masks=wanted))

    def decode(self, data: Any) -> Frame:
        """Decodes JPEG or PNG bytes upright, on the GPU where that is faster. It never delays `detect`."""
        return decode_upright(data, self._backend.decode)

    def decode_as_stored(self, data: Any, *, wait: bool = True) -> Frame:
        """Like `decode`, but ignores an EXIF orientation, as a topic's subscribers do.

        `wait=False` is for the frame that is detected next, whose launch then overlaps its decoding.
        """
        return self._backend.decode(data, wait)

    def pinned_array(self, shape: Sequence[int], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """Allocates an array that the GPU reads in place, to fill again and again. On the CPU it is plain."""
        if self.gpu_id is None:
            return np.empty(shape, dtype)
        block = allocate_pinned(Context(self.gpu_id), math.prod(shape) * np.dtype(dtype).itemsize)
        return np.asarray(block).view(dtype).reshape(shape)

    def detect(self, image: Image, camera: int | None = None) -> Detections:
        """Detects in a `Frame`, JPEG or PNG bytes, or an array (BGR, BGRA or grey) on the host or the GPU.

        `camera` is needed only to pick one of several `regions`.
        """
        if self._plain and hasattr(image, "__dlpack__") and (image := as_array(image)).itemsize == 1:
            with self._lock:
                self._require_open()
                if self._plain:  # Another thread may have called `update`.
                    return self._backend.detect(image, self._submitted)
        return self.detect_batch([image], (camera,))[0]

    def detect_batch(
        self, images: Iterable[Image], cameras: Iterable[int | None] | None = None
    ) -> list[Detections]:
        """Detects in any number of images of any sizes, `max_batch` at a time."""
        if not self._plain or not (isinstance(images, list) and 0 < len(images) <= self.max_batch):
            return list(self._detect_lazily(images, None, () if cameras is None else cameras))
        # Without the generators of `detect_stream`: between a camera's frames, all code has left the caches.
        views = [View.whole(self._to_frame(image)) for image in images]
        with self._lock:
            self._require_open()
            if self._plain:
                return self._backend.submit(views, self._submitted)()
        return self.detect_batch([view.frame for view in views], cameras)  # Another thread called `update`.

    def detect_stream(self, images: Iterable[Image], camera: int | None = None) -> Iterator[Detections]:
        """Like `detect_batch`, but lazy. It reads one batch ahead, to upload it while the GPU works.

        An iterator may refill one array, so its arrays are copied wherever they would be read after the next
        is taken. A `Frame` never is. The images count as one camera's, when their bit depth is worked out.
        """
        return self._detect_lazily(images, BitDepthEstimator(self.settings.bit_depth), repeat(camera))

    def detect_unfiltered(self, image: Image) -> Detections:
        """Returns the best few candidates whatever the live settings, to show why `detect` finds none."""
        unfiltered = copy.copy(self)  # It shares the backend and the lock.
        settings = dataclasses.replace(self.settings, regions=None, min_box_size=None)
        unfiltered._select(settings, Selection.resolve(_UNFILTERED, self.spec.head, self.labels))
        return unfiltered.detect(image)

    def _select(self, settings: Settings, selection: Selection) -> None:
        self.settings, self.selection, self._regions = settings, selection, settings.parsed_regions
        self._plain = not (settings.tiles or settings.regions or settings.min_box_size)
        if self._for_tracking:
            selection = selection.with_weak_boxes(LOW_CONFIDENCE)
        self._most_boxes = selection.max_detections
        # Small boxes go after NMS and the merging of tiles, and must not have used up `max_detections`.
        if settings.min_box_size:
            selection = dataclasses.replace(selection, max_detections=MAX_DETECTIONS)
        self._submitted = selection

    def _region_of(self, camera: int | None) -> Region | None:
        regions = self._regions
        if len(regions) < 2:
            return regions[0] if regions else None
        if camera is None or not 0 <= camera < len(regions):
            raise SettingError(
                f"regions lists {len(regions)} cameras' regions, and these images are from none of them. "
                "Give one region, or one for each --topic; in Python, give the `camera`, counted from 0."
            )
        return regions[camera]

    def _detect_lazily(
        self, images: Iterable[Image], depths: BitDepthEstimator | None, cameras: Iterable[int | None]
    ) -> Iterator[Detections]:
        if not isinstance(images, Sequence):
            images = map(self._safe_from_refilling, images)
        frames = (self._to_frame(image, depths) for image in images)
        return self._detect_crops(zip(frames, chain(cameras, repeat(None)), strict=False))

    def _safe_from_refilling(self, image: Image) -> Image:
        if isinstance(image, np.ndarray):
            return image.copy() if self.max_batch > 1 or is_pinned(image) else image
        if not hasattr(image, "__dlpack__"):
            return image
        return image.clone() if hasattr(image, "clone") else image.copy()

    def _require_open(self) -> None:
        if not self._close_backend.alive:
            raise UserError("The detector is closed. Use it inside its `with` block.")

    def _to_frame(self, image: Image, depths: BitDepthEstimator | None = None) -> Frame:
        if isinstance(image, Frame):
            frame = image
        elif isinstance(image, bytes):
            frame = decode_upright(image, partial(self._backend.decode, wait=False))
        else:
            frame = Frame.from_array(image)
        if frame.encoding.sample_bytes == 1:
            return frame
        return (depths or BitDepthEstimator(self.settings.bit_depth)).apply(frame)

    def _detect_crops(self, frames: Iterator[tuple[Frame, int | None]]) -> Iterator[Detections]:
        grid, overlap = self.settings.tile_grid, self.settings.tile_overlap
        unanswered: deque[tuple[Crop, ...]] = deque()

        def views() -> Iterator[View]:
            for frame, camera in frames:
                region = clip_region(self._region_of(camera), frame.width, frame.height)
                unanswered.append(region_crops(region, grid, overlap))
                yield from (View(frame, crop) for crop in unanswered[-1])

        results = self._detect_views(views())
        for found, (selection, min_size, most) in results:
            if len(crops := unanswered.popleft()) > 1:
                found = merge(
                    [found, *(tile for tile, _ in islice(results, len(crops) - 1))], crops, selection
                )
            yield found[np.flatnonzero(found.shorter_sides >= min_size)[:most]] if min_size else found

    def _detect_views(self, views: Iterator[View]) -> Iterator[tuple[Detections, _Filters]]:
        """Yields each view's detections, and the filters of its time: `update` may be called meanwhile."""
        pending: deque[tuple[Pending, _Filters]] = deque()
        while (batch := list(islice(views, self.max_batch))) or pending:
            with self._lock:
                self._require_open()
                if batch:
                    filters = self._submitted, self.settings.min_box_size, self._most_boxes
                    pending.append((self._backend.submit(batch, self._submitted), filters))
                    if len(pending) == 1:
                        continue
                wait, filters = pending.popleft()
                results = wait()
            yield from zip(results, repeat(filters))


def _open_backend(settings: Settings, progress: Progress) -> tuple[Backend, str]:
    """Opens the backend. Returns it, and the precision that it runs in."""
    if choose_backend(settings) == "tensorrt":
        from yolo_trt_ros.backends.gpu.backend import TensorRTBackend

        engine = engines.provide_engine(settings, progress)
        return TensorRTBackend(engine, settings), engine.precision
    from yolo_trt_ros.backends.cpu import CpuBackend

    if settings.backend == "auto":
        logger.warning("There is no NVIDIA GPU here, so the model runs on the CPU, far more slowly.")
    precision = "fp32" if settings.build_precision == "fp16" else settings.build_precision
    model = engines.prepare_model(dataclasses.replace(settings, precision=precision), progress)
    return CpuBackend(model, settings.batch_size), precision
