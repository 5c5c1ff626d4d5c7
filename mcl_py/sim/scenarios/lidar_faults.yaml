version: 1
description: A known start, and a lidar with errors in its clock, mount, sweep order and no-return value
known_start: true
lidar_clock_offset: 0.05
lidar_mount_error: [0.04, -0.03, 0.03]
lidar_reversed_sweep: true
lidar_range_max: 6
lidar_no_return_offset: 0.05
lidar_no_return_noise: 0.02
lidar_self_returns: [[-0.1, 0.1, 0.03], [-0.1, -0.1, 0.03]]
