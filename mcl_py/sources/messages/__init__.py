"""Conversion between ROS messages and events, shared by the nodes and the bag replay."""
