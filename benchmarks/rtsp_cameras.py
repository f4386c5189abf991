"""Stands in for network cameras: sends a clip again and again to the paths of a MediaMTX on 127.0.0.1."""

import itertools
import sys
import time
from contextlib import ExitStack, contextmanager
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace

sys.path.append(str(Path(__file__).resolve().parent.parent / "test"))
from support.rtsp import TICKS, Numbering, RtspServer, packetised, publisher

__all__ = ["RtspServer", "cameras"]

_SPAWN = get_context("spawn")


@contextmanager
def cameras(server, pictures, rate, codec="h264", worker=_SPAWN.Process):
    """Yields the time at which the first camera sends its first picture.

    The others follow, evenly spread over the clip, since real cameras are not in step.
    """
    stop, (started, tell_start) = _SPAWN.Event(), _SPAWN.Pipe(duplex=False)
    place = SimpleNamespace(address=server.address, port=server.port)
    paths = [url.rpartition("/")[2] for url in server.urls]
    sender = worker(
        target=_send, args=[place, paths, codec, packetised(pictures, codec), rate, stop, tell_start]
    )
    sender.start()
    try:
        if not started.poll(30):
            raise SystemExit("The cameras did not start.")
        yield started.recv()
    finally:
        stop.set()
        sender.join()


def _send(server, paths, codec, clip, rate, stop, tell_start):
    with ExitStack() as stack:
        senders = [(stack.enter_context(publisher(server, path, codec)), Numbering()) for path in paths]
        tell_start.send(start := time.monotonic() + 0.05)
        for step in itertools.count():
            frame, index = divmod(step, len(paths))
            send, numbering = senders[index]
            packets = numbering(
                clip[(frame + index * len(clip) // len(paths)) % len(clip)], frame * TICKS // rate
            )
            time.sleep(max(0, start + step / (rate * len(paths)) - time.monotonic()))
            if stop.is_set():
                return
            send(packets)
