<?xml version="1.0"?>
<package format="3">
  <name>tf2_msgs</name>
  <version>0.0.0</version>
  <description>The types of tf2_msgs that mcl_py uses, declared for machines that have no ROS</description>
  <maintainer email="maintainers@users.noreply.mclpy.example">Mclpy maintainers</maintainer>
  <license>Apache-2.0</license>
  <member_of_group>rosidl_interface_packages</member_of_group>
</package>
