"""Pose tracking with occlusion, map changes, degenerate geometry and odometry faults."""

import logging
import math

import numpy as np
import pytest
from support.lidar_robot import FURNITURE, HALL, ROOM, LidarRobot, create_box, draw_map

from mcl_py.geometry import Pose

START = (3.5, 2.0, 0.0)


def drive_circle(robot, seconds):
    """Drive around the centre of the room at 0.5 m/s, on a radius of 1.8 m."""
    return robot.drive_for(seconds, 0.5, 0.5 / 1.8)


def create_robot_on_circle(**params):
    return LidarRobot(ROOM, (5.4, 1.8, 0.0), initial_pose=(5.4, 1.8, 0.0), **params)


@pytest.mark.parametrize(
    "params",
    [{}, {"laser_model_type": "beam"}, {"robot_model_type": "omni"}, {"robot_model_type": "velocity"}],
    ids=str,
)
def test_tracking_rmse_and_covariance_consistency(params):
    run = drive_circle(create_robot_on_circle(**params), 25)[3:]
    assert set(run.status) == {"tracking"}
    assert np.sqrt(np.mean(run.error**2)) < 0.01 and run.yaw_error.max() < 0.01
    assert run.is_consistent.mean() > 0.9 and run.position_std.max() < 0.025


@pytest.mark.parametrize("direction", np.linspace(0, math.tau, 5, endpoint=False))
def test_initial_pose_error_converges_while_stationary(direction):
    initial_pose = (START[0] + 0.4 * math.cos(direction), START[1] + 0.4 * math.sin(direction), math.radians(8))
    final_row = LidarRobot(ROOM, START, initial_pose=initial_pose, global_search=False).drive_for(2)[-1]
    assert final_row.error < 0.05 and final_row.yaw_error < math.radians(1) and final_row.status == "tracking"


def test_stationary_pose_and_covariance_are_stable_under_odometry_jitter():
    robot = LidarRobot(ROOM, START, initial_pose=START)
    robot.jitter_std = 0.001
    run = robot.drive_for(600)
    assert np.hypot(run.dx - run.dx[5], run.dy - run.dy[5])[5:].max() < 0.01
    assert run.position_std[-1] > 0.7 * run.position_std[5] > 0.004
    assert set(run.status) == {"tracking"}


@pytest.mark.parametrize("distance", [0.3, 1.0])
def test_tracking_with_half_of_the_beams_occluded(distance):
    robot = create_robot_on_circle()
    drive_circle(robot, 2)
    robot.corrupt_ranges = lambda ranges: np.where(np.arange(360) < 180, np.minimum(ranges, distance), ranges)
    run = drive_circle(robot, 30)
    assert set(run.status) == {"tracking"} and run.error.max() < 0.05


def test_covered_lidar_reports_lost_and_keeps_a_consistent_pose():
    robot = create_robot_on_circle()
    drive_circle(robot, 2)
    robot.corrupt_ranges = lambda ranges: np.full(360, np.nan)
    covered_run = drive_circle(robot, 4)
    assert (
        covered_run.status[-1] == "lost"
        and covered_run.is_consistent.all()
        and covered_run.position_std[-1] > 3 * covered_run.position_std[0]
    )
    robot.corrupt_ranges = lambda ranges: ranges
    final_row = drive_circle(robot, 0.5)[-1]
    assert final_row.status == "tracking" and final_row.error < 0.02


def test_tracking_with_a_moved_wall_and_moved_furniture():
    baseline_run = drive_circle(create_robot_on_circle(), 23)
    robot = create_robot_on_circle()
    moved_furniture = [create_box(2.6, 0.5, 1.2, 0.6), create_box(8.2, 4.4, 0.8, 0.8), *FURNITURE[2:]]
    robot.walls = [(0, -0.2, 12, -0.2), *HALL[1:], *(wall for piece in moved_furniture for wall in piece)]
    changed_run = drive_circle(robot, 30)
    assert changed_run.error.max() < 0.15 and np.hypot(np.diff(changed_run.dx), np.diff(changed_run.dy)).max() < 0.05
    assert changed_run.fit.mean() < baseline_run.fit.mean() - 0.1
    assert np.mean(changed_run.status == "tracking") > 0.95


@pytest.mark.parametrize("has_mapped_decoy", [False, True])
def test_clutter_does_not_switch_between_identical_aisles(has_mapped_decoy):
    aisles = [wall for k in range(5) for wall in create_box(0, 2.6 * k, 14, 2)]
    crates = [(3, 0.05), (6, 1.45), (9, 0.05), (11, 1.45)]
    clutter, decoy = ([wall for x, y in crates for wall in create_box(x, row + y, 0.6, 0.5)] for row in (5.2, 7.8))
    grid = draw_map(aisles + decoy * has_mapped_decoy, [(1, 1 + 2.6 * k) for k in range(5)])
    robot = LidarRobot(aisles + clutter, (1.0, 6.2, 0.0), initial_pose=(1.0, 6.2, 0.0), grid=grid)
    run = np.concatenate([robot.drive_for(22, 0.5), robot.drive_for(22, -0.5)])
    assert run["error"].max() < 0.1
    assert np.mean(run["status"] == "tracking") > 0.95


