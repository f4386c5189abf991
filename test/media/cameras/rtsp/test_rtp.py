"""Pictures that FFmpeg has cut into RTP packets, put together again."""

import random
from functools import cache

import pytest
from support.rtsp import TICKS, Numbering, packetised
from support.video import encode, moving_pictures

from yolo_trt_ros.media.cameras.rtsp import rtp
from yolo_trt_ros.media.cameras.rtsp.rtp import Assembler
from yolo_trt_ros.media.video.bitstream import is_slice, split_units, with_start_codes

STEP = TICKS // 30
codecs = pytest.mark.parametrize("codec", ["h264", "hevc"])


@cache
def clip(codec, slices=3, b_frames=0):
    return encode(moving_pictures(30), codec, b_frames=b_frames, params=f"slices={slices}:pools=1")


def whole(pictures):
    return [with_start_codes(split_units(data)) for _, data in pictures]


def sent(pictures, codec, size=200):
    numbering, packets = Numbering(), packetised([data for _, data in pictures], codec, size)
    return [numbering(each, number * STEP) for (number, _), each in zip(pictures, packets, strict=True)]


def fed(assembler, packets):
    """Returns the data of the pictures that the packets complete."""
    assembler.ready.clear()
    for packet in packets:
        assembler.add(packet, 0)
    return [each.data for each in assembler.ready if each]


def marked(packet, marker):
    return bytes([packet[0], packet[1] & 127 | marker << 7]) + packet[2:]


@codecs
@pytest.mark.parametrize(("slices", "b_frames", "size"), [(1, 0, 1400), (3, 0, 60), (3, 2, 200)])
def test_after_the_first_each_picture_is_ready_at_its_last_packet(codec, slices, b_frames, size):
    pictures, assembler, times = clip(codec, slices, b_frames), Assembler(codec, 96), []
    expected = whole(pictures)
    for index, packets in enumerate(sent(pictures, codec, size)):
        if index > 1:
            assert not fed(assembler, packets[:-1])
            assert fed(assembler, packets[-1:]) == [expected[index]]
        else:
            assert fed(assembler, packets) == expected[: 2 * index]
        times += [each.pts_ns for each in assembler.ready if each]
    assert [round((each - times[0]) * 30e-9) for each in times] == [number for number, _ in pictures]


@codecs
@pytest.mark.parametrize("marker", [0, 1])
def test_a_sender_that_marks_every_packet_or_none_gives_whole_pictures(codec, marker):
    packets = [marked(packet, marker) for each in sent(clip(codec), codec) for packet in each]
    assert fed(Assembler(codec, 96), packets) == whole(clip(codec))[:-1]


@codecs
def test_a_marker_on_parameter_sets_ends_no_picture(codec):
    numbering, packets = Numbering(), []
    for number, data in clip(codec, 1):
        packets += numbering([b"\x80\xe0" + bytes(10) + unit for unit in split_units(data)], number * STEP)
    assert fed(Assembler(codec, 96), packets) == whole(clip(codec, 1))


def test_a_key_frame_that_is_sent_as_one_unit_is_taken_apart():
    numbering, packets = Numbering(), []
    for number, data in clip("h264", 1):
        packets += numbering([b"\x80\xe0" + bytes(10) + data.lstrip(b"\0")[1:]], number * STEP)
    assert fed(Assembler("h264", 96), packets) == whole(clip("h264", 1))


@codecs
def test_padding_extensions_and_other_payloads_change_nothing(codec):
    numbering, packets = Numbering(), []
    extras = bytes(8) + b"\xab\xac\0\1" + bytes(4)
    for number, each in enumerate(sent(clip(codec), codec)):
        dressed = [b"\xb2" + packet[1:12] + extras + packet[12:] + b"\0\0\3" for packet in each]
        packets += numbering([*dressed, b"\x80\xf0" + bytes(20)], number * STEP)
    assert fed(Assembler(codec, 96), packets) == whole(clip(codec))


@codecs
@pytest.mark.parametrize("seed", range(20))
def test_lost_repeated_and_swapped_packets_give_no_partial_picture_and_no_silent_gap(codec, seed):
    chance, assembler = random.Random(seed), Assembler(codec, 96)
    packets = [packet for each in sent(clip(codec), codec, 100) for packet in each]
    for _ in range(6):
        at = chance.randrange(len(packets))
        part = packets[at : at + chance.choice([1, 2, 20])]
        packets[at : at + len(part)] = chance.choice([[], part * 2, part[::-1]])
    assert fed(assembler, packets)

    def slices(data):
        return [unit for unit in split_units(data) if is_slice(codec, unit)]

    expected, last = [slices(data) for _, data in clip(codec)], None
    for picture in assembler.ready:
        index = picture and expected.index(slices(picture.data))
        assert index is None or last is None or index == last + 1
        last = index


def test_slices_cut_by_size_and_a_change_of_their_number_are_no_lasting_loss():
    by_size = encode(moving_pictures(90), params="slice-max-size=150")
    for pictures, most_lost in ((by_size, 0), (clip("h264") + clip("h264", 2) * 3, 30)):
        packets = [
            packet for each in sent(list(enumerate(data for _, data in pictures)), "h264") for packet in each
        ]
        assert len(fed(Assembler("h264", 96), packets)) == len(pictures) - most_lost


@codecs
def test_random_packets_raise_nothing(codec):
    chance, assembler = random.Random(0), Assembler(codec, 96)
    for number in range(20_000):
        head = bytes([chance.choice([0x80, 0x80, 0xB1]), chance.choice([96, 224])]) + number.to_bytes(
            2, "big"
        )
        kind = bytes([chance.choice([1, 7, 24, 28, 2, 96, 98])])
        rest = bytes(chance.choices([0, 0, 1, 2, 0x41, 0x81, 0xC7], k=chance.randrange(8)))
        assembler.add((head + bytes(8) + kind + rest)[: chance.randrange(8, 40)], 0)
    assert any(assembler.ready)


def test_a_picture_that_never_ends_is_dropped(monkeypatch):
    monkeypatch.setattr(rtp, "MAX_PICTURE_BYTES", 10_000)
    head, assembler = b"\x80\xe0" + bytes(10) + b"\x7c", Assembler("h264", 96)
    assembler.trusts_marker = True
    packets = [head + flags + b"\x88" * 1000 for flags in (b"\x85", *[b"\x05"] * 10, b"\x45")]
    assert not fed(assembler, Numbering()(packets, 0))
    assert fed(assembler, Numbering()(packets[:3] + packets[-1:], 0))
