"""Compares the published poses of a run with another trajectory, by their quality and their jumps."""

from typing import Any, NamedTuple

import numpy as np

from mcl_py.evaluation.jumps import find_jumps
from mcl_py.evaluation.metrics import compute_alignment
from mcl_py.evaluation.quality import ReadingSamples, compute_mean_quality
from mcl_py.evaluation.run import (
    Run,
    Trajectory,
    compose_poses,
    compute_relative_poses,
    find_intervals,
    transform_poses,
)
from mcl_py.events import SECOND
from mcl_py.geometry import Array

MIN_QUALITY_DIFFERENCE = 0.005  # of the means, below which neither trajectory is called better
MIN_INTERVAL_DIFFERENCE = 0.1
MIN_INTERVAL_DURATION_S = 1.0
MAX_ODOMETRY_PERIOD_S = 0.25  # between estimates, up to which their odometry poses can be interpolated


class Comparison(NamedTuple):
    reference_quality: Array  # (N,) at the run's stamps; NaN where either trajectory has no pose
    summary: dict[str, Any]  # `comparison` in summary.json


def compare_trajectories(run: Run, samples: ReadingSamples, reference: Trajectory, start_stamp: int) -> Comparison:
    """Score `run.published_poses` and `reference` by the same readings, at the estimates where both have a pose."""
    assert run.published_poses is not None
    poses = {"estimate": run.published_poses, "reference": reference.interpolate_poses(run.stamps)}
    is_shared = np.isfinite(poses["estimate"][:, 0] + poses["reference"][:, 0])
    times = (run.stamps - start_stamp) / SECOND
    summary: dict[str, Any] = {"compared": int(is_shared.sum())}
    qualities = {}
    for name, trajectory in poses.items():
        agreement = samples.score_poses(np.where(is_shared[:, None], trajectory, np.nan))
        qualities[name] = np.where(is_shared, agreement.compute_quality(run.elapsed_s), np.nan)
        summary[name] = {
            "quality": compute_mean_quality(qualities[name]),
            "available_share": float(np.isfinite(trajectory[:, 0]).mean()),
            "jumps": [
                {"time": float(times[index]), "distance_m": distance, "rotation_rad": rotation}
                for index, distance, rotation in find_jumps(run, trajectory, samples.grid.scale)
            ],
        }
    # Where only one pose has conclusive rays, the other is outside the mapped area, and counts as 0.
    differences = np.nan_to_num(qualities["estimate"]) - np.nan_to_num(qualities["reference"])
    differences[np.isnan(qualities["estimate"]) & np.isnan(qualities["reference"])] = np.nan
    for name, sign in ("estimate", 1), ("reference", -1):
        intervals = find_intervals(sign * differences > MIN_INTERVAL_DIFFERENCE, run.elapsed_s, MIN_INTERVAL_DURATION_S)
        summary[name]["better_intervals"] = [times[[first, last]].tolist() for first, last in intervals]
    difference = compute_mean_quality(differences) or 0.0
    is_significant = abs(difference) >= MIN_QUALITY_DIFFERENCE
    summary["better"] = ("estimate" if difference > 0 else "reference") if is_significant else None
    return Comparison(qualities["reference"], summary)


def extend_by_odometry(trajectory: Trajectory, run: Run) -> Trajectory:
    """Return `trajectory` at the stamps of `run`, as a robot uses it: the last pose plus odometry since then.

    AMCL publishes a pose only after the robot has moved, and interpolation would smooth its jumps. If the estimates
    are sparse and `trajectory` is denser, it is returned unchanged.
    """
    assert run.continuous_poses is not None
    if len(run.stamps) < min(len(trajectory.stamps), run.elapsed_s[-1] / MAX_ODOMETRY_PERIOD_S):
        return trajectory
    stamps, indices = np.unique(run.stamps, return_index=True)
    odometry = Trajectory(stamps, run.continuous_poses[indices])
    previous = np.searchsorted(trajectory.stamps, stamps, "right") - 1
    anchors = odometry.interpolate_poses(trajectory.stamps)[previous]
    poses = compose_poses(trajectory.poses[previous], compute_relative_poses(anchors, odometry.poses))
    is_valid = (previous >= 0) & np.isfinite(poses[:, 0])
    return Trajectory(stamps[is_valid], poses[is_valid]) if is_valid.any() else trajectory


def align_trajectory(trajectory: Trajectory, run: Run) -> Trajectory:
    """Return `trajectory`, which is in another frame, rigidly fitted to the `tracking` poses of `run`."""
    is_tracking = np.asarray(run.status == "tracking")
    selection = is_tracking if is_tracking.any() else slice(None)
    # A point ahead of each pose determines the rotation even if the robot is parked.
    source_points, target_points = (
        np.vstack([poses, compose_poses(poses, np.array([[1.0, 0.0, 0.0]]))])
        for poses in (trajectory.interpolate_poses(run.stamps[selection]), run.poses[selection])
    )
    return trajectory._replace(poses=transform_poses(compute_alignment(source_points, target_points), trajectory.poses))
