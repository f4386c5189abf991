"""Finds TensorRT, whichever edition is installed, and takes its log."""

import logging
from collections import deque
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from yolo_trt_ros.errors import GpuError

logger = logging.getLogger(__name__)

_OLDEST_MAJOR = 10
_errors: deque[str] = deque(maxlen=1000)


@cache
def load_tensorrt() -> ModuleType:
    """TensorRT 10 or later, else TensorRT-RTX. Importing either leaves CUDA alone."""
    causes = []
    for name in ("tensorrt", "tensorrt_rtx"):
        try:
            module = import_module(name)
        except (ImportError, OSError) as error:
            causes.append(str(error))
            continue
        if not hasattr(module, "Builder"):
            causes.append(f"{name} is only a folder or a runtime")
        elif is_rtx(module) or int(module.__version__.split(".")[0]) >= _OLDEST_MAJOR:
            return module
        else:
            causes.append(f"tensorrt {module.__version__} is older than {_OLDEST_MAJOR}")
    raise GpuError(
        f"TensorRT cannot be used ({'; '.join(causes)}). Install it with `pip install tensorrt` or "
        "`pip install tensorrt-rtx`; on a Jetson, let the virtual environment see JetPack's packages. "
        "To run without a GPU, far more slowly, set backend:=cpu (--backend cpu)."
    )


def is_rtx(trt: ModuleType) -> bool:
    return hasattr(trt, "ComputeCapability")


def tensorrt_release() -> str:
    """The edition and version. A plan loads only in the release that built it."""
    trt = load_tensorrt()
    return f"{'TensorRT-RTX' if is_rtx(trt) else 'TensorRT'} {trt.__version__}"


@cache
def trt_logger() -> Any:
    """The one logger that TensorRT allows a process. Errors are kept for `take_errors`."""
    trt = load_tensorrt()
    base: Any = trt.ILogger

    class Logger(base):
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(base.ERROR):
                _errors.append(message.strip())
            level = logging.WARNING if int(severity) == int(base.WARNING) else logging.DEBUG
            logger.log(level, "TensorRT: %s", message)

    return Logger()


def take_errors() -> str:
    """Why TensorRT's last call failed: the first errors that it logged since this was last called."""
    first = list(dict.fromkeys(_errors))[:2]
    _errors.clear()
    return " ".join(first)[:600] or "it gave no reason"
