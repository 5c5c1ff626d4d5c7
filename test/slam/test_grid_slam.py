import math
from functools import cache

import numpy as np
import pytest
from support.lidar_robot import ANGLES, ROOM, cast_rays, create_box, draw_map

from mcl_py.errors import ParameterError
from mcl_py.events import Range, Scan
from mcl_py.geometry import Pose
from mcl_py.maps.grid import FREE, OCCUPIED, UNKNOWN, Grid
from mcl_py.params import Params
from mcl_py.params.files import load_params
from mcl_py.slam.factory import slam_estimator
from mcl_py.slam.grid.estimator import GridSlam

START = Pose(3.0, 2.0, 0.0)
ROOM_LAP = [(8, 2), (8, 5.5), (3.3, 5.5), (3, 2)]


class Drive:
    """Feeds `GridSlam` with scans of `walls`, 10 cm apart, and with odometry that has a scale error and a bias."""

    def __init__(self, walls, start=START, range_max=12.0, prior_map=None):
        initial_pose = {"initial_x": start.x, "initial_y": start.y, "initial_yaw": start.yaw}
        self.slam = GridSlam(Params(random_seed=1, set_initial_pose=not prior_map, **initial_pose), prior_map)
        self.walls = walls
        self.pose = start
        self.range_max = range_max
        self.yaw_bias = 0.01  # radians per metre
        self.is_lidar_on = True
        self.true_poses = []
        self.beliefs = []
        self._rng = np.random.default_rng(1)
        self.move_by(Pose())

    def move_by(self, step):
        self.pose @= step
        self.slam.predict(Pose(1.02 * step.x, 0.0, step.yaw + self.yaw_bias * step.x), 0.1)
        if self.is_lidar_on:
            ranges = cast_rays(self.walls, complex(*self.pose[:2]), self.pose.yaw + ANGLES)
            ranges += self._rng.normal(0, 0.01, len(ranges))
            self.slam.correct(Scan(0, ranges, -math.pi, math.tau / 360, self.range_max))
            self.true_poses.append(self.pose)
            self.beliefs.append(self.slam.get_belief())

    def visit_waypoints(self, waypoints):
        for waypoint in waypoints:
            while (offset := self.pose.to(Pose(*waypoint))).length > 0.1:
                bearing = math.atan2(offset.y, offset.x)
                self.move_by(Pose(0.1 * (abs(bearing) < 0.15), 0.0, np.clip(bearing, -0.15, 0.15).item()))
        return self

    @property
    def statuses(self):
        return np.array([belief.status for belief in self.beliefs])

    @property
    def live_errors(self):
        return np.hypot(*(np.array([belief.pose for belief in self.beliefs]) - self.true_poses)[:, :2].T)

    @property
    def path_errors(self):
        return np.hypot(*(self.slam.path() - self.true_poses)[:, :2].T)

    def assert_recovered(self):
        assert self.live_errors[self.statuses == "tracking"].max() < 0.4
        assert self.statuses[-1] == "tracking"
        assert self.live_errors[-1] < 0.05


@cache
def get_room_drive():
    return Drive(ROOM).visit_waypoints(ROOM_LAP * 2)


def get_cell_centers(grid, value):
    return grid.to_map(*(np.argwhere(grid.cells == value)[:, ::-1].T + 0.5))


def assert_map_shows_room(grid):
    world = draw_map(ROOM, [START[:2]])
    assert grid.free_area == pytest.approx(world.free_area, rel=0.08)
    assert world.get_clearance(*get_cell_centers(grid, OCCUPIED)).max() <= 0.1
    assert np.mean(world.get_clearance(*get_cell_centers(grid, FREE)) > 0) > 0.99


def test_path_map_and_calibration_are_accurate():
    drive = get_room_drive()
    assert drive.path_errors.max() < 0.03
    assert set(drive.statuses) == {"tracking"}
    assert drive.beliefs[-1].calibration.distance_scale == pytest.approx(1 / 1.02, abs=0.01)
    assert_map_shows_room(drive.slam.map())


