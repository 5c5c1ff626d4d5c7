"""The particle weights decide the lidar localizer's pose and status."""

import math
from unittest.mock import Mock

import numpy as np
import pytest
from support.lidar_robot import IDENTICAL_ROOMS, IDENTICAL_ROOMS_MAP, ROOM, LidarRobot, create_box, draw_map

from mcl_py.events import PoseFix, Scan
from mcl_py.filters.particle_set import ParticleSet
from mcl_py.geometry import Gaussian, Pose
from mcl_py.maps.grid import FREE, OCCUPIED, Grid

START = (3.0, 3.0, 0.4)


class FunctionModel:
    def __init__(self, function):
        self.log_likelihood = function


def converges_to_true_pose(robot):
    final_row = robot.drive_for(2, 0.2)[-1]
    return final_row.status == "tracking" and final_row.error < 0.05


def recovers_from_kidnap(robot):
    robot.drive_for(1)
    robot.teleport_to(7.0, 6.0, -2.0)
    return converges_to_true_pose(robot)


def drive_with_fixes(robot, seconds, speed):
    rows = []
    for _ in range(round(10 * seconds)):
        rows.append(robot.drive_for(0.1, speed)[0])
        truth = Pose(robot.position.real, robot.position.imag, robot.yaw)
        robot.pipeline.push(PoseFix(robot.stamp, Gaussian.from_std(truth, 0.03, 0.03)))
    return rows


@pytest.mark.parametrize("has_flat_weights", [False, True])
def test_global_localization_and_kidnap_recovery_depend_on_particle_weights(has_flat_weights, monkeypatch):
    if has_flat_weights:
        monkeypatch.setattr(ParticleSet, "_validate_likelihoods", lambda _, values: np.zeros(len(values)))
    assert converges_to_true_pose(LidarRobot(ROOM, START)) != has_flat_weights
    assert recovers_from_kidnap(LidarRobot(ROOM, START, initial_pose=START)) != has_flat_weights


def test_custom_scan_model_disambiguates_identical_rooms():
    robot = LidarRobot(IDENTICAL_ROOMS, (9.513, 1.0, 0.0), grid=IDENTICAL_ROOMS_MAP)
    default_model = robot.filter.models[Scan]
    robot.filter.models[Scan] = FunctionModel(
        lambda poses, scan: default_model.log_likelihood(poses, scan) - 15 * (poses[0] < 6)
    )
    robot.filter.configure(robot.filter.params)  # reconfiguration must keep the custom model
    assert converges_to_true_pose(robot)


def test_custom_scan_model_shifts_the_estimate():
    robot = LidarRobot(ROOM, START, initial_pose=START, global_search=False)
    robot.filter.models[Scan] = FunctionModel(lambda poses, scan: -0.5 * ((poses[1] - 3.05) / 0.02) ** 2)
    baseline_robot = LidarRobot(ROOM, START, initial_pose=START, global_search=False)
    assert robot.drive_for(2, 0.0, 1.0).dy[-1] > baseline_robot.drive_for(2, 0.0, 1.0).dy[-1] + 0.002


def test_nan_likelihoods_end_tracking_and_keep_the_output_finite():
    robot = LidarRobot(ROOM, START, initial_pose=START)
    robot.filter.models[Scan] = FunctionModel(lambda poses, scan: np.full(poses.shape[1], np.nan))
    run = robot.drive_for(2, 0.3)
    assert "tracking" not in run.status and np.isfinite(run.error).all()


def test_cloud_moments_match_the_published_pose_and_covariance():
    robot = LidarRobot(ROOM, START, initial_pose=START)
    robot.drive_for(3.1, 0.4, 0.2)
    poses, weights = robot.filter.cloud()
    pose, covariance = robot.last_estimate.confirmed
    assert poses @ weights == pytest.approx(pose, abs=1e-5)
    assert np.cov(poses, aweights=weights, bias=True) == pytest.approx(covariance, rel=0.01, abs=1e-9)


def test_pose_fixes_correct_an_initial_pose_in_the_wrong_identical_room():
    robot = LidarRobot(IDENTICAL_ROOMS, (2.0, 1.0, 0.0), initial_pose=(9.013, 1.0, 0.0), grid=IDENTICAL_ROOMS_MAP)
    final_row = drive_with_fixes(robot, 5, 0.4)[-1]
    assert final_row.status == "tracking" and final_row.error < 0.05


