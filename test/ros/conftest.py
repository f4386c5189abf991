import os
import shutil
import sys

import pytest
from support.colour_model import write_colour_model
from support.data import ROOT


@pytest.fixture(scope="session")
def colour_model(tmp_path_factory):
    return write_colour_model(tmp_path_factory.mktemp("model") / "colours.onnx")


@pytest.fixture(scope="session")
def slow_model(tmp_path_factory):
    return write_colour_model(tmp_path_factory.mktemp("model") / "slow.onnx", ballast=2)


@pytest.fixture
def probe():
    from support.ros import Probe

    with Probe() as probe:
        yield probe


@pytest.fixture
def launch(tmp_path):
    """Starts a launch file under the real `ros2 launch`, with this checkout as the installed package."""
    pytest.importorskip("launch_ros", reason="needs launch_ros")
    pytest.importorskip("ros2launch", reason="needs ros2 launch")
    from support.ros import BUILDER, DETECTOR, REPLAY, Program

    prefix = tmp_path / "install"
    shutil.copytree(ROOT / "launch", prefix / "share/yolo_trt_ros/launch")
    files = {"share/ament_index/resource_index/packages/yolo_trt_ros": ""}
    for module in (DETECTOR, BUILDER, REPLAY):
        files[f"lib/yolo_trt_ros/{module.rpartition('.')[2]}"] = (
            f'#!/bin/sh\nexec "{sys.executable}" -m {module} "$@"\n'
        )
    for name, text in files.items():
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / name).write_text(text)
        (prefix / name).chmod(0o755)

    def start(file, **arguments):
        ros2 = [sys.executable, "-c", "import sys, ros2cli.cli; sys.exit(ros2cli.cli.main())"]
        given = [f"{name}:={value}" for name, value in arguments.items()]
        return Program(
            [*ros2, "launch", "--noninteractive", "yolo_trt_ros", file, *given],
            AMENT_PREFIX_PATH=f"{prefix}:{os.environ.get('AMENT_PREFIX_PATH', '')}",
        )

    return start
