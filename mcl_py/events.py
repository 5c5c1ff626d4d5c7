"""The pipeline's input events and output estimates. Stamps are integer nanoseconds; other units: metres, radians."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from mcl_py.errors import MessageError
from mcl_py.geometry import Array, Gaussian, Pose

SECOND = 1_000_000_000
CLOCK_JUMP_NS = 5 * SECOND  # a stamp this far in the past indicates a clock reset, not an out-of-order message
CLOCK_STEP_NS = SECOND // 5  # so does a stamp this far in the past, if the next one follows on from it
STARTUP_TIMEOUT_NS = 2 * SECOND  # of scans, after which odometry or a mount that has never arrived is assumed absent
MAX_SWEEP_DURATION_S = 1.0  # a time_increment that implies a longer sweep is a driver error
MIN_STALL_SPEED = 0.2  # m/s; odometry that goes from this to exactly zero has stalled
MAX_STALL_DURATION_S = 4.0
MAX_RAYS = 100_000
MAX_SENSORS = 64
MAX_OBSERVATIONS = 1000
MAX_STAMP_S = 9e9  # fits in 64 bits as nanoseconds
MAX_COORDINATE_M = 1e8  # UTM northings reach 1e7
MAX_COVARIANCE = MAX_COORDINATE_M**3
MAX_SCAN_ANGLE_RAD = 100
NO_ID = -1
ORIGIN = Pose()

Status = Literal["tracking", "ambiguous", "lost"]
# The order in time of a scan's rays: as `time_increment` says, all at once (the driver deskews), or the last ray first.
RayOrder = Literal["declared", "simultaneous", "reversed"]
RAY_ORDERS: tuple[RayOrder, ...] = ("declared", "simultaneous", "reversed")
CorrectionState = Literal["insignificant", "corrected", "uncorrected"]


@lru_cache(256)
def round_to_float32(value: float) -> float:
    """Return `value` as a message's float32 field stores it. Cached: a sensor repeats its settings in every message."""
    return float(np.float32(value))


def validate_pose(pose: Pose, description: str) -> None:
    """Raise MessageError, naming `description`, if `pose` is not finite or exceeds MAX_COORDINATE_M."""
    if not abs(pose.x) + abs(pose.y) + abs(pose.yaw) < MAX_COORDINATE_M:
        raise MessageError(
            f"{description} is not finite or exceeds {MAX_COORDINATE_M:g}:"
            f" x={pose.x:g}, y={pose.y:g}, yaw={pose.yaw:g}; check its publisher"
        )


def _validate_gaussian(gaussian: Gaussian, description: str) -> None:
    validate_pose(gaussian.pose, description)
    if not (abs(gaussian.covariance) < MAX_COVARIANCE).all():
        raise MessageError(
            f"the covariance of {description} is not finite or exceeds {MAX_COVARIANCE:g}; send zeros if it is unknown"
        )


@dataclass(frozen=True)
class Odometry:
    """The pose of the robot's base in the odometry frame."""

    stamp: int
    pose: Pose

    def __post_init__(self) -> None:
        validate_pose(self.pose, "the odometry pose")


@dataclass(frozen=True, eq=False)
class Scan:
    """One sweep of a lidar, with the fields of `sensor_msgs/LaserScan`. The stamp is that of the first ray.

    `ranges` are the driver's raw values (REP 117). `mount` is the lidar's pose in the base frame; if it is mounted
    upside down, negate both angles. The pipeline sets `sweep`, the base's motion from the first ray to the last, and
    corrects `mount` by the lidar's calibration. It clears `has_wheels` if the odometry is itself estimated from scans.
    """

    stamp: int
    ranges: Array
    angle_min: float
    angle_increment: float
    range_max: float
    range_min: float = 0.0
    time_increment: float = 0.0
    mount: Pose = ORIGIN
    sensor: str = "laser"
    sweep: Pose = ORIGIN
    has_wheels: bool = True
    base_from_sensor: Array | None = None  # the (4, 4) transform from which `mount` was derived, for reports

    @property
    def sweep_duration(self) -> float:
        """The signed time in seconds from the first ray to the last, or 0 if it exceeds MAX_SWEEP_DURATION_S."""
        duration_s = self.time_increment * (len(self.ranges) - 1)
        return duration_s if abs(duration_s) <= MAX_SWEEP_DURATION_S else 0.0

    def __post_init__(self) -> None:
        validate_pose(self.mount, f"the mount of '{self.sensor}'")
        if not 0 < len(self.ranges) <= MAX_RAYS:
            fault = f"{len(self.ranges)} rays, expected 1 to {MAX_RAYS:,}"
        elif not (abs(self.angle_min) < MAX_SCAN_ANGLE_RAD and 0 < abs(self.angle_increment) < MAX_SCAN_ANGLE_RAD):
            fault = (
                f"angle_min {self.angle_min} and angle_increment {self.angle_increment},"
                " expected radians and a nonzero increment"
            )
        elif not self.range_max > max(self.range_min, 0):
            fault = f"range_min {self.range_min} and range_max {self.range_max}, so that no reading is valid"
        elif not math.isfinite(self.time_increment):
            fault = f"time_increment {self.time_increment}, expected a finite value"
        else:
            return
        raise MessageError(f"a scan from '{self.sensor}' has {fault}; check the lidar's driver")


