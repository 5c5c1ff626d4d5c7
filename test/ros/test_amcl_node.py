"""`amcl` under a lifecycle manager: the bond, initial poses, clocks and live parameters."""

import math
from collections import deque
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("rclpy")

from amcl_manager import BUILDING, DEFAULT_PARAMS, PARKED_PARAMS, get_max_distance
from geometry_msgs.msg import PoseArray, PoseWithCovarianceStamped
from localizer_checks import compute_cloud_correlation
from nav2_clients import BOND_TIMEOUT_S, BondEnd, wait_until_nav2_active
from nav2_msgs.msg import ParticleCloud
from nav2_msgs.srv import SetInitialPose
from nav_msgs import msg as nav_msgs
from node_processes import publish_messages
from rclpy.qos import qos_profile_sensor_data
from rosgraph_msgs.msg import Clock
from scripted_robot import START_POSE, ScriptedRobot, create_symmetric_room
from sensor_msgs.msg import LaserScan
from std_srvs.srv import Empty
from topic_recorder import STARTUP_TIMEOUT_S, get_pose
from visualization_msgs.msg import MarkerArray

from mcl_py.events import SECOND, Odometry, Scan
from mcl_py.geometry import Gaussian, Pose
from mcl_py.maps.grid import FREE, OCCUPIED, Grid
from mcl_py.params import Params
from mcl_py.ros.topics.endpoints import LATCHED_QOS, create_sensor_qos, message_factory
from mcl_py.sources.messages.message_factory import set_time
from mcl_py.sources.messages.parsing import get_stamp


def test_lifecycle_manager_starts_pauses_and_resumes_node(amcl):
    amcl.recorder.wait_until(lambda: "not configured" in amcl.recorder.get_message(), "the unconfigured message")
    recorder = amcl.start(create_symmetric_room())
    robot = ScriptedRobot(recorder, create_symmetric_room(), **PARKED_PARAMS)
    robot.drive_until(lambda: recorder.get_status() == "ambiguous", "the status ambiguous")
    assert (
        START_POSE.to(get_pose(wait_until_nav2_active(amcl.client, START_POSE, on_retry=robot.run_until_scan))).length
        < 0.05
    )
    assert "random seed 7" in amcl.read_log()

    other_bonds = [BondEnd(amcl.client.node, f"server_{index}", period_s=1.0) for index in range(10)]
    other_bonds[0].break_bond()
    for _ in range(5):
        robot.drive_until_tracking()
        amcl.pause()
        amcl.client.spin_for(0.05)
        previous_count = len(recorder.poses), len(recorder.get_transforms("map"))
        robot.drive_scans(3)
        assert (len(recorder.poses), len(recorder.get_transforms("map"))) == previous_count
        amcl.resume()
    robot.drive_until_tracking()
    assert not amcl.bond.is_broken and len({message.instance_id for message in amcl.bond.heartbeats}) == 1
    assert not any(other_bond.heartbeats or other_bond.is_broken for other_bond in other_bonds)
    amcl.bond.break_bond()
    recorder.wait_until(lambda: amcl.bond.is_broken, "the acknowledgement of the broken bond")


def test_cleanup_keeps_tracked_pose_instead_of_initial_pose(amcl):
    start = {
        "set_initial_pose": True,
        **{f"initial_pose.{name}": value for name, value in START_POSE._asdict().items()},
    }
    robot = ScriptedRobot(
        amcl.start(create_symmetric_room(), **start),
        create_symmetric_room(),
        true_start=str(tuple(START_POSE)),
        route="4.5, 1.2",
    )
    robot.drive_until_tracking()
    robot.follow_scans(20)
    amcl.reset()
    robot.drive_scans(10, delay_s=0)
    amcl.set_parameters({"always_reset_initial_pose": False})
    previous_count = len(robot.recorder.poses)
    amcl.run_until_logged("the map has", amcl.start_up)
    robot.drive_until_tracking()
    assert (
        get_max_distance(map(robot.compute_error, robot.recorder.poses[previous_count:])) < 0.1
        and START_POSE.to(robot.simulator.truth).length > 1
    )


