"""Names the cause when a robot's scans contradict its odometry, its map or `robot_radius`."""

import logging
from typing import TYPE_CHECKING

from mcl_py.events import MAX_SENSORS, Estimate, Scan
from mcl_py.params import Params

if TYPE_CHECKING:  # importing them compiles kernels, which a node defers until it has started
    from mcl_py.maps.grid import Grid
    from mcl_py.runtime.map_scale_check import MapScaleCheck
    from mcl_py.runtime.motion_consistency import MotionConsistencyCheck
    from mcl_py.runtime.robot_radius_check import RobotRadiusCheck

log = logging.getLogger(__name__)


class ConsistencyMonitor:
    """Observes estimates, and logs the first fault of each check. `params` may be reassigned."""

    def __init__(self, params: Params, grid: "Grid | None" = None) -> None:
        self.params = params
        self._motion_checks: dict[str, MotionConsistencyCheck] = {}  # by lidar
        self._grid = grid
        self._scale_check: MapScaleCheck | None = None
        self._radius_check: RobotRadiusCheck | None = None
        self._logged_checks: set[object] = set()

    def add_estimate(self, estimate: Estimate) -> None:
        scan = estimate.reading
        if not isinstance(scan, Scan):
            return
        if scan.has_wheels and (scan.sensor in self._motion_checks or len(self._motion_checks) < MAX_SENSORS):
            if scan.sensor not in self._motion_checks:
                from mcl_py.runtime.motion_consistency import MotionConsistencyCheck

                self._motion_checks[scan.sensor] = MotionConsistencyCheck(self.params, scan, estimate.odom_from_base)
            check = self._motion_checks[scan.sensor]
            check.add_scan(scan, estimate.odom_from_base)
            self._log_fault(check, check.fault)
        if self._grid and self._grid.has_walls:
            if not (self._scale_check and self._radius_check):
                from mcl_py.runtime.map_scale_check import MapScaleCheck
                from mcl_py.runtime.robot_radius_check import RobotRadiusCheck

                self._scale_check = MapScaleCheck(self.params, self._grid)
                self._radius_check = RobotRadiusCheck(self._grid)
            self._scale_check.add_scan(scan, estimate.fit)
            self._log_fault(self._scale_check, self._scale_check.fault)
            self._radius_check.add_scan(scan, estimate, self.params)
            self._log_fault(self._radius_check, self._radius_check.fault)

    def list_faults(self) -> list[str]:
        """Return the current faults, each as a cause and a remedy."""
        checks = (*self._motion_checks.values(), self._scale_check, self._radius_check)
        return [check.fault for check in checks if check and check.fault]

    def _log_fault(self, check: object, fault: str | None) -> None:
        if fault and check not in self._logged_checks:
            self._logged_checks.add(check)
            log.warning("%s", fault)
