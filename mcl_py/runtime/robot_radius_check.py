"""Detects a `robot_radius` that excludes the robot's true position from the global search."""

from functools import cached_property

from mcl_py.events import Estimate, Scan
from mcl_py.kernels.grid import MAX_DISTANCE_CELLS
from mcl_py.maps.grid import Grid
from mcl_py.matching.global_search import GlobalSearch
from mcl_py.matching.preprocessing import compute_surfel_spacing, preprocess_scan
from mcl_py.models.lidar import VisibilityModel
from mcl_py.params import Params

FIRST_SEARCH_SCAN_COUNT = 4  # of consecutive scans without `tracking`; each later search waits twice as long
MIN_FIT = 0.7
MIN_FIT_GAIN = 0.05  # over the localizer's estimate


class RobotRadiusCheck:
    """While the status is not `tracking`, searches the map without `robot_radius`, at one partition per scan."""

    def __init__(self, grid: Grid) -> None:
        self.fault: str | None = None  # the cause and the remedy
        self._grid = grid
        self._robot_radius = 0.0
        self._scan_count = 0
        self._next_search_scan_count = FIRST_SEARCH_SCAN_COUNT
        self._partition = 0

    def add_scan(self, scan: Scan, estimate: Estimate, params: Params) -> None:
        if estimate.status == "tracking" or not params.robot_radius or params.robot_radius != self._robot_radius:
            self._robot_radius = params.robot_radius
            self.fault = None
            self._scan_count = 0
            self._next_search_scan_count = FIRST_SEARCH_SCAN_COUNT
            return
        self._scan_count += 1
        if not self.fault and self._scan_count >= self._next_search_scan_count:
            self._search_partition(scan, max(MIN_FIT, estimate.fit + MIN_FIT_GAIN), params)
            self._partition = (self._partition + 1) % self._search.partition_count
            if self._partition == 0:
                self._next_search_scan_count = 2 * self._scan_count

    @cached_property
    def _search(self) -> GlobalSearch:
        return GlobalSearch(self._grid, robot_radius=0.0)

    def _search_partition(self, scan: Scan, min_fit: float, params: Params) -> None:
        """Set `fault` if the best pose reaches `min_fit` and has less clearance than `robot_radius`."""
        preprocessed = preprocess_scan(scan, params, compute_surfel_spacing(self._grid.scale))
        if preprocessed is None:
            return
        max_clearance = (MAX_DISTANCE_CELLS - 1) * self._grid.resolution  # the distance field saturates beyond it
        for pose in self._search.find_candidates(preprocessed, self._partition, 1):
            clearance = float(self._grid.get_clearance(*pose[:2]))
            fit = VisibilityModel(self._grid).compute_fit(preprocessed.rays, pose).hit
            if fit >= min_fit and clearance < min(params.robot_radius, max_clearance):
                self.fault = (
                    f"robot_radius={params.robot_radius:g} m excludes the pose that fits the scans of '{scan.sensor}'"
                    f" (x={pose[0]:.2f}, y={pose[1]:.2f}), which is {clearance:.2f} m from a wall; set robot_radius"
                    " to the robot's inscribed radius in metres, or to 0"
                )
