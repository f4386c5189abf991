import subprocess
import sys

# The kernel gives a process's signal to any thread that asks first, as one does that is just starting.
SIGNALS_ANOTHER_THREAD = """
import signal, sys, threading
from yolo_trt_ros.util.lifetime import Lifetime

lifetime = Lifetime()
signal.signal(signal.SIGINT, lambda *_: lifetime.end(7))
threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
sys.exit(lifetime.wait())
"""


def test_a_signal_that_lands_on_another_thread_ends_the_wait():
    assert subprocess.run([sys.executable, "-c", SIGNALS_ANOTHER_THREAD], timeout=20).returncode == 7
