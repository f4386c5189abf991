"""Goes between message types and their names, of which some exist only in some ROS installations."""

from contextlib import suppress
from functools import cache
from importlib import import_module


def type_name(message_type: type) -> str:
    return f"{message_type.__module__.partition('.')[0]}/msg/{message_type.__name__}"


@cache
def installed_type(name: str) -> type | None:
    """Returns the class of `package/msg/Name`. ROS cannot subscribe to a type whose package is absent."""
    package, _, short_name = name.split("/")
    with suppress(ImportError, AttributeError):  # An early foxglove_msgs has no video.
        return getattr(import_module(f"{package}.msg"), short_name)  # type: ignore[no-any-return]
    return None