def test_pose_fixes_keep_tracking_while_the_lidar_is_covered():
    robot = LidarRobot(ROOM, (2.0, 2.0, 0.0), initial_pose=(2.0, 2.0, 0.0))
    robot.drive_for(1)
    robot.corrupt_ranges = lambda ranges: np.full(360, math.nan)
    assert all(row.status == "tracking" and row.error < 0.08 for row in drive_with_fixes(robot, 10, 0.5))


def test_observable_kidnap_between_identical_rooms_ends_tracking():
    robot = LidarRobot(IDENTICAL_ROOMS, (2.5, 1.4, 0.0), initial_pose=(2.5, 1.4, 0.0), grid=IDENTICAL_ROOMS_MAP)
    robot.walls += create_box(3.3, 2.0, 0.7, 0.7) + create_box(10.2, 0.3, 0.9, 0.6)  # neither is on the map
    assert robot.drive_for(3, 0.0, 0.5).status[-1] == "tracking"
    robot.teleport_to(9.513, 1.4, robot.yaw)
    assert "tracking" not in robot.drive_for(3, 0.0, 0.5).status


@pytest.mark.parametrize("initial_pose", [None, START])
def test_inverted_map_never_gives_tracking_until_it_is_replaced(initial_pose):
    grid = draw_map(ROOM, [START[:2]])
    inverted_grid = Grid(np.where(grid.cells == OCCUPIED, FREE, OCCUPIED), grid.resolution, grid.origin)
    robot = LidarRobot(ROOM, START, initial_pose=initial_pose, grid=inverted_grid)
    assert "tracking" not in robot.drive_for(3, 0.3).status
    robot.filter.set_map(grid)
    assert converges_to_true_pose(robot)


def test_narrow_corridor_map_that_looks_inverted_still_gives_tracking():
    walls = create_box(0, 0, 4, 0.3)
    start = (1.0, 0.15, 0.0)
    grid = draw_map(walls, [start[:2]])
    grid = Grid(np.where(grid.cells == FREE, FREE, OCCUPIED), grid.resolution, grid.origin)
    assert grid.is_inverted
    assert converges_to_true_pose(LidarRobot(walls, start, initial_pose=start, grid=grid))


def test_revised_map_keeps_tracking_in_one_of_two_identical_rooms():
    start = (9.513, 1.0, 0.0)
    robot = LidarRobot(IDENTICAL_ROOMS, start, initial_pose=start, grid=IDENTICAL_ROOMS_MAP)
    robot.drive_for(2, 0.1)
    cells = IDENTICAL_ROOMS_MAP.cells.copy()
    cells[0, 0] = OCCUPIED
    robot.filter.set_map(Grid(cells, IDENTICAL_ROOMS_MAP.resolution, IDENTICAL_ROOMS_MAP.origin))
    run = robot.drive_for(3, 0.1, 0.3)
    assert set(run.status) == {"tracking"} and run.error.max() < 0.05


def test_parked_robot_matches_only_the_scans_of_its_map_updates(monkeypatch):
    robot = LidarRobot(ROOM, START, initial_pose=START)
    robot.drive_for(2, 0.3)
    robot.drive_for(1)
    correct = Mock(wraps=robot.filter.lidar_odometry.correct)
    monkeypatch.setattr(robot.filter.lidar_odometry, "correct", correct)
    run = robot.drive_for(6)
    assert 10 <= correct.call_count <= 12
    assert set(run.status) == {"tracking"} and run.error.max() < 0.02


@pytest.mark.parametrize("dx, dy, rotation", [(0.1, 0.0, 0.0), (0.0, 0.1, 0.0), (0.0, 0.0, 0.05), (4.0, 3.0, 2.0)])
def test_pushing_a_parked_robot_changes_the_estimate_at_the_next_scan(dx, dy, rotation):
    robot = LidarRobot(ROOM, START, initial_pose=START)
    robot.drive_for(1.3)
    robot.teleport_to(START[0] + dx, START[1] + dy, START[2] + rotation)
    (row,) = robot.drive_for(0.1)
    assert row.status != "tracking" or (row.error < 0.03 and row.yaw_error < 0.01)


def test_parked_robot_uses_the_scan_after_a_blind_one():
    robot = LidarRobot(ROOM, START, initial_pose=START)
    robot.drive_for(1.2)
    robot.corrupt_ranges = lambda ranges: np.full(360, math.nan)
    assert robot.drive_for(0.1).fit[0] == 0
    robot.corrupt_ranges = lambda ranges: ranges
    assert robot.drive_for(0.1).fit[0] > 0.9
