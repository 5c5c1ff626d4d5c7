version: 1
description: A VEX skills run with four range sensors, game pieces and three pushes
world: vex
duration: 60
tick_rate: 100
start: [-1.4, -0.6, 0.3]
known_start: true
body_radius: 0.23
speed: 1.3
turn_rate: 3.0
odom_scale: 1.03
odom_turn_scale: 1.003  # LemLib takes its heading from the inertial sensor
odom_turn_bias: 0
odom_side_noise: 0.01
odom_turn_noise: 0.002
lidar: false
cone_mounts:  # name, x, y, yaw, true distance per reading
  - [front, 0.1524, 0.0508, 0, 0.987]
  - [left, -0.0254, 0.1397, 1.570796, 0.979]
  - [back, -0.1651, 0, 3.141593, 0.983]
  - [right, 0.0254, -0.1397, -1.570796, 0.985]
cone_rate: 30.3
cone_fov: 0.07
cone_range_max: 2.0
cone_noise: 0.0075  # the stated ±15 mm and ±5 %, taken as two standard deviations
cone_noise_share: 0.025
pieces: 8
shove_times: [15, 30, 45]
# The filter's description of this robot
range_scales: front=0.987, left=0.979, back=0.983, right=0.985
