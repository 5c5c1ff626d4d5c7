"""A bounded region of poses, which restricts global localization."""

import math
from typing import NamedTuple

import numpy as np

from mcl_py.geometry import Array, Pose, wrap_angle
from mcl_py.maps.grid import Grid

YAW_TOLERANCE_GROWTH = 0.05  # radians per metre driven and per radian turned
OVERSAMPLING_FACTOR = 4  # candidate positions per requested pose, for rejection sampling


class Region(NamedTuple):
    """The poses within `radius` metres of `center`, and within `tolerance` radians of its heading."""

    center: Pose
    radius: float
    tolerance: float

    def contains_positions(self, x: Array, y: Array) -> Array:
        return np.asarray(np.hypot(x - self.center.x, y - self.center.y) <= self.radius)

    def contains_headings(self, yaw: Array) -> Array:
        return np.asarray(abs(wrap_angle(yaw - self.center.yaw)) <= self.tolerance)

    def contains_poses(self, poses: Array) -> Array:
        """Return a mask of the (3, N) poses that lie in the region."""
        return np.asarray(self.contains_positions(poses[0], poses[1]) & self.contains_headings(poses[2]))

    def expand_by(self, step: Pose) -> "Region":
        """Return the region that contains the robot after the odometry `step`, in the base frame."""
        if self is UNBOUNDED_REGION:
            return self
        center = self.center._replace(yaw=self.center.yaw + step.yaw)
        tolerance = self.tolerance + YAW_TOLERANCE_GROWTH * (step.length + abs(step.yaw))
        return Region(center, self.radius + step.length, tolerance)

    def sample_poses(self, grid: Grid, count: int, rng: np.random.Generator) -> Array:
        """Return (3, count) poses, uniform over the region's free cells, or over the map's if the region has none."""
        poses = grid.sample_free(count, rng)
        candidate_count = OVERSAMPLING_FACTOR * count
        if self.radius**2 < grid.free_area:
            x, y = np.array(self.center[:2])[:, None] + rng.uniform(-self.radius, self.radius, (2, candidate_count))
        elif self.radius < math.inf:
            x, y, _ = grid.sample_free(candidate_count, rng)
        else:
            x, y = np.empty((2, 0))
        inside = np.flatnonzero(self.contains_positions(x, y) & (grid.get_clearance(x, y) > 0))
        if len(inside):
            poses[:2] = x[np.resize(inside, count)], y[np.resize(inside, count)]
        if self.tolerance < math.pi:
            poses[2] = wrap_angle(self.center.yaw + poses[2] * (self.tolerance / math.pi))
        return poses


UNBOUNDED_REGION = Region(Pose(), math.inf, math.inf)
