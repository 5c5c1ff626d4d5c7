"""A lidar robot among wall segments. Its geometry is implemented independently of the filter and the simulator."""

import math
from itertools import pairwise

import numpy as np
from scipy import ndimage

from mcl_py.evaluation.metrics import CHI2_95
from mcl_py.events import Odometry, Scan
from mcl_py.geometry import Pose
from mcl_py.localization.mcl import Mcl
from mcl_py.maps.grid import FREE, OCCUPIED, UNKNOWN, Grid
from mcl_py.params import Params
from mcl_py.runtime.pipeline import Pipeline

RESOLUTION = 0.05
RANGE_STD_M = 0.01
ANGLES = np.linspace(-math.pi, math.pi, 360, endpoint=False)


def create_polygon(*corners):
    return [(*a, *b) for a, b in pairwise([*corners, corners[0]])]


def create_box(x, y, width, height):
    return create_polygon((x, y), (x + width, y), (x + width, y + height), (x, y + height))


def translate_walls(walls, dx, dy=0):
    return [(ax + dx, ay + dy, bx + dx, by + dy) for ax, ay, bx, by in walls]


HALL = create_polygon((0, 0), (12, 0), (12, 5), (9, 8), (4, 8), (4, 6.5), (0, 6.5))
FURNITURE = [
    create_box(1, 0.6, 1.2, 0.6),
    create_box(5, 3.2, 0.8, 0.8),
    create_box(9.6, 0.8, 0.6, 1.6),
    create_box(1.4, 5.2, 0.6, 0.6),
    create_box(6.2, 6.8, 1.4, 0.5),
    create_box(10.2, 4.0, 0.5, 0.5),
]
ROOM = HALL + [wall for piece in FURNITURE for wall in piece]
SMALL_ROOM = create_polygon((0, 0), (5, 0), (5, 3), (3.5, 4), (0, 4)) + create_box(1, 2.6, 0.6, 0.6)
IDENTICAL_ROOMS = SMALL_ROOM + translate_walls(SMALL_ROOM, 7.013)  # the offset is not a multiple of RESOLUTION


def draw_map(walls, free_points):
    """Return a grid with walls one cell thick. Cells that are not connected to one of `free_points` are unknown."""
    walls = np.array(walls, float)
    origin = walls.reshape(-1, 2).min(axis=0) - 10.5 * RESOLUTION
    width, height = ((walls.reshape(-1, 2).max(axis=0) - origin) / RESOLUTION + 11).astype(int)
    cells = np.full((height, width), FREE, np.int8)
    for wall in walls:
        points = np.linspace(wall[:2], wall[2:], int(math.dist(wall[:2], wall[2:]) * 200) + 2)
        col, row = ((points - origin) / RESOLUTION).astype(int).T
        cells[row, col] = OCCUPIED
    labels, _ = ndimage.label(cells == FREE)
    col, row = ((np.array(free_points, float) - origin) / RESOLUTION).astype(int).T
    cells[(cells == FREE) & ~np.isin(labels, labels[row, col])] = UNKNOWN
    return Grid(cells, RESOLUTION, Pose(*origin.tolist(), 0.0))


IDENTICAL_ROOMS_MAP = draw_map(IDENTICAL_ROOMS, [(2, 1), (9, 1)])


def cast_rays(walls, position, directions):
    """Return the range from `position` (x + iy) to the nearest wall in each direction, or inf if there is none."""
    ax, ay, bx, by = np.array(walls, float).T[:, :, None]
    wall_start = (ax + 1j * ay) - position
    wall_vector = (bx - ax) + 1j * (by - ay)
    ray = np.exp(1j * directions)
    with np.errstate(divide="ignore", invalid="ignore"):
        determinant = (np.conj(ray) * wall_vector).imag
        distance = (np.conj(wall_start) * wall_vector).imag / determinant
        wall_fraction = (np.conj(wall_start) * ray).imag / determinant
    return np.where((distance > 0) & (wall_fraction >= 0) & (wall_fraction <= 1), distance, np.inf).min(axis=0)


