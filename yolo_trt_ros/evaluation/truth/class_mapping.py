"""Maps the model's classes to those of the ground truth."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from yolo_trt_ros.evaluation.truth import GroundTruth
from yolo_trt_ros.formats.common.labels import built_in, is_background
from yolo_trt_ros.util.errors import UserError

UNSCORED = -1
# With and without a background at either end.
_COCO_WITH_GAPS = (90, 91, 92)

# Darknet and Pascal VOC spell these otherwise than COCO.
_SYNONYMS = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
    "hairdryer": "hairdrier",
    "doughnut": "donut",
}


@dataclass(eq=False)
class ClassMapping:
    """The scored classes, each with a name and the ground truth's id.

    `from_model` and `from_truth` map each side's classes to an index among them, or to UNSCORED.
    """

    names: list[str]
    ids: list[int]
    from_model: NDArray[np.intp]
    from_truth: dict[int, int]
    only_in_truth: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    order_is_assumed: bool = False


def _normalise_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def _canonical(name: str) -> str:
    return _SYNONYMS.get(_normalise_name(name), _normalise_name(name))


def match_names(these: Sequence[str], those: Sequence[str]) -> list[int]:
    """Returns the index in `those` of each of `these`: the same name, else one spelt alike or a synonym."""
    same = {name: place for place, name in enumerate(those)}
    alike = {_normalise_name(name): place for place, name in enumerate(those)}
    synonyms = {_canonical(name): place for place, name in enumerate(those)}
    return [
        same.get(name, alike.get(_normalise_name(name), synonyms.get(_canonical(name), UNSCORED)))
        for name in these
    ]


def has_only_indices(labels: Sequence[str]) -> bool:
    return all(label == str(index) for index, label in enumerate(labels))


def _is_coco_reordered(names: Sequence[str]) -> bool:
    places = match_names(built_in("coco"), names)
    return UNSCORED not in places and places != sorted(places)


def _numbering(labels: Sequence[str], used: set[int], origin: str) -> list[int]:
    """Returns the model's class for each number in labels that have no names.

    A model may keep numbers for its background, or for the gaps in COCO's 91, which labels may skip.
    """
    every, coco = list(range(len(labels))), match_names(built_in("coco"), labels)
    if len(labels) in _COCO_WITH_GAPS and UNSCORED not in coco:
        real = sorted(coco)
    else:
        real = [index for index in every if not is_background(labels[index])]
    highest = max(used, default=0)
    remedy = "Name the labels' classes with --ground-truth-labels: a file, coco or coco91"
    if has_only_indices(labels):
        remedy += "; and the model's with --labels"
        if len(labels) in _COCO_WITH_GAPS and highest < len(coco):
            raise UserError(
                f"The model has {len(labels)} classes, as COCO has with its gaps, and those of {origin} "
                f"are all below {len(coco)}, as COCO's are without. Neither has names. {remedy}."
            )
    with_gaps, without_gaps = used <= set(real), highest < len(real)
    if with_gaps and without_gaps and real[highest] != highest:
        raise UserError(
            f"Class {highest} of {origin} is {labels[highest]!r} if the labels count the model's background "
            f"and unused numbers, and {labels[real[highest]]!r} if they do not. {remedy}."
        )
    if highest >= len(labels):
        raise UserError(
            f"{origin} has class {highest}, and the model's end at {len(labels) - 1}, "
            f"so they are not numbered alike. {remedy}."
        )
    return real if without_gaps and not with_gaps else every


def match_classes(labels: Sequence[str], wanted: Sequence[int] | None, truth: GroundTruth) -> ClassMapping:
    """Chooses the classes to score: those that both sides have, and that the user wants."""
    ids = sorted(truth.names)
    names = [truth.names[category] for category in ids]
    warnings = []
    numbered = all(name.isdecimal() for name in names) and (
        has_only_indices(labels) or not set(names) <= set(labels)
    )
    used = {category for frame in truth.frames for category in frame.categories}
    if truth.by_index or numbered:
        numbering = _numbering(labels, {int(truth.names[category]) for category in used}, truth.origin)
        model_of = [numbering[int(name)] if int(name) < len(numbering) else UNSCORED for name in names]
    elif not has_only_indices(labels):
        model_of = match_names(names, labels)
    elif len(labels) == len(names) and truth.names_are_complete and not _is_coco_reordered(names):
        model_of = list(range(len(names)))
        warnings.append(
            f"The model has no class names, so its classes were taken to be those of {truth.origin} in order."
        )
    else:
        raise UserError(
            f"The model has {len(labels)} classes without names, and {truth.origin} has {len(names)} with "
            "names, so they cannot be matched. Give the model's names with --labels."
        )

    # Of categories with one name, the last wins, so those that have boxes go last.
    pairs = sorted(zip(ids, model_of, strict=True), key=lambda pair: pair[0] in used)
    id_of = {index: category for category, index in pairs if index != UNSCORED}
    if not id_of:
        raise UserError(
            f"No class of the model ({', '.join(labels[:5])}, ...) is in {truth.origin} "
            f"({', '.join(names[:5])}, ...). Give the same names with --labels."
        )
    if truth.by_index:
        id_of = {index: number for number, index in enumerate(numbering)}
    scored = sorted(id_of.keys() if wanted is None else id_of.keys() & wanted)
    if not scored:
        raise UserError(f"classes: none of them is in {truth.origin}. Choose among {', '.join(names[:20])}.")
    places = {index: place for place, index in enumerate(scored)}
    # A model may list a name twice.
    twins = {label: index for index, label in enumerate(labels) if index in places}
    from_model = [
        places.get(index if index in places else twins.get(label, UNSCORED), UNSCORED)
        for index, label in enumerate(labels)
    ]
    return ClassMapping(
        [labels[index] if truth.by_index or numbered else truth.names[id_of[index]] for index in scored],
        [id_of[index] for index in scored],
        np.array(from_model, np.intp),
        {category: places.get(index, UNSCORED) for category, index in zip(ids, model_of, strict=True)},
        [
            truth.names[one]
            for one, index in zip(ids, model_of, strict=True)
            if index == UNSCORED and one in used
        ],
        warnings,
        order_is_assumed=bool(warnings),
    )
