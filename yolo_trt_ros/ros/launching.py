"""What the launch files share: an argument for each setting, laid over a params file."""

from collections.abc import Mapping
from typing import Any

from launch.actions import DeclareLaunchArgument
from launch_ros.parameter_descriptions import ParameterValue

from yolo_trt_ros.errors import SettingError, UserError
from yolo_trt_ros.options import Option
from yolo_trt_ros.ros.params_file import read_parameters
from yolo_trt_ros.ros.settings import DETECTOR_NAME, NODE, NodeSettings

_USE_SIM_TIME = Option(bool, False, "Follow /clock.", NODE)
_ONE_CAMERA = {"image_topic": "image_topics", "depth_topic": "depth_topics"}

DETECTOR_OPTIONS = {**NodeSettings.options(), "use_sim_time": _USE_SIM_TIME}


def declare_arguments(options: Mapping[str, Option]) -> list[Any]:
    """Settings default to empty, which means "not given" and so leaves the params file's value."""
    plain = [
        ("params_file", "", "A ROS params file. Arguments that are given override it."),
        ("namespace", "", "The detector's namespace."),
        ("detector_name", DETECTOR_NAME, "The detector's node name."),
        *((name, "", f"{setting}, for one camera.") for name, setting in _ONE_CAMERA.items()),
    ]
    settings = [(name, "", option.help) for name, option in options.items()]
    return [
        DeclareLaunchArgument(name, default_value=default, description=text)
        for name, default, text in plain + settings
    ]


def node_parameters(context: Any, options: Mapping[str, Option]) -> dict[str, Any]:
    """The params file and the given arguments as one mapping.

    Handed over separately, their precedence would depend on the order of the file's sections.
    """
    given = {name: text for name, text in context.launch_configurations.items() if text}
    for name, setting in _ONE_CAMERA.items():
        if name in given and setting in given:
            raise SettingError(f"Give {name} or {setting}, not both.")
        if name in given:
            given[setting] = given[name]
    values = read_parameters(given["params_file"], _full_name(given)) if "params_file" in given else {}
    values |= {name: given[name] for name in options if name in given}
    return {
        name: _literal(options[name].coerce(name, value) if name in options else value)
        for name, value in values.items()
    }


def fail_with_node(event: Any, context: Any) -> None:
    """An `on_exit` handler. Without it, launch exits 0 whatever became of its node."""
    if event.returncode and not context.is_shutdown:
        raise UserError(f"{event.process_name} failed; its log above says why.")


def _full_name(given: Mapping[str, str]) -> str:
    namespace = given.get("namespace", "")
    pushed = "" if namespace.startswith("/") else given.get("ros_namespace", "")
    parts = f"{pushed}/{namespace}/{given.get('detector_name', DETECTOR_NAME)}".split("/")
    return "".join(f"/{part}" for part in parts if part)


def _literal(value: Any) -> Any:
    """Keeps launch from reading text as YAML again, which would make a number of the class '0'."""
    if isinstance(value, dict):
        return {name: _literal(item) for name, item in value.items()}
    if value is None or value == []:
        value = ""
    return ParameterValue(list(value) if isinstance(value, tuple) else value)
