"""Finds a model's class names: in the `labels` setting, the model, or a file beside it."""

import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from yolo_trt_ros.core.head import Head
from yolo_trt_ros.core.model import ModelSpec
from yolo_trt_ros.core.settings import Settings
from yolo_trt_ros.formats.common.errors import errors_at
from yolo_trt_ros.formats.common.families import BASE_FAMILY
from yolo_trt_ros.formats.common.file_type import read_start
from yolo_trt_ros.formats.common.limits import check_file_size
from yolo_trt_ros.formats.common.typed_names import split_names, unquoted, without_comments
from yolo_trt_ros.util.errors import ModelError
from yolo_trt_ros.util.files import user_path

logger = logging.getLogger(__name__)

Names = tuple[str, ...]

MAX_CLASSES = 65536
_BUILT_IN = ("coco", "coco91")
_BACKGROUND = re.compile(r"\?\?\?|_*background_*|unlabeled|n/a|none|no.object", re.IGNORECASE)
_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,]\s*|\s+)(.+)")
_YAML = re.compile(r"^names[ \t]*:|\A(- |\{|\[[^]]*,)", re.MULTILINE)
_ITEM = re.compile(r"^[ \t]*item[ \t]*(?::[ \t]*)?\{([^{}]*)", re.MULTILINE)
_ITEM_FIELD = re.compile(r"""\b(id|label|name|display_name)[ \t]*:[ \t]*(\d{1,9}\b|"[^"\n]+"|'[^'\n]+')""")
_OWN_SUFFIXES = (".names", ".txt", ".yaml", ".yml")
_USUAL_FILES = re.compile(r".*\.names|(labels|labelmap|classes)\.txt|data\.yaml|config\.json", re.IGNORECASE)


def class_names(spec: ModelSpec, settings: Settings) -> Names:
    """Returns a name for each class of the head, or its index if no name is known."""
    if names := known_names(spec, settings):
        return names
    lists = _fitting_lists(spec.head)
    remedy = f"a file of names, or to {lists[0]} if it was trained on COCO" if lists else "a file of names"
    logger.info("The model has no class names, so indices stand for them. Set labels to %s.", remedy)
    return tuple(map(str, range(spec.head.class_count)))


def known_names(spec: ModelSpec, settings: Settings) -> Names:
    """Returns a name for each class of the head, or nothing if no name is known."""
    head = spec.head
    if not settings.labels:
        return spec.labels or _agreed(names_beside(user_path(settings.model), head))
    names = read_labels(settings.labels)
    if fitted := _fit(names, head):
        return fitted
    lists = _fitting_lists(head)
    counts = (
        f"labels: {settings.labels} has {len(names)} names, but the model has {head.class_count} classes."
    )
    if BASE_FAMILY.get(spec.family) == "rf-detr" and len(names) == head.class_count - 1:
        raise ModelError(
            f"{counts} One of RF-DETR's is unused. Add a line `background`: first if your training numbered "
            "the classes from 1, as Roboflow's COCO files do, and else last."
        )
    raise ModelError(
        f"{counts} Give the list that the model was trained with, one name a line"
        + (f", or {lists[0]} if that was COCO." if lists else ".")
    )


def read_labels(source: str | Path) -> Names:
    """Reads the names in a text file, a YAML file or a label map, or in one of the built-in lists."""
    path = user_path(source)
    if source in _BUILT_IN and not path.is_file():
        return built_in(str(source))
    read_start(path, "labels")
    with errors_at(f"labels: {path}", "Check that it is a list of class names."):
        check_file_size(path)
    try:
        text = path.read_text("utf-8-sig").replace("\N{NO-BREAK SPACE}", " ")
        if "\0" in text:
            raise UnicodeError
        if items := _ITEM.findall(text):
            return _from_label_map(items)
        lines = without_comments(text)
        is_yaml = path.suffix.lower() in (".yaml", ".yml", ".json") or _YAML.search("\n".join(lines))
        return parse_names(text) if is_yaml else _from_lines(lines)
    except UnicodeError as error:
        raise ModelError(f"labels: {path} is not UTF-8 text. Save it as UTF-8.") from error
    except ValueError as error:
        raise ModelError(f"labels: {path}: {error}. Give a dataset YAML, or one name a line.") from error


def is_background(name: str) -> bool:
    """Tells whether a name only holds the place of the background or of an unused number."""
    return bool(_BACKGROUND.fullmatch(name))


