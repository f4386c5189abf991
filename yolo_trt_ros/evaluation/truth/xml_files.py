"""Streams the elements of an XML file of labels, within limits, and reads numbers from them."""

import codecs
import math
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from xml.etree.ElementTree import Element, ParseError

from yolo_trt_ros.util.errors import UserError
from yolo_trt_ros.util.extras import require_extra

MAX_FILE_BYTES = 512 << 20
MAX_DEPTH = 32
# Of one child of the root, such as a track, which is held whole.
MAX_ELEMENTS = 4_000_000
# Of one tag or text. The parser's time grows with the square of that.
MAX_TOKEN_BYTES = 16 << 20
_BLOCK_BYTES = 1 << 18


class _Blocks:
    """Hands a file to the parser. `unparsed` is how much it has taken since the last element."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.unparsed = 0

    def read(self, _: int) -> bytes:
        if self.unparsed > MAX_TOKEN_BYTES:
            raise ValueError(f"one of its tags or texts is over {MAX_TOKEN_BYTES >> 20} MiB")
        is_first, block = not self._file.tell(), self._file.read(_BLOCK_BYTES)
        self.unparsed += len(block)
        # XML allows no blank line before its declaration, and editors leave one.
        return block.removeprefix(codecs.BOM_UTF8).lstrip() if is_first else block


def elements(path: Path) -> Generator[Element, None, None]:
    """Yields the root, of which only the tag may be used, then each of its children once that is whole."""
    library = require_extra("defusedxml.ElementTree", "Reading XML", "evaluate")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB, which is the limit. Export it in parts.")
    opened: list[Element] = []
    held = 0
    with path.open("rb") as file:
        blocks = _Blocks(file)
        try:
            for event, element in library.iterparse(blocks, ("start", "end"), forbid_dtd=True):
                blocks.unparsed = 0
                if event == "end":
                    opened.pop()
                    if len(opened) == 1:
                        yield element
                        opened[0].remove(element)
                    continue
                opened.append(element)
                held = held + 1 if len(opened) > 2 else 0
                if held > MAX_ELEMENTS:
                    raise ValueError(f"one <{opened[1].tag}> holds over {MAX_ELEMENTS:,} elements")
                if len(opened) > MAX_DEPTH:
                    raise ValueError(f"its elements are nested over {MAX_DEPTH} deep")
                if len(opened) == 1:
                    yield element
        except library.DTDForbidden as error:
            raise UserError(f"{path} has a DOCTYPE, whose entities are never expanded. Remove it.") from error
        except (ParseError, ValueError, LookupError) as error:
            raise UserError(
                f"{path} cannot be read as XML: {error}. Correct it, and save it as UTF-8."
            ) from error


@contextmanager
def naming_faults(path: Path, remedy: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise UserError(f"{path}: {error}. {remedy}") from error


def text_of(element: Element, name: str, default: str | None = None) -> str:
    """Returns an attribute, or else the text of the child at that path. Raises ValueError without either."""
    text = (element.get(name) or element.findtext(name) or "").strip() or default
    if text is None:
        raise ValueError(f"a <{element.tag}> has no {name}")
    return text


def number_of(element: Element, name: str, default: str | None = None) -> float:
    return parse_number(text_of(element, name, default), f"the {name} of a <{element.tag}>")


def parse_number(text: str, what: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not abs(number) < 2**31:
        raise ValueError(f"{what} is {text[:40]!r}, and not a number such as 12.5")
    return number


def is_set(element: Element, name: str) -> bool:
    return text_of(element, name, "").lower() in ("1", "true")


def size_of(element: Element, prefix: str = "") -> tuple[int, int] | None:
    width, height = (int(number_of(element, prefix + side, "0")) for side in ("width", "height"))
    return (width, height) if width > 0 and height > 0 else None
