"""Closed-form position from range sensors and a trusted heading, in a rectangular arena."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mcl_py.errors import MapError, ParameterError
from mcl_py.events import Range
from mcl_py.geometry import Pose, wrap_angle
from mcl_py.maps.grid import FREE, Grid
from mcl_py.maps.world import World

MAX_INCIDENCE_ANGLE_RAD = math.radians(20)
MAX_SHIFT_M = 0.3
# A measurement's tolerance is BASE_TOLERANCE_M + RELATIVE_TOLERANCE * range.
BASE_TOLERANCE_M = 0.03
RELATIVE_TOLERANCE = 0.05
# The free area of a rectangular map, as a fraction of its bounding box. The upper bound allows for rounding.
MIN_FILL_RATIO = 0.85
MAX_FILL_RATIO = 1.001


class Walls(NamedTuple):
    """The inner faces of an axis-aligned rectangle, in meters in the map frame."""

    x_min: float
    y_min: float
    x_max: float
    y_max: float

    @classmethod
    def of(cls, grid: Grid) -> "Walls":
        """Return the bounding box of the map's free area: exact for a `World`, and to within one cell for a grid."""
        if grid.free_area:
            rows, columns = (np.flatnonzero((grid.cells == FREE).any(axis))[[0, -1]] + [0, 1] for axis in (1, 0))
            corners = np.column_stack(grid.to_map(*(indices.ravel() for indices in np.meshgrid(columns, rows))))
            if isinstance(grid, World) and len(grid.segments):
                corners = grid.segments.reshape(-1, 2)
            min_corner = corners.min(axis=0)
            max_corner = corners.max(axis=0)
            fill_ratio = grid.free_area / max(np.prod(max_corner - min_corner), 1e-9)
            if MIN_FILL_RATIO <= fill_ratio <= MAX_FILL_RATIO and (grid.cells > FREE).any():
                return cls(*min_corner.tolist(), *max_corner.tolist())
        raise MapError("a wall reset needs a walled rectangle along the map's axes; use the filter on this map")


class AxisMeasurement(NamedTuple):
    """One coordinate of the base in the map frame, as measured by one sensor."""

    axis: str  # "x" or "y"
    value: float  # meters
    tolerance: float  # the largest expected error of `value`, in meters


@dataclass(frozen=True)
class WallReset:
    """The result of `wall_reset`."""

    pose: Pose  # the input pose, with each measured coordinate replaced
    used: dict[str, AxisMeasurement]  # by sensor name
    dropped: dict[str, str]  # the reason for the rejection, by sensor name

    @property
    def axes(self) -> set[str]:
        """The names of the measured coordinates."""
        return {measurement.axis for measurement in self.used.values()}

    def __str__(self) -> str:
        used = [f"{sensor} gave {axis} = {value:.3f} m" for sensor, (axis, value, _) in self.used.items()]
        dropped = [f"{sensor} was dropped: {reason}" for sensor, reason in self.dropped.items()]
        return "; ".join(used + dropped) or "there was no reading"


def wall_reset(
    walls: Walls,
    pose: Pose,
    readings: Iterable[Range],
    *,
    scales: Mapping[str, float] | None = None,
    confidences: Mapping[str, float] | None = None,
    max_slant: float = MAX_INCIDENCE_ANGLE_RAD,
    max_shift: float = MAX_SHIFT_M,
) -> WallReset:
    """Return `pose` with x and y measured from the wall that each sensor most nearly faces.

    The heading of `pose` is trusted, and its position must be within `max_shift` meters on each axis. That bound
    rejects obstacles; pass infinity if the position is unknown. `scales` are true distance per reported distance.
    Measurements of one axis are averaged, weighted by `confidences`. Only each sensor's last reading is used.
    """
    used: dict[str, AxisMeasurement] = {}
    dropped: dict[str, str] = {}
    latest_readings = {reading.sensor: reading for reading in readings}
    weights = {sensor: (confidences or {}).get(sensor, 1.0) for sensor in latest_readings}
    for sensor, reading in latest_readings.items():
        result = _measure_axis(walls, pose, reading, (scales or {}).get(sensor, 1.0), max_slant, max_shift)
        if isinstance(result, str):
            dropped[sensor] = result
        elif not weights[sensor] > 0:
            dropped[sensor] = "it has no confidence"
        else:
            used[sensor] = result
    for axis in ("x", "y"):
        group = {sensor: measurement for sensor, measurement in used.items() if measurement.axis == axis}
        for sensor in _find_outliers(group, getattr(pose, axis) if math.isfinite(max_shift) else None):
            dropped[sensor] = f"it disagrees with another sensor about {axis}, so one of them is blocked"
            del used[sensor], group[sensor]
        if group:
            values = [measurement.value for measurement in group.values()]
            pose = pose._replace(**{axis: float(np.average(values, weights=[weights[sensor] for sensor in group]))})
    return WallReset(pose, used, dropped)


