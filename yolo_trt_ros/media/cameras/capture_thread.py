"""Runs a camera's reader on a thread of its own, and opens the camera again whenever it fails."""

import threading
from collections.abc import Callable
from contextlib import closing

from yolo_trt_ros.media.cameras.address import CameraAddress, Kind
from yolo_trt_ros.media.cameras.gstreamer import GStreamerReader
from yolo_trt_ros.media.cameras.network_stream import StreamReader
from yolo_trt_ros.media.cameras.reader import CameraError, Capture, Reader
from yolo_trt_ros.media.cameras.rtsp.reader import RtspReader
from yolo_trt_ros.media.cameras.v4l2.device import DeviceReader
from yolo_trt_ros.media.cameras.video_file import FileReader
from yolo_trt_ros.util.errors import FrameError, SettingError
from yolo_trt_ros.util.queue_worker import OnFault

RETRY_SECONDS = 0.5

_READERS: dict[Kind, Callable[[CameraAddress, int | None, bool], Reader]] = {
    "device": DeviceReader,
    "stream": StreamReader,
    "file": FileReader,
    "gstreamer": GStreamerReader,
}
_LONGEST_JOIN_SECONDS = 2.0


def make_reader(address: CameraAddress, gpu_id: int | None = None, keep_all: bool = False) -> Reader:
    is_rtsp = address.kind == "stream" and address.location.startswith("rtsp")
    return (RtspReader if is_rtsp else _READERS[address.kind])(address, gpu_id, keep_all)


class CaptureThread:
    """Passes each capture, or a FrameError in its place, to `deliver`. Any thread may read the attributes.

    `problem` is why the camera gives nothing, until its next frame. Without `retry`, a problem is a fault.
    """

    def __init__(
        self,
        reader: Reader,
        deliver: Callable[[Capture | FrameError], None],
        on_fault: OnFault,
        retry: bool = True,
    ) -> None:
        self._reader, self._deliver, self._on_fault = reader, deliver, on_fault
        self.retry = retry
        self.problem: str | None = None
        self.reconnects = 0
        self.ended = False
        self._delivering = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="capture", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stops the reader. Nothing is delivered once this has returned."""
        self._reader.stop.set()
        with self._delivering:
            pass
        # A read from a silent server cannot be interrupted. Its thread ends at the timeout.
        self._thread.join(_LONGEST_JOIN_SECONDS if self._reader.stops_promptly else 0.1)

    def _run(self) -> None:
        stop = self._reader.stop
        try:
            while not stop.is_set():
                try:
                    self._read()
                    self.problem = f"{self._reader.address} has ended."
                    return
                except (CameraError, SettingError) as error:
                    if not self.retry:
                        raise
                    self.problem = str(error)
                stop.wait(RETRY_SECONDS)
        except Exception as error:
            if not stop.is_set():
                self._on_fault(error)
        finally:
            self.ended = True

    def _read(self) -> None:
        stop, deliver, delivering = self._reader.stop, self._deliver, self._delivering
        with closing(self._reader.captures()) as captures:
            for capture in captures:
                with delivering:
                    if stop.is_set():
                        return
                    deliver(capture)
                del capture  # Its buffer can then go back to the driver.
                if self.problem:
                    self.problem, self.reconnects = None, self.reconnects + 1