@pytest.mark.parametrize("turn", [0.0, 0.03, 0.5])
def test_featureless_corridor_gives_an_elongated_consistent_covariance(turn):
    frame = Pose(0, 0, turn)
    walls = [
        (*frame.transform_points(ax, ay), *frame.transform_points(bx, by)) for ax, ay, bx, by in create_box(0, 0, 40, 2)
    ]
    start = frame @ Pose(9.0, 1.0, 0.0)
    robot = LidarRobot(walls, start, initial_pose=start)
    robot.range_max = 8.0
    robot.distance_scale = 1.03
    run = robot.drive_for(40, 0.55)
    longitudinal_errors, lateral_errors = frame.inverse().transform_points(run.dx, run.dy)
    assert abs(longitudinal_errors[-1]) < 0.03 * 22 + 0.15 and abs(lateral_errors).max() < 0.05
    assert run.is_consistent.mean() > 0.9
    minor_std, major_std = np.sqrt(np.linalg.eigvalsh(robot.last_estimate.covariance[:2, :2]))
    assert major_std > 10 * minor_std


def test_rotation_in_place_causes_no_position_jumps():
    robot = LidarRobot(ROOM, START, initial_pose=START)
    robot.distance_scale = 1
    robot.turn_scale = 1
    robot.turn_bias = 0
    robot.odometry_noise = 0
    robot.drive_for(1)
    run = robot.drive_for(5 * math.tau / 1.5, 0, 1.5)
    assert np.hypot(np.diff(run.dx), np.diff(run.dy)).max() < 0.02


@pytest.mark.parametrize("odometry", [(0j, 0.0), (40 - 7j, 2.0)], ids=["reset", "jump"])
def test_odometry_discontinuity_keeps_the_pose_and_warns_once(odometry, caplog):
    robot = create_robot_on_circle()
    drive_circle(robot, 5)
    robot.odometry = odometry
    with caplog.at_level(logging.WARNING):
        run = drive_circle(robot, 5)
    assert run.error.max() < 0.06 and run.error[2:].max() < 0.02 and set(run.status) == {"tracking"}
    assert len(caplog.records) == 1 and "odometry jumped" in caplog.text
    assert (robot.last_estimate.map_from_odom @ robot.last_estimate.odom_from_base).to(
        robot.last_estimate.pose
    ).length < 1e-9


def test_wheel_slip_preserves_tracking_and_calibration():
    robot = create_robot_on_circle()
    drive_circle(robot, 25)
    run = np.concatenate([robot.drive_for(3, 0.8, 0.4, traction=0.1), drive_circle(robot, 3)])
    assert run["error"].max() < 0.1 and run["error"][-1] < 0.02 and set(run["status"]) == {"tracking"}
    assert robot.last_estimate.calibration.distance_scale == pytest.approx(1 / robot.distance_scale, abs=0.03)


def test_single_scan_resembling_slip_does_not_move_the_pose():
    corridor = create_box(0, 0, 40, 2)
    start = (9.0, 1.4, 0.0)
    robot = LidarRobot(corridor + create_box(8, 0.05, 0.05, 1.0), start, initial_pose=start, global_search=False)
    robot.range_max = 8.0
    robot.drive_for(2, 0.3)
    original_walls = robot.walls
    robot.walls = corridor + create_box(7.5, 0.05, 0.05, 1.0)
    assert robot.drive_for(0.1, 2.6).error[0] < 0.1
    robot.walls = original_walls
    assert robot.drive_for(1, 0.6).error[-1] < 0.05


def test_odometry_calibration_converges_and_reduces_dead_reckoning_drift():
    drift = {}
    for learn_odometry in (True, False):
        robot = LidarRobot(ROOM, (3.0, 2.2, 0.0), initial_pose=(3.0, 2.2, 0.0), learn_odometry=learn_odometry)
        robot.distance_scale = 1.05
        robot.turn_scale = 0.94
        robot.turn_bias = 0.03
        robot.odometry_noise = 0.003
        for _ in range(3):
            robot.drive_for(9, 0.6)
            robot.drive_for(4, 0, math.pi / 4)
        calibration = robot.last_estimate.calibration
        robot.corrupt_ranges = lambda ranges: np.full(360, np.inf)
        drift[learn_odometry] = robot.drive_for(9, 0.6).error[-1]
        expected = (1 / 1.05, 1 / 0.94, -0.03 / 1.05 / 0.94) if learn_odometry else (1, 1, 0)
        assert calibration == pytest.approx(expected, abs=0.015)
    assert drift[True] < drift[False] / 3
