"""The measurement model of a range sensor, which reports the nearest surface in its cone."""

import math
from functools import lru_cache

import numpy as np

from mcl_py.events import Range
from mcl_py.geometry import Array, Pose
from mcl_py.kernels.range_sensor import score_ranges
from mcl_py.maps.grid import Grid
from mcl_py.maps.world import World
from mcl_py.params.range_sensors import RangeSensorParams

RAY_SPACING_RAD = 0.15  # between two rays, a wall is at most 0.3 % nearer than along either ray
NORMAL_STEP_M = 0.03
MAX_CURVATURE_RATIO = 0.3  # of the second difference of the range to the first, on a flat wall
_NORMAL_STENCIL = np.array([[0, 1, 0, -1, 0], [0, 0, 1, 0, -1], [0, 0, 0, 0, 0]])


class RangeSensorModel:
    """A `SensorModel`: a mixture of a mapped surface, an unmapped obstacle, no return and uniform noise."""

    def __init__(self, grid: Grid, params: RangeSensorParams) -> None:
        self._grid = grid
        self._params = params
        # A ray stops at the boundary of an occupied cell, but the surface lies anywhere within that cell.
        self._surface_depth = 0.0 if isinstance(grid, World) else grid.resolution / 2
        base_std = math.hypot(params.range_std, self._surface_depth)
        self.noise = base_std, float(params.range_std_share)  # close up, and per meter of range

    def get_measured_range(self, reading: Range) -> float:
        """Return the range in meters, with the sensor's scale applied: infinity for no return, NaN if invalid."""
        if reading.range >= reading.range_max * (1 - 1e-6):
            return math.inf
        if reading.range >= max(reading.range_min, 1e-6):
            return min(reading.range * self._params.scale_by_sensor.get(reading.sensor, 1.0), reading.range_max)
        return math.nan

    def get_range_limit(self, reading: Range) -> float:
        """Return the true distance in meters beyond which the sensor gives no return."""
        return reading.range_max * min(self._params.scale_by_sensor.get(reading.sensor, 1.0), 1.0)

    def compute_std(self, distance: float) -> float:
        return max(math.hypot(self.noise[0], self._params.range_std_share * distance), 1e-4)

    def compute_expected_ranges(self, poses: Array, reading: Range) -> Array:
        """Return the (N,) ranges expected from (3, N) poses, up to 1.25 times `range_max`."""
        angles = get_cone_angles(reading.field_of_view)
        ranges = self._grid.cast_fan(poses, reading.mount, angles, 1.25 * reading.range_max)
        return ranges + self._surface_depth if self._surface_depth else ranges

    def compute_residual(self, pose: Pose, reading: Range) -> float:
        """Return the measured minus the expected range in meters, both limited to `range_max`."""
        expected = self.compute_expected_ranges(np.array(pose)[:, None], reading).item()
        return float(min(self.get_measured_range(reading), reading.range_max) - min(expected, reading.range_max))

    def compute_wall_normal(self, pose: Pose, reading: Range) -> float | None:
        """Return the map-frame direction of the expected range's gradient, or None near an edge or a corner."""
        poses = np.array(pose)[:, None] + max(NORMAL_STEP_M, 2 * self._surface_depth) * _NORMAL_STENCIL
        center, east, north, west, south = self.compute_expected_ranges(poses, reading).tolist()
        curvature = abs(east + west - 2 * center) + abs(north + south - 2 * center)
        is_flat = curvature < MAX_CURVATURE_RATIO * math.hypot(east - west, north - south)
        return math.atan2(north - south, east - west) if is_flat else None

    def log_likelihood(self, poses: Array, reading: Range) -> Array:
        measured = self.get_measured_range(reading)
        if math.isnan(measured):
            return np.zeros(poses.shape[1])
        std = self.compute_std(min(measured, reading.range_max))
        return score_ranges(self.compute_expected_ranges(poses, reading), measured, std, reading.range_max)


@lru_cache(64)
def get_cone_angles(field_of_view: float) -> Array:
    return np.linspace(-field_of_view / 2, field_of_view / 2, 1 + math.ceil(field_of_view / RAY_SPACING_RAD))
