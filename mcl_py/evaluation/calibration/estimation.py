"""Calibrates a drive: rejects failed sensors, searches for gross mount errors, and solves for the parameters."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from mcl_py.evaluation.calibration.drive import Drive, PoseSeries, RangeSeries
from mcl_py.evaluation.calibration.least_squares import CalibrationProblem, RangeResiduals, compute_reading_score
from mcl_py.geometry import Array, Pose, wrap_angle

MAX_SENSOR_STDS = 0.01, 0.01, 0.01, math.radians(1), 0.01  # of SENSOR_PARAMETERS; beyond, a value is undetermined
MAX_ODOMETRY_STDS = 0.01, 0.005, math.radians(0.3)
MIN_CORRECTION_STD_COUNT = 4.0  # a less precise estimate is still better than a given value this far from it

MIN_READING_COUNT = 30  # below which a fraction of the readings is not significant
DETECTION_RANGE_FRACTION = 0.95  # of `range_max`; a working sensor detects some of the walls that are nearer
RELIABLE_RANGE_FRACTION = 0.8  # and nearly all of those within this
MAX_DEAD_RETURN_FRACTION = 0.05
MIN_FAILURE_DURATION_S = 3.0
MIN_DEAD_DURATION_S = 10.0
MIN_STUCK_RANGE_CHANGE_M = 0.3  # in the expected range, while the reading is constant
MAX_STUCK_SPREAD_M = 0.03  # between the 5th and 95th percentiles, of a sensor that sees its own robot
MIN_INLIER_FRACTION = 0.25

SEARCH_READING_COUNT = 400
SEARCH_POSE_STD_M = 0.05
MIN_SEARCH_GAIN = 0.4  # mean log-likelihood per reading by which another mount must beat the given one


class Estimated(NamedTuple):
    """The estimate of one parameter."""

    estimate: float
    std: float
    given: float
    is_determined: bool  # the standard deviation is small enough for the estimate to replace the given value

    @property
    def value(self) -> float:
        """The estimate if the drive determines it, or else the given value."""
        return self.estimate if self.is_determined else self.given

    def convert_unit(self, factor: float) -> "Estimated":
        return self._replace(estimate=factor * self.estimate, std=abs(factor) * self.std, given=factor * self.given)


@dataclass(frozen=True, eq=False)
class SensorCalibration:
    """The parameters of one range sensor. The mount is in the base frame, in meters and radians."""

    name: str
    scale: Estimated  # true distance per reading
    x: Estimated
    y: Estimated
    yaw: Estimated
    latency: Estimated  # a reading's age at its stamp, in seconds
    range_bias: Estimated  # of the median reading, in meters: the joint effect of the scale and the position
    failure: str  # why the readings were not used, or empty
    times: Array  # (N,) seconds from the start, of the readings with a return
    given_residuals: RangeResiduals  # along the estimated path, with the given parameters
    residuals: RangeResiduals  # with the estimated parameters

    @property
    def mount(self) -> Pose:
        return Pose(self.x.value, self.y.value, self.yaw.value)


@dataclass(frozen=True, eq=False)
class DriveCalibration:
    """The parameters of the sensors, and those of the odometry as in `events.Calibration`."""

    sensors: tuple[SensorCalibration, ...]
    distance_scale: Estimated
    turn_scale: Estimated
    turn_per_metre: Estimated


def calibrate_drive(drive: Drive) -> DriveCalibration:
    """Return the parameters that best explain `drive`, with their standard deviations."""
    failures = {sensor.name: _diagnose_failure(drive, sensor) for sensor in drive.sensors}
    sensors = [sensor.select_readings(slice(0)) if failures[sensor.name] else sensor for sensor in drive.sensors]
    # A misplaced sensor can mislead the localizer, and dead reckoning drifts, so each is tried as the initial path.
    paths = filter(None, [drive.localized_path, drive.dead_reckoning_path])
    problems = [_solve_from_path(drive, sensors, path) for path in paths]
    problem = max(problems, key=CalibrationProblem.compute_log_likelihood)
    problems = [problem, _solve_from_path(drive, sensors, problem.get_path())]
    problem = max(problems, key=CalibrationProblem.compute_log_likelihood)

    sensor_covariances, odometry_covariance = problem.compute_covariances()
    calibrations = tuple(
        _summarize_sensor(drive, problem, index, sensor_covariances[index], failures[sensor.name])
        for index, sensor in enumerate(drive.sensors)
    )
    is_trusted = not all(calibration.failure for calibration in calibrations)
    odometry = _create_estimates(problem.odometry_values, odometry_covariance, (1, 1, 0), MAX_ODOMETRY_STDS, is_trusted)
    return DriveCalibration(calibrations, *odometry)


def _solve_from_path(drive: Drive, sensors: Sequence[RangeSeries], path: PoseSeries) -> CalibrationProblem:
    moved_sensors = [replace(sensor, mount=_search_mount(drive, sensor, path)) for sensor in sensors]
    problem = CalibrationProblem(drive, moved_sensors, path)
    problem.solve_problem()
    return problem


def _search_mount(drive: Drive, sensor: RangeSeries, path: PoseSeries) -> Pose:
    """Return the given mount or, if one fits far better, a mistyped form of it or another sensor's mount."""
    returns = sensor.select_readings(np.isfinite(sensor.ranges))
    indices = drive.find_distinct_views(returns.times)
    if len(indices) < MIN_READING_COUNT:
        return sensor.mount
    sample = returns.select_readings(indices[:: math.ceil(len(indices) / SEARCH_READING_COUNT)])
    poses = path.interpolate_poses(sample.times)

    def compute_score(mount: Pose) -> float:
        expected = sample.cast_ranges(drive.grid, poses, mount)
        return float(compute_reading_score(sample.ranges, expected, SEARCH_POSE_STD_M).mean())

    x, y, yaw = sensor.mount
    positions = [position for a, b in product((x, -x), (y, -y)) for position in ((a, b), (b, a))]
    yaws = [-yaw, *(yaw + quarter_turns * math.pi / 2 for quarter_turns in range(4))]
    candidates = [Pose(*position, angle) for position, angle in product(positions, yaws)]
    best = max([*candidates, *(other.mount for other in drive.sensors)], key=compute_score)
    return best if compute_score(best) > compute_score(sensor.mount) + MIN_SEARCH_GAIN else sensor.mount


