"""Cameras' habits that MediaMTX lacks, from a scripted server on 127.0.0.1."""

import base64
import socketserver
import threading
import time
import traceback
from contextlib import closing, contextmanager, suppress
from http.client import parse_headers

import pytest
from support.cameras import captures_of, http_server, until
from support.rtsp import PASSWORD, interleaved

from yolo_trt_ros.media.cameras.reader import CameraError
from yolo_trt_ros.media.cameras.rtsp import login
from yolo_trt_ros.media.cameras.rtsp.description import video_track
from yolo_trt_ros.media.cameras.rtsp.session import Session

BASE = "rtsp://camera/live?channel=1/"
DESCRIPTION = """v=0
a=control:*
m=audio 0 RTP/AVP 96
a=rtpmap:96 MPEG4-GENERIC/16000
a=control:trackID=0
m=video 0 RTP/AVP 98
a=rtpmap:98 H264/90000
a=fmtp:98 packetization-mode=1; sprop-parameter-sets=Z0IAHg==,aM48gA
a=control:trackID=1
"""


def answer(status="200 OK", *headers, body=""):
    lines = [f"RTSP/1.0 {status}", *headers, f"Content-Length: {len(body)}", "", body]
    return "\r\n".join(lines).encode()


@contextmanager
def scripted(**answers):
    """Yields a URL and the requests so far. A method's answers are used in turn, and then 200 OK."""
    answers, requests = {"DESCRIBE": [answer(body=DESCRIPTION)], **answers}, []

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            with suppress(ConnectionError):
                while line := self.rfile.readline().decode():
                    method, url, _ = line.split()
                    requests.append((method, url, parse_headers(self.rfile)))
                    data = (answers.get(method) or [answer()]).pop(0)
                    for at in range(0, len(data), 7):
                        self.wfile.write(data[at : at + 7])
                        time.sleep(1e-4)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"rtsp://robot:{PASSWORD}@127.0.0.1:{server.server_address[1]}/front door", requests
        finally:
            server.shutdown()


@pytest.mark.parametrize("change", [("", ""), ("\n", " \r\n\r\n"), ("H264", "h264"), ("; s", ";S")])
def test_the_video_track_is_found(change):
    sets = b"\0\0\0\1\x67\x42\0\x1e\0\0\0\1\x68\xce\x3c\x80"
    assert video_track(DESCRIPTION.replace(*change), BASE) == ("h264", 98, sets, f"{BASE}trackID=1", BASE)


@pytest.mark.parametrize("change", [("H264", "JPEG"), ("mode=1", "mode=2"), ("m=video", "m=text")])
def test_other_tracks_are_not_taken(change):
    assert video_track(DESCRIPTION.replace(*change), BASE) is None


@pytest.mark.parametrize(
    ("algorithm", "response"),
    [
        ("MD5", "8ca523f5e9506fed4657c9700eebdbec"),
        ("SHA-256", "753927fa0e85d155564e2e272a28d1802ca10daf4496794697cf8db5856cb6c1"),
    ],
)
def test_digest_gives_the_example_of_rfc_7616(monkeypatch, algorithm, response):
    monkeypatch.setattr(login.secrets, "token_hex", lambda _: "f2/wE4q74E6zIJEtWaHKaf5wv/H5QzzpXusqGemxURZJ")
    user = login.Login("Mufasa", "Circle of Life")
    challenge = (
        f'Digest realm="http-auth@example.org", qop="auth, auth-int", algorithm={algorithm}, '
        'nonce="7ypf/xlj9XXwfDPEoM4URrv/xwf94BcCAzFZH4GiTo0v"'
    )
    assert user.accept(['Basic realm="camera"', challenge])
    assert f'response="{response}"' in user.headers("GET", "/dir/index.html")["Authorization"]


def test_packets_are_told_from_messages_and_the_session_is_kept_alive_and_freed():
    expired = answer("401 Unauthorized", 'WWW-Authenticate: Digest realm="a", nonce="new"')
    notice = b"\r\nSET_PARAMETER * RTSP/1.0\r\nContent-Length: 4\r\n\r\n$\0\0\1"
    with scripted(
        OPTIONS=[answer("200 OK", "Public: PLAY, GET_PARAMETER")],
        SETUP=[answer("200 OK", "Session: 12 ; timeout=1", "Transport: RTP/AVP/TCP;interleaved=2-3")],
        PLAY=[interleaved(b"early", 2) + answer() + notice + interleaved(b"RTSP/1.0 \r\n\r\n", 2)],
        GET_PARAMETER=[expired, interleaved(b"last", 3) + answer()],
    ) as (url, requests):
        with closing(Session()) as session:
            session.play(session.describe(url))
            packets = []
            until(lambda: packets.extend(session.receive()) or len(packets) == 3)
        until(lambda: requests[-1][0] == "TEARDOWN")
    assert packets == [(2, b"early"), (2, b"RTSP/1.0 \r\n\r\n"), (3, b"last")]
    assert (session.rtp_channel, session.rtcp_channel) == (2, 3)
    assert requests[2][1].endswith("/front%20door/trackID=1")
    assert not any(PASSWORD in url for _, url, _ in requests)
    assert {headers["Session"] for _, _, headers in requests[3:]} == {"12"}
    assert 'nonce="new"' in requests[5][2]["Authorization"]


@pytest.mark.parametrize(("host", "logs_in"), [("127.0.0.1", True), ("localhost", False)])
def test_a_redirect_is_followed_and_the_login_goes_to_no_other_host(host, logs_in):
    challenge = answer("401 Unauthorized", 'WWW-Authenticate: Basic realm="a"')
    with scripted(DESCRIBE=[challenge, answer(body=DESCRIPTION)]) as (target, requests):
        moved = answer("302 Moved", f"Location: rtsp://{host}:{target.rpartition(':')[2]}")
        with scripted(DESCRIBE=[moved]) as (url, _), closing(Session()) as session, suppress(Exception):
            session.describe(url)
    pair = base64.b64encode(f"robot:{PASSWORD}".encode()).decode()
    assert requests[-1][2]["Authorization"] == (f"Basic {pair}" if logs_in else None)


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ({"SETUP": [answer("453 Not Enough Bandwidth")]}, "453 Not Enough Bandwidth.*another client"),
        ({"DESCRIBE": [answer("404 Not Found")]}, "404 Not Found.*path"),
        ({"OPTIONS": [b"HTTP/1.1 400 Bad Request\r\n\r\n"]}, "not RTSP.*port"),
        ({"OPTIONS": [b"RTSP/1.0 200 OK\r\nContent-Length: 99999999\r\n\r\n"]}, "not RTSP"),
        ({"PLAY": [answer() + b"\1\2\3\4\5"]}, "not RTSP"),
    ],
)
def test_a_failure_names_its_cause(answers, cause):
    with (
        scripted(**answers) as (url, _),
        captures_of(url) as captures,
        pytest.raises(CameraError, match=cause),
    ):
        next(captures)


def test_a_web_servers_port_is_named():
    with (
        http_server(lambda _: None) as url,
        captures_of(url.replace("http", "rtsp")) as captures,
        pytest.raises(CameraError, match=r"not RTSP.*port"),
    ):
        next(captures)


def test_a_password_with_a_slash_is_not_shown():
    url = f"rtsp://robot:{PASSWORD}/x@127.0.0.1/front"
    with captures_of(url) as captures, pytest.raises(CameraError, match="%2F") as raised:
        next(captures)
    assert PASSWORD not in "".join(traceback.format_exception(raised.value))
