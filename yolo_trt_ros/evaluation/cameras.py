"""Opens the cameras that `--topic` names, and reads the labels or answers of each."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from yolo_trt_ros.evaluation.output_folder import BAG
from yolo_trt_ros.evaluation.request import PerCamera, each
from yolo_trt_ros.evaluation.truth.ground_truth import GroundTruth
from yolo_trt_ros.media.sources import Source, expand_sources, is_bag, open_source
from yolo_trt_ros.util.errors import SettingError

logger = logging.getLogger(__name__)

ALL = "all"


def open_cameras(
    places: Iterable[str | Path],
    topics: PerCamera,
    stand_in: Callable[[Path], Source | None] = lambda path: None,
    labelled: Collection[str] = (),
) -> list[Source]:
    """Opens a source for each of the topics in each bag, and one for each other path or its `stand_in`.

    Without `topics`, a bag gives those of the `labelled` topics that it has.
    """
    paths = {path.resolve(): path for place in places for path in expand_sources(place, BAG)}
    wanted = [str(topic) for topic in each(topics)]
    sources: dict[tuple[Path, str | None], Source] = {}
    for path in paths.values():
        chosen = _topics(path, wanted, labelled) if (wanted or labelled) and is_bag(path) else ()
        for topic in chosen or [None]:
            source = stand_in(path) or open_source(path, topic)
            sources.setdefault((path, source.topic), source)
    if wanted and not any(topic for _, topic in sources):
        raise SettingError(f"--topic is for bags, and {next(iter(sources))[0]} is not one. Leave it out.")
    return list(sources.values())


def _topics(path: Path, wanted: Sequence[str], labelled: Collection[str]) -> Sequence[str | None]:
    from yolo_trt_ros.media.bags.reader import Bag
    from yolo_trt_ros.media.sources.camera_topics import camera_topics

    if not wanted:
        return sorted({topic for topic, _ in Bag(path).counts if topic in labelled})
    if wanted == [ALL]:
        wanted = camera_topics(path)
        logger.info("The cameras of %s are %s.", path, ", ".join(wanted) or "none")
    return wanted


def read_for_each_camera(
    option: str,
    places: PerCamera,
    picked_topics: PerCamera,
    topics: PerCamera,
    sources: Sequence[Source],
    read: Callable[[Any, Any, Sequence[Source]], GroundTruth],
) -> GroundTruth:
    """Calls `read(place, topic, sources)` once, or once for each `--topic` if the options are repeated."""
    given: tuple[list[Any], list[Any]] = each(places), each(picked_topics) or [None]
    count = max(map(len, given))
    if count == 1:
        return read(given[0][0], given[1][0], list({source.path: source for source in sources}.values()))
    cameras = list(dict.fromkeys(source.topic for source in sources if source.topic))
    if {len(cameras), len(each(topics))} != {count} or any(len(values) not in (1, count) for values in given):
        raise SettingError(
            f"Give {option} and {option}-topic once, or once for each --topic and in the same order."
        )
    parts = []
    for at, camera in enumerate(cameras):
        place, topic = (values[at % len(values)] for values in given)
        parts.append(part := read(place, topic, [source for source in sources if source.topic == camera]))
        for labels in part.frames:
            labels.camera, labels.image_id = camera, None
    return _merged(option, parts)


def _merged(option: str, parts: Sequence[GroundTruth]) -> GroundTruth:
    kinds = {(one.by_index, one.by_stamp, one.by_position, one.relative, one.first_frame) for one in parts}
    if len(kinds) > 1:
        raise SettingError(f"{option}: the cameras' labels are of different kinds. Give all in one format.")
    whole = parts[0]
    if whole.by_index:
        whole.names = {index: name for part in parts for index, name in part.names.items()}
    elif any(part.names != whole.names for part in parts):
        ids: dict[str, int] = {}
        for part in parts:
            new = {old: ids.setdefault(name, len(ids)) for old, name in part.names.items()}
            for labels in part.frames:
                labels.categories = [new[old] for old in labels.categories]
        whole.names, whole.names_are_complete = dict(enumerate(ids)), False
    whole.origin = ", ".join(dict.fromkeys(part.origin for part in parts))
    whole.frames = [labels for part in parts for labels in part.frames]
    whole.warnings = [warning for part in parts for warning in part.warnings]
    whole.faults = {kind: fault for part in parts for kind, fault in part.faults.items()}
    return whole
