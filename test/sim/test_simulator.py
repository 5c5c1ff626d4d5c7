import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import label
from scipy.spatial import KDTree
from support.simulated_runs import collect_events

from mcl_py.errors import MapError, MessageError, ParameterError
from mcl_py.events import SECOND, Odometry, Scan
from mcl_py.geometry import Pose, wrap_angle
from mcl_py.maps.builtin import WORLDS
from mcl_py.maps.grid import FREE, OCCUPIED, Grid
from mcl_py.params.simulator import SimParams
from mcl_py.sim.scene import Scene
from mcl_py.sim.simulator import Simulator

BUILDING = WORLDS["building"]()
ROOM = Grid(np.pad(np.zeros((120, 200)), 1, constant_values=OCCUPIED), 0.05, Pose(-0.05, -0.05))  # 10 by 6 m
NOISE_FREE = {
    **dict.fromkeys(["odom_scale", "odom_turn_scale"], 1),
    **dict.fromkeys(["odom_turn_bias", "odom_distance_noise", "odom_turn_noise", "lidar_noise"], 0),
}


def create_room_simulator(sensors=None, **changes):
    params = SimParams(true_start="2, 3, 0", route="none", command_timeout=1000, **NOISE_FREE).updated(changes)
    return Simulator(ROOM, params, sensors=sensors)


def collect_poses(sim, seconds):
    return np.array([sim.step() and sim.truth for _ in range(round(seconds / sim.dt))])


def compute_room_ranges(x, y, direction):
    cos = np.cos(direction)
    sin = np.sin(direction)
    with np.errstate(divide="ignore"):
        return np.minimum(abs((10 * (cos > 0) - x) / cos), abs((6 * (sin > 0) - y) / sin))


def test_constant_command_follows_an_arc():
    sim = create_room_simulator()
    sim.command(0.5, 0.3, 0.5)
    odometry = collect_events(sim, 4)[-1]
    assert odometry.pose == pytest.approx((math.sin(2), 1 - math.cos(2), 2))
    assert sim.truth == pytest.approx((2 + math.sin(2), 4 - math.cos(2), 2))
    assert odometry.stamp == sim.stamp == 4 * SECOND


def test_omni_robot_moves_laterally_until_command_timeout():
    sim = create_room_simulator(drive="omni", command_timeout=0.5)
    sim.command(0, 1, 0)
    collect_events(sim, 2)
    assert sim.truth == pytest.approx((2, 3.5, 0))


def test_command_suspends_route_until_resume():
    sim = create_room_simulator(route="8, 3", command_timeout=0.1)
    sim.command(0, 0, 0)
    assert collect_poses(sim, 2)[-1] == pytest.approx((2, 3, 0))
    sim.resume()
    assert math.dist(collect_poses(sim, 12)[-1, :2], (8, 3)) < 0.15


@pytest.mark.parametrize("speed", [1, 1e9])
def test_collision_stops_robot_and_odometry_and_allows_reversing(speed):
    sim = create_room_simulator()
    sim.command(speed, 0, 0)
    odometry = collect_events(sim, 10)[-1]
    assert 9.4 < sim.truth.x < 9.9
    assert odometry.pose.x == pytest.approx(sim.truth.x - 2)
    sim.command(-1, 0, 0)
    assert collect_poses(sim, 1)[-1, 0] < 8.9


def test_nan_command_is_rejected():
    with pytest.raises(MessageError, match="finite"):
        create_room_simulator().command(math.nan, 0, 0)


@pytest.mark.parametrize(
    ("changes", "velocity", "expected"),
    [
        ({"odom_scale": 1.1}, (1, 0, 0), (2.2, 0, 0)),
        ({"odom_turn_scale": 0.9}, (0, 0, 1), (0, 0, 1.8)),
        ({"odom_turn_bias": 0.1}, (1, 0, 0), (10 * math.sin(0.2), 10 - 10 * math.cos(0.2), 0.2)),
    ],
)
def test_systematic_drift(changes, velocity, expected):
    sim = create_room_simulator(**changes)
    sim.command(*velocity)
    assert collect_events(sim, 2)[-1].pose == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("tick_rate", [10, 100])
def test_odometry_noise_is_independent_of_tick_rate(tick_rate):
    sim = create_room_simulator([], tick_rate=tick_rate, odom_distance_noise=0.02, odom_turn_noise=0.01)
    sim.command(0.5, 0, 0)
    final_poses = []
    for _ in range(300):
        sim.truth = Pose(2, 3, 0)
        sim.reset_odometry()
        final_poses.append(collect_events(sim, 0.5)[-1].pose)
    assert np.std(final_poses, axis=0)[[0, 2]] == pytest.approx([0.01, 0.005], rel=0.15)


