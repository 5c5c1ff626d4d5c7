"""SLAM with a lidar and an occupancy grid."""