def blend(odometry: Pose, estimate: Pose, share: float) -> Pose:
    """Return `odometry` (map frame) with x and y moved the fraction `share` of the way to `estimate`."""
    if not 0 <= share <= 1:
        raise ParameterError(f"the blend fraction is invalid: share={share}; expected 0 to 1, such as 0.2")
    return odometry.interpolate_to(estimate, share)._replace(yaw=odometry.yaw)


def _measure_axis(
    walls: Walls, pose: Pose, reading: Range, scale: float, max_incidence_angle: float, max_shift: float
) -> AxisMeasurement | str:
    """Return the coordinate that `reading` measures, or the reason for rejecting it."""
    if math.isnan(reading.range):
        return "it has no reading"
    if reading.range >= reading.range_max:
        return "nothing is in its range"
    if reading.range <= 0 or reading.range < reading.range_min:
        return "its reading is zero or below range_min"
    sensor_pose = pose @ reading.mount
    distance = scale * reading.range
    quadrant = round(sensor_pose.yaw / (math.pi / 2)) % 4  # facing the wall at x_max, y_max, x_min or y_min
    incidence_angle = abs(wrap_angle(sensor_pose.yaw - quadrant * math.pi / 2))
    if incidence_angle > max_incidence_angle:
        return f"its angle of incidence on the wall is {math.degrees(incidence_angle):.0f}°"
    axis = quadrant % 2
    lateral_axis = 1 - axis
    sign = 1 if quadrant < 2 else -1
    # The sensor reports the shortest ray in its cone, which is the one nearest to the wall's normal.
    normal_distance = distance * math.cos(max(incidence_angle - reading.field_of_view / 2, 0.0))
    value = walls[(quadrant + 2) % 4] - sign * normal_distance - (sensor_pose[axis] - pose[axis])
    if not walls[axis] < value < walls[axis + 2]:
        return "it would put the robot outside the walls"
    if abs(value - pose[axis]) > max_shift:
        return f"it would move the robot {abs(value - pose[axis]):.2f} m, so something may be in its way"
    lateral_position = sensor_pose.transform_points(distance, 0.0)[lateral_axis]
    lateral_min = walls[lateral_axis] + BASE_TOLERANCE_M
    lateral_max = walls[lateral_axis + 2] - BASE_TOLERANCE_M
    if math.isfinite(max_shift) and not lateral_min < lateral_position < lateral_max:
        return "it may meet the side wall first"
    return AxisMeasurement("xy"[axis], value, BASE_TOLERANCE_M + RELATIVE_TOLERANCE * distance)


def _find_outliers(measurements: dict[str, AxisMeasurement], expected_value: float | None) -> list[str]:
    """Return the sensors that disagree with the measurement nearest to `expected_value`.

    If `expected_value` is None, any disagreement makes every sensor an outlier.
    """

    def find_conflicts(reference: AxisMeasurement) -> list[str]:
        return [
            sensor
            for sensor, (_, value, tolerance) in measurements.items()
            if abs(value - reference.value) > tolerance + reference.tolerance
        ]

    if expected_value is None or not measurements:
        return list(measurements) if any(map(find_conflicts, measurements.values())) else []
    return find_conflicts(min(measurements.values(), key=lambda measurement: abs(measurement.value - expected_value)))
