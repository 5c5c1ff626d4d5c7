"""Global localization, kidnap recovery and perceptual aliasing."""

import math

import numpy as np
import pytest
from support.lidar_robot import (
    IDENTICAL_ROOMS,
    IDENTICAL_ROOMS_MAP,
    ROOM,
    SMALL_ROOM,
    LidarRobot,
    create_box,
    create_polygon,
    draw_map,
    translate_walls,
)

from mcl_py.errors import MapError
from mcl_py.geometry import Pose
from mcl_py.localization.mcl import Mcl
from mcl_py.maps.grid import OCCUPIED, UNKNOWN, Grid
from mcl_py.matching import global_search as search
from mcl_py.params import Params

START = (3.0, 3.0, 0.4)


@pytest.mark.parametrize("truth", [START, (8.0, 2.0, -2.5), (6.5, 5.5, 3.1), (0.6, 4.0, 1.0)])
def test_global_localization_from_one_scan(truth):
    (first_row,) = LidarRobot(ROOM, truth).drive_for(0.1)
    assert first_row.status == "tracking" and first_row.error < 0.03 and first_row.yaw_error < 0.01


@pytest.mark.parametrize("destination", [(8.0, 3.0, 0.4), (7.0, 6.0, -2.0), (7.5, 1.0, 2.0)])
def test_kidnap_recovery_without_false_tracking(destination):
    robot = LidarRobot(ROOM, START, initial_pose=START)
    robot.drive_for(2)
    robot.teleport_to(*destination)
    run = robot.drive_for(3)
    assert not ((run.status == "tracking") & (run.error > 0.05)).any()
    assert run.status[-1] == "tracking"


def test_confirmed_pose_is_dead_reckoned_while_lost():
    robot = LidarRobot(ROOM, START, initial_pose=START)
    robot.drive_for(1)
    robot.walls = create_polygon((2, 2), (5.5, 2.2), (3.2, 4.5))  # a room that is not on the map
    total_variances = []
    for _ in range(10):
        assert robot.drive_for(0.2, 0.3).status[-1] != "tracking"
        assert math.dist(robot.last_estimate.confirmed.pose[:2], (robot.position.real, robot.position.imag)) < 0.1
        total_variances.append(robot.last_estimate.confirmed.covariance.trace())
    assert (np.diff(total_variances) > 0).all()
    robot.walls = ROOM
    assert robot.drive_for(1).status[-1] == "tracking"


def test_confirmed_covariance_grows_while_hypotheses_are_ambiguous():
    walls = ROOM + translate_walls(IDENTICAL_ROOMS, 14)
    robot = LidarRobot(walls, START, initial_pose=START, grid=draw_map(walls, [START[:2], (16, 1), (23, 1)]))
    robot.drive_for(1)
    robot.teleport_to(16.5, 1.0, 0.0)
    assert set(robot.drive_for(5).status) == {"ambiguous"}
    assert (
        math.dist(robot.last_estimate.confirmed.pose[:2], START[:2]) < 0.1
        and robot.last_estimate.confirmed.covariance[0, 0] > 0.15**2
    )


@pytest.mark.parametrize("y_offset", [0, 40])
def test_kidnap_to_a_similar_room_is_found_in_any_partition(y_offset, monkeypatch):
    monkeypatch.setattr(search, "STRIPS_PER_PARTITION", 40)
    similar_room = translate_walls(translate_walls(SMALL_ROOM, 7) + create_box(10.2, 0.3, 1.2, 0.7), 0, y_offset)
    walls = SMALL_ROOM + create_box(3.3, 2.2, 1.0, 0.8) + similar_room + create_box(14, 0, 9, 44)
    robot = LidarRobot(
        walls, (2.5, 1.4, 0.0), initial_pose=(2.5, 1.4, 0.0), grid=draw_map(walls, [(2, 1), (9, 1 + y_offset), (16, 1)])
    )
    robot.drive_for(2)
    robot.teleport_to(9.5, 1.4 + y_offset, 0.0)
    run = robot.drive_for(3, 0.1)
    assert not ((run.status == "tracking") & (run.error > 0.05)).any()
    assert any(
        math.dist(each.pose[:2], (robot.position.real, robot.position.imag)) < 0.05
        for each in robot.last_estimate.hypotheses
    )


