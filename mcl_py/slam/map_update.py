"""Keeps a map up to date from a localizer's estimates: mapping with known poses, applied as changes to that map."""

import math
from typing import NamedTuple

import numpy as np

from mcl_py.events import MAX_SENSORS, SECOND, Estimate, Scan
from mcl_py.geometry import Array, Pose
from mcl_py.kernels import to_float_tuple
from mcl_py.kernels.lidar import DIRECTION_X, DIRECTION_Y, END_X, END_Y, RANGE
from mcl_py.kernels.map_changes import apply_changes, count_passes, count_returns
from mcl_py.kernels.occupancy import compute_ray_bounds
from mcl_py.maps.grid import OCCUPIED, UNKNOWN, Grid
from mcl_py.maps.occupancy_builder import OccupancyBuilder
from mcl_py.models.lidar import MAX_RAY_COUNT, MAX_WALL_PENETRATION_M, MIN_RAY_COUNT, extract_rays
from mcl_py.params import Params

KEYFRAME_DISTANCE_M = 0.1  # at map scale 1
KEYFRAME_ANGLE_RAD = 0.1
MIN_KEYFRAME_PERIOD_NS = SECOND // 6  # so that a person walks through a cell in fewer than MIN_HITS keyframes
MAX_RANGE_M = 25.0  # a longer ray only clears cells, up to this range
TOLERANCE_M = 0.05  # at map scale 1: a surface this close to a mapped wall is that wall
NEW_WALL_PENETRATION_CELLS = 0.9  # of rays into a wall that is drawn around their ends
PENETRATION_WINDOW = 200  # keyframes over which the penetration is averaged


class MapChanges(NamedTuple):
    """An updated grid, and (height, width) masks of its cells."""

    grid: Grid
    added: Array  # occupied, and was not
    removed: Array  # was occupied, and is free
    explored: Array  # was unknown or outside the map, and is free

    def compute_areas(self) -> dict[str, float]:
        """Return the area of each mask, in square metres."""
        masks = {"added_m2": self.added, "removed_m2": self.removed, "explored_m2": self.explored}
        return {name: int(np.count_nonzero(mask)) * self.grid.resolution**2 for name, mask in masks.items()}


class _ChangeCounter(OccupancyBuilder):
    """A growing grid of the counts of `kernels.map_changes`."""

    def count_scan(self, rays: Array, pose: Pose, max_range: float, range_offset: float, margin: int) -> None:
        """Count a ray table in sweep order. `range_offset` and `margin` are in cells."""
        base = to_float_tuple(pose)
        self._extend_bounds(*compute_ray_bounds(self._frame, base, rays, max_range))
        scan_id = self._scan_count % 255 + 1
        count_returns(self._counts, self._frame, base, rays, max_range, range_offset, margin, scan_id)
        count_passes(self._counts, self._frame, base, rays, max_range, margin, scan_id)
        self._scan_count += 1

    def embed_grid(self, grid: Grid) -> tuple[Array, int, int]:
        """Return the initial `grid`'s cells, padded to the shape of `counts`, and its first row and column there."""
        corner = Pose(*self._frame[:3]).to(grid.origin)
        column = round(corner.x / grid.resolution) - self._used[0]
        row = round(corner.y / grid.resolution) - self._used[1]
        cells = np.full(self.counts.shape[:2], UNKNOWN, np.int8)
        cells[row : row + grid.cells.shape[0], column : column + grid.cells.shape[1]] = grid.cells
        return cells, row, column


