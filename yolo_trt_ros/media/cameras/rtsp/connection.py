"""Sends RTSP requests, and separates their answers from the packets between them (RFC 2326)."""

import io
import re
import socket
import ssl
import time
from email.message import Message
from http.client import HTTPException, parse_headers
from typing import NamedTuple
from urllib.parse import SplitResult, unquote

from yolo_trt_ros.media.cameras.reader import POLL_SECONDS, STALL_SECONDS, START_SECONDS
from yolo_trt_ros.media.cameras.rtsp.login import Login

UNAUTHORIZED = 401

_PORTS = {"rtsp": 554, "rtsps": 322}
_READ_BYTES = 1 << 16
_MAX_MESSAGE_BYTES = 1 << 18
_PACKET_SIGN = ord("$")
_HEAD = re.compile(rb"([^\n]*)\n(.*?\n)??\r?\n", re.DOTALL)
_STATUS = re.compile(rb"RTSP/\d\.\d +(\d{3}) *([ -~]{0,60})")


class NotRtspError(Exception):
    """The server sent something that is not RTSP."""


class Answer(NamedTuple):
    status: int
    reason: str
    headers: Message
    body: str


class Connection:
    """A TCP or TLS connection to the server of `url`. Its methods raise OSError, EOFError and NotRtspError.

    Packets collect in `packets`, each after its channel, and answers in `answers`.
    """

    def __init__(self, url: SplitResult) -> None:
        self.packets: list[tuple[int, bytes]] = []
        self.answers: list[Answer] = []
        self.session: str | None = None
        self._login = Login(unquote(url.username or ""), unquote(url.password or ""))
        self._unread, self._count = b"", 0
        self.socket = socket.create_connection((url.hostname, url.port or _PORTS[url.scheme]), STALL_SECONDS)
        if url.scheme == "rtsps":
            self.socket = ssl.create_default_context().wrap_socket(self.socket, server_hostname=url.hostname)
        self.socket.settimeout(POLL_SECONDS)

    def close(self) -> None:
        self.socket.close()

    def ask(self, method: str, url: str, **headers: str) -> Answer:
        """Sends a request and waits for its answer. It logs in if the server asks for that."""
        for _ in range(2):
            self.answers.clear()
            self.send(method, url, **headers)
            deadline = time.monotonic() + START_SECONDS
            while not self.answers:
                if time.monotonic() > deadline:
                    raise TimeoutError
                self.read()
            if not self.accepts_challenge(answer := self.answers.pop()):
                break
        return answer

    def accepts_challenge(self, answer: Answer) -> bool:
        """Tells whether a request was refused for a login that later ones will have."""
        return answer.status == UNAUTHORIZED and self._login.accept(
            answer.headers.get_all("WWW-Authenticate", [])
        )

    def send(self, method: str, url: str, **headers: str) -> None:
        self._count += 1
        fields = {
            "CSeq": self._count,
            "User-Agent": "yolo_trt_ros",
            **headers,
            **self._login.headers(method, url),
        }
        if self.session:
            fields["Session"] = self.session
        lines = [f"{method} {url} RTSP/1.0", *(f"{name}: {value}" for name, value in fields.items()), "", ""]
        self.socket.sendall("\r\n".join(lines).encode())

    def read(self) -> None:
        """Takes what has arrived, and waits a short time if nothing has."""
        try:
            data = self.socket.recv(_READ_BYTES)
        except TimeoutError:
            return
        if not data:
            raise EOFError
        data, at, packets = self._unread + data, 0, self.packets
        size = len(data)
        while at + 4 <= size:
            if data[at] == _PACKET_SIGN:
                end = at + 4 + (data[at + 2] << 8 | data[at + 3])
                if end > size:
                    break
                packets.append((data[at + 1], data[at + 4 : end]))
            elif (end := self._read_message(data, at)) == at:
                break
            at = end
        self._unread = data[at:]

    def _read_message(self, data: bytes, at: int) -> int:
        """Returns where the message ends, or `at` if it is not whole yet. A request is ignored."""
        if data[at] in b"\r\n":
            return at + 1
        if not data[at : at + 3].isalpha() or len(data) - at > _MAX_MESSAGE_BYTES:
            raise NotRtspError
        if not (head := _HEAD.match(data, at)):
            return at
        try:
            headers = parse_headers(io.BytesIO(head[2] or b""))
            end = head.end() + int(headers.get("Content-Length", 0))
        except (HTTPException, ValueError):
            raise NotRtspError from None
        if b"RTSP/" not in head[1] or not head.end() <= end <= at + _MAX_MESSAGE_BYTES:
            raise NotRtspError
        if end > len(data):
            return at
        if status := _STATUS.match(head[1]):
            body = data[head.end() : end].decode(errors="replace")
            self.answers.append(Answer(int(status[1]), status[2].decode(), headers, body))
        return end