def test_each_ray_uses_the_sensor_pose_at_its_time():
    sim = create_room_simulator(lidar_mount="0.2, -0.1, 0.5", lidar_rate=15, lidar_sweep_time=0.06)
    sim.command(0, 0, 1.7)
    scans = collect_events(sim, 4, Scan)
    assert len(scans) == 59
    for scan in scans:
        rays = np.arange(360)
        yaw = 1.7 * (scan.stamp / SECOND + rays * scan.time_increment)
        x = 2 + 0.2 * np.cos(yaw) + 0.1 * np.sin(yaw)
        y = 3 + 0.2 * np.sin(yaw) - 0.1 * np.cos(yaw)
        direction = yaw + 0.5 + scan.angle_min + rays * scan.angle_increment
        assert np.abs(scan.ranges - compute_room_ranges(x, y, direction)).max() < 2e-4


def test_ranges_follow_rep_117_with_configured_noise():
    changes = {"lidar_range_min": 2.5, "lidar_range_max": 5, "lidar_noise": 0.02, "lidar_mount": "0 0 0"}
    scans = collect_events(
        create_room_simulator(start="2, 3, 1.5707963", lidar_rays=3, lidar_fov=math.pi, **changes), 40, Scan
    )
    right, ahead, left = np.array([scan.ranges for scan in scans]).T
    assert (right == np.inf).all()
    assert (left == -np.inf).all()
    assert (ahead.mean(), ahead.std()) == pytest.approx((3, 0.02), abs=0.003)


def test_rays_intersect_discs():
    scene = Scene(Grid(np.zeros((4, 4), np.int8), 1.0), np.random.default_rng(1))
    scene.objects = np.array([[5, 0, 1], [9, 0, 1], [0.1, 0, 0.5]])
    ranges = scene.cast_rays(0, 0, np.array([0, math.asin(0.12), 0.21, math.pi]), 20)
    assert ranges == pytest.approx([4, math.sqrt(25 - 0.36) - 0.8, np.inf, np.inf])


def test_people_stay_in_free_space_and_occlude_rays():
    crowded, empty = (Simulator(BUILDING, SimParams(people=count, lidar_noise=0)) for count in (20, 0))
    before = crowded.people
    blocked = []
    for _ in range(20):
        occluded, unoccluded = (collect_events(sim, 1, Scan)[-1].ranges for sim in (crowded, empty))
        assert (occluded <= unoccluded).all()
        blocked.append((occluded < unoccluded).mean())
        assert (BUILDING.get_clearance(*crowded.people.T[:2]) > 0.1).all()
    assert np.mean(blocked) > 0.15
    assert (np.hypot(*(crowded.people - before).T[:2]) > 0).all()


@pytest.mark.parametrize("seed", [2, 10, 14])
def test_objects_do_not_overlap_robot_on_high_resolution_map(seed):
    fine = Grid(np.pad(np.zeros((400, 400)), 2, constant_values=OCCUPIED), 0.01)
    sim = Simulator(fine, SimParams(seed=seed, objects=30, true_start="2, 2, 0"))
    assert min(np.hypot(*(sim.objects[:, :2] - 2).T) - sim.objects[:, 2]) > sim.radius


def test_robot_detects_and_avoids_objects():
    sim = create_room_simulator(route="tour", objects=12)
    assert len(sim.objects) == 12
    scan = collect_events(sim, 0.2, Scan)[0]
    assert (
        scan.ranges < compute_room_ranges(2.1, 3, scan.angle_min + np.arange(360) * scan.angle_increment) - 0.3
    ).any()
    poses = collect_poses(sim, 40)
    assert all(np.hypot(*(poses[:, :2] - disc[:2]).T).min() >= disc[2] + sim.radius for disc in sim.objects)
    assert np.hypot(*np.diff(poses[:, :2], axis=0).T).sum() > 15


def test_slip_moves_the_wheels_more_than_the_robot():
    sim = create_room_simulator(slip_times=1, slip_duration=2, slip_grip=0.25)
    sim.command(1, 0, 0)
    assert collect_events(sim, 4)[-1].pose.x == pytest.approx(4)
    assert sim.truth.x == pytest.approx(4.5)


def test_odometry_reset_does_not_move_robot():
    sim = create_room_simulator(odom_reset_times="1, 3")
    sim.command(1, 0, 0)
    assert collect_events(sim, 3.5)[-1].pose.x == pytest.approx(0.5)
    assert sim.truth.x == pytest.approx(5.5)


def test_kidnap_leaves_odometry_unchanged_and_drops_scan_in_progress():
    sim = create_room_simulator(kidnap_times=1.04)
    events = collect_events(sim, 2, (Odometry, Scan))
    assert math.dist(sim.truth[:2], (2, 3)) > 5
    assert {event.pose for event in events if isinstance(event, Odometry)} == {Pose()}
    assert [round(event.stamp / 1e8) for event in events if isinstance(event, Scan)] == [*range(1, 10), *range(11, 20)]


@pytest.mark.parametrize("destination", [Pose(0, 3), Pose(0.08, 3), Pose(3.4, 10), Pose(-9, 3), Pose(math.nan, 3)])
def test_kidnap_into_wall_or_outside_map_is_rejected(destination):
    sim = Simulator(BUILDING, SimParams())
    before = sim.truth
    with pytest.raises(MessageError):
        sim.kidnap(destination)
    assert sim.truth == before


