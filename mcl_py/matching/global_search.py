"""Finding the poses that fit one scan, anywhere on the map."""

import math

import numpy as np

from mcl_py.geometry import Array, wrap_angle
from mcl_py.kernels.grid import STEPS_PER_CELL
from mcl_py.kernels.lattice_search import (
    MAX_POINT_SCORE,
    STRIP_LENGTH,
    downsample_field,
    find_best_lattice_poses,
    select_distinct_poses,
    select_uniform_points,
)
from mcl_py.kernels.lidar import RANGE
from mcl_py.maps.grid import Grid
from mcl_py.maps.region import UNBOUNDED_REGION, Region
from mcl_py.matching.preprocessing import PreprocessedScan
from mcl_py.matching.scan_matcher import ScanMatcher

LATTICE_SPACING_M = 0.2  # at map scale 1
HEADING_COUNT = 144
HEADING_STEP_RAD = math.tau / HEADING_COUNT
MAX_RANGE_NODES = 100  # a longer ray moves too far in one step of heading
STRIPS_PER_PARTITION = 5000  # about 25,000 m² of lattice
START_COUNT = 300  # lattice poses that are aligned on the grid
NODES_PER_START = 40  # lattice poses that are kept for each start, since most are neighbors of a better one


class GlobalSearch:
    """Correlative scan matching (Olson, 2009), from coarse to fine.

    A lattice is scored on the least wall distance in each block of cells, which bounds the fit of every pose in that
    block. Only the best lattice poses are aligned on the grid. A large map is searched one partition at a time, so that
    no call takes long.
    """

    def __init__(self, grid: Grid, robot_radius: float) -> None:
        self._grid = grid
        self._matcher = ScanMatcher(grid)
        self._block_size = max(round(LATTICE_SPACING_M * grid.scale / grid.resolution), 1)
        self.spacing = self._block_size * grid.resolution
        min_distances, max_clearances = downsample_field(grid.cells, grid.field, self._block_size)
        self._width = min_distances.shape[1]
        # The lattice is flattened, so rays that leave one side come back at the other. That only favors wrong poses.
        self._margin = (MAX_RANGE_NODES + 2) * (self._width + 1)
        padding = (self._margin, self._margin + STRIP_LENGTH)
        distances = np.arange(256) / STEPS_PER_CELL / self._block_size
        score_by_distance = np.rint(MAX_POINT_SCORE * np.exp(-0.5 * distances**2)).astype(np.uint8)
        self._scores = np.pad(score_by_distance[min_distances.ravel()], padding)
        min_clearance = np.clip(robot_radius / grid.resolution * STEPS_PER_CELL, 1, 255)
        self._allowed = np.pad((max_clearances.ravel() >= min_clearance) * np.uint8(255), padding)
        strips = np.arange(self._margin, self._margin + min_distances.size, STRIP_LENGTH)
        strips = strips[np.maximum.reduceat(self._allowed, strips) > 0]
        self.partition_count = max(math.ceil(len(strips) / STRIPS_PER_PARTITION), 1)
        self._strips = np.array_split(strips, self.partition_count)

    def find_candidates(
        self,
        scan: PreprocessedScan,
        partition: int,
        max_count: int,
        region: Region = UNBOUNDED_REGION,
        start_count: int = START_COUNT,
    ) -> Array:
        """Return up to `max_count` distinct poses in one partition of the map, as (K, 3), best first."""
        starts = self._search_lattice(scan.rays, self._strips[partition], region, start_count)
        return self._matcher.align_coarsely(scan, starts, max_count, 2 * HEADING_STEP_RAD)

    def _search_lattice(self, rays: Array, strips: Array, region: Region, start_count: int) -> Array:
        """Return the (K, 3) best distinct lattice poses."""
        max_range = MAX_RANGE_NODES * self.spacing
        if rays[:, RANGE].min() >= max_range:
            return np.empty((0, 3))
        headings, allowed = self._restrict_to_region(strips, region)
        points = select_uniform_points(rays, max_range) @ [1, 1j] * np.exp(1j * headings)[:, None] / self.spacing
        columns, rows = (
            np.rint(part).clip(-MAX_RANGE_NODES, MAX_RANGE_NODES).astype(np.int64)
            for part in (points.real, points.imag)
        )
        offsets = rows * self._width + columns
        best = find_best_lattice_poses(self._scores, allowed, strips, offsets, NODES_PER_START * start_count)
        _, nodes, heading_indices = best[np.argsort(-best[:, 0], kind="stable")].T
        yaws = wrap_angle(headings[heading_indices] + self._grid.origin.yaw)
        starts = np.column_stack([*self._get_node_positions(nodes), yaws])
        return starts[select_distinct_poses(starts, 2.1 * self.spacing, 3.1 * HEADING_STEP_RAD, start_count)]

    def _restrict_to_region(self, strips: Array, region: Region) -> tuple[Array, Array]:
        """Return the headings, relative to the grid, and the mask of lattice nodes that `region` allows."""
        headings = np.arange(HEADING_COUNT) * HEADING_STEP_RAD
        if region is UNBOUNDED_REGION:
            return headings, self._allowed
        region = Region(region.center, region.radius + self.spacing, region.tolerance + HEADING_STEP_RAD)
        nodes = (strips[:, None] + np.arange(STRIP_LENGTH)).ravel()
        allowed = self._allowed.copy()
        allowed[nodes] *= region.contains_positions(*self._get_node_positions(nodes))
        return headings[region.contains_headings(headings + self._grid.origin.yaw)], allowed

    def _get_node_positions(self, nodes: Array) -> tuple[Array, Array]:
        row, column = np.divmod(nodes - self._margin, self._width)
        return self._grid.to_map((column + 0.5) * self._block_size, (row + 0.5) * self._block_size)
