"""The true world: its walls, and the objects, people, game pieces and cards that are not in the map."""

import math
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from mcl_py.geometry import Array, Pose
from mcl_py.kernels.grid import MAX_DISTANCE_CELLS, STEPS_PER_CELL
from mcl_py.kernels.shapes import cast_at_shapes
from mcl_py.maps.grid import Grid

MAX_PAIR_COUNT = 1_000_000  # point-object distances that are held in memory at once
OBJECT_RADIUS_RANGE_M = 0.1, 0.3
CANDIDATES_PER_OBJECT = 30
CANDIDATES_PER_PERSON = 20
INDOOR_RAY_COUNT = 12
MIN_INDOOR_HIT_RATIO = 0.75  # relative to the point whose rays hit the most walls
CARD_RAY_COUNT = 72
CARD_WALL_RANGE_M = 100.0
PERSON_RADIUS_M = 0.18
AVOIDANCE_DISTANCE_M = 4 * PERSON_RADIUS_M  # people who are nearer to the robot walk away from it
WALKING_SPEED_MPS = 0.9
WALKING_HEADING_STD_RAD = 0.2  # per steering period
STEERING_PERIOD_S = 0.2
CROWD_RADIUS_M = 7.0  # people who are further from the robot respawn near it
MIN_SPAWN_DISTANCE_M = 1.5
MAX_SPAWN_DISTANCE_M = 0.7 * CROWD_RADIUS_M
_NO_SEGMENTS = np.empty((0, 4))
_NO_DISCS = np.empty((0, 3))


