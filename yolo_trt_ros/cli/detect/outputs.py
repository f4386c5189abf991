"""Saves what `detect` draws, as pictures or as a video. It replaces only what it has drawn itself."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from PIL import Image

from yolo_trt_ros.cli.detect.inputs import ImageFiles, Input, Item, Live
from yolo_trt_ros.core.detections import Detections
from yolo_trt_ros.media.drawing import annotate
from yolo_trt_ros.media.sources.video import VIDEO_SUFFIXES
from yolo_trt_ros.media.video.files import open_video
from yolo_trt_ros.media.video.pyav import pyav
from yolo_trt_ros.media.video.writer import VideoWriter
from yolo_trt_ros.util.errors import SettingError, UserError
from yolo_trt_ros.util.files import atomic_write

Save = Callable[[Item, Image.Image], None]

# The comment by which --overwrite knows its own files.
_MARK = "Annotated by yolo-trt detect"
_FRAMES_WAITING = 2


def plan_output(path: Path, source: Input, overwrite: bool) -> AbstractContextManager[Save]:
    """Checks at once that `path` may be written. Nothing is written before the result is entered."""
    if path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir():
        if path.suffix.lower() != ".mp4":
            raise SettingError(f"Videos are saved as MP4. Give --output {path.with_suffix('.mp4')}.")
        pyav()
        if path.resolve() in {file.resolve() for file in source.files}:
            raise UserError(f"{path} is the video that is read. Give another --output.")
        if path.exists():
            _require_replaceable(path, "video", _is_own_video(path), overwrite)
        return _video(path, keep_unfinished=isinstance(source, Live))
    if path.exists() and not path.is_dir():
        raise UserError(f"{path} is a file. Give a folder as --output, or a name that ends in .mp4.")
    paths = _picture_paths(source.names, path) if isinstance(source, ImageFiles) else {}
    for picture in filter(Path.exists, paths.values() or path.glob("frame_*.jpg")):
        _require_replaceable(picture, "picture", _is_own_picture(picture), overwrite)
    return nullcontext(lambda item, picture: _save(picture, paths.get(item.name, path / f"{item.name}.jpg")))


@contextmanager
def drawing(save: Save, labels: Sequence[str]) -> Iterator[Callable[[Item, Detections], None]]:
    """Yields a function that draws and saves on another thread, in order, while the next frames run."""
    pending: deque[Future[None]] = deque()

    def draw(item: Item, detections: Detections) -> None:
        pending.append(thread.submit(lambda: save(item, annotate(item.frame, detections, labels))))
        if len(pending) > _FRAMES_WAITING:
            pending.popleft().result()

    with ThreadPoolExecutor(1, "draw") as thread:
        yield draw
        while pending:
            pending.popleft().result()


@contextmanager
def _video(path: Path, keep_unfinished: bool) -> Iterator[Save]:
    """A camera's video is kept however the run ends: Ctrl-C is its usual end, and it cannot be made again."""
    writers: list[VideoWriter] = []

    def save(stack: ExitStack, item: Item, picture: Image.Image) -> None:
        if not writers:  # Only now, so that a run without a frame replaces nothing.
            writers.append(stack.enter_context(closing(VideoWriter(stack.enter_context(file), _MARK))))
        writers[0].write(picture, item.time_ns)

    file = atomic_write(path)
    with ExitStack() as stack:
        try:
            yield partial(save, stack)
        except BaseException as error:
            # A failed write must not replace an earlier video.
            if keep_unfinished and (isinstance(error, BrokenPipeError) or not isinstance(error, OSError)):
                stack.close()
            raise


def _save(picture: Image.Image, path: Path) -> None:
    with atomic_write(path) as file:
        picture.save(file, "JPEG", quality=90, comment=_MARK)


def _picture_paths(paths: Sequence[str], folder: Path) -> dict[str, Path]:
    """Names the outputs as the images are, below their common folder. An image is never replaced."""
    sources = {path: Path(os.path.abspath(path)) for path in paths}
    root = os.path.commonpath([source.parent for source in sources.values()])
    originals = {source.resolve() for source in sources.values()}
    pictures, owners = {}, dict[Path, Path]()
    for path, source in sources.items():
        suffix = "" if source.suffix.lower() in (".jpg", ".jpeg") else ".jpg"
        picture = pictures[path] = folder / f"{source.relative_to(root)}{suffix}"
        if picture.resolve() in originals:
            raise UserError(f"{picture} is one of the images. Give another folder as --output.")
        if owners.setdefault(picture, source) != source:
            raise UserError(f"{owners[picture]} and {source} would both be saved as {picture}. Rename one.")
    return pictures


def _is_own_picture(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK.encode() in file.read(1024)


def _is_own_video(path: Path) -> bool:
    with suppress(UserError), open_video(path) as (container, _):
        return bool(container.metadata.get("comment") == _MARK)
    return False


def _require_replaceable(path: Path, kind: str, is_own: bool, overwrite: bool) -> None:
    if not is_own:
        raise UserError(f"{path} is not a {kind} that `detect` drew. Move it, or give another --output.")
    if not overwrite:
        raise UserError(f"{path} exists. Give another --output, or --overwrite.")
