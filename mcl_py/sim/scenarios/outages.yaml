version: 1
description: A known start; the odometry freezes and drops out, then the scans stop for 20 s
known_start: true
odom_freezes: [[8, 11]]
odom_outages: [[16, 19]]
lidar_outages: [[25, 45]]
