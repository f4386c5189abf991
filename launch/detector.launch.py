"""Starts the detector: ros2 launch yolo_trt_ros detector.launch.py model:=... image_topic:=..."""

from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import LifecycleNode

from launch import LaunchDescription
from yolo_trt_ros.options import Option
from yolo_trt_ros.ros.launching import DETECTOR_OPTIONS, declare_arguments, node_parameters

RESPAWN = Option(bool, False, "Start the node again when it fails, as after a CUDA error.", "launch")


def start_detector(context):
    arguments = context.launch_configurations
    node = LifecycleNode(
        package="yolo_trt_ros",
        executable="detector_node",
        name=LaunchConfiguration("detector_name"),
        namespace=arguments["namespace"],
        parameters=[node_parameters(context, DETECTOR_OPTIONS)],
        respawn=RESPAWN.coerce("respawn", arguments["respawn"]),
        respawn_delay=2.0,
        output="screen",
    )
    return [node]


def generate_launch_description():
    respawn = DeclareLaunchArgument("respawn", default_value="false", description=RESPAWN.help)
    return LaunchDescription(
        [*declare_arguments(DETECTOR_OPTIONS), respawn, OpaqueFunction(function=start_detector)]
    )