class LidarRobot:
    """Feeds odometry and scans at 10 Hz to an `Mcl`. Changing `walls` changes the scans, but not the map."""

    def __init__(self, walls, truth, initial_pose=None, grid=None, seed=1, **params):
        self.walls = list(walls)
        self.grid = grid or draw_map(walls, [truth[:2]])
        self.position = complex(*truth[:2])
        self.yaw = truth[2]
        self.odometry = (0j, 0.0)
        self.stamp = 10**9
        self.rng = np.random.default_rng(seed)
        self.range_max = 12.0
        self.distance_scale = 1.02
        self.turn_scale = 0.98
        self.turn_bias = 0.01  # rad/m
        self.odometry_noise = 0.01  # standard deviation per square root of the motion; it accumulates
        self.jitter_std = 0  # of each reported pose; it does not accumulate
        self.corrupt_ranges = lambda ranges: ranges
        if initial_pose:
            x, y, yaw = initial_pose
            params |= {"set_initial_pose": True, "initial_x": x, "initial_y": y, "initial_yaw": yaw}
        self.filter = Mcl(self.grid, Params(random_seed=seed, **params))
        self.pipeline = Pipeline(self.filter, self.filter.params)

    def teleport_to(self, x, y, yaw):
        self.position = complex(x, y)
        self.yaw = yaw

    def drive_for(self, seconds, speed=0.0, turn_rate=0.0, traction=1.0):
        """Return a record array with one row per scan. `traction` is the true motion per motion of the wheels."""
        rows = []
        for _ in range(round(10 * seconds)):
            self._advance_pose(speed / 10, turn_rate / 10, traction)
            ranges = cast_rays(self.walls, self.position, self.yaw + ANGLES)
            ranges += self.rng.normal(0, RANGE_STD_M, len(ANGLES))
            ranges = self.corrupt_ranges(np.where(ranges < self.range_max, ranges, np.inf))
            (estimate,) = self.pipeline.push(Scan(self.stamp, ranges, -math.pi, math.tau / 360, self.range_max))
            rows.append(self._create_row(estimate))
        self.last_estimate = estimate
        return np.rec.fromrecords(rows, names="dx,dy,error,yaw_error,status,fit,position_std,is_consistent")

    def _advance_pose(self, distance, turn, traction):
        """Move the true pose, and push the odometry of that motion."""
        self.position += traction * distance * np.exp(1j * (self.yaw + traction * turn / 2))
        self.yaw += traction * turn
        distance_noise, turn_noise = self.rng.normal(0, self.odometry_noise, 2) * math.sqrt(abs(distance) + abs(turn))
        measured_distance = self.distance_scale * distance + distance_noise
        measured_turn = self.turn_scale * turn + self.turn_bias * distance + turn_noise
        position, yaw = self.odometry
        position += measured_distance * np.exp(1j * (yaw + measured_turn / 2))
        yaw += measured_turn
        self.odometry = position, yaw
        self.stamp += 10**8
        reported_pose = np.array([position.real, position.imag, yaw]) + self.rng.normal(0, self.jitter_std, 3)
        self.pipeline.push(Odometry(self.stamp, Pose(*reported_pose.tolist())))

    def _create_row(self, estimate):
        offset = np.array([estimate.pose.x - self.position.real, estimate.pose.y - self.position.imag])
        yaw_error = abs(np.angle(np.exp(1j * (estimate.pose.yaw - self.yaw))))
        covariance = estimate.covariance[:2, :2]
        position_std = math.sqrt(covariance.trace())
        is_consistent = offset @ np.linalg.solve(covariance, offset) < CHI2_95
        return *offset, np.hypot(*offset), yaw_error, estimate.status, estimate.fit, position_std, is_consistent
