"""Estimates one lidar's clock offset and mount by comparing the lidar odometry with the wheels, in batches."""

import math
from collections import deque
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np

from mcl_py.events import ORIGIN, SECOND, Calibration
from mcl_py.geometry import Array, Pose
from mcl_py.kernels.hand_eye import (
    AXIS_WEIGHT,
    CLOCK_OFFSET,
    DERIVATIVE_INTERVAL_S,
    DISTANCE_RATIO,
    MAX_CLOCK_OFFSET_S,
    MOUNT_X,
    MOUNT_YAW,
    NOMINAL_NOISE,
    ROW_COUNT,
    fill_segment,
    solve_calibration,
)
from mcl_py.kernels.matrices import invert_matrix

MOUNT = slice(MOUNT_X, MOUNT_YAW + 1)
CLOCK = slice(CLOCK_OFFSET, CLOCK_OFFSET + 1)

# These vectors have the order of the unknowns in `kernels.hand_eye`.
PRIOR_MEAN = np.array([0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 0.0])
FAULT_STD = np.array([0.08, 0.08, 0.07, 0.15, 0.05, 0.06, 0.03])  # of a value that is configured wrongly
TOLERANCE_STD = np.array([0.005, 0.005, 0.002, 0.004])  # of one that is configured correctly
DRIFT_STD = np.array([0.001, 0.001, 0.0005, 0.003, 0.003, 0.003, 0.002])  # per full table of segments
MAX_DEVIATION = np.array([0.3, 0.3, 0.26, MAX_CLOCK_OFFSET_S - 0.03, 0.25, 0.4, 0.3])  # beyond it, the model is wrong
MAX_NOISE = 25 * NOMINAL_NOISE  # likewise
MIN_INLIER_FRACTION = 0.75  # likewise; of the recent segments
INLIER_WINDOW_SIZE = 40
NEGLIGIBLE_ERROR = 0.001  # metres, radians and seconds

FAULT_LOG_ODDS = -2.2  # the prior, for the mount and for the clock
APPLY_LOG_ODDS = 5.0  # from which a correction is applied; it then stays until the odds are even
MIN_SEGMENT_COUNT = 6
MAX_SEGMENT_COUNT = 200  # after which the posterior becomes the prior
MIN_SEGMENT_EXTENT = 0.15  # metres plus radians
MIN_SEGMENT_DURATION_NS = SECOND // 6
MAX_SEGMENT_DURATION_NS = 3 * SECOND
MAX_SCAN_INTERVAL_NS = SECOND // 2  # the lidar's velocity is unknown between scans that are further apart
MIN_BATCH_DURATION_NS = SECOND
MAX_BATCH_DURATION_NS = 10 * SECOND
BATCH_DURATION_PER_SEGMENT_NS = SECOND // 15  # a batch changes the solution less as the segments accumulate

_MARGIN_NS = round(MAX_CLOCK_OFFSET_S * SECOND)
_DERIVATIVE_INTERVAL_NS = round(DERIVATIVE_INTERVAL_S * SECOND)


class WheelOdometry(Protocol):
    """The recent wheel odometry, in a frame that has no jumps."""

    def get_continuous_pose(self, stamp: int) -> Pose: ...

    def get_continuous_track(self, start_stamp: int, end_stamp: int) -> tuple[list[int], list[Pose]]: ...


class LidarSample(NamedTuple):
    """The lidar odometry at one scan."""

    stamp: int  # of the middle of the sweep, on the lidar's clock
    pose: Pose  # of the base, if the mount were as declared
    is_constrained: bool  # whether the scan determined both axes of the translation


class Correction(NamedTuple):
    """The significant part of the estimate."""

    mount: Pose = ORIGIN  # the true mount is this @ the declared one
    clock_offset_ns: int = 0  # a scan's stamp minus its time on the odometry's clock


