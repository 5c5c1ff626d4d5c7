"""The estimates of a run as arrays, and the recorder that collects them."""

import math
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, get_args

import numpy as np

from mcl_py.events import CLOCK_JUMP_NS, SECOND, Estimate, Status
from mcl_py.geometry import Array, Pose, wrap_angle

MAX_INTERPOLATION_GAP_S = 1.05
STAMP_TOLERANCE_S = 0.002  # a pose is valid this close to its stamp, even at the edge of a gap
STATUSES: tuple[Status, ...] = get_args(Status)
_NO_POSE = (math.nan,) * 3


class Trajectory(NamedTuple):
    """Poses in the map frame, ordered by time."""

    stamps: Array  # (N,) nanoseconds, ascending
    poses: Array  # (N, 3)

    @classmethod
    def from_samples(cls, samples: Iterable[tuple[int, Pose]]) -> "Trajectory":
        """Return the trajectory of (stamp, pose) pairs in any order."""
        sorted_samples = sorted(samples)
        poses = np.array([pose for _, pose in sorted_samples], float).reshape(-1, 3)
        return cls(np.array([stamp for stamp, _ in sorted_samples], np.int64), poses)

    def interpolate_poses(self, stamps: Array) -> Array:
        """Return the (M, 3) poses at `stamps`, with NaN before the start, after the end and in gaps."""
        if not len(self.stamps):
            return np.full((len(stamps), 3), np.nan)
        sample_times = (self.stamps - self.stamps[0]) / SECOND
        query_times = (stamps - self.stamps[0]) / SECOND
        x, y, yaw = self.poses.T
        poses = np.column_stack([np.interp(query_times, sample_times, values) for values in (x, y, np.unwrap(yaw))])
        poses[:, 2] = wrap_angle(poses[:, 2])
        padded_times = np.r_[-np.inf, sample_times, np.inf]
        next_indices = np.searchsorted(sample_times, query_times)
        since_previous = query_times - padded_times[next_indices]
        until_next = padded_times[next_indices + 1] - query_times
        is_in_gap = since_previous + until_next > MAX_INTERPOLATION_GAP_S
        poses[is_in_gap & (np.minimum(since_previous, until_next) > STAMP_TOLERANCE_S)] = np.nan
        return poses


class HypothesisTable(NamedTuple):
    """One row per hypothesis of each estimate that has more than one."""

    stamps: Array  # (M,) nanoseconds
    poses: Array  # (M, 3)
    covariances: Array  # (M, 3, 3)
    ranks: Array  # (M,); 1 for the most probable
    weights: Array  # (M,)


@dataclass(frozen=True, eq=False)
class Run:
    """The estimates of one run, in the map frame. A field that is None is omitted from the metrics and the figure."""

    stamps: Array  # (N,) nanoseconds
    poses: Array  # (N, 3): the most probable pose, whatever the status
    covariances: Array | None = None  # (N, 3, 3)
    status: Array | None = None  # (N,) strings
    fit: Array | None = None  # (N,)
    published_poses: Array | None = None  # (N, 3): `Estimate.confirmed`, or NaN while there is none
    odometry_poses: Array | None = None  # (N, 3): the base in the odometry frame
    hypothesis_counts: Array | None = None  # (N,)
    hypotheses: HypothesisTable | None = None
    quality: Array | None = None  # (N,) of `poses`, from 0 to 1, or NaN; see quality.py
    published_quality: Array | None = None  # (N,) of `published_poses`
    odometry_jumps: Sequence[tuple[int, float]] = ()  # the stamp and the distance of each reset or jump of odometry

    @cached_property
    def elapsed_s(self) -> Array:
        """The (N,) seconds since the first estimate. They never decrease, even if stamps are unordered or reset."""
        steps = np.diff(self.stamps, prepend=self.stamps[:1])
        return np.asarray(np.maximum.accumulate(np.cumsum(np.where(steps < -CLOCK_JUMP_NS, 0, steps))) / SECOND)

    @cached_property
    def continuous_poses(self) -> Array | None:
        """`odometry_poses` without `odometry_jumps`: the step between the estimates around each jump is zero."""
        if self.odometry_poses is None or not self.odometry_jumps:
            return self.odometry_poses
        poses = self.odometry_poses.copy()
        stamps = np.maximum.accumulate(self.stamps)
        # A reading just before the first odometry message after a jump may already have the new frame.
        windows = np.searchsorted(stamps, [(stamp - SECOND, stamp) for stamp, _ in self.odometry_jumps])
        steps = np.linalg.norm(compute_relative_poses(poses[:-1], poses[1:]), axis=1)
        starts = {
            first + int(steps[first:last].argmax()) + 1
            for first, last in np.clip(windows - [1, 0], 0, len(steps)).tolist()
            if first < last
        }
        for first, end in pairwise([*sorted(starts), len(poses)]):
            continuous_from_odom = Pose(*poses[first - 1]) @ Pose(*poses[first]).inverse()
            poses[first:end] = transform_poses(continuous_from_odom, poses[first:end])
        return poses

    @property
    def alternative_positions(self) -> Array:
        """The (M, 2) positions of all hypotheses except the most probable ones."""
        return np.empty((0, 2)) if self.hypotheses is None else self.hypotheses.poses[self.hypotheses.ranks > 1, :2]

    def compute_errors(self, reference: Trajectory) -> Array:
        """Return the (N, 3) errors in x, y and yaw, with NaN where `reference` has no pose."""
        errors: Array = self.poses - reference.interpolate_poses(self.stamps)
        errors[:, 2] = wrap_angle(errors[:, 2])
        return errors

    def compute_position_std(self) -> Array | None:
        """Return the (N,) roots of the traces of the position covariances: the expected RMS error, in meters."""
        return None if self.covariances is None else np.sqrt(self.covariances[:, 0, 0] + self.covariances[:, 1, 1])


