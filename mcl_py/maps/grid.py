"""The occupancy grid."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mcl_py.errors import MapError
from mcl_py.events import MAX_COORDINATE_M, ORIGIN
from mcl_py.geometry import Array, Pose
from mcl_py.kernels.grid import (
    FREE,
    OCCUPIED,
    STEPS_PER_CELL,
    UNKNOWN,
    cast_fans,
    cast_rays,
    compute_distance_field,
    find_outside_poses,
    sample_free_cells,
)
from mcl_py.maps.landmarks import NO_LANDMARKS, LandmarkMap

__all__ = ["FREE", "MAX_CELLS", "OCCUPIED", "UNKNOWN", "Grid", "check_size"]

MAX_CELLS = 400_000_000  # a square kilometre at 5 cm
MIN_OCCUPIED_PERCENT = 65  # map_saver's default occupied_thresh
MAX_FREE_PERCENT = 25  # map_saver's default free_thresh
MIN_RESOLUTION_M = 1e-4
MAX_RESOLUTION_M = 100.0
FULL_SCALE_AREA_M2 = 20.0  # maps with less free area have a `Grid.scale` below 1
MIN_SCALE = 0.1
MIN_INVERTED_OCCUPIED_FRACTION = 0.6
WALL_HALF_WIDTH_CELLS = 3  # most walls are thinner than twice this, and most free space is wider


def check_size(width: int, height: int) -> None:
    """Raise MapError if a grid of this size is empty or exceeds MAX_CELLS. Call it before allocating the cells."""
    if min(width, height) < 1 or width * height > MAX_CELLS:
        raise MapError(f"the map is {width} by {height} cells; expected 1 to {MAX_CELLS:,} cells")


@dataclass(frozen=True, eq=False)
class Grid:
    """Square cells that are FREE, OCCUPIED or UNKNOWN. Do not change `cells` once the grid is in use."""

    cells: Array  # (height, width) of int8; row 0 lies at the origin
    resolution: float  # metres per cell
    origin: Pose = ORIGIN  # of the outer corner of cell (0, 0), in the map frame
    landmarks: LandmarkMap = NO_LANDMARKS

    def __post_init__(self) -> None:
        check_size(self.cells.shape[1], self.cells.shape[0])
        if not MIN_RESOLUTION_M <= self.resolution <= MAX_RESOLUTION_M:
            raise MapError(f"the map's resolution is {self.resolution}; expected metres per cell, such as 0.05")
        if not sum(map(abs, self.origin)) < MAX_COORDINATE_M:
            raise MapError(f"the map's origin is {tuple(self.origin)}; expected finite metres and radians")
        object.__setattr__(self, "cells", np.require(self.cells, np.int8, ["C", "W"]))

    @classmethod
    def from_occupancy(cls, values: Array, resolution: float, origin: Pose = ORIGIN) -> "Grid":
        """Return a grid from (height, width) values as in `nav_msgs/OccupancyGrid`: 0 to 100 per cent, or -1."""
        classes = np.full(256, UNKNOWN, np.int8)
        classes[: MAX_FREE_PERCENT + 1] = FREE
        classes[MIN_OCCUPIED_PERCENT:101] = OCCUPIED
        return cls(classes[np.asarray(values, np.int8).view(np.uint8)], resolution, origin)

    @cached_property
    def field(self) -> Array:
        """The (height, width) distances to the nearest wall surface, as uint8 in units of 1 / STEPS_PER_CELL cells."""
        return compute_distance_field(self.cells)

    @cached_property
    def frame(self) -> Array:
        """The array (origin x, origin y, origin yaw, resolution) that the kernels take."""
        return np.array([*self.origin, self.resolution], float)

    @cached_property
    def scale(self) -> float:
        """1 for a building, and less for an arena under 5 m across. Default lengths are multiplied by it."""
        return min(max(self.free_area / FULL_SCALE_AREA_M2, MIN_SCALE), 1.0)

    @cached_property
    def free_area(self) -> float:
        """The area of the free cells, in square metres."""
        return float(self._cumulative_free_counts[-1]) * self.resolution**2

    @cached_property
    def has_walls(self) -> bool:
        return bool(self.cells.max() == OCCUPIED)

    @cached_property
    def is_inverted(self) -> bool:
        """Whether most cells are occupied and most free cells form lines as thin as walls, as with a wrong `negate`."""
        margin = WALL_HALF_WIDTH_CELLS
        occupied_fraction = np.count_nonzero(self.cells == OCCUPIED) / self.cells.size
        if occupied_fraction < MIN_INVERTED_OCCUPIED_FRACTION or min(self.cells.shape) <= 2 * margin:
            return False
        is_free = self.cells == FREE
        inner = slice(margin, -margin)
        before = slice(None, -2 * margin)
        after = slice(2 * margin, None)
        is_wide = is_free[before, inner] & is_free[after, inner] & is_free[inner, before] & is_free[inner, after]
        return bool(2 * np.count_nonzero(is_wide & is_free[inner, inner]) < np.count_nonzero(is_free))

    @cached_property
    def center(self) -> tuple[float, float]:
        """The centroid of the free cells, in the map frame."""
        free = self.cells == FREE
        col, row = (np.average(np.arange(len(counts)) + 0.5, weights=counts) for counts in (free.sum(0), free.sum(1)))
        return self.to_map(col, row)

    @cached_property
    def _cumulative_free_counts(self) -> Array:
        return np.cumsum([0, *(np.count_nonzero(row == FREE) for row in self.cells)])

    def to_cells(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Return the fractional column and row of points in the map frame."""
        grid_x, grid_y = self.origin.inverse().transform_points(x, y)
        return grid_x / self.resolution, grid_y / self.resolution

    def to_map(self, col: Any, row: Any) -> tuple[Any, Any]:
        """Return the map-frame x and y of fractional columns and rows; the inverse of `to_cells`."""
        return self.origin.transform_points(col * self.resolution, row * self.resolution)

    def contains_points(self, x: Any, y: Any) -> Any:
        """Return a mask of the map-frame points that lie within the grid's bounds."""
        col, row = self.to_cells(x, y)
        return (col >= 0) & (col < self.cells.shape[1]) & (row >= 0) & (row < self.cells.shape[0])

    def find_outside_poses(self, poses: Array) -> Array:
        """Return the indices of the (3, N) poses that lie outside the grid's bounds."""
        return find_outside_poses(self.cells, self.frame, poses)

    def get_clearance(self, x: Any, y: Any) -> Any:
        """Return the metres to the nearest wall, accurate to a cell and capped at 32 cells; 0 outside free space."""
        col, row = self.to_cells(x, y)
        height, width = self.cells.shape
        index = np.clip(row, 0, height - 1).astype(int), np.clip(col, 0, width - 1).astype(int)
        return (
            self.field[index]
            * (self.resolution / STEPS_PER_CELL)
            * (self.contains_points(x, y) & (self.cells[index] == FREE))
        )

    def cast(self, x: Any, y: Any, direction: Any, range_max: float) -> Array:
        """Return each ray's metres to the first wall surface, or infinity beyond `range_max`. Arguments broadcast."""
        rays = np.broadcast_arrays(x, y, direction)
        x, y, direction = (np.array(part, float).ravel() for part in rays)
        return self.cast_flat(x, y, direction, range_max).reshape(rays[0].shape)

    def cast_flat(self, x: Array, y: Array, direction: Array, range_max: float) -> Array:
        """As `cast`, for contiguous (N,) float64 arrays."""
        col, row = self.to_cells(x, y)
        ranges = cast_rays(self.field, col, row, direction - self.origin.yaw, range_max / self.resolution)
        return ranges * self.resolution

    def cast_fan(self, poses: Array, mount: Pose, offsets: Array, range_max: float) -> Array:
        """Return, for each of the (3, N) base poses, the shortest range at the (K,) bearings of a sensor at `mount`."""
        return cast_fans(self.field, self.frame, np.ascontiguousarray(poses, float), *mount, offsets, range_max)

    def require_free_cell(self) -> None:
        if not self.free_area:
            raise MapError("the map has no free cell; check its free_thresh and negate")

    def sample_free(self, count: int, rng: np.random.Generator) -> Array:
        """Return (3, count) poses, uniformly distributed over the free cells and all headings."""
        self.require_free_cell()
        poses = rng.random((3, count))
        quantiles = rng.random(count)
        sample_free_cells(self.cells, self.frame, self._cumulative_free_counts, quantiles.argsort(), poses, quantiles)
        return poses
