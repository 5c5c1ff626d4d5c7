version: 1
description: A known start and drifting odometry
duration: 120
known_start: true