def _diagnose_failure(drive: Drive, sensor: RangeSeries) -> str:
    """Return a description of the failure and its remedy if `sensor` is dead or stuck, or else an empty string."""
    times = sensor.times
    ranges = sensor.ranges
    expected = sensor.cast_ranges(drive.grid, drive.localized_path.interpolate_poses(times)).clip(0, sensor.range_max)
    is_visible = expected < DETECTION_RANGE_FRACTION * sensor.range_max
    has_return = np.isfinite(ranges)
    remedy = "check its port, its cable and its lens"
    if is_visible.sum() >= MIN_READING_COUNT and has_return[is_visible].mean() < MAX_DEAD_RETURN_FRACTION:
        return f"is dead: it detects nothing while a wall is in its range; {remedy}"
    last_return_time = times[has_return].max(initial=0.0)
    missed_fraction = np.mean((expected < RELIABLE_RANGE_FRACTION * sensor.range_max) & (times > last_return_time))
    if missed_fraction * np.ptp(times) > MIN_DEAD_DURATION_S:
        return f"is dead from {last_return_time:.1f} s on: it detects nothing while a wall is in its range; {remedy}"

    remedy = "check its cable, that nothing on the robot blocks it, and that the program reads it in every cycle"
    boundaries = np.flatnonzero(np.r_[True, ranges[1:] != ranges[:-1], True])
    for start, stop in pairwise(boundaries.tolist()):
        is_long = has_return[start] and times[stop - 1] - times[start] > MIN_FAILURE_DURATION_S
        if is_long and _compute_spread(expected[start:stop]) > MIN_STUCK_RANGE_CHANGE_M:
            interval = f"from {times[start]:.1f} to {times[stop - 1]:.1f} s"
            return f"is stuck at {1000 * ranges[start]:.0f} mm {interval}, while the robot moves; {remedy}"
    is_constant = has_return.sum() >= MIN_READING_COUNT and _compute_spread(ranges[has_return]) < MAX_STUCK_SPREAD_M
    if is_constant and _compute_spread(expected[has_return]) > MIN_STUCK_RANGE_CHANGE_M:
        return f"is stuck at about {1000 * np.median(ranges[has_return]):.0f} mm, while the robot moves; {remedy}"
    return ""


def _compute_spread(values: Array) -> float:
    return float(np.ptp(np.percentile(values, [5, 95])))


def _summarize_sensor(
    drive: Drive, problem: CalibrationProblem, index: int, covariance: Array, failure: str
) -> SensorCalibration:
    given = drive.sensors[index]
    given = given.select_readings(np.isfinite(given.ranges))
    given_expected = given.cast_ranges(drive.grid, problem.get_path().interpolate_poses(given.times))
    given_residuals = RangeResiduals(given.ranges, given_expected, np.zeros(len(given.times)))
    residuals = given_residuals if failure else problem.compute_residuals(index)
    views = drive.find_distinct_views(given.times)
    views = views[residuals.expected[views] < RELIABLE_RANGE_FRACTION * given.range_max]
    if not failure and len(views) >= MIN_READING_COUNT:
        inlier_fraction = residuals.inlier_probabilities[views].mean()
        if inlier_fraction < MIN_INLIER_FRACTION:
            failure = (
                f"fits the map in only {inlier_fraction:.0%} of its readings; check its mount, its unit, the map and"
                " the start pose, and that nothing blocks it"
            )
    values = problem.sensor_values[index].copy()
    values[3] = given.mount.yaw + wrap_angle(values[3] - given.mount.yaw)
    scale, x, y, yaw, latency = _create_estimates(
        values, covariance, (1, *given.mount, 0), MAX_SENSOR_STDS, not failure
    )
    inlier_ranges = residuals.measured[residuals.inlier_probabilities > 0.5]
    median_range = float(np.median(inlier_ranges)) if len(inlier_ranges) else 0.0
    gradient = np.array([-median_range, -math.cos(yaw.estimate), -math.sin(yaw.estimate), 0, 0])
    bias = float(gradient @ (values - (1, *given.mount, 0)))
    range_bias = Estimated(bias, math.sqrt(gradient @ covariance @ gradient), 0.0, not failure)
    return SensorCalibration(
        given.name, scale, x, y, yaw, latency, range_bias, failure, given.times, given_residuals, residuals
    )


def _create_estimates(
    values: Array, covariance: Array, given_values: Iterable[float], max_stds: Iterable[float], is_trusted: bool
) -> list[Estimated]:
    stds = np.sqrt(covariance.diagonal())
    rows = zip(values.tolist(), stds.tolist(), map(float, given_values), max_stds, strict=True)
    return [
        Estimated(value, std, given, is_trusted and std <= max(max_std, abs(value - given) / MIN_CORRECTION_STD_COUNT))
        for value, std, given, max_std in rows
    ]
