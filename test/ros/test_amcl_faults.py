"""`amcl` with several lidars, unusual mounts, changing maps, saved poses and misconfigured inputs."""

import math
import time
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("rclpy")

from amcl_manager import BUILDING, PARKED_PARAMS, get_max_distance
from geometry_msgs.msg import PoseWithCovarianceStamped
from localizer_checks import compute_cloud_correlation
from nav2_msgs.msg import ParticleCloud
from nav_msgs.msg import OccupancyGrid
from rclpy.qos import qos_profile_sensor_data
from scripted_robot import NamedLidar, ScriptedRobot, create_symmetric_room
from topic_recorder import STARTUP_TIMEOUT_S

from mcl_py.events import SECOND, Odometry, PoseFix, Scan
from mcl_py.geometry import Pose
from mcl_py.maps.grid import FREE, OCCUPIED
from mcl_py.ros.topics.endpoints import LATCHED_QOS, message_factory
from mcl_py.sources.messages.parsing import get_stamp

YEAR_NS = 365 * 86_400 * SECOND


@pytest.mark.parametrize("topics", [("scan", "scan"), ("front/scan", "rear/scan")])
def test_two_lidars_are_both_used_and_loss_of_one_is_reported(amcl, topics):
    recorder = amcl.start(scan_topic=", ".join(set(topics)))
    start = time.time_ns()
    front = NamedLidar("front", start, lidar_mount="0.15, 0, 0", lidar_fov=3, lidar_rate=10)
    rear = NamedLidar("rear", start, lidar_mount="-0.15, 0, 3.1416", lidar_fov=3, lidar_rate=15, lidar_sweep_time=0.06)
    robot = ScriptedRobot(recorder, BUILDING, dict(zip(("front", "rear"), topics, strict=True)), [front, rear], start)
    robot.drive_until_tracking(lag=1)
    first_index = len(robot.scan_stamps)
    assert get_max_distance(robot.follow_scans(40, lag=1)) < 0.05
    assert set(robot.scan_stamps[first_index:-3]) <= {get_stamp(message) for message in recorder.poses}
    robot.intercept_event = lambda event: [] if getattr(event, "sensor", "") == "rear" else [event]
    robot.drive_until(lambda: "tracking: 'rear' has stopped" in recorder.get_message(), "the report")
    assert get_max_distance(robot.follow_scans(10, lag=1)) < 0.05


@pytest.mark.parametrize("mount_type", ["rotated", "inverted", "servo"])
def test_rotated_inverted_and_moving_mounts(amcl, mount_type):
    robot = ScriptedRobot(amcl.start(), BUILDING, lidar_sweep_time=0, lidar_mount="0.1, 0.05, 0")

    def apply_mount(scan):
        if isinstance(scan, Odometry):
            return [scan]
        yaw = math.sin(scan.stamp / SECOND * 3) if mount_type == "servo" else 2.0
        mount = message_factory.create_tf(scan.stamp, [("base_link", "laser", scan.mount._replace(yaw=yaw))])
        sign = -1 if mount_type == "inverted" else 1
        rotation = mount.transforms[0].transform.rotation
        if mount_type == "inverted":  # a roll of 180° after the yaw
            rotation.x = rotation.w
            rotation.y = rotation.z
            rotation.z = 0.0
            rotation.w = 0.0
        (robot.tf_publisher if mount_type == "servo" else robot.static_tf_publisher).publish(mount)
        return [replace(scan, angle_min=sign * (scan.angle_min - yaw), angle_increment=sign * scan.angle_increment)]

    robot.intercept_event = apply_mount
    robot.mounts["laser"] = None
    robot.drive_until_tracking()
    errors = robot.follow_scans(20)
    assert get_max_distance(errors) < 0.03 and max(abs(error.yaw) for error in errors) < 0.01


def test_pose_fixes_without_lidar(amcl):
    robot = ScriptedRobot(amcl.start(pose_fix_topic="pose_fix"), BUILDING, gps_rate=10)
    fixes = amcl.client.node.create_publisher(PoseWithCovarianceStamped, "pose_fix", 10)

    def drop_scans(event):
        if isinstance(event, PoseFix):
            fixes.publish(message_factory.create_pose_with_covariance(event.fix, event.stamp, "map"))
        return [event] if isinstance(event, Odometry) else []

    robot.intercept_event = drop_scans
    robot.drive_until(lambda: len(robot.recorder.poses) > 30, "poses")
    assert get_max_distance(map(robot.compute_error, robot.recorder.poses[-10:])) < 0.3


@pytest.mark.parametrize("map_first", [True, False])
def test_new_map_and_initial_pose_in_either_order(amcl, map_first):
    robot = amcl.start_tracking()
    other_floor = create_symmetric_room()
    robot.simulator = ScriptedRobot(robot.recorder, other_floor, start=robot.simulator.stamp, **PARKED_PARAMS).simulator
    robot.drive_scans(2)
    steps = [
        lambda: amcl.send_map(other_floor),
        lambda: amcl.run_until_logged("starting from", robot.publish_initial_pose),
    ]
    for step in steps if map_first else steps[::-1]:
        step()
        robot.follow_scans(15)
    assert robot.recorder.get_status() == "tracking" and get_max_distance(robot.follow_scans(5)) < 0.05


