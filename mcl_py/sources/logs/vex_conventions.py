"""Detects a VEX log in other units or conventions than LemLib's, by comparing its readings with the map.

Each alternative reinterprets the log. It is reported if the logged poses then explain the readings far better.
"""

import math
from collections.abc import Iterator

import numpy as np

from mcl_py.geometry import Array
from mcl_py.maps.grid import Grid
from mcl_py.sources.logs.vex_robot import INCH, VexRobot, from_lemlib
from mcl_py.sources.logs.vex_table import RANGE_MAX_MM, VexTable

FIELD_HALF_WIDTH_IN = 72
SAMPLE_COUNT = 100  # rows, spread evenly over the motion
MIN_DISTINCT_SAMPLES = 20
# Odometry drifts and is displaced by collisions, so two spans from the start are compared. Each is a number of rows
# with motion, and the fraction of their readings that only the alternative must explain.
SPANS = (1500, 0.2), (300, 0.25)
MIN_STEP = 0.005  # in the log's unit of length; smaller steps are noise
RANGE_TOLERANCE_M = 0.12
MIN_EVIDENCE_RATIO = 5  # to the readings that only the log as written explains

Alternative = tuple[str, Array, Array]  # the diagnosis, poses in LemLib's convention, distances in millimeters


def diagnose_conventions(table: VexTable, robot: VexRobot, grid: Grid) -> str | None:
    """Return the cause and the remedy if another convention clearly fits `grid` better than LemLib's."""
    moving_rows = np.flatnonzero(np.hypot(*np.diff(table.poses[:, :2], axis=0).T) > MIN_STEP)
    if len(moving_rows) < MIN_DISTINCT_SAMPLES:
        return None
    for row_count, min_fraction in SPANS:
        span = moving_rows[:row_count]
        rows = span[:: math.ceil(len(span) / SAMPLE_COUNT)]
        if diagnosis := _find_best_alternative(table, rows, min_fraction, robot, grid):
            return diagnosis
    return None


def _find_best_alternative(
    table: VexTable, rows: Array, min_fraction: float, robot: VexRobot, grid: Grid
) -> str | None:
    poses = table.poses[rows]
    distances = table.distances[rows]
    has_reading = (distances > 0) & (distances <= RANGE_MAX_MM)
    explained = _find_explained_readings(poses, distances, robot, grid) & has_reading
    best_diagnosis = None
    best_gain = min_fraction * max(int(has_reading.sum()), MIN_DISTINCT_SAMPLES)
    if has_reading.sum() - explained.sum() <= best_gain:
        return None
    for diagnosis, other_poses, other_distances in _list_alternatives(poses, distances, robot.sensors[0].name):
        other_explained = _find_explained_readings(other_poses, other_distances, robot, grid) & has_reading
        gain = np.count_nonzero(other_explained & ~explained)
        loss = np.count_nonzero(explained & ~other_explained)
        if gain > MIN_EVIDENCE_RATIO * loss and gain - loss > best_gain:
            best_diagnosis = diagnosis
            best_gain = float(gain - loss)
    return best_diagnosis


def _list_alternatives(poses: Array, distances: Array, sensor_name: str) -> Iterator[Alternative]:
    radians = 180 / math.pi
    for description, remedy, scale, offset in (
        ("in radians", "name the column theta_rad", radians, 0),
        ("anticlockwise from +x", "name the column theta_ccw", -1, 90),
        ("in radians, anticlockwise from +x", "name the column theta_rad_ccw", -radians, 90),
        ("anticlockwise from +y", "negate them", -1, 0),
        ("in radians, anticlockwise from +y", "negate them and name the column theta_rad", -radians, 0),
    ):
        yield f"headings are {description}; {remedy}", poses * (1, 1, scale) + (0, 0, offset), distances
    yield (
        "origin is a corner of the field, not its middle; correct setPose, or give --initial-pose",
        poses - (FIELD_HALF_WIDTH_IN, FIELD_HALF_WIDTH_IN, 0),
        distances,
    )
    for unit_name, unit, size in (("metres", "m", 1), ("centimetres", "cm", 0.01), ("millimetres", "mm", 0.001)):
        diagnosis = f"positions are in {unit_name}; name the columns x_{unit} and y_{unit}"
        yield diagnosis, poses * (size / INCH, size / INCH, 1), distances
    for unit_name, unit, size_mm in (("inches", "in", 1000 * INCH), ("centimetres", "cm", 10)):
        yield f"distances are in {unit_name}; name the columns as {sensor_name}_{unit}", poses, distances * size_mm


def _find_explained_readings(poses: Array, distances: Array, robot: VexRobot, grid: Grid) -> Array:
    """Return an (N, S) mask of the readings that are within RANGE_TOLERANCE_M of the map's range."""
    base_poses = [from_lemlib(*row) for row in poses.tolist()]
    x, y, yaw = np.array([base @ sensor.mount for base in base_poses for sensor in robot.sensors]).T
    expected = grid.cast(x, y, yaw, 2 * RANGE_MAX_MM / 1000).reshape(distances.shape)
    scales = np.array([sensor.scale for sensor in robot.sensors])
    is_explained: Array = abs(expected - scales * distances / 1000) < RANGE_TOLERANCE_M
    return is_explained
