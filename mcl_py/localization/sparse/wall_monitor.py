"""Whether the walls have measured both axes since the readings last disagreed with the map."""

import math

from mcl_py.events import Range
from mcl_py.geometry import Pose
from mcl_py.models.range_sensor import RangeSensorModel

MIN_RESIDUAL_M = 0.15  # of an outlier; a kidnap that explains a smaller residual is negligible
MIN_OUTLIER_COUNT = 3  # consecutive, over all sensors
MIN_WALL_ANGLE_RAD = 0.5  # between two walls that together measure both axes


class WallMonitor:
    """For one or two range sensors: their occlusion may have been a kidnap, and a step along a wall is unobservable."""

    def __init__(self) -> None:
        self.needs_second_wall = False
        self._first_normal: float | None = None
        self._outlier_count = 0

    def record_reading(self, pose: Pose, reading: Range, model: RangeSensorModel, is_inlier: bool) -> None:
        """Update `needs_second_wall`. `is_inlier` may be due to any component, and not to the estimate `pose`."""
        residual = model.compute_residual(pose, reading)
        if abs(residual) > MIN_RESIDUAL_M:
            self._outlier_count += 1
            if self._outlier_count >= MIN_OUTLIER_COUNT:
                self.needs_second_wall = True
                self._first_normal = None
        elif not math.isnan(residual):
            self._outlier_count = 0
            if self.needs_second_wall and is_inlier and reading.range < reading.range_max:
                self._record_wall(model.compute_wall_normal(pose, reading))

    def record_position_inlier(self) -> None:
        """Clear `needs_second_wall` after an inlier from a sensor other than a range sensor, such as a landmark."""
        self.needs_second_wall = False

    def _record_wall(self, normal: float | None) -> None:
        if self._first_normal is None:
            self._first_normal = normal
        elif normal is not None and abs(math.sin(normal - self._first_normal)) > math.sin(MIN_WALL_ANGLE_RAD):
            self.needs_second_wall = False
