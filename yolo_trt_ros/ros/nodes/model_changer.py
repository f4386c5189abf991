"""Loads another model in the background, and puts it in the running one's place once it is warm."""

import dataclasses
import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from yolo_trt_ros.core.settings import LIVE
from yolo_trt_ros.ros.health.diagnostics import PROGRESS_LOG_SECONDS, Throttle, progress_text
from yolo_trt_ros.ros.nodes.active_model import ActiveModel, ModelSlot
from yolo_trt_ros.ros.nodes.process import log_failure
from yolo_trt_ros.ros.parameters.settings import NodeSettings, makes_new_model
from yolo_trt_ros.util.allocator import release_free_memory
from yolo_trt_ros.util.errors import Cancelled, SettingError
from yolo_trt_ros.util.progress import Progress

logger = logging.getLogger(__name__)

# `ros2 param load` sets a model and its labels one after the other, and they must be tried together.
_SETTLE_SECONDS = 0.2


class ModelChanger:
    """Follows the settings: live ones at once, and others with a new model. A newer change cancels an older.

    The executor calls its methods. Its own thread calls `load`, and `on_failure`, after which the executor
    must call `take_back`.
    """

    def __init__(
        self,
        slot: ModelSlot,
        load: Callable[[NodeSettings, Progress], ActiveModel],
        on_failure: Callable[[], None],
    ) -> None:
        self._slot, self._load, self._on_failure = slot, load, on_failure
        self.wanted = slot.current.settings
        self.stage: str | None = None  # Of the change that is under way.
        self.failure: str | None = None  # Of the last change.
        self._requested = self._tried = self._settled = 0  # Numbers of changes.
        self._failed: tuple[int, str] | None = None
        self._closed = self._working = False
        self._logs = Throttle(PROGRESS_LOG_SECONDS)
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="model change", daemon=True)
        self._thread.start()

    @property
    def is_busy(self) -> bool:
        """Whether a model is being loaded or closed, or is about to be."""
        return self._tried != self._requested or self._working

    def update(self, changes: dict[str, Any]) -> None:
        """Takes new values. During a change, classes that the old model lacks wait for the new one."""
        rebuilds = any(map(makes_new_model, changes))
        with self._changed:
            try:
                self._slot.current.apply_live_settings(_live_of(changes))
            except SettingError:
                if not rebuilds and self._settled == self._requested:
                    raise
            self.wanted = dataclasses.replace(self.wanted, **changes)
            if rebuilds:
                self._requested += 1
                self.stage, self.failure = "Loading", None
                self._changed.notify()

    def take_back(self) -> dict[str, Any]:
        """Gives up a change that has failed. Returns the running model's values of what it had set."""
        with self._changed:
            if not self._failed or self._failed[0] != self._requested:
                return {}
            wanted, self.wanted = self.wanted, self._slot.current.settings
            (self._settled, self.failure), self._failed, self.stage = self._failed, None, None
        return {name: value for name, value in vars(self.wanted).items() if getattr(wanted, name) != value}

    def close(self) -> None:
        """Cancels a change, and waits for the thread."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._tried != self._requested)
                self._working = True
                number = self._tried = self._requested
                if self._changed.wait_for(partial(self._is_outdated, number), _SETTLE_SECONDS):
                    if self._closed:
                        return
                    continue
                settings = self.wanted
            try:
                self._change(number, settings)
            except Cancelled:
                logger.info("The change to %s is given up.", settings.model)
            except Exception as error:
                if not self._is_outdated(number):
                    what = f"Cannot change the model, so {self._slot.current.settings.model} stays"
                    self._failed = number, log_failure(what, error)
                    self._on_failure()
            release_free_memory()
            self._working = False

    def _change(self, number: int, settings: NodeSettings) -> None:
        unused = new = self._load(settings, partial(self._report, number))
        try:
            with self._changed:
                if self._is_outdated(number):
                    raise Cancelled
                new.apply_live_settings(_live_of(vars(self.wanted)))
                unused = self._slot.replace(new)
                self._settled, self.stage = number, None
            logger.info("Changed to %s", new.describe())
        finally:
            self._slot.close_after_batch(unused)

    def _is_outdated(self, number: int) -> bool:
        return self._closed or number != self._requested

    def _report(self, number: int, stage: str, done: float | None) -> None:
        if self._is_outdated(number):
            raise Cancelled
        self.stage = progress_text(stage, done)
        if self._logs.lets_through(stage):
            logger.info("Changing to %s. %s", self.wanted.model, self.stage)


def _live_of(values: dict[str, Any]) -> dict[str, Any]:
    options = NodeSettings.options()
    return {name: value for name, value in values.items() if options[name].group == LIVE}