class RunRecorder:
    """Accumulates estimates in flat buffers, at about 180 bytes each."""

    def __init__(self) -> None:
        self.last_estimate: Estimate | None = None
        self._stamps = array("q")
        self._rows = array("d")
        self._covariances = array("d")
        self._hypothesis_stamps = array("q")
        self._hypothesis_rows = array("d")

    def add_estimate(self, estimate: Estimate) -> None:
        self.last_estimate = estimate
        hypotheses = estimate.hypotheses
        published_pose = estimate.confirmed.pose if estimate.confirmed else _NO_POSE
        status_index = STATUSES.index(estimate.status)
        self._stamps.append(estimate.stamp)
        self._rows.fromlist(
            [*estimate.pose, *published_pose, *estimate.odom_from_base, status_index, estimate.fit, len(hypotheses)]
        )
        self._covariances.fromlist(estimate.covariance.ravel().tolist())
        if len(hypotheses) > 1:
            for rank, (pose, covariance, weight) in enumerate(hypotheses, 1):
                self._hypothesis_stamps.append(estimate.stamp)
                self._hypothesis_rows.fromlist([*pose, *covariance.ravel().tolist(), rank, weight])

    def create_run(self, odometry_jumps: Sequence[tuple[int, float]] = ()) -> Run:
        """Return the estimates as arrays that share the buffers, after which none may be added."""
        rows = np.frombuffer(self._rows).reshape(-1, 12)
        poses, published_poses, odometry_poses, scalars = np.hsplit(rows, 4)
        status_indices, fit, hypothesis_counts = scalars.T
        hypothesis_rows = np.frombuffer(self._hypothesis_rows).reshape(-1, 14)
        return Run(
            stamps=np.frombuffer(self._stamps, np.int64),
            poses=poses,
            covariances=np.frombuffer(self._covariances).reshape(-1, 3, 3),
            status=np.array(STATUSES)[status_indices.astype(int)],
            fit=fit,
            published_poses=published_poses,
            odometry_poses=odometry_poses,
            odometry_jumps=odometry_jumps,
            hypothesis_counts=hypothesis_counts.astype(int),
            hypotheses=HypothesisTable(
                stamps=np.frombuffer(self._hypothesis_stamps, np.int64),
                poses=hypothesis_rows[:, :3],
                covariances=hypothesis_rows[:, 3:12].reshape(-1, 3, 3),
                ranks=hypothesis_rows[:, 12].astype(int),
                weights=hypothesis_rows[:, 13],
            ),
        )


def transform_poses(target_from_source: Pose, poses: Array) -> Array:
    """Return the (N, 3) `poses` of the source frame in the target frame."""
    return compose_poses(np.array([target_from_source]), poses)


def compose_poses(frames: Array, poses: Array) -> Array:
    """Return `frame @ pose` for each row of two (N, 3) arrays, which broadcast."""
    positions = (poses[:, 0] + 1j * poses[:, 1]) * np.exp(1j * frames[:, 2])
    yaws = wrap_angle(frames[:, 2] + poses[:, 2])
    return np.column_stack([frames[:, 0] + positions.real, frames[:, 1] + positions.imag, yaws])


def compute_relative_poses(frames: Array, poses: Array) -> Array:
    """Return `frame.to(pose)` for each row of two (N, 3) arrays."""
    differences = poses - frames
    positions = (differences[:, 0] + 1j * differences[:, 1]) * np.exp(-1j * frames[:, 2])
    return np.column_stack([positions.real, positions.imag, wrap_angle(differences[:, 2])])


def find_intervals(condition: Array, elapsed_s: Array, min_duration_s: float) -> list[tuple[int, int]]:
    """Return the first and last index of each interval of at least `min_duration_s` in which `condition` holds.

    An interruption that is shorter than `min_duration_s` does not end an interval.
    """
    indices = np.flatnonzero(condition)
    if not len(indices):
        return []
    is_break = (np.diff(indices) > 1) & (np.diff(elapsed_s[indices]) >= min_duration_s)
    intervals = zip(indices[np.r_[True, is_break]].tolist(), indices[np.r_[is_break, True]].tolist(), strict=True)
    return [(first, last) for first, last in intervals if elapsed_s[last] - elapsed_s[first] >= min_duration_s]
