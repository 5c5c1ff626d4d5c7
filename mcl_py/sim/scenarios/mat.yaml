version: 1
description: A short drive in a 2 m arena, with one range sensor, a gyro and no initial position
world: mat
duration: 18.8
start: [1.5, 1.2, 1.5708]
legs:  # seconds, forward, left, turn
  - [3, 0, 0, 0]
  - [2.4, 0, 0, 1.5708]
  - [6, 0.63, 0, 0]
  - [2.4, 0, 0, 1.5708]
  - [5, 0.5, 0, 0]
drive: omni
body_radius: 0.08
speed: 0.2
turn_rate: 1.0
odom_scale: 1.03
odom_turn_scale: 1.014
odom_turn_bias: 0
odom_distance_noise: 0.015
odom_side_noise: 0.015
odom_turn_noise: 0.003
lidar: false
cone_mounts: [[depth, 0, 0, 0]]
gyro_rate: 50
gyro_scale: 1.014
camera_measures: range  # mat_tags switches the camera on
card_width: 0.12
# The filter's description of this robot
robot_model_type: omni
heading_source: imu