def test_wrong_initial_pose_is_applied_and_then_corrected():
    robot = LidarRobot(ROOM, START, initial_pose=(9.0, 5.0, 2.0))
    assert robot.filter.get_belief().confirmed.pose == Pose(9.0, 5.0, 2.0)
    final_row = robot.drive_for(2)[-1]
    assert final_row.status == "tracking" and final_row.error < 0.03


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_identical_rooms_stay_ambiguous_without_an_initial_pose(seed):
    robot = LidarRobot(IDENTICAL_ROOMS, (2.5, 1.0, 0.0), grid=IDENTICAL_ROOMS_MAP, seed=seed)
    run = np.concatenate([robot.drive_for(3), robot.drive_for(25, 0.3, 0.5)])
    assert set(run["status"]) == {"ambiguous"} and run["position_std"].min() > 2
    assert robot.last_estimate.confirmed is None and robot.last_estimate.map_from_odom is None
    assert sorted(round((each.pose.x - robot.position.real) / 7) for each in robot.last_estimate.hypotheses[:2]) == [
        0,
        1,
    ]
    cloud, weights = robot.filter.cloud()
    assert 0.05 < weights[cloud[0] > 6].sum() < 0.95


@pytest.mark.parametrize(
    ("walls", "truth"),
    [
        (create_box(0, 0, 6, 6), (3.0, 3.0, 0.2)),
        (create_box(0, 0, 8, 5), (2.0, 1.5, 0.2)),
        (create_box(0, 0, 60, 2), (25.0, 1.0, 0.0)),
    ],
    ids=["square", "rectangle", "corridor"],
)
def test_symmetric_maps_are_never_tracked_without_an_initial_pose(walls, truth):
    robot = LidarRobot(walls, truth)
    assert (
        "tracking"
        not in np.concatenate([robot.drive_for(1), robot.drive_for(5, 0.4), robot.drive_for(3, 0, 1)])["status"]
    )


def test_ambiguity_ends_when_a_distinctive_feature_is_observed():
    robot = LidarRobot(
        create_polygon((0, 0), (30, 0), (30, 6), (26, 6), (26, 2), (0, 2)) + create_box(14.8, 0.9, 0.4, 0.2),
        (13.0, 0.5, 0.0),
    )
    robot.range_max = 6.0
    assert set(robot.drive_for(6, 0.8).status) == {"ambiguous"}
    final_row = robot.drive_for(11, 0.8)[-1]
    assert final_row.status == "tracking" and final_row.error < 0.1


def test_start_region_disambiguates_identical_rooms():
    robot = LidarRobot(
        IDENTICAL_ROOMS, (9.5, 1.0, 0.0), grid=IDENTICAL_ROOMS_MAP, start_x=10.0, start_y=2.0, start_radius=3.0
    )
    (first_row,) = robot.drive_for(0.1)
    assert first_row.status == "tracking" and first_row.error < 0.05


def test_start_yaw_disambiguates_a_rectangle():
    robot = LidarRobot(create_box(0, 0, 8, 5), (2.0, 1.5, 0.2), start_yaw=0.5, start_yaw_tolerance=0.6)
    (first_row,) = robot.drive_for(0.1)
    assert first_row.status == "tracking" and first_row.error < 0.05


@pytest.mark.parametrize(("radius", "is_found"), [(0.1, True), (1.2, False)])
def test_search_excludes_poses_closer_to_walls_than_robot_radius(radius, is_found):
    (first_row,) = LidarRobot(ROOM, (0.25, 3.0, 0.0), robot_radius=radius).drive_for(0.1)
    assert (first_row.error < 0.05) == is_found


def add_dynamic_clutter(robot, occluded_fraction):
    """Shorten `occluded_fraction` of the rays of each scan, in sectors that change randomly, and return `robot`."""

    def corrupt_ranges(ranges):
        is_occluded = np.roll(np.arange(360) % 60 < 60 * occluded_fraction, robot.rng.integers(60))
        return np.where(is_occluded, ranges * robot.rng.uniform(0.5, 0.8, 360), ranges)

    robot.corrupt_ranges = corrupt_ranges
    return robot


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_wrong_start_in_dynamic_clutter_is_corrected_while_parked(seed):
    robot = add_dynamic_clutter(LidarRobot(ROOM, (1.0, 2.2, 0.0), initial_pose=(9.0, 5.0, 2.0), seed=seed), 0.4)
    run = np.concatenate([robot.drive_for(5), robot.drive_for(16, 0.5)])
    assert set(run["status"][49:]) == {"tracking"}
    assert run["error"][run["status"] == "tracking"].max() < 0.1


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_identical_halls_in_clutter_are_never_confirmed(seed):
    walls = ROOM + translate_walls(ROOM, 14.013)
    robot = add_dynamic_clutter(
        LidarRobot(walls, (1.0, 2.2, 0.0), grid=draw_map(walls, [(3, 3), (17, 3)]), seed=seed), 0.4
    )
    assert "tracking" not in robot.drive_for(14, 0.5).status