def test_covariance_covers_the_error():
    drive = get_room_drive()
    stds = np.sqrt([belief.covariance[:2, :2].trace() for belief in drive.beliefs])
    assert np.mean(drive.live_errors < 3 * stds) > 0.9
    assert stds.max() < 0.2


def test_reading_the_map_does_not_change_a_replay():
    drive = Drive(ROOM).visit_waypoints(ROOM_LAP)
    drive.slam.map()
    assert np.array_equal(drive.visit_waypoints(ROOM_LAP).slam.path(), get_room_drive().slam.path())


def test_repeated_laps_stop_adding_keyframes():
    drive = Drive(ROOM).visit_waypoints(ROOM_LAP * 4)
    keyframe_count = len(drive.slam.create_snapshot().keyframes)
    drive.visit_waypoints(ROOM_LAP * 2)
    assert len(drive.slam.create_snapshot().keyframes) <= keyframe_count + 2
    assert drive.path_errors.max() < 0.03


def test_loop_over_open_floor_is_closed_and_the_driven_floor_is_free():
    walls = [*create_box(-2, -2, 40, 40), *create_box(0, 1.5, 1, 0.6), *create_box(2.5, -2, 0.7, 1)]
    drive = Drive(walls, Pose(), range_max=4.0).visit_waypoints([(4, 0)])
    drive.yaw_bias = 0.02
    drive.visit_waypoints([(14, 10), (8, 14), (2, 4), (-0.8, 2.5), (-0.8, 0), (4, 0)])
    assert drive.live_errors.max() > 1
    drive.assert_recovered()
    assert drive.path_errors.max() < 0.5 * drive.live_errors.max()
    assert drive.slam.map().get_clearance(*drive.slam.path()[:, :2].T).min() > 0


def test_scan_outage_is_repaired_in_a_known_area():
    drive = Drive(ROOM).visit_waypoints(ROOM_LAP[:1])
    drive.is_lidar_on = False
    drive.yaw_bias = 0.08
    drive.visit_waypoints(ROOM_LAP[1:3])
    drive.is_lidar_on = True
    drive.yaw_bias = 0.01
    drive.visit_waypoints(ROOM_LAP[3:] + ROOM_LAP[:1])
    assert drive.live_errors.max() > 1
    drive.assert_recovered()
    assert_map_shows_room(drive.slam.map())


def test_kidnap_leaves_the_map_unchanged_until_the_robot_is_found():
    drive = Drive(ROOM).visit_waypoints(ROOM_LAP)
    drive.pose = Pose(8.5, 6.0, 3.0)
    drive.visit_waypoints([(7, 6)])
    assert drive.statuses[-1] == "lost"
    assert_map_shows_room(drive.slam.map())
    drive.visit_waypoints(ROOM_LAP[2:])
    drive.assert_recovered()
    assert drive.path_errors.max() < 0.05


def test_kidnap_to_an_unmapped_corridor_of_similar_width_is_never_tracking():
    drive = Drive(create_box(-1, -1, 7, 2), Pose()).visit_waypoints([(2.5, 0)])
    scan_count = len(drive.beliefs)
    drive.walls = create_box(-6, -1.35, 16, 2)
    assert "tracking" not in drive.visit_waypoints([(7, 0)]).statuses[scan_count:]


def test_kidnap_to_a_similar_room_is_never_tracking():
    drive = Drive(create_box(-1, -2, 7, 4), Pose()).visit_waypoints([(2.5, 0)])
    scan_count = len(drive.beliefs)
    drive.walls = create_box(-1.5, -2, 8, 4)
    drive.pose @= Pose(1.0)
    assert "tracking" not in drive.visit_waypoints([(5, 0)]).statuses[scan_count:]


def test_false_alarms_from_ground_returns_are_dismissed():
    drive = Drive(ROOM).visit_waypoints([(5, 2)])
    for half_width in (1.0, 0.5, 1.2):  # a tilting lidar sees the ground at a different range in each scan
        drive.walls = create_box(drive.pose.x - half_width, drive.pose.y - half_width, 2 * half_width, 2 * half_width)
        drive.move_by(Pose(0.1))
    assert drive.statuses[-1] == "lost"
    drive.walls = ROOM
    drive.visit_waypoints([(6, 2)]).assert_recovered()


