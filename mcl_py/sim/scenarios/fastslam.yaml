version: 1
description: The classic FastSLAM robot, which circles among landmarks with very noisy odometry
world: fastslam
duration: 50
tick_rate: 10
start: [0, 0, 0]
known_start: true
legs: [[86400, 86400, 0, 8640]]  # 1 m/s and 0.1 rad/s, for as long as the run lasts
body_radius: 0.4
odom_scale: 1
odom_turn_scale: 1
odom_turn_bias: 0.01
odom_distance_noise: 0.158  # 0.5 m/s in each step of 0.1 s
odom_turn_noise: 0.0526  # 10°/s in each step
lidar: false
camera_rate: 10
camera_fov: 6.2832
camera_range_max: 20
camera_range_noise: 0.3
camera_bearing_noise: 0.0349
# The filter's description of this robot
landmark_range_std: 0.3
landmark_range_share: 0
landmark_bearing_std: 0.0349
