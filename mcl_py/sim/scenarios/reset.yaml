version: 1
description: A known start, and three odometry resets
odom_reset_times: [15, 30, 45]
known_start: true