@dataclass(frozen=True)
class Range:
    """One reading of a range sensor, as in `sensor_msgs/Range`: the distance to the nearest obstacle in a cone."""

    stamp: int
    range: float  # special values follow REP 117
    range_max: float
    range_min: float = 0.0
    field_of_view: float = 0.0
    mount: Pose = ORIGIN
    sensor: str = "ranger"

    def __post_init__(self) -> None:
        validate_pose(self.mount, f"the mount of '{self.sensor}'")
        if not (max(self.range_min, 0) < self.range_max < MAX_COORDINATE_M and 0 <= self.field_of_view <= math.tau):
            raise MessageError(
                f"a range from '{self.sensor}' has limits {self.range_min} to {self.range_max} and field_of_view"
                f" {self.field_of_view}, expected finite increasing limits and 0 to 2 pi; check the sensor's driver"
            )


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Landmark observations from one frame of a sensor at `mount`. An unmeasured range or bearing is NaN."""

    stamp: int
    ids: Array  # (K,) of int64; NO_ID where the correspondence is unknown
    ranges: Array  # (K,)
    bearings: Array  # (K,), counterclockwise from the sensor's x axis
    mount: Pose = ORIGIN
    sensor: str = "landmarks"

    def __post_init__(self) -> None:
        validate_pose(self.mount, f"the mount of '{self.sensor}'")
        if not len(self.ids) == len(self.ranges) == len(self.bearings) <= MAX_OBSERVATIONS:
            raise MessageError(
                f"'{self.sensor}' gave {len(self.ids)} ids, {len(self.ranges)} ranges and {len(self.bearings)}"
                f" bearings; it must give as many ranges and bearings as ids, at most {MAX_OBSERVATIONS:,}"
            )
        if ((self.ranges < 0) | (self.ranges > MAX_COORDINATE_M) | (abs(self.bearings) > MAX_COORDINATE_M)).any():
            raise MessageError(
                f"'{self.sensor}' gave a negative or infinite range, or an infinite bearing; check the detector"
            )


@dataclass(frozen=True, eq=False)
class PoseFix:
    """An external measurement of the base's pose in the map frame. A very large variance marks an unmeasured axis."""

    stamp: int
    fix: Gaussian
    sensor: str = "fix"

    def __post_init__(self) -> None:
        _validate_gaussian(self.fix, f"the pose from '{self.sensor}'")


@dataclass(frozen=True)
class Heading:
    """A gyro's yaw, relative to an arbitrary zero."""

    stamp: int
    yaw: float

    def __post_init__(self) -> None:
        validate_pose(Pose(yaw=self.yaw), "the gyro's heading")


class HeadingStep(NamedTuple):
    """A step in the gyro's yaw that the wheels did not measure: the gyro was reset, or the robot was picked up."""

    previous_stamp: int  # of the last odometry sample before it
    angle: float
    is_applied: bool  # whether the continuous odometry includes it
    is_onto_zero: bool  # which makes a reset likely


@dataclass(frozen=True, eq=False)
class InitialPose:
    """A user-supplied pose of the base in the map frame at `stamp`. A stamp of 0 means the newest odometry stamp."""

    stamp: int
    start: Gaussian

    def __post_init__(self) -> None:
        _validate_gaussian(self.start, "the initial pose")


Reading = Scan | Range | Landmarks | PoseFix
Event = Odometry | Heading | Reading | InitialPose


class Hypothesis(NamedTuple):
    """One mode of the posterior: its pose in the map frame, (3, 3) covariance and probability."""

    pose: Pose
    covariance: Array
    weight: float


class Calibration(NamedTuple):
    """The estimated systematic errors of the odometry."""

    distance_scale: float = 1.0  # true distance per reported distance
    turn_scale: float = 1.0  # true rotation per reported rotation
    turn_per_metre: float = 0.0  # true rotation, in radians, per reported metre of forward motion

    def correct_step(self, step: Pose) -> Pose:
        """Return the odometry `step` with the systematic errors removed."""
        rotation = self.turn_scale * step.yaw + self.turn_per_metre * step.x
        return Pose(self.distance_scale * step.x, self.distance_scale * step.y, rotation)


class LidarCalibration(NamedTuple):
    """The estimated errors of one lidar's configuration. An estimate is applied only once it is significant."""

    sensor: str
    clock_offset: float  # seconds; a scan's stamp minus its time on the odometry's clock
    clock_offset_std: float
    clock_state: CorrectionState
    declared_mount: Pose
    mount: Pose
    mount_std: Pose
    mount_state: CorrectionState
    ray_order: RayOrder
    base_from_sensor: Array | None = None  # as in `Scan`


@dataclass(frozen=True, eq=False)
class Belief:
    """A summary of an estimator's posterior, in the map frame."""

    pose: Pose  # the most probable pose, whatever the status
    covariance: Array  # (3, 3); includes the spread between hypotheses
    status: Status
    fit: float  # the fraction of the last reading that is consistent with the map, from 0 to 1
    hypotheses: tuple[Hypothesis, ...]  # in descending order of weight
    confirmed: Gaussian | None  # safe to act on: the last tracked or initial pose, propagated by odometry
    calibration: Calibration


@dataclass(frozen=True, eq=False)
class Estimate(Belief):
    """The belief after one reading."""

    stamp: int
    odom_from_base: Pose
    reading: Reading | None = None  # after the estimator's preprocessing
    lidar_calibrations: tuple[LidarCalibration, ...] = ()

    @property
    def map_from_odom(self) -> Pose | None:
        """The transform to broadcast, or None while there is no confirmed pose."""
        return self.confirmed.pose @ self.odom_from_base.inverse() if self.confirmed else None
