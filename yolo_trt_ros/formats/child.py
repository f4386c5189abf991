"""Runs a library's long call in a child process, so that it can be reported on and stopped."""

import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

_REPORT_INTERVAL_S = 0.1


def run_child(
    command: Sequence[str], report: Callable[[], None], env: Mapping[str, str] | None = None
) -> None:
    """If `report` raises, the child is killed. A failure's `output` is the last line that it printed."""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env) as child,
    ):
        try:
            while child.returncode is None:
                report()
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_REPORT_INTERVAL_S)
        finally:
            child.kill()
        if child.returncode:
            report()  # Ctrl-C ends the child too, and that is no failure.
            log.seek(0)
            lines = log.read().strip().splitlines() or [f"exit code {child.returncode}"]
            raise subprocess.CalledProcessError(child.returncode, command, lines[-1])
