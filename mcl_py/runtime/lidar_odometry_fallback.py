"""Supplies odometry from the scans until a robot's own odometry arrives."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from mcl_py.events import SECOND, STARTUP_TIMEOUT_NS, Odometry, Scan
from mcl_py.params import Params

if TYPE_CHECKING:  # importing it compiles kernels, which a node defers until it has started
    from mcl_py.matching.scan_odometry import ScanOdometry

MAX_WAITING_SCANS = 1000
LIDAR_TIMEOUT_NS = SECOND // 2  # after which another lidar supplies the odometry


class LidarOdometryFallback:
    """Holds scans back for STARTUP_TIMEOUT_NS, in case odometry is only late. `filter_scan` precedes each match."""

    def __init__(self, params: Params, filter_scan: Callable[[Scan], Scan]) -> None:
        self.odometry: Odometry | None = None  # the newest; None during the timeout
        self.waiting_scans = deque[Scan](maxlen=MAX_WAITING_SCANS)
        self._params = params
        self._filter_scan = filter_scan
        self._scan_odometry: ScanOdometry | None = None
        self._sensor = ""  # the lidar that supplies the odometry

    def add_scan(self, scan: Scan) -> list[Odometry | Scan]:
        """Return the odometry and the deskewed scans that are now available, in order."""
        self.waiting_scans.append(scan)
        self._scan_odometry = scan_odometry = self._scan_odometry or self._start_after_timeout()
        events: list[Odometry | Scan] = []
        while scan_odometry and self.waiting_scans:
            scan = self.waiting_scans.popleft()
            if scan.sensor == self._sensor or scan.stamp - scan_odometry.stamp > LIDAR_TIMEOUT_NS:
                self._sensor = scan.sensor
                scan_odometry.add_scan(self._filter_scan(scan))
                self.odometry = Odometry(scan.stamp, scan_odometry.pose)
                events.append(self.odometry)
            events.append(scan_odometry.deskew_scan(scan))
        return events

    def _start_after_timeout(self) -> "ScanOdometry | None":
        first_scan, *later_scans = self.waiting_scans
        second_scan = next((scan for scan in later_scans if scan.sensor == first_scan.sensor), None)
        timeout_ns = 0 if self._params.odometry_source == "lidar" else STARTUP_TIMEOUT_NS
        if second_scan is None or abs(later_scans[-1].stamp - first_scan.stamp) < timeout_ns:
            return None
        from mcl_py.matching.scan_odometry import ScanOdometry

        self._sensor = first_scan.sensor
        scan_odometry = ScanOdometry(self._params, first_scan)
        scan_odometry.initialize_velocity(first_scan, second_scan)
        return scan_odometry
