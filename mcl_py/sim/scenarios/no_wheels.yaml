version: 1
description: A known start, and a lidar but no odometry
known_start: true
wheel_odometry: false