def test_repeated_or_ignored_map_leaves_particles_unchanged(amcl):
    robot = ScriptedRobot(amcl.start(resample_threshold=1, max_particles=100), BUILDING, route="none")
    clouds = amcl.client.collect_messages(ParticleCloud, "particle_cloud", qos_profile_sensor_data)
    robot.drive_until_tracking()
    robot.follow_scans(10)
    robot.drive_until(lambda: clouds, "the cloud")
    cloud = clouds[-1].particles
    for first_map_only, grid in [(False, BUILDING), (True, create_symmetric_room())]:
        amcl.set_parameters({"first_map_only": first_map_only})
        amcl.map_publisher.publish(message_factory.create_grid(grid, robot.simulator.stamp, "map"))
        robot.drive_scans(10, delay_s=0.05)
        assert (
            compute_cloud_correlation(clouds[-1].particles, cloud) > 0.99 and amcl.read_log().count("the map has") == 1
        )


def test_map_with_rotated_origin_and_probabilities(amcl):
    grid = replace(BUILDING, origin=Pose(-30.0, 500.0, 0.7))
    robot = ScriptedRobot(amcl.start(None), grid)
    message = message_factory.create_grid(
        replace(grid, cells=np.select([grid.cells == OCCUPIED, grid.cells == FREE], [80, 9], 50)), 0, ""
    )
    amcl.map_publisher.publish(message)
    robot.drive_until_tracking()
    assert get_max_distance(robot.follow_scans(20)) < 0.03


def test_saved_pose_is_rejected_if_file_map_or_position_differs(amcl, tmp_path):
    path = tmp_path / "pose"
    room = create_symmetric_room()
    robot = ScriptedRobot(amcl.start(room, saved_pose_filepath=str(path)), room, **PARKED_PARAMS)
    amcl.run_until_logged("starting from", robot.publish_initial_pose)
    robot.drive_until_tracking()
    amcl.reset()
    saved_bytes = path.read_bytes()
    recorder = robot.recorder

    def restart_with(content, grid):
        amcl.reset()
        path.write_bytes(content)
        amcl.map_publisher.publish(message_factory.create_grid(grid, 0, "map"))
        amcl.set_parameters({"initialize_at_saved_pose": True})
        amcl.run_until_logged("the map has", amcl.start_up)
        recorder.poses.clear()
        recorder.statuses.clear()
        robot.drive_until(lambda: recorder.get_status() not in (None, "waiting"), "an estimate")
        robot.drive_scans(5)
        return recorder.poses

    assert not restart_with(saved_bytes[:-20], room) and "is cut off" in amcl.read_log()
    assert not restart_with(saved_bytes, create_symmetric_room(121)) and "another map" in amcl.read_log()
    assert get_max_distance(map(robot.compute_error, restart_with(saved_bytes, room))) < 0.05
    robot.simulator.kidnap(Pose(2.3, 2.0, 1.0))
    assert not restart_with(saved_bytes, room) and "may have been moved" in amcl.read_log()


def test_each_input_fault_has_its_own_diagnosis(amcl):
    recorder = amcl.start(None, use_sim_time=True)
    node = amcl.client.node

    def reports_all(*phrases):
        return lambda: all(phrase in recorder.get_message() for phrase in phrases)

    node.destroy_publisher(amcl.map_publisher)
    other_topic_publisher = node.create_publisher(OccupancyGrid, "/floor_2/map", LATCHED_QOS)
    recorder.wait_until(
        reports_all("no map has come on /map", "on /floor_2/map", "/clock has no messages"),
        "no map",
        STARTUP_TIMEOUT_S,
    )
    volatile_publisher = node.create_publisher(OccupancyGrid, "map", 1)
    recorder.wait_until(reports_all("/client publishes /map as volatile"), "the QoS")
    for publisher in (other_topic_publisher, volatile_publisher):
        node.destroy_publisher(publisher)
    amcl.map_publisher = node.create_publisher(OccupancyGrid, "map", LATCHED_QOS)

    amcl.start(scan_topic="base_scan")
    robot = ScriptedRobot(recorder, BUILDING)
    recorder.wait_until(reports_all("nothing publishes /base_scan", "LaserScan is published on /scan"), "no scan")
    amcl.start(None, base_frame_id="base_footprint")
    robot.drive_until(
        reports_all("no odometry from 'odom' to 'base_footprint'", "TF has base_link", "from /tf"), "the wrong frame"
    )

    amcl.start(None)
    robot.scan_publishers["lidar"] = robot.scan_publishers["laser"]
    robot.mounts["lidar"] = None
    robot.intercept_event = lambda event: [replace(event, sensor="lidar") if isinstance(event, Scan) else event]
    robot.drive_until(reports_all("no transform from 'base_link' to 'lidar'"), "no mount")

    amcl.start(None)
    robot.intercept_event = lambda event: [replace(event, stamp=event.stamp + YEAR_NS * isinstance(event, Scan))]
    robot.drive_until(lambda: "365 days ahead of odometry's" in amcl.read_log(), "the stamps")
    robot.drive_scans(25, delay_s=0.05)
    assert amcl.read_log().count("365 days") == 1
    robot.intercept_event = lambda event: [event]
    robot.drive_until(reports_all("tracking: odometry's stamps are", "behind this node's clock"), "the clocks")