class MapUpdater:
    """Learns what was added to and removed from `grid`, which it never modifies. It is not thread-safe.

    Walls that the scans confirm keep their exact cells, so they hold the map frame in place over repeated updates.
    """

    def __init__(self, grid: Grid, params: Params) -> None:
        self.params = params
        self.keyframe_count = 0
        self._grid = grid
        self._counter = _ChangeCounter.from_grid(grid, hit_count=0)
        self._keyframes: dict[str, tuple[int, Pose]] = {}  # the last stamp and pose of each lidar
        self._tolerance = max(round(TOLERANCE_M * grid.scale / grid.resolution), 1)  # cells
        self._penetration = NEW_WALL_PENETRATION_CELLS  # cells; see `_update_penetration`
        self._penetration_count = 0

    @property
    def _margin(self) -> int:
        """The distance in cells from a surface within which an occupied cell is part of its wall."""
        return self._tolerance + max(int(self._penetration), 0)

    def add_estimate(self, estimate: Estimate) -> None:
        """Learn from the estimate's scan, if its status is `tracking` and the robot has moved."""
        scan = estimate.reading
        if (
            estimate.status != "tracking"
            or not isinstance(scan, Scan)
            or not self._accept_keyframe(scan, estimate.pose)
        ):
            return
        rays = extract_rays(scan, self.params, MAX_RAY_COUNT)
        if len(rays) >= MIN_RAY_COUNT:
            self._update_penetration(rays, estimate.pose)
            # The localizer assumes one wall depth for a whole map, so new walls must be drawn as the old ones are.
            range_offset = max(NEW_WALL_PENETRATION_CELLS - self._penetration, 0.0)
            self._counter.count_scan(rays, estimate.pose, MAX_RANGE_M, range_offset, self._margin)
        self._counter.clear_footprints(np.array([estimate.pose]), self.params.robot_radius)
        self.keyframe_count += 1

    def create_grid(self) -> Grid:
        """Return the updated map, in the same frame. It is larger only if something was found outside the old one."""
        return self.compute_changes().grid

    def compute_changes(self) -> MapChanges:
        """Return the updated map, and how it differs from the old one."""
        grid = self._grid
        old_cells, row, column = self._counter.embed_grid(grid)
        cells = apply_changes(old_cells, self._counter.counts, self._tolerance, self._margin)
        is_kept = cells != UNKNOWN
        is_kept[row : row + grid.cells.shape[0], column : column + grid.cells.shape[1]] = True
        rows = _find_extent(is_kept.any(axis=1))
        columns = _find_extent(is_kept.any(axis=0))
        old_cells = old_cells[rows, columns]
        cells = cells[rows, columns]
        shift = Pose((columns.start - column) * grid.resolution, (rows.start - row) * grid.resolution)
        is_changed = cells != old_cells
        return MapChanges(
            Grid(cells, grid.resolution, grid.origin @ shift if any(shift) else grid.origin, grid.landmarks),
            added=is_changed & (cells == OCCUPIED),
            removed=is_changed & (old_cells == OCCUPIED),
            explored=is_changed & (old_cells == UNKNOWN) & (cells != OCCUPIED),
        )

    def _accept_keyframe(self, scan: Scan, pose: Pose) -> bool:
        """Return whether `scan` is a new view. Repeated scans from a parked robot are not new evidence."""
        if scan.sensor in self._keyframes:
            last_stamp, last_pose = self._keyframes[scan.sensor]
            step = last_pose.to(pose)
            has_moved = step.length >= KEYFRAME_DISTANCE_M * self._grid.scale or abs(step.yaw) >= KEYFRAME_ANGLE_RAD
            if not has_moved or abs(scan.stamp - last_stamp) < MIN_KEYFRAME_PERIOD_NS:
                return False
        elif len(self._keyframes) >= MAX_SENSORS:
            self._keyframes.clear()
        self._keyframes[scan.sensor] = scan.stamp, pose
        return True

    def _update_penetration(self, rays: Array, pose: Pose) -> None:
        """Average how many cells rays travel into the old map's walls: 0 in a plan, about 1 in a map from SLAM."""
        grid = self._grid
        max_penetration = max(MAX_WALL_PENETRATION_M * grid.scale, 3 * grid.resolution)
        starts = rays[:, [END_X, END_Y]] - rays[:, [RANGE]] * rays[:, [DIRECTION_X, DIRECTION_Y]]
        directions = pose.yaw + np.arctan2(rays[:, DIRECTION_Y], rays[:, DIRECTION_X])
        errors = rays[:, RANGE] - grid.cast(*pose.transform_points(*starts.T), directions, MAX_RANGE_M)
        errors = errors[abs(errors) < max_penetration]
        if len(errors) >= max(MIN_RAY_COUNT, math.ceil(len(rays) / 5)):
            self._penetration_count = min(self._penetration_count + 1, PENETRATION_WINDOW)
            median = float(np.median(errors)) / grid.resolution
            self._penetration += (median - self._penetration) / self._penetration_count


def _find_extent(mask: Array) -> slice:
    """Return the slice from the first true element of a 1-D `mask` to its last."""
    indices = np.flatnonzero(mask)
    return slice(int(indices[0]), int(indices[-1]) + 1)
