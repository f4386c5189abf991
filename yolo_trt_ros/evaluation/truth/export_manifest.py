"""Reads the file in which `yolo-trt export` says where each image of a dataset came from."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from yolo_trt_ros.util.files import text_lines, user_path

MANIFEST = "frames.jsonl"


def exported_topics(labels: Iterable[str | Path]) -> set[str]:
    """Returns the topics that datasets were exported from. A file or folder in one stands for it."""
    topics = set()
    for path in map(user_path, labels):
        files = (folder / MANIFEST for folder in (path, *path.absolute().parents[:2]))
        if file := next(filter(Path.is_file, files), None):
            # Another program's file may have the same name.
            with suppress(ValueError, LookupError, TypeError):
                topics |= {json.loads(line)["topic"] for line in text_lines(file) if line.strip()}
    return topics - {None}