def built_in(name: str) -> Names:
    return tuple(Path(__file__).with_name(f"{name}.txt").read_text("utf-8").splitlines())


def parse_names(text: str) -> Names:
    """Parses a YAML or JSON list, or mapping from index to name, by itself or under `names` or `id2label`."""
    import yaml

    from yolo_trt_ros.util.bounded_yaml import load_yaml

    try:
        document = load_yaml(text.expandtabs())
    except yaml.YAMLError as error:
        raise ValueError(f"it is not valid YAML ({' '.join(str(error).split())})") from error
    if isinstance(document, dict):
        document = document.get("names", document.get("id2label", document))
    return names_from(document)


def names_from(names: Any) -> Names:
    """Checks a parsed list, or mapping from index to name."""
    if isinstance(names, list | tuple):
        names = dict(enumerate(names))
    if not isinstance(names, dict) or not names or not all(str(key).isdecimal() for key in names):
        raise ValueError("it has no list of `names`")
    if not all(isinstance(name, str) and name.strip() for name in names.values()):
        raise ValueError("one of its names is empty or is not text")
    return _by_index((int(key), name.strip()) for key, name in names.items())


def _from_lines(typed: list[str]) -> Names:
    lines = tuple(split_names(typed))
    numbered = [(int(match[1]), unquoted(match[2])) for line in lines if (match := _NUMBERED.fullmatch(line))]
    indices = {index for index, _ in numbered}
    # "30 km/h" and "50 km/h", or "1 euro" and "2 euro", are names and not a numbering.
    distinct = len({name for _, name in numbered})
    if lines and len(indices) == len(lines) and min(indices) <= 1 and 2 * distinct > len(lines):
        return _by_index(numbered)
    return lines


def _from_label_map(items: Iterable[str]) -> Names:
    """Reads the `item { ... }` blocks of TensorFlow's label_map.pbtxt and Caffe's labelmap.prototxt."""
    names = {}
    for item in items:
        fields = {key: value.strip("\"'") for key, value in _ITEM_FIELD.findall(item)}
        names[fields.get("id", fields.get("label"))] = fields.get("display_name", fields.get("name"))
    return names_from(names)


def _by_index(pairs: Iterable[tuple[int, str]]) -> Names:
    names = dict(pairs)
    if max(names) >= MAX_CLASSES:
        raise ValueError(f"it has class {max(names)}, and the limit is {MAX_CLASSES} classes")
    # A numbering from 1 leaves 0 to the background, which `_fit` drops if the head has none.
    return tuple(names.get(index, str(index) if index else "background") for index in range(max(names) + 1))


def _fitting_lists(head: Head) -> list[str]:
    """Lists the built-in name lists that fit the head.

    They are only suggested, since another data set can have as many classes.
    """
    return [name for name in _BUILT_IN if _fit(built_in(name), head)]


def _fit(names: Names, head: Head) -> Names:
    """Adds or drops a background entry as the head needs. Returns nothing if the names do not fit."""
    spare, background = len(names) - head.class_count, head.background
    starts_with_background = bool(names) and is_background(names[0])
    if spare == 1 and starts_with_background:
        return names[1:]
    if spare == 1 and background == head.class_count and is_background(names[-1]):
        return names[:-1]
    if spare == -1 and background is not None and background < head.class_count:
        return () if starts_with_background else (*names[:background], "background", *names[background:])
    return names if spare == 0 else ()


def name_files_beside(model: Path) -> tuple[list[Path], list[Path]]:
    """Lists the files that may name a model's classes: those called like it, and the folder's usual ones."""
    try:
        files = sorted(model.parent.iterdir()) if model.is_file() else []
    except OSError:
        files = []
    own = [file for file in files if file.stem == model.stem and file.suffix.lower() in _OWN_SUFFIXES]
    return own, [file for file in files if _USUAL_FILES.fullmatch(file.name)]


def names_beside(model: Path, head: Head) -> dict[Names, Path]:
    """Finds the name lists beside the model that fit its head, with their files. Its own come first."""
    found: dict[Names, Path] = {}
    for group in name_files_beside(model):
        for file in group:
            with suppress(ModelError):
                if names := _fit(read_labels(file), head):
                    found[names] = file
        if found:
            break
    return found


def _agreed(found: dict[Names, Path]) -> Names:
    if len(found) == 1:
        [(names, file)] = found.items()
        logger.info("Class names are from %s.", file)
        return names
    if found:
        logger.warning("%s name the classes differently. Set labels.", " and ".join(map(str, found.values())))
    return ()
