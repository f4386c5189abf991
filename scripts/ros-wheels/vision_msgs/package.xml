<package format="3">
  <name>vision_msgs</name>
  <version>4.1.1</version>
  <description>The vision_msgs layouts that yolo_trt_ros uses, for hosts without ROS.</description>
  <maintainer email="maintainers@example.com">yolo_trt_ros maintainers</maintainer>
  <license>Apache-2.0</license>
  <depend>geometry_msgs</depend>
  <depend>std_msgs</depend>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export><build_type>ament_cmake</build_type></export>
</package>
