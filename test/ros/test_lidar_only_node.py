"""`amcl` on a robot without odometry, with a point cloud, and beside another publisher of map→odom."""

import numpy as np
import pytest

pytest.importorskip("rclpy")

from amcl_manager import BUILDING, get_max_distance
from scripted_robot import ScriptedRobot
from sensor_msgs.msg import PointCloud2, PointField
from topic_recorder import to_planar_pose

from mcl_py.events import Odometry
from mcl_py.geometry import Pose
from mcl_py.ros.topics.endpoints import message_factory
from mcl_py.sources.messages.parsing import get_stamp


def get_last_transform(recorder, parent_frame):
    transform = recorder.get_transforms(parent_frame)[-1].transform
    return to_planar_pose(transform.translation, transform.rotation)


def test_lidar_odometry_is_published_until_real_odometry_appears(amcl):
    recorder = amcl.start()
    robot = ScriptedRobot(recorder, BUILDING)
    robot.intercept_event = lambda event: [] if isinstance(event, Odometry) else [event]
    robot.drive_until_tracking()
    assert get_max_distance(robot.follow_scans(20)) < 0.05
    amcl.client.spin_for(0.3)
    assert {stamped.child_frame_id for stamped in recorder.get_transforms("odom")} == {"base_link"}
    map_from_base = get_last_transform(recorder, "map") @ get_last_transform(recorder, "odom")
    assert map_from_base.to(robot.true_poses[robot.scan_stamps[-1]]).length < 0.05
    robot.drive_until(lambda: "The scans alone track 'base_link'" in recorder.get_message(), "the report")
    assert "another node" not in recorder.get_message()

    real_stamps = set()

    def record_odometry(event):
        real_stamps.update([event.stamp] * isinstance(event, Odometry))
        return [event]

    robot.intercept_event = record_odometry
    robot.drive_scans(10, delay_s=0.05)
    recorder.tf.clear()
    assert get_max_distance(robot.follow_scans(20, lag=1)) < 0.05
    stamps = [get_stamp(stamped) for stamped in recorder.get_transforms("odom")]
    assert len(set(stamps)) == len(stamps) > 0 and set(stamps) <= real_stamps


def test_another_publisher_of_map_to_odom_is_named(amcl):
    robot = amcl.start_tracking()
    assert "another node" not in amcl.read_log()

    def publish_conflicting_transform(event):
        robot.tf_publisher.publish(message_factory.create_tf(event.stamp, [("map", "odom", Pose())]))
        return [event]

    robot.intercept_event = publish_conflicting_transform
    fault = "another node also publishes the transform from map to odom"
    robot.drive_until(lambda: fault in robot.recorder.get_message() and fault in amcl.read_log(), "the report")


@pytest.mark.parametrize("scan_topic", ["auto", "points"])
def test_point_cloud_is_found_by_type_or_by_name(amcl, scan_topic):
    node = amcl.client.node
    robot = ScriptedRobot(amcl.start(scan_topic=scan_topic), BUILDING, lidar_sweep_time=0)
    node.destroy_publisher(robot.scan_publishers["laser"])
    publisher = node.create_publisher(PointCloud2, "points", 10)
    fields = [PointField(name=name, offset=4 * index, datatype=7, count=1) for index, name in enumerate("xyz")]

    def publish_cloud(scan):
        if isinstance(scan, Odometry):
            return [scan]
        angles = scan.mount.yaw + scan.angle_min + scan.angle_increment * np.arange(len(scan.ranges))
        with np.errstate(invalid="ignore"):
            x = scan.mount.x + scan.ranges * np.cos(angles)
            y = scan.mount.y + scan.ranges * np.sin(angles)
        walls = np.column_stack([x, y, np.full(len(x), 0.5)])
        data = np.float32([walls, walls * [0.5, 0.5, 0]]).tobytes()  # the second ring is on the floor
        header = message_factory.create_header(scan.stamp, "base_link")
        publisher.publish(PointCloud2(header=header, height=2, width=len(x), fields=fields, point_step=12, data=data))
        robot.scan_stamps.append(scan.stamp)
        return []

    robot.intercept_event = publish_cloud
    robot.drive_until_tracking()
    assert get_max_distance(robot.follow_scans(10)) < 0.05
