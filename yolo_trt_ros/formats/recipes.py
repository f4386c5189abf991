"""The user's overrides of a model's input recipe."""

from dataclasses import replace
from typing import Any

from yolo_trt_ros.model import ModelSpec
from yolo_trt_ros.settings import Settings


def apply_overrides(spec: ModelSpec, settings: Settings) -> ModelSpec:
    given: dict[str, Any] = {"channel_order": settings.channel_order, "fit": settings.fit}
    for name, values in (("mean", settings.mean), ("scale", settings.scale)):
        given[name] = values and (values * 3)[:3]
    return replace(
        spec, recipe=replace(spec.recipe, **{name: value for name, value in given.items() if value})
    )