def test_mapping_continues_through_a_door_that_opens():
    rooms = [*create_box(-1, -2, 11, 4), (5, -2, 5, -0.45), (5, 0.45, 5, 2), *create_box(7, 1, 0.5, 0.5)]
    drive = Drive([*rooms, (5, -0.45, 5, 0.45)], Pose()).visit_waypoints([(4.7, 0)])
    drive.walls = rooms
    drive.visit_waypoints([(8, 0)]).assert_recovered()
    assert drive.slam.map().get_clearance(np.array([5.0, 9.0]), np.array([0.0, -1.0])).min() > 0


def test_prior_map_is_extended_in_its_frame_from_an_unknown_start():
    world = draw_map(ROOM, [START[:2]])
    cells = world.cells.copy()
    cells[:, int(world.to_cells(7.5, 0)[0]) :] = UNKNOWN
    prior_map = Grid(cells.copy(), world.resolution, world.origin)
    drive = Drive(ROOM, range_max=6.0, prior_map=prior_map).visit_waypoints([(8, 2), (11, 3.2), *ROOM_LAP[1:]])
    drive.assert_recovered()
    assert drive.path_errors.max() < 0.05
    assert_map_shows_room(drive.slam.map())
    assert np.array_equal(prior_map.cells, cells)


def test_parked_robot_is_found_on_a_prior_map():
    drive = Drive(ROOM, prior_map=draw_map(ROOM, [START[:2]]))
    for _ in range(30):
        drive.move_by(Pose())
    drive.assert_recovered()
    assert len(drive.slam.create_snapshot().keyframes) <= 2


def test_landmark_method_refuses_a_prior_map():
    with pytest.raises(ParameterError, match="cannot continue a map"):
        slam_estimator(Params(slam_method="ekf"), draw_map(ROOM, [START[:2]]))


def create_corridor_scan():
    angles = 0.001 + np.arange(360) * math.tau / 360
    return Scan(0, 1.013 / abs(np.sin(angles)), 0.001, math.tau / 360, 8.0)


def test_featureless_corridor_follows_odometry_and_becomes_ambiguous():
    slam = GridSlam(Params())
    statuses = []
    for _ in range(100):
        slam.predict(Pose(0.1, 0, 0.002), 0.1)
        slam.correct(create_corridor_scan())
        statuses.append(slam.get_belief().status)
    assert slam.get_belief().pose == pytest.approx((10, 0, 0), abs=0.1)
    assert (statuses[20], statuses[-1]) == ("tracking", "ambiguous")


@pytest.mark.parametrize("reading", [Scan(0, np.full(90, np.nan), 0, 0.01, 8.0), Range(0, 1.0, 2.0)])
def test_pose_follows_odometry_and_is_lost_without_usable_scans(reading):
    slam = GridSlam(Params())
    slam.correct(create_corridor_scan())
    for _ in range(4):
        slam.predict(Pose(0.5), 0.5)
        slam.correct(reading)
    assert (slam.get_belief().status, slam.get_belief().fit) == ("lost", 0)
    assert slam.path()[:, 0] == pytest.approx([0, 0.5, 1, 1.5, 2])


def test_distant_start_sets_the_frame_and_reset_clears_everything():
    slam = GridSlam(Params(set_initial_pose=True, initial_x=5e5, initial_y=6e6))
    slam.correct(create_corridor_scan())
    assert slam.map().get_clearance(5e5, 6e6) == pytest.approx(1.0, abs=0.06)
    slam.reset(None)
    assert slam.path().shape == (0, 3)
    assert (slam.map().cells == UNKNOWN).all()
    assert (slam.get_belief().pose, slam.get_belief().status) == (Pose(), "lost")


def test_parameter_file_of_the_particle_method_still_loads(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_text("/**:\n  ros__parameters:\n    grid_particles: 30\n    grid_range: 9.0\n    grid_memory: 700\n")
    assert load_params(path, Params()) == Params(grid_range=9.0)
