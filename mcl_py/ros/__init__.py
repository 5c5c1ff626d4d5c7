"""The ROS 2 nodes, which are thin adapters around the core. Only this package imports rclpy."""
