"""Takes a message from a subscription, without copying an image's pixels.

rclpy copies an image's pixels into Python, which takes longer than detecting in them. So images are taken
with rcl's own `rcl_take`, and their pixels are used where they lie. That cannot be pinned memory: every
middleware frees the message's old pixels and allocates new ones.
"""

import ctypes
import logging
from array import array
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from builtin_interfaces.msg import Time
from rclpy.impl.implementation_singleton import rclpy_implementation as _rclpy
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from yolo_trt_ros.media.stamps import FrameHeader, Stamp
from yolo_trt_ros.ros.compat.subscriptions import sequence_number

logger = logging.getLogger(__name__)

# Returns a message and its sequence number, which is 0 if unknown; or None if nothing is waiting.
Take = Callable[[], tuple[Any, int] | None]

_NOTHING_WAITING = 401  # RCL_RET_SUBSCRIPTION_TAKE_FAILED
_UNNUMBERED = (1 << 64) - 1
# Room for an rmw_message_info_t, whose third word is the publication sequence number.
_MessageInfo = ctypes.c_uint64 * 32


class BorrowedImage(NamedTuple):
    """The fields of an Image. The C message is freed with the last view of `data`."""

    header: FrameHeader
    height: int
    width: int
    encoding: str
    is_bigendian: int
    step: int
    data: Any


def is_supported() -> bool:
    """Returns whether this ROS is laid out as this module expects. If not, use only its public interface."""
    return _image_functions() is not None


def make_take(subscription: Any) -> Take:
    """Returns the fastest way to take from a subscription. One thread may call it, while that exists."""
    functions = _image_functions() if subscription.msg_type is Image else None
    return _ImageTaker(subscription, functions).take if functions else make_rclpy_take(subscription)


def make_rclpy_take(subscription: Any) -> Take:
    return partial(_take_with_rclpy, subscription)


def _take_with_rclpy(subscription: Any) -> tuple[Any, int] | None:
    taken = subscription.handle.take_message(subscription.msg_type, False)
    return taken and (taken[0], sequence_number(taken[1]))


class _Sequence(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t), ("capacity", ctypes.c_size_t))


class _String(ctypes.Structure):
    _fields_ = (("text", ctypes.c_char_p), *_Sequence._fields_[1:])


class _CImage(ctypes.Structure):
    _fields_ = (
        ("sec", ctypes.c_int32),
        ("nanosec", ctypes.c_uint32),
        ("frame_id", _String),
        ("height", ctypes.c_uint32),
        ("width", ctypes.c_uint32),
        ("encoding", _String),
        ("is_bigendian", ctypes.c_uint8),
        ("step", ctypes.c_uint32),
        ("data", _Sequence),
    )


class _OwnedImage:
    """Owns one C message, as an array owns its buffer: views keep it alive, and it needs nothing else."""

    def __init__(self, functions: "_ImageFunctions") -> None:
        self.address, self._destroy = functions.create(), functions.destroy
        self.fields = _CImage.from_address(self.address)

    def __del__(self) -> None:
        self._destroy(self.address)


class _ImageTaker:
    def __init__(self, subscription: Any, functions: "_ImageFunctions") -> None:
        self._topic, self._pointer = subscription.topic_name, subscription.handle.pointer
        self._functions, self._empty, self._info = functions, _OwnedImage(functions), _MessageInfo()

    def take(self) -> tuple[BorrowedImage, int] | None:
        owner = self._empty
        status = self._functions.rcl_take(self._pointer, owner.address, self._info, None)
        if status == _NOTHING_WAITING:
            return None
        if status:
            raise RuntimeError(f"rcl_take on {self._topic} failed with code {status}")
        self._empty = _OwnedImage(self._functions)
        image, data, number = owner.fields, owner.fields.data, self._info[2]
        pixels: Any = (ctypes.c_uint8 * data.size).from_address(data.data or owner.address)
        pixels.owner = owner
        header = FrameHeader(Stamp(image.sec, image.nanosec), image.frame_id.text.decode(errors="replace"))
        encoding = image.encoding.text.decode(errors="replace")
        return (
            BorrowedImage(
                header, image.height, image.width, encoding, image.is_bigendian, image.step, pixels
            ),
            0 if number == _UNNUMBERED else number,
        )


class _ImageFunctions:
    def __init__(self) -> None:
        pointer = ctypes.c_void_p
        open_capsule = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, pointer)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )

        def function(name: str, *signature: Any) -> Any:
            return ctypes.PYFUNCTYPE(*signature)(open_capsule(getattr(type(Image), name), None))

        Image.__class__.__import_type_support__()
        self.create = function("_CREATE_ROS_MESSAGE", pointer)
        self.destroy = function("_DESTROY_ROS_MESSAGE", None, pointer)
        self.fill = function("_CONVERT_FROM_PY", ctypes.c_bool, ctypes.py_object, pointer)
        self.rcl_take = ctypes.CFUNCTYPE(ctypes.c_int, *[pointer] * 4)(
            ("rcl_take", ctypes.CDLL(_rclpy.__file__))
        )


@cache
def _image_functions() -> _ImageFunctions | None:
    """Returns the C functions, or None if one is missing or the C Image is not laid out as `_CImage` is."""
    try:
        functions = _ImageFunctions()
        if _layout_matches(functions):
            return functions
        cause = "its C Image message has another layout"
    except (AttributeError, OSError, ValueError) as error:
        cause = str(error)
    logger.warning(
        "Zero-copy images are not possible on this ROS (%s), so rclpy's executor receives them, more slowly.",
        cause,
    )
    return None


def _layout_matches(functions: _ImageFunctions) -> bool:
    """Reads a known message back. It follows no pointer, so a wrong layout cannot crash it."""
    header = Header(stamp=Time(sec=-1, nanosec=2), frame_id="abc")
    probe = Image(header=header, height=4, width=5, encoding="sixsix", is_bigendian=7, step=8)
    probe.data = array("B", bytes(9))
    owned = _OwnedImage(functions)
    functions.fill(probe, owned.address)
    found = (getattr(owned.fields, name) for name, *_ in _CImage._fields_)
    numbers = [value.size if isinstance(value, _Sequence | _String) else value for value in found]
    return numbers == [-1, 2, 3, 4, 5, 6, 7, 8, 9]
