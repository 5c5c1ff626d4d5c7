"""Where events come from: ROS messages, bags and logs."""
