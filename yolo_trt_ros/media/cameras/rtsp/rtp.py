"""Puts H.264 and H.265 pictures together from RTP packets (RFC 3550, RFC 6184 and RFC 7798)."""

import struct

from yolo_trt_ros.media.cameras.live_stream import CodedPicture
from yolo_trt_ros.media.cameras.rtsp.slice_count import SliceCount
from yolo_trt_ros.media.stamps import NANOSECONDS
from yolo_trt_ros.media.video.bitstream import (
    is_first_slice,
    is_slice,
    read_headers,
    split_units,
    with_start_codes,
)

MAX_PICTURE_BYTES = 1 << 25
MAX_PICTURE_PACKETS = 1 << 16

_HEADER = struct.Struct(">BBHI")
_HEADER_BYTES = 12
_PLAIN = 0x80  # Version 2, with no padding, extension or contributing source.
_TICKS_A_SECOND = 90_000
_SENDER_REPORT = 200
_FIRST_FRAGMENT, _LAST_FRAGMENT = 0x80, 0x40


class Assembler:
    """Collects whole pictures in `ready`, with None in the place of what was lost.

    A picture ends at the packet with the marker bit, once a key frame has shown that the sender sets it
    there and no sooner. Until then, and for a sender that fails this, it ends where the next one begins.
    """

    def __init__(self, codec: str, payload_type: int) -> None:
        self.ready: list[CodedPicture | None] = []
        self.trusts_marker: bool | None = None
        self._codec, self._payload_type = codec, payload_type
        # The size of a NAL unit's header, where its type lies, and the types of an aggregate and a fragment.
        self._layout = (1, 0, 31, 24, 28) if codec == "h264" else (2, 1, 63, 48, 49)
        self._next_number: int | None = None
        self._ticks: int | None = None
        self._sent_ticks: int | None = None
        self._units: list[bytes] = []
        self._fragments: list[bytes] = []
        self._slices_end = self._bytes = self._packets = 0
        self._picture_ticks = self._begun_ns = self._unit_begun_ns = 0
        self._slices, self._slice_count = 0, SliceCount(codec)
        self._marked = False

    def add(self, packet: bytes, arrived_ns: int) -> None:
        if len(packet) < _HEADER_BYTES:
            return
        flags, kind, number, ticks = _HEADER.unpack_from(packet)
        if kind & 127 != self._payload_type:
            if number == self._next_number:  # Some cameras number their metadata with the video.
                self._next_number = number + 1 & 0xFFFF
            return
        self._bytes += len(packet)
        self._packets += 1
        if (
            number != self._next_number
            or self._bytes > MAX_PICTURE_BYTES
            or self._packets > MAX_PICTURE_PACKETS
        ):
            self._lose()
        self._next_number = number + 1 & 0xFFFF
        if flags != _PLAIN:
            packet = _without_extras(packet)
        size, shift, mask, aggregate, fragment = self._layout
        at = _HEADER_BYTES + size
        if len(packet) < at:
            return
        unit_type = packet[_HEADER_BYTES] >> shift & mask
        if unit_type == fragment and len(packet) > at:
            if packet[at] & _FIRST_FRAGMENT:
                self._begin_unit(arrived_ns)
                first = packet[_HEADER_BYTES] & ~(mask << shift) | (packet[at] & mask) << shift
                self._fragments = [bytes([first]) + packet[_HEADER_BYTES + 1 : at]]
            elif not self._fragments:
                self._lose()
                return
            self._fragments.append(packet[at + 1 :])
            if not packet[at] & _LAST_FRAGMENT:
                return
            unit, self._fragments = b"".join(self._fragments), []
            self._add_unit(unit, ticks)
        else:
            self._begin_unit(arrived_ns)
            units = _aggregated(packet, at) if unit_type == aggregate else [packet[_HEADER_BYTES:]]
            if units is None:
                self._lose()
                return
            for unit in units:
                self._add_unit(unit, ticks)
        if kind & 128 and self._slices_end:  # Some cameras mark parameter sets too.
            self._marked = True
            if self.trusts_marker:
                self._finish(len(self._units))

    def reported_time(self, packet: bytes) -> int | None:
        """Returns what the stream's clock read as an RTCP packet was sent, if that is a sender's report."""
        if len(packet) < 20 or packet[1] != _SENDER_REPORT:
            return None
        return self._unwrapped(int.from_bytes(packet[16:20], "big")) * NANOSECONDS // _TICKS_A_SECOND

    def _begin_unit(self, arrived_ns: int) -> None:
        if self._fragments:
            self._lose()
        self._unit_begun_ns = arrived_ns

    def _add_unit(self, unit: bytes, ticks: int) -> None:
        if not is_slice(self._codec, unit):
            # Some cameras send a whole key frame, start codes and all, as if it were a parameter set.
            units = split_units(unit)
            if units == [unit]:
                self._units.append(unit)
            else:
                for each in units:
                    self._add_unit(each, ticks)
            return
        if is_first_slice(self._codec, unit):
            if self._slices_end:
                self._finish(self._slices_end)
            self._picture_ticks, self._begun_ns, self._slices = ticks, self._unit_begun_ns, 0
        elif not self._slices_end or ticks != self._picture_ticks:
            if ticks == self._sent_ticks:
                self.trusts_marker = False
            self._lose()
            return
        elif self._marked:
            self.trusts_marker = False
        self._units.append(unit)
        self._slices_end, self._slices = len(self._units), self._slices + 1

    def _finish(self, end: int) -> None:
        data = with_start_codes(self._units[:end])
        if self.trusts_marker is None and self._marked and read_headers(self._codec, data).is_key:
            self.trusts_marker = True
        self._ticks, self._sent_ticks = self._unwrapped(self._picture_ticks), self._picture_ticks
        picture = CodedPicture(data, self._ticks * NANOSECONDS // _TICKS_A_SECOND, self._begun_ns)
        self.ready.append(None if self._slice_count.is_short(self._slices, data) else picture)
        del self._units[:end]
        self._slices_end, self._bytes, self._packets, self._marked = 0, 0, 0, False

    def _lose(self) -> None:
        self.ready.append(None)
        self._units, self._fragments, self._sent_ticks = [], [], None
        self._slices_end, self._bytes, self._packets, self._marked = 0, 0, 0, False

    def _unwrapped(self, ticks: int) -> int:
        if self._ticks is None:
            self._ticks = ticks
        return self._ticks + (ticks - self._ticks + (1 << 31)) % (1 << 32) - (1 << 31)


def _without_extras(packet: bytes) -> bytes:
    """Takes out a packet's contributing sources, header extension and padding."""
    start = _HEADER_BYTES + 4 * (packet[0] & 15)
    if packet[0] & 16:
        start += 4 + 4 * int.from_bytes(packet[start + 2 : start + 4], "big")
    padding = packet[-1] if packet[0] & 32 else 0
    return packet[:_HEADER_BYTES] + packet[start : max(0, len(packet) - padding)]


def _aggregated(packet: bytes, at: int) -> list[bytes] | None:
    """Returns the units that follow their sizes, or None if the last is cut short."""
    units = []
    while at + 2 < len(packet):
        start, at = at + 2, at + 2 + (packet[at] << 8 | packet[at + 1])
        if at > start:
            units.append(packet[start:at])
    return units if at <= len(packet) else None
