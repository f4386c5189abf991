"""Sets up and plays an RTSP stream's video track, and keeps the session alive."""

import re
import select
import socket
import string
import time
from contextlib import ExitStack, closing, suppress
from urllib.parse import SplitResult, quote, urlsplit

from yolo_trt_ros.media.cameras.reader import POLL_SECONDS
from yolo_trt_ros.media.cameras.rtsp.connection import UNAUTHORIZED, Answer, Connection
from yolo_trt_ros.media.cameras.rtsp.description import Track, video_track

_MAX_REDIRECTS = 4
_UNSUPPORTED_TRANSPORT = 461
_USUAL_TIMEOUT_SECONDS = 60
_UDP_BUFFER_BYTES = 1 << 22  # A key frame comes in one burst.
_MAX_DATAGRAMS_AT_ONCE = 256


class RefusedError(Exception):
    def __init__(self, answer: Answer) -> None:
        super().__init__(f"the server answers {answer.status} {answer.reason}".strip())
        self.status = answer.status


class Session:
    """Call `describe`, `play`, and then `receive` again and again.

    They raise RefusedError, what a `Connection` raises, and ValueError for a malformed URL.
    """

    _connection: Connection

    def __init__(self) -> None:
        self.rtp_channel, self.rtcp_channel = 0, 1
        self._stack = ExitStack()
        self._udp: list[socket.socket] = []
        self._url, self._reminder = "", "OPTIONS"
        self._period = self._remind_at = 0.0
        self._may_remind_again = False

    def close(self) -> None:
        self._stack.close()

    def describe(self, location: str) -> Track | None:
        """Connects, and returns the stream's H.264 or H.265 track, if it has one."""
        url = urlsplit(location, allow_fragments=False)
        if not url.hostname:
            raise ValueError("no host")
        for _ in range(_MAX_REDIRECTS):
            self.close()
            self._connection = self._stack.enter_context(closing(Connection(url)))
            self._url, self._is_encrypted = _without_login(url), url.scheme == "rtsps"
            answer = self._connection.ask("OPTIONS", self._url)
            # Some servers do not count OPTIONS as a sign of life.
            self._reminder = (
                "GET_PARAMETER" if "GET_PARAMETER" in answer.headers.get("Public", "") else "OPTIONS"
            )
            if answer.status // 100 != 3 and answer.status != UNAUTHORIZED:
                answer = self._connection.ask("DESCRIBE", self._url, Accept="application/sdp")
            if answer.status // 100 != 3 or not (moved := _redirected(url, answer)):
                break
            url = moved
        base = _granted(answer).headers.get("Content-Base", self._url)
        return video_track(answer.body, str(base).strip())

    def play(self, track: Track) -> None:
        """Asks for TCP, which loses nothing. It takes UDP from a server that has nothing else."""
        connection, self._url = self._connection, track.session_url
        answer = connection.ask("SETUP", track.url, Transport="RTP/AVP/TCP;unicast;interleaved=0-1")
        if answer.status == _UNSUPPORTED_TRANSPORT and not self._is_encrypted:
            port = self._open_udp_ports()
            answer = connection.ask(
                "SETUP", track.url, Transport=f"RTP/AVP;unicast;client_port={port}-{port + 1}"
            )
        transport = str(_granted(answer).headers.get("Transport", ""))
        if channels := re.search(r"interleaved=(\d{1,3})-(\d{1,3})", transport):
            self.rtp_channel, self.rtcp_channel = map(int, channels.groups())
        ports = re.search(r"server_port=(\d{1,5})-(\d{1,5})", transport)
        for each, port in zip(self._udp, map(int, ports.groups()) if ports else (), strict=False):
            if 0 < port < 1 << 16:  # An empty packet opens the way back through a firewall.
                each.sendto(b"\x80" + bytes(11), (self._server, port))
        name, _, options = str(answer.headers.get("Session", "")).partition(";")
        timeout = re.search(r"timeout\s*=\s*(\d{1,6})", options)
        connection.session = name.strip()
        self._period = ((timeout and int(timeout[1])) or _USUAL_TIMEOUT_SECONDS) / 2
        self._remind_at = time.monotonic() + self._period
        self._stack.callback(self._tear_down)
        _granted(connection.ask("PLAY", self._url, Range="npt=0.000-"))

    def receive(self) -> list[tuple[int, bytes]]:
        """Returns the packets that have arrived, each after its channel. It waits briefly for the first."""
        connection = self._connection
        if self._udp:
            self._read_datagrams()
        elif not connection.packets:
            connection.read()
        if connection.answers or time.monotonic() > self._remind_at:
            self._keep_alive()
        packets, connection.packets = connection.packets, []
        return packets

    def _keep_alive(self) -> None:
        """Reminds the server of the session, and once more if the login had expired."""
        connection = self._connection
        is_due = time.monotonic() > self._remind_at
        was_refused = any(map(connection.accepts_challenge, connection.answers))
        connection.answers.clear()
        if is_due or (was_refused and self._may_remind_again):
            connection.send(self._reminder, self._url)
            self._remind_at, self._may_remind_again = time.monotonic() + self._period, is_due

    def _tear_down(self) -> None:
        """Frees the session at once, since a camera has only a few."""
        with suppress(OSError):
            self._connection.send("TEARDOWN", self._url)

    def _open_udp_ports(self) -> int:
        """Binds an even port for RTP and the next for RTCP, on the connection's own address."""
        control = self._connection.socket
        host, self._server = control.getsockname()[0], control.getpeername()[0]
        while True:
            with ExitStack() as stack:
                first, second = (
                    stack.enter_context(socket.socket(control.family, socket.SOCK_DGRAM)) for _ in "12"
                )
                first.bind((host, 0))
                port = first.getsockname()[1]
                try:
                    second.bind((host, port ^ 1))
                except OSError:
                    continue
                self._udp = [second, first] if port & 1 else [first, second]
                self._udp[0].setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _UDP_BUFFER_BYTES)
                self._poll = select.poll()
                for each in (control, first, second):
                    self._poll.register(each, select.POLLIN)
                self._stack.enter_context(stack.pop_all())
                return int(port & ~1)

    def _read_datagrams(self) -> None:
        connection, ready = self._connection, dict(self._poll.poll(1000 * POLL_SECONDS))
        if connection.socket.fileno() in ready:
            connection.read()
        for channel, each in zip((self.rtp_channel, self.rtcp_channel), self._udp, strict=True):
            with suppress(BlockingIOError):
                for _ in range(_MAX_DATAGRAMS_AT_ONCE if each.fileno() in ready else 0):
                    packet, sender = each.recvfrom(1 << 16, socket.MSG_DONTWAIT)
                    if sender[0] == self._server:
                        connection.packets.append((channel, packet))


def _granted(answer: Answer) -> Answer:
    if answer.status // 100 != 2:
        raise RefusedError(answer)
    return answer


def _without_login(url: SplitResult) -> str:
    return quote(url._replace(netloc=url.netloc.rpartition("@")[2]).geturl(), safe=string.punctuation)


def _redirected(url: SplitResult, answer: Answer) -> SplitResult | None:
    """Returns where an answer points, unless that drops the encryption. The login goes to no other host."""
    moved = urlsplit(str(answer.headers.get("Location", "")).strip(), allow_fragments=False)
    if moved.scheme not in (url.scheme, "rtsps") or not moved.hostname:
        return None
    if moved.hostname == url.hostname and "@" not in moved.netloc:
        return moved._replace(netloc="".join(url.netloc.rpartition("@")[:2]) + moved.netloc)
    return moved
