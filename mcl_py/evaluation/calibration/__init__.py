"""Batch calibration of range sensors and odometry, and the diagnosis of their faults."""
