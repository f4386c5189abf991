<package format="3">
  <name>foxglove_msgs</name>
  <version>3.0.0</version>
  <description>The foxglove_msgs layout that yolo_trt_ros uses, for hosts without ROS.</description>
  <maintainer email="maintainers@example.com">yolo_trt_ros maintainers</maintainer>
  <license>Apache-2.0</license>
  <depend>builtin_interfaces</depend>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export><build_type>ament_cmake</build_type></export>
</package>
