"""Reads the headers of H.264 and H.265 packets that have start codes (Annex B)."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

CODECS = ("h264", "hevc")

_START = b"\0\0\1"
_HEADER_BYTES = 32
_MAX_SETS = 64
_H264_SLICES, _H264_IDR, _H264_SEI, _H264_SPS, _H264_PPS = range(1, 6), 5, 6, 7, 8
_HEVC_SLICES, _HEVC_IRAP, _HEVC_SETS = range(32), range(16, 22), range(32, 35)
_HEVC_IDR = range(16, 21)  # with the broken-link pictures, which also cut all ties to the past
_FIRST_SET = {"h264": _H264_SPS, "hevc": _HEVC_SETS[0]}
_RECOVERY_POINT = 6
_PROFILES_WITH_CHROMA_FORMAT = frozenset({44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244})


class Headers(NamedTuple):
    """What a packet says before its first picture's data.

    Decoding can start at a key frame. After a closed one, no picture refers to an earlier one.
    `first_slice` is the start of that NAL unit, or empty if the packet has no picture.
    """

    is_key: bool
    is_closed: bool
    parameter_sets: tuple[bytes, ...]
    first_slice: bytes


def read_headers(codec: str, data: bytes) -> Headers:
    sets: list[bytes] = []
    recovers = False
    at = data.find(_START)
    while 0 <= at < len(data) - 3:
        at += 3
        kind = _unit_type(codec, data[at])
        if kind in (_H264_SLICES if codec == "h264" else _HEVC_SLICES):
            closed = kind == _H264_IDR if codec == "h264" else kind in _HEVC_IDR
            is_key = closed or (recovers if codec == "h264" else kind in _HEVC_IRAP)
            return Headers(is_key, closed, tuple(sets), data[at : at + _HEADER_BYTES])
        end = data.find(_START, at)
        unit = data[at : end if end >= 0 else None]
        if kind in ((_H264_SPS, _H264_PPS) if codec == "h264" else _HEVC_SETS):
            sets.append(unit.rstrip(b"\0"))
        elif codec == "h264" and kind == _H264_SEI:
            recovers = recovers or _RECOVERY_POINT in _sei_types(unit)
        at = end
    return Headers(False, False, tuple(sets), b"")


def stands_alone(codec: str, data: bytes) -> bool:
    """Tells whether a packet is a closed key frame with its parameter sets, and so needs no earlier one."""
    _, is_closed, sets, _ = read_headers(codec, data)
    return is_closed and bool(sets) and _unit_type(codec, sets[0][0]) == _FIRST_SET[codec]


class ParameterSets:
    """Keeps a stream's latest parameter sets, since not every encoder repeats them at each key frame."""

    def __init__(self, codec: str) -> None:
        self._codec = codec
        self._units: list[bytes] = []

    def add(self, units: tuple[bytes, ...]) -> None:
        if units:
            starts_anew = _unit_type(self._codec, units[0][0]) == _FIRST_SET[self._codec]
            older = [] if starts_anew else [unit for unit in self._units if unit not in units]
            self._units = [*older, *units][-_MAX_SETS:]

    def __bytes__(self) -> bytes:
        return with_start_codes(self._units)


def with_start_codes(units: Iterable[bytes]) -> bytes:
    return b"\0\0\0\1".join([b"", *units])


def split_units(data: bytes) -> list[bytes]:
    """Returns the NAL units before, between and after any start codes."""
    return [unit for each in data.split(_START) if (unit := each.rstrip(b"\0"))]


def is_slice(codec: str, unit: bytes) -> bool:
    return _unit_type(codec, unit[0]) in (_H264_SLICES if codec == "h264" else _HEVC_SLICES)


def is_first_slice(codec: str, unit: bytes) -> bool:
    """Tells whether a slice begins its picture. In both codecs, the first bit of its header says so."""
    return (unit[1:2] if codec == "h264" else unit[2:3]) >= b"\x80"


def _unit_type(codec: str, first_byte: int) -> int:
    return first_byte & 31 if codec == "h264" else first_byte >> 1 & 63


def _unescaped(unit: bytes) -> bytes:
    return unit[1:].replace(b"\0\0\3", b"\0\0")


def _sei_types(unit: bytes) -> Iterator[int]:
    data, at = _unescaped(unit), 0
    while at + 1 < len(data):
        numbers = []
        for _ in ("type", "size"):
            start = at
            while at < len(data) - 1 and data[at] == 255:
                at += 1
            numbers.append(sum(data[start : (at := at + 1)]))
        yield numbers[0]
        at += numbers[1]


class _Bits:
    """Reads the fields of an H.264 NAL unit. Past its end, it raises ValueError."""

    def __init__(self, unit: bytes) -> None:
        data = _unescaped(unit[:1024])
        self._value, self._left = int.from_bytes(data, "big"), 8 * len(data)

    def fixed(self, count: int) -> int:
        self._left -= count
        field = self._value >> self._left
        self._value -= field << self._left
        return field

    def golomb(self) -> int:
        return self.fixed(2 * (self._left - self._value.bit_length()) + 1) - 1


class GapFinder:
    """Notices from H.264's frame_num that a reference picture is missing, which FFmpeg would hide."""

    def __init__(self) -> None:
        self._sequence = b""
        self._skipped_bits, self._number_bits = 0, 0
        self._last: int | None = None

    def follows_gap(self, headers: Headers) -> bool:
        try:
            for unit in headers.parameter_sets:
                if unit[0] & 31 == _H264_SPS and unit != self._sequence:
                    self._sequence, self._number_bits = unit, 0
                    self._skipped_bits, self._number_bits = _frame_number_field(_Bits(unit))
            if not self._number_bits or not headers.first_slice:
                return False
            bits = _Bits(headers.first_slice)
            bits.golomb(), bits.golomb(), bits.golomb(), bits.fixed(self._skipped_bits)
            number = bits.fixed(self._number_bits)
        except ValueError:
            return False  # The decoder judges such damage.
        last, is_reference = self._last, headers.first_slice[0] & 0x60
        if is_reference:
            self._last = number
        if last is None or headers.is_closed:
            return False
        return (number - last) % (1 << self._number_bits) > 1  # A picture's second field repeats the number.


def _frame_number_field(bits: _Bits) -> tuple[int, int]:
    """Reads an SPS. Returns how many bits precede a slice's frame_num, and its own; 0 if gaps are allowed."""
    profile, colour_planes = bits.fixed(24) >> 16, 0
    bits.golomb()
    if profile in _PROFILES_WITH_CHROMA_FORMAT:
        is_444 = bits.golomb() == 3
        colour_planes = is_444 and bits.fixed(1)
        bits.golomb(), bits.golomb(), bits.fixed(1)
        for index in range((12 if is_444 else 8) * bits.fixed(1)):
            if bits.fixed(1):
                _skip_scaling_list(bits, 16 if index < 6 else 64)
    number_bits, order_type = bits.golomb() + 4, bits.golomb()
    if order_type == 0:
        bits.golomb()
    elif order_type == 1:
        bits.fixed(1), bits.golomb(), bits.golomb()
        for _ in range(bits.golomb()):
            bits.golomb()
    bits.golomb()
    allows_gaps = bits.fixed(1)
    return 2 * colour_planes, 0 if allows_gaps else number_bits


def _skip_scaling_list(bits: _Bits, size: int) -> None:
    scale = 8
    for _ in range(size):
        code = bits.golomb()
        scale = (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256
        if not scale:
            return
