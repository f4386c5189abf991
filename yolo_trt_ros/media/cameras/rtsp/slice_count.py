"""Notices a picture that lacks a slice, in a stream whose pictures all have as many.

A relay that packs a stream anew leaves broken slices out, with no gap in its own sequence numbers. NVDEC
and FFmpeg's H.265 decoder give such a picture as if it were whole.
"""

from yolo_trt_ros.media.video.bitstream import read_headers

_PROOF = 8
_MOST_SHORT = 30


class SliceCount:
    """Learns the number from a run of pictures with a key frame among them.

    An encoder that cuts slices by size gives no such run, since its key frames have many more.
    """

    def __init__(self, codec: str) -> None:
        self._codec = codec
        self._usual = self._run = self._short = 0
        self._has_key = False

    def is_short(self, count: int, data: bytes) -> bool:
        if count != self._usual:
            if count < self._usual and self._has_key and self._run >= _PROOF and self._short < _MOST_SHORT:
                self._short += 1
                return True
            self._usual, self._run, self._has_key = count, 0, False
        self._run, self._short = self._run + 1, 0
        if count > 1 and not self._has_key:
            headers = read_headers(self._codec, data)
            # With intra refresh, H.264's other key frames are no larger than any picture.
            self._has_key = headers.is_closed if self._codec == "h264" else headers.is_key
        return False
