"""The accuracy of a run against a reference trajectory. No layer below this package sees ground truth."""

import cmath
import logging

import numpy as np

from mcl_py.evaluation.run import Run, Trajectory
from mcl_py.events import SECOND
from mcl_py.geometry import Array, Pose

log = logging.getLogger(__name__)

FALSE_TRACKING_ERROR_M = 0.5  # a pose with a larger error must not have the status `tracking`
CHI2_95 = 5.991  # the 95 % quantile of the chi-squared distribution with two degrees of freedom


def compute_accuracy(run: Run, reference: Trajectory) -> dict[str, float]:
    """Return error statistics over the estimates that `reference` covers; only `compared` if it covers none."""
    errors = run.compute_errors(reference)
    is_covered = np.isfinite(errors[:, 0])
    metrics: dict[str, float] = {"compared": int(is_covered.sum())}
    if not is_covered.any():
        return metrics
    dx, dy, yaw_errors = errors[is_covered].T
    distances = np.hypot(dx, dy)
    metrics |= {
        "rmse_m": _compute_rms(distances),
        "median_m": float(np.median(distances)),
        "max_m": float(distances.max()),
        "final_m": float(distances[-1]),
        "yaw_rmse_rad": _compute_rms(yaw_errors),
    }
    if run.status is not None and (is_tracking := run.status[is_covered] == "tracking").any():
        metrics["tracking_rmse_m"] = _compute_rms(distances[is_tracking])
        metrics["tracking_but_wrong_share"] = float(np.mean(is_tracking & (distances > FALSE_TRACKING_ERROR_M)))
    if run.covariances is not None:
        xx, xy, yy = (run.covariances[is_covered, row, column] for row, column in ((0, 0), (0, 1), (1, 1)))
        # The Mahalanobis test, multiplied by the determinant so that a singular covariance needs no division.
        is_inside = yy * dx**2 - 2 * xy * dx * dy + xx * dy**2 < CHI2_95 * (xx * yy - xy**2)
        metrics["inside_95_share"] = float(is_inside.mean())
    return metrics


def compute_published_accuracy(run: Run, reference: Trajectory) -> dict[str, float]:
    """Return the statistics of `compute_accuracy` for the poses that the node would publish, and `wrong_share`."""
    assert run.published_poses is not None
    published_run = Run(run.stamps, run.published_poses)
    metrics = compute_accuracy(published_run, reference)
    if metrics["compared"]:
        distances = np.hypot(*published_run.compute_errors(reference)[:, :2].T)
        metrics["wrong_share"] = int((distances > FALSE_TRACKING_ERROR_M).sum()) / metrics["compared"]
    return metrics


def warn_if_uncovered(run: Run, reference: Trajectory) -> None:
    """Log a warning if `reference` has no pose at any stamp of `run`."""
    if np.isnan(reference.interpolate_poses(run.stamps)).all():
        log.warning(
            "the reference covers no estimate: the estimates' stamps are %s, and the reference's are %s;"
            " give it the recording's clock, in seconds, with a pose at least every second",
            _format_time_range(run.stamps),
            _format_time_range(reference.stamps),
        )


def compute_alignment(source_points: Array, target_points: Array) -> Pose:
    """Return the rigid transform that maps `source_points` onto `target_points` with the least squared error.

    Both are (N, 2 or more); rows with NaN are ignored. This is the planar case of Umeyama (1991), without scale.
    """
    sources, targets = (points[:, 0] + 1j * points[:, 1] for points in (source_points, target_points))
    is_valid = np.isfinite(sources + targets)
    if not is_valid.any():
        return Pose()
    sources = sources[is_valid]
    targets = targets[is_valid]
    rotation = float(np.angle(np.vdot(sources - sources.mean(), targets - targets.mean())))
    translation = complex(targets.mean() - sources.mean() * cmath.rect(1, rotation))
    return Pose(translation.real, translation.imag, rotation)


def _compute_rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _format_time_range(stamps: Array) -> str:
    return f"{stamps[0] / SECOND:.1f} to {stamps[-1] / SECOND:.1f} s" if len(stamps) else "none"