def test_loading_a_huge_map_does_not_exceed_the_bond_timeout(amcl):
    amcl.start()
    cells = np.full((4000, 12_000), FREE, np.int8)
    cells[::200] = OCCUPIED
    cells[:, ::300] = OCCUPIED
    amcl.map_publisher.publish(message_factory.create_grid(Grid(cells, 0.05), 0, "map"))
    amcl.recorder.wait_until(
        lambda: amcl.get_state().label == "active" and "12000 by 4000" in amcl.read_log(), "the map", STARTUP_TIMEOUT_S
    )
    amcl.client.spin_for(0.3)
    assert not amcl.bond.is_broken and amcl.bond.get_longest_gap() < BOND_TIMEOUT_S


def test_clouds_and_latched_pose_reach_every_qos(amcl):
    robot = amcl.start_tracking()
    client = amcl.client
    cloud_topics = (ParticleCloud, "particle_cloud"), (PoseArray, "particlecloud")
    clouds = [
        client.collect_messages(message_type, topic, qos)
        for message_type, topic in cloud_topics
        for qos in (1, create_sensor_qos(1))
    ]
    robot.drive_until(lambda: all(clouds), "the clouds")
    robot.follow_scans(1)
    latched_poses = client.collect_messages(PoseWithCovarianceStamped, "amcl_pose", LATCHED_QOS)
    robot.recorder.wait_until(lambda: latched_poses, "the latched pose")
    assert latched_poses == robot.recorder.poses[-1:]
    cloud = clouds[1][-1]
    weights = [particle.weight for particle in cloud.particles]
    center = np.average([get_pose(particle)[:2] for particle in cloud.particles], axis=0, weights=weights)
    assert sum(weights) == pytest.approx(1) and math.dist(center, robot.true_poses[get_stamp(cloud)][:2]) < 0.3


def test_unconfirmed_pose_is_only_displayed_and_initial_pose_is_published(amcl):
    recorder = amcl.start(create_symmetric_room())
    robot = ScriptedRobot(recorder, create_symmetric_room(), **PARKED_PARAMS)
    hypotheses = amcl.client.collect_messages(MarkerArray, "hypotheses")
    clouds = amcl.client.collect_messages(PoseArray, "particlecloud")
    robot.drive_until(lambda: len(hypotheses) > 15 and clouds, "the displays")
    assert recorder.get_status() == "ambiguous" and len(hypotheses[-1].markers) >= 5
    assert not recorder.poses and not recorder.get_transforms("map")

    robot.publish_initial_pose()
    robot.drive_until(lambda: recorder.poses and recorder.get_transforms("map"), "the given pose")
    assert START_POSE.to(get_pose(recorder.poses[0])).length < 0.05

    robot.drive_until_tracking()
    amcl.client.call_service(Empty, "reinitialize_global_localization")
    robot.drive_until(lambda: recorder.get_status() == "ambiguous", "the status ambiguous")
    previous_count = len(recorder.poses)
    robot.drive_scans(5)
    assert len(recorder.poses) == previous_count


def test_services_report_missing_map_and_early_initial_pose_is_kept(amcl):
    recorder = amcl.start(None, global_search=False, recovery_alpha_slow=0)
    robot = ScriptedRobot(recorder, BUILDING)
    recorder.wait_until(
        lambda: recorder.get_status() == "waiting" and "no map has come on /map" in recorder.get_message(),
        "the no-map message",
    )
    for service in ("reinitialize_global_localization", "request_nomotion_update"):
        amcl.client.call_service(Empty, service)
    assert "the map was not searched: no map has come" in amcl.read_log() and "no update was made" in amcl.read_log()

    amcl.map_publisher.publish(message_factory.create_grid(Grid(np.full((10, 10), OCCUPIED), 0.05), 0, "map"))
    recorder.wait_until(lambda: "no free cell" in recorder.get_message(), "the reason")
    amcl.client.call_service(Empty, "reinitialize_global_localization")
    assert "the map was not searched: the map has no free cell" in amcl.read_log()

    amcl.run_until_logged("starting from", robot.publish_initial_pose)
    amcl.send_map(BUILDING)
    recorder.wait_until(lambda: "/scan" in recorder.get_message(), "the no-scan message")
    robot.drive_until_tracking()


