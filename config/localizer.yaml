# A starting point for your own robot. These are the defaults, and most robots need no more than the names.
# docs/parameters.md lists the rest.
/**/localizer:
  ros__parameters:
    map: ""  # a map_server YAML file; empty: take the map from map_topic
    map_topic: map
    scan_topic: scan
    odom_topic: odom  # used only while TF has no odometry
    odom_frame_id: odom
    base_frame_id: auto  # odometry's child frame

    set_initial_pose: false  # false: search the whole map
    initial_pose:
      x: 0.0
      y: 0.0
      yaw: 0.0