class Scene:
    """`objects`, `people` and `pieces` are discs: (N, 3) arrays of x, y and radius in the map frame.

    `cards` is (N, 4): x and y of one edge, then of the other. Only range sensors detect them.
    `grid` blocks the robot, and `visible_grid` blocks rays.
    """

    def __init__(self, grid: Grid, rng: np.random.Generator, visible_grid: Grid | None = None) -> None:
        self.grid = grid
        self.visible_grid = visible_grid or grid
        self.max_clearance = (MAX_DISTANCE_CELLS - 1) * grid.resolution  # the distance field saturates here
        self.objects = np.empty((0, 3))
        self.people = np.empty((0, 3))
        self.pieces = np.empty((0, 3))
        self.cards = np.empty((0, 4))
        self._rng = rng
        self._card_range_max = 0.0
        self._grid_from_map = grid.origin.inverse()
        self._headings = np.empty(0)
        self._velocities = np.empty((0, 2))
        self._time_to_steering = 0.0

    def get_point_clearance(self, x: float, y: float) -> float:
        """Return the metres from one point to the nearest wall or object, accurate to a cell; 0 outside the map."""
        grid_x, grid_y = self._grid_from_map.transform_points(x, y)
        resolution = self.grid.resolution
        height, width = self.grid.cells.shape
        col = grid_x / resolution
        row = grid_y / resolution
        if not (0 <= col < width and 0 <= row < height):
            return 0.0
        clearance: float = self.grid.field.item(int(row), int(col)) * resolution / STEPS_PER_CELL
        for center_x, center_y, radius in self.objects.tolist():
            clearance = min(clearance, math.hypot(x - center_x, y - center_y) - radius)
        return clearance

    def get_clearance(self, x: Array, y: Array) -> Array:
        """Return `get_point_clearance` for many points, but 0 in unknown cells."""
        clearance: Array = self.grid.get_clearance(x, y)
        batch_size = 1 + MAX_PAIR_COUNT // (1 + x.size)
        for first in range(0, len(self.objects), batch_size):
            batch = self.objects[first : first + batch_size]
            distances = cdist(batch[:, :2], np.column_stack([x.ravel(), y.ravel()])) - batch[:, 2:]
            clearance = np.minimum(clearance, distances.min(axis=0).reshape(x.shape))
        return clearance

    def cast_rays(self, x: Any, y: Any, direction: Array, range_max: float) -> Array:
        """Return the metres along each ray to the first wall or disc, or infinity beyond `range_max`."""
        return self._cast_at_walls_and_discs(*_create_origins(x, y, len(direction)), direction, range_max)

    def cast_cone(self, sensor: Pose, offsets: Array, range_max: float) -> float:
        """Return the shortest range at the bearings `offsets` of a range sensor, which detects nearby cards too."""
        rays = *_create_origins(sensor.x, sensor.y, len(offsets)), sensor.yaw + offsets
        ranges = self._cast_at_walls_and_discs(*rays, range_max)
        if len(self.cards):
            ranges = np.minimum(ranges, cast_at_shapes(self.cards, _NO_DISCS, *rays, self._card_range_max))
        return float(min(ranges.tolist()))

    def is_indoors(self, x: Array, y: Array, range_max: float) -> Array:
        """Return a mask of the points that are surrounded by walls. Many maps mark the exterior as free."""
        directions = np.linspace(0, math.tau, INDOOR_RAY_COUNT, endpoint=False)
        hit_counts = np.isfinite(self.grid.cast(x[:, None], y[:, None], directions, range_max)).sum(axis=1)
        return np.asarray(hit_counts >= MIN_INDOOR_HIT_RATIO * hit_counts.max())

    def add_objects(self, count: int, robot: Pose, gap: float) -> None:
        """Add up to `count` objects, each with `gap` metres of free space around it so that none blocks a door."""
        for x, y in self.grid.sample_free(CANDIDATES_PER_OBJECT * count, self._rng)[:2].T.tolist():
            radius = self._rng.uniform(*OBJECT_RADIUS_RANGE_M)
            if (
                len(self.objects) < count
                and math.hypot(x - robot.x, y - robot.y) >= radius + gap
                and self.get_point_clearance(x, y) >= min(radius + gap, self.max_clearance)
            ):
                self.objects = np.vstack([self.objects, [x, y, radius]])

    def add_pieces(self, count: int, radius: float, robot: Pose, robot_radius: float) -> None:
        """Add up to `count` game pieces that touch neither a wall nor the robot."""
        if count:
            x, y, _ = self.grid.sample_free(CANDIDATES_PER_OBJECT * count, self._rng)
            clearance = np.minimum(self.get_clearance(x, y), np.hypot(x - robot.x, y - robot.y) - robot_radius)
            candidates = np.column_stack([x, y, np.full(len(x), radius)])
            self.pieces = candidates[clearance >= min(radius, self.max_clearance)][:count]

    def push_pieces(self, robot: Pose, robot_radius: float) -> None:
        """Move the pieces that overlap the robot out of its way, unless a wall blocks them."""
        robot_x, robot_y, _ = robot
        for index, (x, y, radius) in enumerate(self.pieces.tolist()):
            if 0 < (distance := math.hypot(x - robot_x, y - robot_y)) < robot_radius + radius:
                scale = (robot_radius + radius) / distance
                position = robot_x + scale * (x - robot_x), robot_y + scale * (y - robot_y)
                if self.get_point_clearance(*position) >= min(radius, self.max_clearance):
                    self.pieces[index, :2] = position

    def add_cards(self, width: float, range_max: float) -> None:
        """Add a card at each tag, parallel to the nearest wall. It is detected within `range_max`."""
        if width:
            tags = self.grid.landmarks.positions
            directions = np.linspace(0, math.tau, CARD_RAY_COUNT, endpoint=False)
            to_wall = directions[self.grid.cast(tags[:, :1], tags[:, 1:], directions, CARD_WALL_RANGE_M).argmin(axis=1)]
            half_span = width / 2 * np.column_stack([-np.sin(to_wall), np.cos(to_wall)])
            self.cards = np.hstack([tags - half_span, tags + half_span])
            self._card_range_max = range_max

    def add_people(self, count: int, robot: Pose) -> None:
        x, y, self._headings = self.grid.sample_free(count, self._rng)
        self.people = np.column_stack([x, y, np.full(count, PERSON_RADIUS_M)])
        self._velocities = np.zeros((count, 2))
        self._spawn_people(np.arange(count), robot)

    def move_people(self, dt: float, robot: Pose) -> None:
        """Advance the people by `dt` seconds."""
        if not len(self.people):
            return
        if self._time_to_steering < dt / 2:
            self._time_to_steering = max(STEERING_PERIOD_S, dt)
            self._steer_people(robot)
        self._time_to_steering -= dt
        self.people[:, :2] += self._velocities * min(dt, STEERING_PERIOD_S)

    def _cast_at_walls_and_discs(self, x: Array, y: Array, direction: Array, range_max: float) -> Array:
        ranges = self.visible_grid.cast_flat(x, y, direction, range_max)
        if len(discs := np.concatenate([self.objects, self.people, self.pieces])):
            disc_ranges = cast_at_shapes(_NO_SEGMENTS, discs, x, y, direction, range_max)
            if not disc_ranges[0]:  # a disc that contains the sensor is invisible
                discs = discs[np.hypot(discs[:, 0] - x[0], discs[:, 1] - y[0]) > discs[:, 2]]
                disc_ranges = cast_at_shapes(_NO_SEGMENTS, discs, x, y, direction, range_max)
            ranges = np.minimum(ranges, disc_ranges)
        return ranges

    def _steer_people(self, robot: Pose) -> None:
        """Update the velocities: headings follow a random walk, point away from a near robot, and reset at walls."""
        distant = np.flatnonzero(np.hypot(*(self.people[:, :2] - robot[:2]).T) > CROWD_RADIUS_M)
        if len(distant):
            self._spawn_people(distant, robot)
        x, y, _ = self.people.T
        self._headings += self._rng.normal(0, WALKING_HEADING_STD_RAD, len(x))
        is_near = np.hypot(x - robot.x, y - robot.y) < AVOIDANCE_DISTANCE_M
        self._headings[is_near] = np.arctan2(y - robot.y, x - robot.x)[is_near]
        self._velocities = WALKING_SPEED_MPS * np.column_stack([np.cos(self._headings), np.sin(self._headings)])
        predicted = self.people[:, :2] + self._velocities * STEERING_PERIOD_S
        is_blocked = self.get_clearance(*predicted.T) < min(PERSON_RADIUS_M, self.max_clearance)
        self._velocities[is_blocked] = 0
        self._headings[is_blocked] = self._rng.uniform(-math.pi, math.pi, np.count_nonzero(is_blocked))

    def _spawn_people(self, indices: Array, robot: Pose) -> None:
        """Move these people to free positions a few metres from the robot, as far as such positions are found."""
        shape = CANDIDATES_PER_PERSON * len(indices), 2
        distance, bearing = self._rng.uniform([MIN_SPAWN_DISTANCE_M, 0], [MAX_SPAWN_DISTANCE_M, math.tau], shape).T
        positions = np.column_stack(robot.transform_points(distance * np.cos(bearing), distance * np.sin(bearing)))
        is_free = self.get_clearance(*positions.T) >= min(PERSON_RADIUS_M, self.max_clearance)
        positions = positions[is_free][: len(indices)]
        self.people[indices[: len(positions)], :2] = positions


def _create_origins(x: Any, y: Any, count: int) -> tuple[Array, Array]:
    """Return two (`count`,) arrays, from scalars or arrays."""
    origins = np.empty((2, count))
    origins[0] = x
    origins[1] = y
    return origins[0], origins[1]