def test_tour_continues_after_kidnap_into_corner():
    sim = Simulator(BUILDING, SimParams())
    collect_events(sim, 3)
    sim.kidnap(Pose(19.78, 10.78, 0.8))
    assert math.dist(collect_poses(sim, 15)[-1, :2], (19.78, 10.78)) > 3


def test_tour_covers_the_building_within_its_speed_limits():
    poses = collect_poses(Simulator(BUILDING, SimParams(), sensors=[]), 400)
    distances, _ = KDTree(poses[:, :2]).query(BUILDING.sample_free(1000, np.random.default_rng(0))[:2].T)
    assert np.percentile(distances, 95) < 2
    assert np.hypot(*np.diff(poses[:, :2], axis=0).T).max() <= 0.7 * 0.02 + 1e-9
    assert abs(wrap_angle(np.diff(poses[:, 2]))).max() <= 1.5 * 0.02 + 1e-9


@settings(max_examples=12)
@given(st.integers(0, 10_000), st.sampled_from([0.02, 0.05, 0.1]), st.floats(-3, 3))
def test_tour_progresses_without_collision_in_random_clutter(seed, resolution, yaw):
    size = round(12 / resolution)
    cells = np.where(np.random.default_rng(seed).random((size, size)) < 120 / size**2, OCCUPIED, FREE)
    grid = Grid(cells, resolution, Pose(100, -40, yaw))
    sim = Simulator(grid, SimParams(seed=seed), sensors=[])
    poses = collect_poses(sim, 40)
    row, col = np.nonzero(cells)
    clearances, _ = KDTree(np.column_stack(grid.to_map(col + 0.5, row + 0.5))).query(poses[:, :2])
    assert clearances.min() > sim.radius - resolution
    assert grid.contains_points(*poses.T[:2]).all()
    assert np.hypot(*np.diff(poses[1000:, :2], axis=0).T).sum() > 5


def test_start_is_indoors_when_exterior_is_free():
    grid = Grid(np.pad(ROOM.cells, 150), 0.05, Pose(-7.55, -7.55))
    starts = np.array([Simulator(grid, SimParams(seed=seed)).truth for seed in range(4)])
    assert ROOM.contains_points(starts[:, 0], starts[:, 1]).all()


def test_true_pose_is_interpolated_between_ticks():
    sim = create_room_simulator(lidar_rate=15)
    sim.command(1, 0, 0)
    scan = collect_events(sim, 0.5, Scan)[-2]
    assert sim.get_true_pose(scan.stamp) == pytest.approx((2 + 5 / 15, 3, 0))


def test_waypoints_are_reached_in_order():
    waypoints = [(2, 4), (10, 13), (18, 9.5)]
    poses = collect_poses(Simulator(BUILDING, SimParams(true_start="14, 1, 0", route=waypoints), sensors=[]), 90)
    arrivals = [np.flatnonzero(np.hypot(*(poses[:, :2] - point).T) < 0.2)[0] for point in waypoints]
    assert arrivals == sorted(arrivals)


def test_unreachable_waypoint_is_skipped(caplog):
    cells = ROOM.cells.copy()
    cells[:, 100] = OCCUPIED
    poses = collect_poses(Simulator(Grid(cells, 0.05), SimParams(true_start="1, 3, 0", route="8, 3"), sensors=[]), 15)
    assert 4.5 < poses[-1, 0] < 5
    assert caplog.text.count("cannot get nearer") == 1


def test_infeasible_configuration_is_rejected():
    with pytest.raises(ParameterError, match=r"does not fit at \(12, 3\)"):
        create_room_simulator(route="5, 3; 12, 3")
    with pytest.raises(MapError, match="body_radius"):
        Simulator(Grid(np.pad(np.zeros((3, 3)), 1, constant_values=OCCUPIED), 0.05), SimParams())


def test_seed_reproduces_run_at_any_start_stamp():
    def simulate_ranges(seed, start_stamp):
        scan = collect_events(Simulator(BUILDING, SimParams(seed=seed, people=3), start_stamp), 2, Scan)[-1]
        return scan.stamp - start_stamp, scan.ranges.tolist()

    assert simulate_ranges(4, 0) == simulate_ranges(4, 1_800_000_000 * SECOND + 1) != simulate_ranges(5, 0)


def test_custom_sensor_is_read():
    class ForwardRay:
        def read(self, stamp, history, scene, rng):
            x, y, yaw = history.poses[-1]
            return [Scan(stamp, scene.cast_rays(x, y, np.array([yaw]), 9), 0, 1, 9, sensor="front")]

    assert collect_events(create_room_simulator([ForwardRay()]), 0.02, Scan)[0].ranges == pytest.approx([8])


def test_building_is_enclosed_and_connected():
    assert 200 < BUILDING.free_area < 280
    assert label((BUILDING.cells == FREE) & (BUILDING.field > 8 * 6))[1] == 1
    assert np.isfinite(BUILDING.cast(*BUILDING.sample_free(5000, np.random.default_rng(0)), 30)).all()
