"""The odometry and the range readings of a drive as arrays, for batch estimation."""

from dataclasses import dataclass, replace

import numpy as np

from mcl_py.events import SECOND, Estimate, Event, InitialPose, Odometry, Range
from mcl_py.geometry import Array, Gaussian, Pose
from mcl_py.maps.grid import Grid
from mcl_py.models.range_sensor import RangeSensorModel, get_cone_angles
from mcl_py.params import Params

MAX_DURATION_S = 600.0  # later events are ignored
MIN_DURATION_S = 0.5
VIEW_SPACING = 0.05  # meters and radians
CAST_RANGE_FACTOR = 2.0  # times `range_max`


@dataclass(frozen=True, eq=False)
class PoseSeries:
    """Poses at ascending times, in seconds from the first odometry."""

    times: Array  # (N,)
    poses: Array  # (3, N), with the yaw unwrapped

    @classmethod
    def from_rows(cls, rows: list[tuple[float, float, float, float]]) -> "PoseSeries":
        """Return the series of (time, x, y, yaw) rows."""
        times, x, y, yaw = np.array(rows).T
        return cls(times, np.array([x, y, np.unwrap(yaw)]))

    def interpolate_poses(self, times: Array) -> Array:
        """Return the (3, M) poses at `times`. The first and the last pose extend beyond the ends."""
        return np.array([np.interp(times, self.times, values) for values in self.poses])


@dataclass(frozen=True, eq=False)
class RangeSeries:
    """The readings of one range sensor."""

    name: str
    mount: Pose
    field_of_view: float
    range_max: float
    times: Array  # (N,) seconds from the first odometry
    ranges: Array  # (N,) meters; infinity for no return, NaN if invalid

    def select_readings(self, selection: Array | slice) -> "RangeSeries":
        return replace(self, times=self.times[selection], ranges=self.ranges[selection])

    def cast_ranges(self, grid: Grid, poses: Array, mount: Pose | None = None) -> Array:
        """Return the (M,) finite ranges that `grid` predicts for (3, M) base poses, by default at the given mount."""
        max_range = CAST_RANGE_FACTOR * self.range_max
        ranges = grid.cast_fan(poses, mount or self.mount, get_cone_angles(self.field_of_view), max_range)
        return np.minimum(ranges, max_range)


@dataclass(frozen=True, eq=False)
class Drive:
    """The input of a calibration."""

    grid: Grid
    odometry: PoseSeries  # in the odometry frame
    sensors: tuple[RangeSeries, ...]
    localized_path: PoseSeries  # the localizer's estimates, in the map frame
    dead_reckoning_path: PoseSeries | None  # the odometry in the map frame, if the start is known

    def find_distinct_views(self, times: Array) -> Array:
        """Return the indices of ascending `times` that are VIEW_SPACING apart, so that a parked robot counts once."""
        steps = np.linalg.norm(np.diff(self.odometry.poses), axis=0)
        travel = np.interp(times, self.odometry.times, np.r_[0, steps.cumsum()])
        return np.flatnonzero(np.diff(travel // VIEW_SPACING, prepend=-1))


class DriveRecorder:
    """Collects the first MAX_DURATION_S of a stream of events, and the localizer's estimates for them."""

    def __init__(self, grid: Grid, params: Params) -> None:
        self.is_full = False  # an event beyond MAX_DURATION_S has arrived
        self._grid = grid
        self._sensor_model = RangeSensorModel(grid, params)
        self._start: Gaussian | None = params.start
        self._first_stamp: int | None = None
        self._odometry_rows: list[tuple[float, float, float, float]] = []
        self._estimate_rows: list[tuple[float, float, float, float]] = []
        self._readings: dict[str, list[tuple[float, Range]]] = {}

    def add_event(self, event: Event) -> None:
        if isinstance(event, Odometry):
            self._first_stamp = event.stamp if self._first_stamp is None else self._first_stamp
            self._append_pose(self._odometry_rows, event.stamp, event.pose)
        elif isinstance(event, InitialPose) and len(self._odometry_rows) <= 1:
            self._start = event.start
        elif isinstance(event, Range) and (time := self._convert_stamp(event.stamp)) is not None:
            self._readings.setdefault(event.sensor, []).append((time, event))

    def add_estimate(self, estimate: Estimate) -> None:
        self._append_pose(self._estimate_rows, estimate.stamp, estimate.pose)

    def create_drive(self) -> Drive | None:
        """Return the drive, or None if it has no range reading or is shorter than MIN_DURATION_S."""
        if not (self._readings and self._estimate_rows and self._odometry_rows[-1][0] >= MIN_DURATION_S):
            return None
        odometry = PoseSeries.from_rows(self._odometry_rows)
        dead_reckoning_path = None
        if self._start:
            map_from_odom = self._start.pose @ Pose(*odometry.poses[:, 0]).inverse()
            x, y = map_from_odom.transform_points(*odometry.poses[:2])
            dead_reckoning_path = PoseSeries(odometry.times, np.array([x, y, odometry.poses[2] + map_from_odom.yaw]))
        all_series = map(self._create_series, self._readings.values())
        sensors = tuple(series for series in all_series if series)
        return Drive(self._grid, odometry, sensors, PoseSeries.from_rows(self._estimate_rows), dead_reckoning_path)

    def _create_series(self, readings: list[tuple[float, Range]]) -> RangeSeries | None:
        """Return the series of one sensor, or None if its mount moves, as on a servo."""
        _, first = readings[0]
        if any(reading.mount != first.mount for _, reading in readings):
            return None
        times, ranges = np.array([(time, self._sensor_model.get_measured_range(each)) for time, each in readings]).T
        return RangeSeries(first.sensor, first.mount, first.field_of_view, first.range_max, times, ranges)

    def _append_pose(self, rows: list[tuple[float, float, float, float]], stamp: int, pose: Pose) -> None:
        time = self._convert_stamp(stamp)
        if time is not None and (not rows or time > rows[-1][0]):
            rows.append((time, *pose))

    def _convert_stamp(self, stamp: int) -> float | None:
        """Return the seconds since the first odometry, or None outside the recorded interval."""
        if self._first_stamp is None:
            return None
        time = (stamp - self._first_stamp) / SECOND
        self.is_full |= time > MAX_DURATION_S
        return time if 0 <= time <= MAX_DURATION_S else None
