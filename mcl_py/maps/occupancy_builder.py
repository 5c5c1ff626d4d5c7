"""Mapping with known poses, by the counting model (Hähnel, Triebel, Burgard and Thrun, 2003)."""

from typing import Self

import numpy as np

from mcl_py.geometry import Array, Pose
from mcl_py.kernels import to_float_tuple
from mcl_py.kernels.occupancy import (
    HITS,
    MAX_COUNT,
    PASSES,
    PASSES_PER_HIT,
    classify_cells,
    clear_path,
    compute_ray_bounds,
    draw_rays,
)
from mcl_py.maps.grid import FREE, OCCUPIED, Grid

MAX_SIDE = 20_000  # cells; a kilometre at 5 cm, which makes the largest square that a `Grid` takes
BORDER_CELLS = 4  # unknown cells around what has been drawn
GROWTH_FRACTION = 0.25  # of the size, allocated beyond need so that growing is rare
MIN_FOOTPRINT_RADIUS_CELLS = 2


class OccupancyBuilder:
    """A grid of hit and pass counts that grows as needed, up to MAX_SIDE. What lies beyond that is not drawn."""

    def __init__(self, resolution: float, origin: Pose) -> None:
        """`origin` is a corner of a cell near the first scan, in the map frame. Its yaw is that of the grid."""
        self.is_truncated = False
        self._frame = np.array([*origin, resolution], float)
        self._counts: Array = np.zeros((1, 1, 3), np.uint8)  # see `kernels.occupancy`
        self._used = (0, 0, 1, 1)  # first column and row, and then the ends, of the part that `create_grid` returns
        self._scan_count = 0

    @classmethod
    def from_grid(cls, grid: Grid, hit_count: int) -> Self:
        """Return a builder that starts with `grid`, whose cells have as much evidence as `hit_count` hits."""
        builder = cls(grid.resolution, grid.origin)
        height, width = grid.cells.shape
        builder._used = (0, 0, width, height)
        builder._counts = np.zeros((height, width, 3), np.uint8)
        builder._counts[..., HITS][grid.cells == OCCUPIED] = hit_count
        builder._counts[..., PASSES][grid.cells == FREE] = min(hit_count * PASSES_PER_HIT, MAX_COUNT)
        return builder

    @property
    def counts(self) -> Array:
        """A (height, width, 3) view of the counts of the cells that `create_grid` returns; see `kernels.occupancy`."""
        left, bottom, right, top = self._used
        return self._counts[bottom:top, left:right]

    def insert_scan(self, rays: Array, pose: Pose, max_range: float) -> None:
        """Count a ray table in sweep order, taken at `pose`. Longer rays than `max_range` only clear up to there."""
        base = to_float_tuple(pose)
        self._extend_bounds(*compute_ray_bounds(self._frame, base, rays, max_range))
        draw_rays(self._counts, self._frame, base, rays, max_range, self._scan_count % 255 + 1)
        self._scan_count += 1

    def clear_footprints(self, poses: Array, robot_radius: float) -> None:
        """Make the floor free under a robot at each of the (N, 3) `poses`."""
        if not len(poses):
            return
        x, y, yaw, resolution = self._frame.tolist()
        radius = max(robot_radius, MIN_FOOTPRINT_RADIUS_CELLS * resolution)
        cells = np.array(Pose(x, y, yaw).inverse().transform_points(poses[:, 0], poses[:, 1])) / resolution
        self._extend_bounds(*(cells.min(axis=1) - radius / resolution), *(cells.max(axis=1) + radius / resolution))
        clear_path(self._counts, self._frame, np.ascontiguousarray(poses, float), radius)

    def create_grid(self) -> Grid:
        """Return the map. A cell is occupied if at least a quarter of the scans that reached it ended there."""
        x, y, yaw, resolution = self._frame.tolist()
        origin = Pose(x, y, yaw) @ Pose(self._used[0] * resolution, self._used[1] * resolution)
        return Grid(classify_cells(self.counts), resolution, origin)

    def _extend_bounds(self, left: float, bottom: float, right: float, top: float) -> None:
        """Include a box of fractional columns and rows, and a border, in the used part."""
        old = self._used
        self._used = (
            min(old[0], int(left) - BORDER_CELLS),
            min(old[1], int(bottom) - BORDER_CELLS),
            max(old[2], int(right) + BORDER_CELLS),
            max(old[3], int(top) + BORDER_CELLS),
        )
        height, width, _ = self._counts.shape
        if min(self._used[:2]) < 0 or self._used[2] > width or self._used[3] > height:
            self._grow_counts(np.reshape(old, (2, 2)), np.reshape(self._used, (2, 2)))

    def _grow_counts(self, old: Array, required: Array) -> None:
        """Reallocate the counts. Both boxes have the rows (first column, first row) and (end column, end row)."""
        max_size = np.maximum(old[1] - old[0], MAX_SIDE)
        start = np.maximum(required[0], old[1] - max_size)
        end = np.minimum(required[1], start + max_size)
        self.is_truncated |= not np.array_equal([start, end], required)
        if (start < 0).any() or (end > self._counts.shape[1::-1]).any():
            margin = (GROWTH_FRACTION * (end - start)).astype(int)
            shift = margin - start
            width, height = end + shift + margin
            counts = np.zeros((height, width, 3), np.uint8)
            (left, bottom), (right, top) = old
            (new_left, new_bottom), (new_right, new_top) = old + shift
            counts[new_bottom:new_top, new_left:new_right] = self._counts[bottom:top, left:right]
            self._counts = counts
            self._frame[:2] = Pose(*self._frame[:3]).transform_points(*(-shift * self._frame[3]))
            start = start + shift
            end = end + shift
        self._used = (int(start[0]), int(start[1]), int(end[0]), int(end[1]))