def test_single_outlier_scan_does_not_switch_the_best_hypothesis():
    walls = ROOM + [wall for k in range(8) for wall in translate_walls(SMALL_ROOM, 14 + 7 * k)]
    robot = LidarRobot(
        walls, START, initial_pose=START, grid=draw_map(walls, [START[:2], *((16 + 7 * k, 1) for k in range(8))])
    )
    robot.drive_for(1)
    robot.walls = translate_walls(SMALL_ROOM, 1, 2)
    (outlier_row,) = robot.drive_for(0.1)
    assert outlier_row.status == "ambiguous" and outlier_row.error < 0.1 and len(robot.last_estimate.hypotheses) >= 8


def test_scans_from_another_building_are_never_tracked():
    robot = LidarRobot(
        create_polygon((0, 0), (7, 1), (8, 5), (3, 9), (-2, 4)), (3.0, 3.0, 0.0), grid=draw_map(ROOM, [START[:2]])
    )
    assert "tracking" not in robot.drive_for(10, 0.4, 0.5).status


def test_occupied_map_margin_does_not_attract_the_search():
    grid = draw_map(ROOM, [START[:2]])
    cells = np.pad(np.where(grid.cells == UNKNOWN, OCCUPIED, grid.cells), 200, constant_values=OCCUPIED)
    padded_grid = Grid(cells, 0.05, Pose(grid.origin.x - 10, grid.origin.y - 10, 0))
    final_row = LidarRobot(ROOM, START, grid=padded_grid).drive_for(1)[-1]
    assert final_row.status == "tracking" and final_row.error < 0.02


def test_tracking_requires_a_search_of_every_partition(monkeypatch):
    monkeypatch.setattr(search, "STRIPS_PER_PARTITION", 16)
    distant_room = translate_walls(SMALL_ROOM, 0, 40)
    hall = create_box(7, 0, 30, 44)
    walls = SMALL_ROOM + distant_room + hall
    robot = LidarRobot(walls, (2.5, 1.0, 0.0), grid=draw_map(walls, [(2, 1), (2, 41), (9, 9)]))
    assert "tracking" not in robot.drive_for(5).status
    walls = SMALL_ROOM + hall
    unique_room_run = LidarRobot(walls, (2.5, 1.0, 0.0), grid=draw_map(walls, [(2, 1), (9, 9)])).drive_for(5)
    assert "tracking" not in unique_room_run.status[:10] and unique_room_run.status[-1] == "tracking"


def test_reset_without_a_pose_restarts_global_localization():
    robot = LidarRobot(IDENTICAL_ROOMS, (2.5, 1.0, 0.0), initial_pose=(2.5, 1.0, 0.0), grid=IDENTICAL_ROOMS_MAP)
    assert robot.drive_for(1).status[-1] == "tracking"
    robot.filter.reset(None)
    assert robot.drive_for(1).status[-1] == "ambiguous"


def test_map_without_free_cells_raises_map_error():
    occupied_grid = Grid(np.full((20, 20), OCCUPIED, np.int8), 0.05)
    with pytest.raises(MapError, match="no free cell"):
        Mcl(occupied_grid, Params())
    robot = LidarRobot(ROOM, START)
    with pytest.raises(MapError, match="no free cell"):
        robot.filter.set_map(occupied_grid)
    assert robot.drive_for(0.5).status[-1] == "tracking"


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize(("alpha", "recovers"), [(0.001, True), (0.0, False)])
def test_random_particle_injection_recovers_from_a_kidnap_in_a_small_room(alpha, recovers, seed):
    start = (1.0, 1.0, 0.0)
    robot = LidarRobot(SMALL_ROOM, start, initial_pose=start, seed=seed, global_search=False, recovery_alpha_slow=alpha)
    robot.drive_for(3, 0.1, 0.5)
    robot.teleport_to(3.6, 2.0, 2.3)
    assert (robot.drive_for(10, 0.05, 0.5).error[-1] < 0.05) == recovers