class HandEyeEstimator:
    """The mount and the clock each have a spike-and-slab prior: they are probably right, and otherwise far off.

    Motion that does not reveal a value leaves its prior unchanged, so there is no separate test of observability.
    """

    def __init__(self) -> None:
        self.mean = PRIOR_MEAN  # given that both may be far off
        self.covariance = np.diag(FAULT_STD**2)
        self.noise = np.full(3, NOMINAL_NOISE)
        self.correction = Correction()
        self.error_moments = np.zeros((4, 4))  # of the mount and the clock offset, after `correction`
        self.is_error_negligible = False
        self._prior = self.mean, invert_matrix(self.covariance)
        self._segments = np.empty((MAX_SEGMENT_COUNT, ROW_COUNT, 3))
        self._segment_count = 0
        self._total_count = 0
        self._inlier_flags = deque[bool](maxlen=INLIER_WINDOW_SIZE)
        self._samples: list[LidarSample] = []  # an unbroken path
        self._start_index = 0  # of the sample at which the next segment starts
        self._due_stamp = 0
        self._has_new_segments = False
        self._select_correction()

    @property
    def wheel_calibration(self) -> Calibration:
        distance_ratio, turn_ratio, turn_per_meter = self.mean[DISTANCE_RATIO:].tolist()
        return Calibration(1 / distance_ratio, 1 / turn_ratio, -turn_per_meter / (turn_ratio * distance_ratio))

    @property
    def wheel_calibration_std(self) -> Array:
        return np.sqrt(self.covariance.diagonal()[DISTANCE_RATIO:])

    def add_sample(self, sample: LidarSample, is_continuous: bool, wheels: WheelOdometry) -> bool:
        """Extend the path, or start a new one if not `is_continuous`. Return whether the estimate was updated."""
        if self._samples and not (is_continuous and 0 < sample.stamp - self._samples[-1].stamp < MAX_SCAN_INTERVAL_NS):
            self._add_segments(wheels)
            self._samples = []
            self._start_index = 0
        self._samples.append(sample)
        if 0 < self._due_stamp - sample.stamp <= MAX_BATCH_DURATION_NS:
            return False
        self._add_segments(wheels)
        duration_ns = max(BATCH_DURATION_PER_SEGMENT_NS * self._total_count, MIN_BATCH_DURATION_NS)
        self._due_stamp = sample.stamp + min(duration_ns, MAX_BATCH_DURATION_NS)
        if not self._has_new_segments or self._total_count < MIN_SEGMENT_COUNT:
            return False
        self._solve()
        return True

    def discard_translations(self) -> None:
        """Keep only the rotations of the recent segments, after their scans have proved to be deskewed wrongly."""
        self._segments[: self._segment_count, AXIS_WEIGHT, :2] = 0.0
        self._samples = [sample._replace(is_constrained=False) for sample in self._samples]

    def _add_segments(self, wheels: WheelOdometry) -> None:
        """Convert the samples into segments, except the newest, for which the wheels' motion is not yet known."""
        samples = self._samples
        if len(samples) < 3:
            return
        intervals = self._split_path()
        if intervals:
            origin = samples[0].stamp
            lidar_track = _create_track(
                [sample.stamp for sample in samples], [sample.pose for sample in samples], origin
            )
            stamps, poses = wheels.get_continuous_track(origin - _MARGIN_NS, samples[-1].stamp)
            wheel_track = _create_track(stamps, poses, origin)
            for start_stamp, end_stamp, is_constrained in intervals if len(stamps) > 1 else ():
                if self._segment_count == MAX_SEGMENT_COUNT:
                    self._marginalize_segments()
                times = (start_stamp - origin) / SECOND, (end_stamp - origin) / SECOND
                segment = self._segments[self._segment_count]
                self._inlier_flags.append(fill_segment(lidar_track, wheel_track, *times, is_constrained, segment))
                if self._inlier_flags[-1]:
                    self._segment_count += 1
                    self._total_count += 1
                    self._has_new_segments = True
        first_index = self._start_index
        while first_index and samples[first_index].stamp > samples[self._start_index].stamp - _DERIVATIVE_INTERVAL_NS:
            first_index -= 1
        del samples[:first_index]
        self._start_index -= first_index

    def _split_path(self) -> list[tuple[int, int, bool]]:
        """Return the start stamp, the end stamp and `is_constrained` of each new segment."""
        samples = self._samples
        intervals = []
        start_stamp, start_pose, is_constrained = samples[self._start_index]
        last_stamp = samples[-1].stamp - _MARGIN_NS
        for index in range(self._start_index + 1, len(samples)):
            stamp, pose, is_sample_constrained = samples[index]
            if stamp > last_stamp:
                break
            is_constrained &= is_sample_constrained
            if stamp - start_stamp < MIN_SEGMENT_DURATION_NS:
                continue
            step = start_pose.to(pose)
            if step.length + abs(step.yaw) >= MIN_SEGMENT_EXTENT:
                intervals.append((start_stamp, stamp, is_constrained))
            elif stamp - start_stamp < MAX_SEGMENT_DURATION_NS:
                continue
            self._start_index = index
            start_stamp, start_pose, is_constrained = samples[index]
        return intervals

    def _marginalize_segments(self) -> None:
        self._solve()
        self._prior = self.mean, invert_matrix(self.covariance + np.diag(DRIFT_STD**2))
        self._segment_count = 0

    def _solve(self) -> None:
        """Update the estimate. An implausible one is ignored: its cause is a fault that `motion_consistency` names."""
        self._has_new_segments = False
        if sum(self._inlier_flags) < MIN_INLIER_FRACTION * len(self._inlier_flags):
            return
        mean, covariance, noise = solve_calibration(self._segments[: self._segment_count], *self._prior)
        if (abs(mean - PRIOR_MEAN) < MAX_DEVIATION).all() and noise.max() < MAX_NOISE:
            self.mean = mean
            self.covariance = covariance
            self.noise = noise
            self._select_correction()

    def _select_correction(self) -> None:
        mount = self._test_block(MOUNT, self.correction.mount is not ORIGIN)
        clock = self._test_block(CLOCK, self.correction.clock_offset_ns != 0)
        self.correction = Correction(Pose(*mount) if mount else ORIGIN, round(clock[0] * SECOND) if clock else 0)
        self.is_error_negligible = bool(self.error_moments.trace() < NEGLIGIBLE_ERROR**2)

    def _test_block(self, block: slice, is_applied: bool) -> list[float] | None:
        """Return the block's estimate if it is significant, and update the block's `error_moments`.

        The Bayes factor of a fault is the Savage-Dickey ratio: the prior's density at zero over the posterior's.
        """
        mean = self.mean[block]
        covariance = self.covariance[block, block]
        posterior = covariance + np.diag(TOLERANCE_STD[block] ** 2)
        prior_determinant = (FAULT_STD[block] ** 2 + TOLERANCE_STD[block] ** 2).prod()
        squared_distance = mean @ invert_matrix(posterior) @ mean
        log_odds = FAULT_LOG_ODDS + (squared_distance + math.log(np.linalg.det(posterior) / prior_determinant)) / 2
        if log_odds > (0.0 if is_applied else APPLY_LOG_ODDS):
            self.error_moments[block, block] = covariance
            return list(mean.tolist())
        self.error_moments[block, block] = (covariance + np.outer(mean, mean)) / (1 + math.exp(-log_odds))
        return None


def _create_track(stamps: list[int], poses: list[Pose], origin: int) -> Array:
    """Return a track (see `kernels.hand_eye`) whose times count from the stamp `origin`."""
    track = np.empty((4, len(stamps)))
    track[0] = (np.array(stamps, np.int64) - origin) / SECOND
    track[1:] = np.fromiter(chain.from_iterable(poses), float, 3 * len(poses)).reshape(-1, 3).T
    return track
