"""The model that the node runs, and the slot in which it can be replaced while frames flow."""

import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from yolo_trt_ros.core.frame import Frame
from yolo_trt_ros.detector import Detector
from yolo_trt_ros.ros.parameters.settings import NodeSettings
from yolo_trt_ros.util.progress import Progress

_LONGEST_WAIT_FOR_A_BATCH_SECONDS = 0.2


class ActiveModel:
    """Loads or builds the detector, and holds all else that changes with it: its settings and class names.

    `fitted` are the settings to build with, where `fit_camera` has altered the user's.
    """

    def __init__(
        self, settings: NodeSettings, progress: Progress, fitted: NodeSettings | None = None
    ) -> None:
        self.settings = settings
        self.detector = Detector(fitted or settings, progress=progress)
        self.task = self.detector.spec.head.task
        self.labels = labels = tuple(self.detector.labels)
        self.class_ids = labels if settings.class_id_format == "name" else tuple(map(str, range(len(labels))))
        self.frames_per_batch = max(1, self.detector.max_batch // settings.views_per_frame)
        if settings.tracking:
            self.detector.keep_weak_boxes()

    def apply_live_settings(self, values: dict[str, Any]) -> None:
        """Applies settings from the next batch on."""
        self.detector.update(**values)
        self.settings = dataclasses.replace(self.settings, **values)

    def warm_up(self, sizes_wh: Sequence[tuple[int, int]]) -> None:
        """Runs blank frames, so that the first real ones find their buffers allocated."""
        self.detector.detect_batch([np.zeros((height, width, 3), np.uint8) for width, height in sizes_wh])

    def diagnostic_values(self) -> dict[str, object]:
        recipe = self.detector.spec.recipe
        return {
            "model": self.settings.model,
            "backend": self.detector.backend,
            "precision": self.detector.precision,
            "input": f"{recipe.width}x{recipe.height}",
            "classes": len(self.labels),
            "max_batch": self.detector.max_batch,
        }

    def describe(self) -> str:
        return ", ".join(f"{key} {value}" for key, value in self.diagnostic_values().items())

    def close(self) -> None:
        self.detector.close()


OnReplace = Callable[[ActiveModel, ActiveModel], None]


class ModelSlot:
    """Owns the current model. Any thread may read `current`, but runs it only while it has borrowed it."""

    def __init__(self, model: ActiveModel) -> None:
        self.current = model
        self._borrowers = 0
        self._replacing = self._batch_awaited = False
        self._watchers: list[OnReplace] = []
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)

    def acquire(self) -> ActiveModel:
        """Lends the current model, which stays current until `release`. Loans must not nest."""
        with self._lock:
            while self._replacing:
                self._changed.wait()
            self._borrowers += 1
        return self.current

    def release(self, after_batch: bool = False) -> None:
        with self._lock:
            self._borrowers -= 1
            if self._replacing or (self._batch_awaited and after_batch):
                self._changed.notify_all()

    @contextmanager
    def borrow(self) -> Iterator[ActiveModel]:
        """Yields the current model, between `acquire` and `release`."""
        model = self.acquire()
        try:
            yield model
        finally:
            self.release()

    def decode(self, data: Any, wait: bool) -> Frame:
        """Decodes JPEG or PNG with the current model's backend."""
        with self.borrow() as model:
            return model.detector.decode_as_stored(data, wait=wait)

    @contextmanager
    def watch(self, on_replace: OnReplace) -> Iterator[None]:
        """Has `on_replace(old, new)` called between the old model's last batch and the new one's first."""
        with self._lock:
            self._watchers.append(on_replace)
        try:
            yield
        finally:
            with self._lock:
                self._watchers.remove(on_replace)

    def replace(self, model: ActiveModel) -> ActiveModel:
        """Waits for the borrowers, and gives later ones `model`. Returns the old one, to be closed."""
        with self._lock:
            self._replacing = True
            try:
                self._changed.wait_for(lambda: not self._borrowers)
                for on_replace in self._watchers:
                    on_replace(self.current, model)
                old, self.current = self.current, model
            finally:
                self._replacing = False
                self._changed.notify_all()
        return old

    def close_after_batch(self, model: ActiveModel) -> None:
        """Closes an unused model when the next frame is furthest off: TensorRT holds the GIL meanwhile."""
        with self._lock:
            self._batch_awaited = True
            self._changed.wait(_LONGEST_WAIT_FOR_A_BATCH_SECONDS)
            self._batch_awaited = False
        model.close()

    def close(self) -> None:
        """Closes the current model. Stop its borrowers first."""
        self.current.close()
