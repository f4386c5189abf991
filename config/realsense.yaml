# Tracked 2D and 3D boxes from a RealSense-style camera, on `detections` and `detections_3d`:
#
#   ros2 launch realsense2_camera rs_launch.py align_depth.enable:=true enable_sync:=true
#   ros2 launch yolo_trt_ros detector.launch.py params_file:=realsense.yaml
/**:
  ros__parameters:
    model: yolox-s
    image_topics: [/camera/camera/color/image_raw]
    # Aligned to the colour image. depth/image_rect_raw is in another frame, and is refused.
    depth_topics: [/camera/camera/aligned_depth_to_color/image_raw]
    camera_info_topics: [/camera/camera/aligned_depth_to_color/camera_info]
    tracking: true
