"""Records what an engine was built from and for, which tells whether it is still the wanted one."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any

from yolo_trt_ros import formats
from yolo_trt_ros.core.settings import OVERRIDE, Settings
from yolo_trt_ros.util.files import digest_of_files
from yolo_trt_ros.util.progress import Progress, ignore_progress

# Raise it when a model's graph or spec comes out otherwise: cached engines and tables are then made again.
# test_golden_graphs.py fails until it is raised.
BUILD_VERSION = "3"
TURING = (7, 5)
RECIPE_SETTINGS = ("mean", "scale", "channel_order", "fit")


@dataclass(frozen=True)
class Target:
    """Where a plan runs. `gpu` is None for a portable plan, which was built without one.

    Every Orin has the same name and compute capability, so only `multiprocessors` tells them apart.
    The files of release 0.1.0 lack it.
    """

    tensorrt: str
    gpu: str | None = None
    compute_capability: tuple[int, int] | None = None
    multiprocessors: int | None = None

    def __str__(self) -> str:
        size = f" with {self.multiprocessors} multiprocessors" if self.multiprocessors else ""
        return f"{self.tensorrt} on {self.gpu or 'no particular GPU'}{size}"

    @property
    def is_rtx(self) -> bool:
        return "RTX" in self.tensorrt

    def runs_on(self, other: "Target") -> bool:
        """Whether a plan for this target loads on the other. TensorRT-RTX's suit every GPU after Turing."""
        if self.tensorrt != other.tensorrt:
            return False
        if self.is_rtx:
            return (self.compute_capability == TURING) == (other.compute_capability == TURING)
        same_size = self.multiprocessors in (None, other.multiprocessors)
        return same_size and self.compute_capability == other.compute_capability


@dataclass(frozen=True)
class Origin:
    """A build's inputs. `model` and `calibration` are digests, and `software` is the build version."""

    name: str
    model: str
    settings: dict[str, Any]
    calibration: str | None
    software: str
    target: Target

    @property
    def key(self) -> str:
        """The cache key: all but the name and the software, so an upgrade's engine replaces the old one."""
        return digest_of([self.model, self.settings, self.calibration, vars(self.target)])

    @property
    def is_of_first_release(self) -> bool:
        """Release 0.1.0 had no build version, and stored a SHA-256 of its source as `software`."""
        return len(self.software) == len(digest_of(None))

    def differences(self, wanted: "Origin") -> list[str]:
        """Lists the reasons why an engine of this origin is not the wanted one."""
        facts = {
            "the model's content has changed": self.model == wanted.model,
            "the calibration has changed": self.calibration == wanted.calibration,
            "this yolo_trt_ros builds engines differently": self.software == wanted.software,
            f"it is for {self.target}, not {wanted.target}": self.target == wanted.target,
        }
        changed = [reason for reason, same in facts.items() if not same]
        return changed + self.setting_differences(wanted.settings)

    def carried_over(self, wanted: "Origin") -> "Origin":
        """Returns this origin without the differences from `wanted` that an upgrade alone makes."""
        target = self.target
        if target.gpu and not target.multiprocessors:
            target = replace(target, multiprocessors=wanted.target.multiprocessors)
        return replace(self, software=wanted.software, target=target)

    def setting_differences(self, wanted: dict[str, Any]) -> list[str]:
        return [
            f"it was built with {name} {_show(self.settings.get(name))}, not {_show(value)}"
            for name, value in wanted.items()
            if self.settings.get(name) != value
        ]


def origin_from_json(fields: dict[str, Any]) -> Origin:
    target = dict(fields["target"])
    if target["compute_capability"]:
        target["compute_capability"] = tuple(target["compute_capability"])
    return replace(Origin(**fields), target=Target(**target))


def build_settings(settings: Settings) -> dict[str, Any]:
    """Picks the settings that change an engine, as JSON holds them."""
    overrides = [name for name, option in Settings.options().items() if option.group == OVERRIDE]
    values = {name: getattr(settings, name) for name in ("input_width", "input_height", *overrides)}
    values |= {"precision": settings.build_precision, "max_batch": settings.batch_size}
    if not settings.anchors:  # So that the key stays that of the cached engine which a new one replaces.
        del values["anchors"]
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def model_digest(settings: Settings, progress: Progress = ignore_progress) -> str:
    """Hashes the model's files, and its zoo name, which tells an input recipe that the files may not."""
    files = formats.locate(settings, progress)
    return digest_of([digest_of_files(files.paths), files.zoo_name])


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _show(value: Any) -> str:
    return "unset" if value is None else str(value)
