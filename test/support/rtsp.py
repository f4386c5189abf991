"""A real RTSP server on 127.0.0.1, MediaMTX, and a publisher that sends it RTP packets one by one."""

import re
import shutil
import socket
import struct
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from types import SimpleNamespace

import av
import pytest
import yaml

PASSWORD = "s3cr3t"
TICKS = 90_000


def free_port(kind=socket.SOCK_STREAM):
    """Returns a free even port, with a free one after it."""
    while True:
        with socket.socket(type=kind) as first, socket.socket(type=kind) as second, suppress(OSError):
            first.bind(("127.0.0.1", 0))
            second.bind(("127.0.0.1", (port := first.getsockname()[1]) ^ 1))
            return port & ~1


class RtspServer:
    """Anyone may publish to its paths, and reading needs a password. `settings` are MediaMTX's own."""

    def __init__(self, folder, paths=("front",), **settings):
        if not shutil.which("mediamtx"):
            pytest.skip("needs mediamtx")
        self.port, udp_port = free_port(), free_port(socket.SOCK_DGRAM)
        self.address = f"127.0.0.1:{self.port}"
        self.urls = [f"rtsp://robot:{PASSWORD}@{self.address}/{path}" for path in paths]
        self.url, self._config = self.urls[0], folder / "mediamtx.yml"
        usual = {
            "logLevel": "error",
            "writeQueueSize": 8192,  # At the usual 512 packets, the server drops parts of large key frames.
            "rtspsAddress" if "rtspEncryption" in settings else "rtspAddress": self.address,
            "rtpAddress": f"127.0.0.1:{udp_port}",
            "rtcpAddress": f"127.0.0.1:{udp_port + 1}",
            "rtspTransports": ["tcp"],
            **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                {"user": "robot", "pass": PASSWORD, "permissions": [{"action": "read"}]},
            ],
            "paths": dict.fromkeys(paths),
        }
        self._config.write_text(yaml.safe_dump(usual | settings))

    @contextmanager
    def running(self):
        with subprocess.Popen(["mediamtx", self._config], cwd=self._config.parent) as self.process:
            try:
                while not self._is_listening():
                    assert self.process.poll() is None, "MediaMTX has ended"
                    time.sleep(0.005)
                yield self
            finally:
                self.process.kill()

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def packetised(pictures, codec="h264", size=1400):
    """Returns each Annex B picture's RTP packets, as FFmpeg makes them."""
    written, result = [], []
    sink = SimpleNamespace(write=lambda data: written.append(bytes(data)) or len(data))
    options = {"packetsize": str(size), "rtpflags": "skip_rtcp"}
    with av.open(sink, "w", "rtp", container_options=options) as container:
        stream = container.add_mux_stream(codec, 30, width=16, height=16)
        for index, data in enumerate(pictures):
            packet = av.Packet(data)
            packet.stream, packet.time_base = stream, Fraction(1, 30)
            packet.pts = packet.dts = index
            container.mux_one(packet)
            result.append(written[:])
            written.clear()
    return result


class Numbering:
    """Gives packets their sequence numbers and timestamps. Both wrap round soon after the start."""

    def __init__(self):
        self._next = 65_500

    def __call__(self, packets, ticks):
        first, self._next = self._next, self._next + len(packets)
        ticks = (ticks - TICKS // 2) % (1 << 32)
        return [
            each[:2] + struct.pack(">HI", (first + index) % (1 << 16), ticks) + each[8:]
            for index, each in enumerate(packets)
        ]


@contextmanager
def publisher(server, path="front", codec="h264", udp=False):
    """Yields a function that sends a list of RTP packets."""
    url = f"rtsp://{server.address}/{path}"
    description = (
        "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=camera\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\n"
        f"m=video 0 RTP/AVP 96\r\na=rtpmap:96 {'H264' if codec == 'h264' else 'H265'}/90000\r\n"
        f"a=fmtp:96 packetization-mode=1\r\na=control:{url}/video\r\n"
    )
    with ExitStack() as stack:
        control = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        control.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def ask(request, header, body=""):
            head = f"{request} RTSP/1.0\r\nCSeq: 1\r\n{header}\r\nContent-Length: {len(body)}"
            control.sendall(f"{head}\r\n\r\n{body}".encode())
            answer = control.recv(4096).decode()
            assert answer.startswith("RTSP/1.0 200"), answer
            return answer

        ask(f"ANNOUNCE {url}", "Content-Type: application/sdp", description)
        transport = "RTP/AVP/TCP;unicast;interleaved=0-1"
        if udp:
            data, port = (
                stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)),
                free_port(socket.SOCK_DGRAM),
            )
            data.bind(("127.0.0.1", port))
            transport = f"RTP/AVP;unicast;client_port={port}-{port + 1}"
        answer = ask(f"SETUP {url}/video", f"Transport: {transport};mode=record")
        ask(f"RECORD {url}", re.search(r"Session: [\w-]+", answer)[0])
        if udp:
            data.connect(("127.0.0.1", int(re.search(r"server_port=(\d+)", answer)[1])))
            yield lambda packets: [data.send(each) for each in packets]
        else:
            yield lambda packets: control.sendall(b"".join(map(interleaved, packets)))


def interleaved(packet, channel=0):
    return struct.pack(">cBH", b"$", channel, len(packet)) + packet
