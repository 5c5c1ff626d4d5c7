"""Selects and constructs a SLAM method."""

from typing import TYPE_CHECKING

from mcl_py.errors import ParameterError
from mcl_py.events import Event, Scan
from mcl_py.maps.grid import Grid
from mcl_py.params import Params
from mcl_py.slam.base import SlamEstimator

if TYPE_CHECKING:
    from mcl_py.slam.grid.optimizer import TaskRunner


def select_method(first_reading: Event) -> str:
    """Return the `slam_method` for a run, given its first scan or landmark observations."""
    return "grid" if isinstance(first_reading, Scan) else "ekf"


def slam_estimator(
    params: Params, prior_map: Grid | None = None, run_task: "TaskRunner | None" = None
) -> SlamEstimator:
    """Return the estimator that `params.slam_method` names. Only its kernels are loaded.

    Auto gives EKF-SLAM, or `grid` if there is a `prior_map` to continue. See `GridSlam` for `run_task`.
    """
    if prior_map and params.slam_method not in ("grid", None):
        raise ParameterError(f"slam_method {params.slam_method} cannot continue a map; use grid, or give no map")
    if prior_map or params.slam_method == "grid":
        from mcl_py.slam.grid.estimator import GridSlam

        return GridSlam(params, prior_map, run_task)
    if params.slam_method in ("ekf", None):
        from mcl_py.slam.ekf import EkfSlam

        return EkfSlam(params)
    from mcl_py.slam.fastslam import FastSlam

    return FastSlam(params)