def test_parked_robot_updates_particles_only_on_request(amcl):
    robot = ScriptedRobot(amcl.start(resample_threshold=1, max_particles=100), BUILDING, route="none")
    clouds = amcl.client.collect_messages(ParticleCloud, "particle_cloud", qos_profile_sensor_data)

    def get_cloud_after(scan_count):
        robot.follow_scans(scan_count)
        robot.recorder.wait_until(lambda: get_stamp(clouds[-1]) == robot.scan_stamps[-1], "the cloud")
        return clouds[-1].particles

    robot.drive_until_tracking()
    robot.drive_until(lambda: clouds, "a cloud")
    cloud = get_cloud_after(10)
    assert compute_cloud_correlation(get_cloud_after(5), cloud) > 0.99  # it only follows the refined pose
    amcl.client.call_service(Empty, "request_nomotion_update")
    assert compute_cloud_correlation(get_cloud_after(2), cloud) < 0.98


def test_initial_pose_in_every_form(amcl):
    robot = amcl.start_tracking()
    amcl.set_parameters({"global_search": False})  # which would hide a wrong start

    def check_initial_pose(action):
        amcl.run_until_logged("starting from", action)
        assert robot.follow_scans(1)[-1].length < 0.1

    robot.follow_scans(30)
    past_stamp = robot.scan_stamps[-20]
    assert robot.true_poses[past_stamp].to(robot.simulator.truth).length > 0.7
    check_initial_pose(lambda: robot.publish_initial_pose(robot.true_poses[past_stamp], past_stamp))
    check_initial_pose(lambda: robot.publish_initial_pose(stamp=0))
    check_initial_pose(lambda: robot.publish_initial_pose(stamp=robot.simulator.stamp + SECOND // 100))

    def create_true_pose_message():
        return message_factory.create_pose_with_covariance(
            Gaussian(robot.simulator.truth, np.eye(3) / 10 - 0.02), 0, "/map"
        )

    check_initial_pose(
        lambda: amcl.client.call_service(SetInitialPose, "set_initial_pose", pose=create_true_pose_message())
    )
    robot.simulator.kidnap(Pose(15.5, 8.0, math.pi / 4))
    typed_message = create_true_pose_message()
    typed_message.pose.pose.orientation.z = 0.383
    typed_message.pose.pose.orientation.w = 0.924
    best_effort_publisher = amcl.client.node.create_publisher(
        PoseWithCovarianceStamped, "initialpose", create_sensor_qos(1)
    )
    amcl.client.spin_for(0.5)
    check_initial_pose(lambda: best_effort_publisher.publish(typed_message))
    assert "initial pose" not in amcl.read_log()

    typed_message.pose.pose.orientation.z = typed_message.pose.pose.orientation.w = 0.0
    amcl.run_until_logged("quaternion of zeros", lambda: robot.initial_pose_publisher.publish(typed_message))
    amcl.run_until_logged("not finite", lambda: robot.publish_initial_pose(Pose(math.nan)))
    odom_frame_message = message_factory.create_pose_with_covariance(Gaussian.from_std(Pose(), 0.0, 0.0), 0, "odom")
    amcl.run_until_logged("in frame 'odom'", lambda: robot.initial_pose_publisher.publish(odom_frame_message))
    assert get_max_distance(robot.follow_scans(3)) < 0.1


def test_every_scan_is_used_when_odometry_is_200_ms_late(amcl):
    robot = ScriptedRobot(amcl.start(), BUILDING)
    delayed_events = deque()

    def delay_odometry(event):
        if isinstance(event, Scan):
            return [event]
        delayed_events.append(event)
        return [delayed_events.popleft()] if event.stamp - delayed_events[0].stamp >= SECOND // 5 else []

    robot.intercept_event = delay_odometry
    robot.drive_until_tracking(lag=2)
    assert get_max_distance(robot.follow_scans(30, lag=2)) < 0.05
    assert [get_stamp(message) for message in robot.recorder.poses[-30:]] == robot.scan_stamps[-32:-2]


def test_tf_continues_while_parked_and_stops_without_scans(amcl):
    recorder = amcl.start()
    robot = ScriptedRobot(recorder, BUILDING, route="none", tick_rate=10)
    robot.drive_until_tracking()
    assert get_max_distance(robot.follow_scans(600)) < 0.03
    amcl.client.spin_for(0.1)
    assert [get_stamp(stamped) - SECOND for stamped in recorder.get_transforms("map")[-600:]] == robot.scan_stamps[
        -600:
    ]
    robot.intercept_event = lambda event: [event] if isinstance(event, Odometry) else []
    robot.drive_until(
        lambda: recorder.get_status() == "waiting" and "/scan" in recorder.get_message(), "the status waiting"
    )
    assert get_stamp(recorder.get_transforms("map")[-1]) - SECOND == robot.scan_stamps[-1]


def test_clock_reset_to_zero(amcl):
    recorder = amcl.start(use_sim_time=True)
    clock = amcl.client.node.create_publisher(Clock, "/clock", 1)
    robot = ScriptedRobot(recorder, BUILDING)
    clock_offset = 0

    def shift_stamp(event):
        now = Clock()
        set_time(now.clock, robot.simulator.stamp - clock_offset)
        clock.publish(now)
        robot.true_poses[event.stamp - clock_offset] = robot.true_poses[event.stamp]
        return [replace(event, stamp=event.stamp - clock_offset)]

    robot.intercept_event = shift_stamp
    robot.drive_until_tracking()
    clock_offset = robot.scan_stamps[-1] + SECOND // 10
    robot.drive_scans(1)
    assert get_max_distance(robot.follow_scans(10)) < 0.05  # the mount was sent only once, before the jump
    recorder.wait_until(
        lambda: get_stamp(recorder.get_transforms("map")[-1]) == robot.scan_stamps[-1] + SECOND < 3 * SECOND, "TF"
    )
    recorder.wait_until(lambda: recorder.get_message() == "tracking", "a message without warnings")


def test_invalid_input_is_rejected_with_one_message(amcl):
    robot = ScriptedRobot(amcl.start(), BUILDING)
    publish_messages(
        robot.recorder, nav_msgs.Odometry, "odom", message_factory.create_stamped("nav_msgs/msg/Odometry", 0, "odom")
    )
    robot.drive_until_tracking()
    for name, value in [("alpha1", math.nan), ("sigma_hit", math.inf), ("transform_tolerance", -math.inf)]:
        assert f"{name} cannot be" in amcl.set_parameters({name: value}).reason
    assert "at most" in amcl.set_parameters({"max_particles": 10**9}).reason
    zero_range_scan = message_factory.create_scan(Scan(robot.simulator.stamp, np.ones(9), 0.0, 0.1, 5.0))
    zero_range_scan.range_max = 0.0
    amcl.run_until_logged("range_max 0", lambda: robot.scan_publishers["laser"].publish(zero_range_scan))
    amcl.run_until_logged("0 rays", lambda: [robot.scan_publishers["laser"].publish(LaserScan()) for _ in range(5)])
    amcl.run_until_logged(
        "not finite",
        lambda: robot.tf_publisher.publish(message_factory.create_tf(0, [("odom", "base_link", Pose(math.nan))])),
    )
    truncated_map = message_factory.create_grid(BUILDING, 0, "map")
    truncated_map.info.width += 1
    amcl.run_until_logged("cells, not", lambda: amcl.map_publisher.publish(truncated_map))
    assert (
        get_max_distance(robot.follow_scans(5)) < 0.05 and np.isfinite(robot.recorder.poses[-1].pose.covariance).all()
    )
    assert amcl.read_log().count("0 rays") == 1


def get_different_value(spec, value):
    if spec.choices:
        return next(choice for choice in spec.choices if choice != value)
    if spec.kind in (bool, str):
        return not value if spec.kind is bool else "other"
    return spec.kind(min(max(1.5 * (spec.default or 0.2) + (spec.kind is int), spec.low), spec.high))


def test_each_parameter_is_applied_or_rejected_while_driving(amcl):
    robot = amcl.start_tracking()
    rejected = set()
    errors = robot.follow_scans(20)[-1:]
    for name, spec in Params.get_specs().items():
        if name != "saved_pose_filepath":
            result = amcl.set_parameters({name: get_different_value(spec, DEFAULT_PARAMS[name])})
            assert result.successful or name in result.reason
            errors += robot.follow_scans(1)
            assert math.dist(errors[-2][:2], errors[-1][:2]) < 0.02, name
            rejected |= (
                set() if result.successful and amcl.set_parameters({name: DEFAULT_PARAMS[name]}).successful else {name}
            )
    assert {"method", "map"} <= rejected and not {"alpha1", "max_particles", "laser_model_type", "z_hit"} & rejected
    amcl.set_parameters({"transform_tolerance": 0.25})
    robot.follow_scans(1)
    robot.recorder.wait_until(
        lambda: get_stamp(robot.recorder.get_transforms("map")[-1]) == robot.scan_stamps[-1] + SECOND // 4, "TF"
    )
