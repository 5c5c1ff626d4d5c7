"""The estimates of a VEX run beside the logged poses, in LemLib's units."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mcl_py.evaluation.playback import ReplayObserver
from mcl_py.evaluation.results import VEX_ESTIMATES, VEX_PICTURE
from mcl_py.evaluation.run import Run, transform_poses
from mcl_py.filters.estimator import Estimator
from mcl_py.geometry import Array, Pose, wrap_angle
from mcl_py.sources.logs.vex_robot import INCH, to_lemlib
from mcl_py.sources.logs.vex_writer import write_estimates

if TYPE_CHECKING:
    from mcl_py.maps.grid import Grid

POSE_DECIMALS = 6  # as in estimates.csv, so that both files describe the same poses


class VexExporter(ReplayObserver):
    """Adds `final_pose_vex` and `drift_vex` to the summary, and writes VEX_ESTIMATES and VEX_PICTURE.

    `get_logged_poses` returns LemLib's (N, 3) poses, in meters and radians, at the stamps of a run.
    """

    def __init__(self, get_logged_poses: Callable[[Run], Array]) -> None:
        self._get_logged_poses = get_logged_poses

    @classmethod
    def from_start(cls, start: Pose) -> "VexExporter":
        """Return the exporter for a simulated robot, whose odometry begins at the origin and is set to `start`."""

        def get_logged_poses(run: Run) -> Array:
            assert run.odometry_poses is not None
            return transform_poses(start, run.odometry_poses)

        return cls(get_logged_poses)

    def start_replay(self, estimator: Estimator, grid: "Grid | None") -> None:
        assert grid
        self._grid = grid

    def finish_replay(self, run: Run) -> dict[str, Any]:
        self._run = run
        self._logged_poses = self._get_logged_poses(run)
        final_pose = to_lemlib(Pose(*run.poses[-1].tolist()))
        summary = {"final_pose_vex": dict(zip(("x_in", "y_in", "heading_deg"), final_pose, strict=True))}
        drifts = compute_drifts(run, self._logged_poses)[run.status == "tracking"]
        if len(drifts):
            distances = np.hypot(drifts[:, 0], drifts[:, 1])
            summary["drift_vex"] = {
                "final_in": float(distances[-1]),
                "final_heading_deg": float(drifts[-1, 2]),
                "max_in": float(distances.max()),
            }
        return summary

    def write_files(self, directory: Path) -> None:
        run = self._run
        position_stds = run.compute_position_std()
        assert position_stds is not None and run.status is not None
        poses = map(Pose._make, run.poses.round(POSE_DECIMALS).tolist())
        logged_poses = map(Pose._make, self._logged_poses.tolist())
        rows = zip(run.stamps.tolist(), poses, position_stds, run.status, logged_poses, strict=True)
        write_estimates(directory / VEX_ESTIMATES, rows)

    def write_plots(self, directory: Path) -> None:
        from mcl_py.evaluation.plots.vex_figure import create_vex_figure

        drifts = compute_drifts(self._run, self._logged_poses)
        create_vex_figure(self._grid, self._run, self._logged_poses, drifts).savefig(directory / VEX_PICTURE)


def compute_drifts(run: Run, logged_poses: Array) -> Array:
    """Return the (N, 3) logged poses minus the estimates, in inches and clockwise degrees."""
    differences = logged_poses - run.poses
    differences[:, 2] = wrap_angle(differences[:, 2])
    return np.asarray(differences * (1 / INCH, 1 / INCH, -math.degrees(1)))
