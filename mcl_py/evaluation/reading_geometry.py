"""Projects readings into the map frame, for drawing."""

import numpy as np

from mcl_py.events import Landmarks, PoseFix, Range, Reading, Scan
from mcl_py.geometry import Array, Pose

ARC_FRACTIONS = np.linspace(-0.5, 0.5, 7)  # of a range sensor's field of view
CIRCLE_ANGLES_RAD = np.linspace(-np.pi, np.pi, 90)
BEARING_ONLY_LENGTH_M = 1000.0  # extends the line of an observation without a range beyond the picture


def project_reading(reading: Reading, map_from_base: Pose) -> tuple[Array, list[Array]]:
    """Return the reading's (2, N) end points, and its (2, M) polylines, in the map frame."""
    if isinstance(reading, Scan):
        return _project_scan(reading, map_from_base), []
    if isinstance(reading, PoseFix):
        return np.array([[reading.fix.pose.x], [reading.fix.pose.y]]), []
    map_from_sensor = map_from_base @ reading.mount
    if isinstance(reading, Range):
        if not reading.range_min <= reading.range < reading.range_max:
            return np.empty((2, 0)), []
        arc = _transform_polar(map_from_sensor, reading.range, ARC_FRACTIONS * reading.field_of_view)
        return arc, [np.column_stack([map_from_sensor[:2], arc, map_from_sensor[:2]])]
    return _project_observations(reading, map_from_sensor)


def _project_observations(landmarks: Landmarks, map_from_sensor: Pose) -> tuple[Array, list[Array]]:
    """Return a line to each observed landmark, or a circle of points for one that has no bearing."""
    has_bearing = np.isfinite(landmarks.bearings)
    ranges = np.nan_to_num(landmarks.ranges[has_bearing], nan=BEARING_ONLY_LENGTH_M)
    ends = _transform_polar(map_from_sensor, ranges, landmarks.bearings[has_bearing])
    radii = landmarks.ranges[~has_bearing & np.isfinite(landmarks.ranges)]
    circles = [_transform_polar(map_from_sensor, radius, CIRCLE_ANGLES_RAD) for radius in radii]
    return np.hstack([ends, *circles]), [np.column_stack([map_from_sensor[:2], end]) for end in ends.T]


def _project_scan(scan: Scan, map_from_base: Pose) -> Array:
    """Return the (2, N) valid end points, assuming a constant velocity during the sweep."""
    ranges = np.asarray(scan.ranges)
    indices = np.flatnonzero((ranges > max(scan.range_min, 0)) & (ranges < scan.range_max))
    fractions = indices / max(len(ranges) - 1, 1)
    x, y = _transform_polar(scan.mount, ranges[indices], scan.angle_min + scan.angle_increment * indices)
    points = (x + 1j * y) * np.exp(1j * fractions * scan.sweep.yaw) + fractions * complex(scan.sweep.x, scan.sweep.y)
    return np.array(map_from_base.transform_points(points.real, points.imag))


def _transform_polar(parent_from_sensor: Pose, ranges: Array | float, bearings: Array) -> Array:
    """Return (2, N) Cartesian points in the parent frame."""
    return np.array(parent_from_sensor.transform_points(ranges * np.cos(bearings), ranges * np.sin(bearings)))
