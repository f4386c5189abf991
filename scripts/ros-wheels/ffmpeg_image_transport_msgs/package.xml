<package format="3">
  <name>ffmpeg_image_transport_msgs</name>
  <version>1.0.2</version>
  <description>The ffmpeg_image_transport_msgs layout that yolo_trt_ros uses, for hosts without ROS.</description>
  <maintainer email="maintainers@example.com">yolo_trt_ros maintainers</maintainer>
  <license>Apache-2.0</license>
  <depend>std_msgs</depend>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export><build_type>ament_cmake</build_type></export>
</package>
