"""Engine files that the user named. They are used or refused, never replaced."""

import json
import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from yolo_trt_ros.building.child import run_job
from yolo_trt_ros.engine import Engine
from yolo_trt_ros.engine.file import UnusableEngine, is_engine_file, read_engine
from yolo_trt_ros.engine.origin import (
    RECIPE_SETTINGS,
    Origin,
    Target,
    build_settings,
    digest_of_files,
    model_digest,
)
from yolo_trt_ros.engine.prebuilt import read_prebuilt
from yolo_trt_ros.errors import ModelError
from yolo_trt_ros.files import atomic_write
from yolo_trt_ros.formats.content import is_engine, read_start
from yolo_trt_ros.formats.labels import class_names
from yolo_trt_ros.formats.recipes import apply_overrides
from yolo_trt_ros.progress import Progress, ignore_progress
from yolo_trt_ros.settings import Settings

logger = logging.getLogger(__name__)

_DEFAULTS = Settings()


def names_model(settings: Settings) -> bool:
    return settings.model != _DEFAULTS.model


def engine_stands_alone(settings: Settings) -> bool:
    """Whether `engine` names a file, and `model` is left at its default."""
    return bool(settings.engine and not names_model(settings) and Path(settings.engine).expanduser().exists())


def engine_given_as_model(settings: Settings) -> Path | None:
    path = Path(settings.model).expanduser()
    return path if path.is_file() and is_engine(read_start(path, "model")) else None


def open_engine(
    path: Path, settings: Settings, progress: Progress = ignore_progress, target: Target | None = None
) -> Engine:
    """Our engine file, an Ultralytics engine or a bare plan, if it fits the settings and the `target`."""
    if not is_engine(read_start(path, "engine")):
        raise ModelError(f"engine: {path} is not a TensorRT engine, and is left as it is. Give another path.")
    if is_engine_file(path):
        found = read_engine(path)
        engine, faults = found.engine, _faults(found.origin, settings, target)
        if target and not found.origin.target.gpu and not faults:
            logger.info("%s was built without a GPU, so it is unchecked: see `yolo-trt verify`.", path)
    else:
        engine, faults = _open_prebuilt(path, settings, progress), []
    recipe = engine.spec.recipe
    if (settings.input_width or recipe.width, settings.input_height or recipe.height) != (
        recipe.width,
        recipe.height,
    ):
        faults.append(
            f"its input is {recipe.width}x{recipe.height}, not what input_width and input_height say"
        )
    if faults:
        raise UnusableEngine(path, "; ".join(faults))
    return replace(engine, spec=apply_overrides(engine.spec, settings))


def _faults(origin: Origin, settings: Settings, target: Target | None) -> list[str]:
    """A setting left at its default takes the engine's value. The package's version does not matter."""
    defaults = build_settings(_DEFAULTS)
    free = ("input_width", "input_height", "max_batch", *RECIPE_SETTINGS)
    given = {name: value for name, value in build_settings(settings).items() if value != defaults[name]}
    faults = origin.setting_differences({name: value for name, value in given.items() if name not in free})
    if settings.max_batch and settings.max_batch > origin.settings["max_batch"]:
        faults += origin.setting_differences({"max_batch": settings.max_batch})
    if target and not origin.target.runs_on(target):
        faults.append(f"it is for {origin.target}, not {target}")

    model = Path(settings.model).expanduser()
    if not model.is_file():
        if names_model(settings) and model.name != origin.name:
            faults.append(f"it was built from {origin.name}, not {model.name}")
    elif not engine_given_as_model(settings) and model_digest(settings) != origin.model:
        faults.append(f"it was built from {origin.name}, whose content was not that of {model}")
    return faults


def _open_prebuilt(path: Path, settings: Settings, progress: Progress) -> Engine:
    from yolo_trt_ros.formats.layouts import infer_spec

    shapes = _shapes(path, settings, progress)
    plan, metadata = read_prebuilt(path)
    # Messages then name the engine, and class names are looked for beside it.
    settings = replace(settings, model=str(path))
    spec = infer_spec(shapes["input"], shapes["outputs"], metadata, settings)
    arguments = metadata.get("args")
    flags = arguments if isinstance(arguments, dict) else {}
    precision = "int8" if flags.get("int8") else "fp16" if flags.get("half") else "as built"
    return Engine(plan, replace(spec, format="engine", labels=class_names(spec, settings)), precision)


def _shapes(path: Path, settings: Settings, progress: Progress) -> Any:
    """Only TensorRT can read them from a plan, and only on a GPU, so they are kept."""
    kept = settings.cache_path / "shapes" / f"{digest_of_files([path])[:24]}.json"
    with suppress(OSError, ValueError):
        return json.loads(kept.read_text())
    shapes = run_job("describe", settings, progress, path=str(path))
    with suppress(OSError), atomic_write(kept) as file:
        file.write(json.dumps(shapes).encode())
    return shapes
