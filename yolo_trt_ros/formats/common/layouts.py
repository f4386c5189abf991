"""Recognises the output layout of a model that runs uncut: an ONNX graph or a prebuilt engine."""

import ast
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from yolo_trt_ros.core.head import Head
from yolo_trt_ros.core.model import ModelSpec
from yolo_trt_ros.core.settings import Settings
from yolo_trt_ros.formats.common.families import BASE_FAMILY, described_family, named_family, recipe_for
from yolo_trt_ros.formats.common.known_layouts import (
    Outputs,
    Shapes,
    Trial,
    matching_layouts,
)
from yolo_trt_ros.formats.common.labels import Names, names_beside, names_from, read_labels
from yolo_trt_ros.formats.common.overrides import apply_overrides
from yolo_trt_ros.formats.common.tasks import decoded_task_head, model_task
from yolo_trt_ros.util.errors import ModelError, SettingError
from yolo_trt_ros.util.files import user_path


def infer_spec(
    input_shape: Sequence[int],
    output_shapes: Shapes,
    metadata: Mapping[str, Any],
    settings: Settings,
    trial: Trial | None = None,
) -> ModelSpec:
    """Works out how to run a network with these outputs.

    All shapes include the batch, whose size is ignored.
    """
    task = model_task(output_shapes, metadata, settings.family, settings.model)
    if len(input_shape) != 4 or input_shape[1] != 3:
        raise ModelError(
            f"{settings.model} takes {list(input_shape)}, not [batch, 3, height, width]. Export it for "
            "colour images with the channels first."
        )
    labels = metadata_labels(metadata)
    classes = len(labels or (read_labels(settings.labels) if settings.labels else ())) or None
    named, described = named_family(settings.family), metadata_family(metadata)
    # Older YOLOv5 exports also give each level's raw tensor.
    shapes = {name: tuple(shape[1:]) for name, shape in output_shapes.items() if len(shape) < 5}
    if not shapes:
        raise ModelError(
            f"{settings.model} ends before its boxes are decoded, so its anchors are not in the file. "
            "Export it again with the decode: `--grid` in YOLOv7 and old YOLOv5."
        )
    outputs = Outputs((input_shape[3], input_shape[2]), shapes, classes, trial, bool(described))
    if task == "detect":
        matches = matching_layouts(outputs)
    else:
        base, head = decoded_task_head(task, outputs.size_wh, shapes, metadata, classes, settings.model)
        matches = {base: (head, True)}
    if task == "detect" and not classes and (count := _count_beside(matches, settings)):
        matches = matching_layouts(replace(outputs, classes=count))
    if described == "rt-detr":  # Its table of normalised boxes would pass for a YOLO's.
        matches = {base: match for base, match in matches.items() if base == described}
    if not named and trial and trial.family and BASE_FAMILY[trial.family] in matches:
        named = trial.family
    base = _choose(matches, named, described, output_shapes, settings.model)
    head = matches[base][0]
    if base == "rf-detr" and len(labels) == head.class_count - 1:  # Its last column is never trained.
        head = replace(head, class_count=len(labels), classes_per_box=len(labels))
    family = next(name for name in (named, described, base) if name and BASE_FAMILY[name] == base)
    labels = labels if len(labels) == head.class_count else ()
    spec = ModelSpec("onnx", family, recipe_for(family, outputs.size_wh), head, labels)
    return apply_overrides(spec, settings)


def metadata_labels(metadata: Mapping[str, Any]) -> Names:
    names = metadata.get("names")
    with suppress(ValueError, SyntaxError, TypeError, LookupError, RecursionError, MemoryError):
        if contract := metadata.get("rfdetr_inference"):
            by_id = json.loads(contract)["class_id_to_name"]
            return tuple(name if str(at) in by_id else "N/A" for at, name in enumerate(names_from(by_id)))
        return names_from(ast.literal_eval(names) if isinstance(names, str) else names)
    return ()


def metadata_family(metadata: Mapping[str, Any]) -> str | None:
    if metadata.get("head") == "RTDETRDecoder":
        return "rt-detr"
    return described_family(str(metadata.get("description", "")))


def _count_beside(matches: Mapping[str, tuple[Head, bool]], settings: Settings) -> int | None:
    """Returns the class count of a matching layout, if the name lists beside the model confirm just one."""
    model = user_path(settings.model)
    counts = {head.class_count for head, _ in matches.values() if names_beside(model, head)}
    return counts.pop() if len(counts) == 1 else None


def _choose(
    matches: Mapping[str, tuple[Head, bool]],
    named: str | None,
    described: str | None,
    shapes: Shapes,
    name: str,
) -> str:
    outputs = ", ".join(f"{output} {list(shape)}" for output, shape in shapes.items())
    if named and BASE_FAMILY[named] not in matches:
        raise SettingError(
            f"family is {named}, but {name} gives {outputs}, which that does not. "
            "Unset family, or give the ONNX file."
        )
    certain = [base for base, (_, sure) in matches.items() if sure]
    if named or len(certain) == 1:
        return BASE_FAMILY[named] if named else certain[0]
    if described and BASE_FAMILY[described] in matches:
        return BASE_FAMILY[described]
    if not matches:
        raise ModelError(
            f"{name} gives {outputs}, which is no known layout of a detector, so how those numbers become "
            "boxes is unknown. Export it with its decode, so that it gives boxes and scores, and give the "
            "ONNX file."
        )
    by_count = ", or labels to its class names" if list(matches) == ["yolov8"] else ""
    raise ModelError(
        f"{name} gives {outputs}, which does not tell for certain what model it is. If it is a detector (not "
        f"a pose or oriented-box model), set family to {' or '.join(matches)}{by_count}. If it is one of "
        "those, end the family with -pose or -obb."
    )
