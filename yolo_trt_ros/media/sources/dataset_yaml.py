"""Reads the YAML file of an Ultralytics dataset, which says where the images of each split are."""

from pathlib import Path
from typing import Any

import yaml

from yolo_trt_ros.util.bounded_yaml import load_yaml
from yolo_trt_ros.util.errors import UserError
from yolo_trt_ros.util.files import user_path


def is_dataset(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml") and path.name != "metadata.yaml" and path.is_file()


class Dataset:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            text = path.read_text("utf-8-sig").replace("\N{NO-BREAK SPACE}", " ")
            document = load_yaml(text.expandtabs())
        except (yaml.YAMLError, UnicodeError) as error:
            cause = " ".join(str(error).split())
            raise UserError(f"{path} is not valid YAML in UTF-8 ({cause}). Correct it.") from error
        self._fields: dict[str, Any] = document if isinstance(document, dict) else {}

    @property
    def has_keypoints(self) -> bool:
        return "kpt_shape" in self._fields

    @property
    def keypoint_dimensions(self) -> int:
        """The numbers of each keypoint: 2, or 3 with its visibility."""
        shape = self._fields.get("kpt_shape")
        return 2 if isinstance(shape, list) and shape[-1:] == ["2"] else 3

    def images(self, split: str) -> list[Path]:
        """Lists a split's folders and list files.

        One that cannot be found is given as if beside this file.
        """
        entries = self._fields.get(split) or []
        return [self._locate(str(entry)) for entry in (entries if isinstance(entries, list) else [entries])]

    def validation_images(self) -> list[Path]:
        places = self.images("val")
        if missing := [place for place in places if not place.exists()]:
            raise UserError(
                f"{self.path}: `val` is {missing[0]}, which does not exist. Correct it or `path`."
            )
        if not places:
            raise UserError(f"{self.path} names no `val` images. Give the folder of images instead.")
        return places

    def _locate(self, entry: str) -> Path:
        folder, root = self.path.parent, user_path(str(self._fields.get("path") or ""))
        entry = entry.strip().replace("\\", "/")
        # `path` is often that of the machine that trained, and Roboflow writes a `../` too many.
        places = (
            base / relative
            for base in (folder / root, folder, root)
            for relative in (entry, entry.removeprefix("../"))
        )
        return next((place for place in places if place.exists()), folder / entry)


def label_path_of(path: Path) -> Path:
    """Returns the path with its last `images` folder changed to `labels`."""
    parts = list(path.absolute().parts)
    if "images" in parts:
        parts[-1 - parts[::-1].index("images")] = "labels"
    return Path(*parts)
