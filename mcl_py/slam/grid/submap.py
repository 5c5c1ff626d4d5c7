"""Keyframes, and the rigid groups of them that are matched with each other."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcl_py.events import ORIGIN, Scan
from mcl_py.geometry import Array, Pose
from mcl_py.kernels.lidar import DIRECTION_X, END_X, END_Y, RAY_COLUMN_COUNT
from mcl_py.kernels.surfels import NORMAL_X
from mcl_py.maps.grid import OCCUPIED, Grid
from mcl_py.maps.occupancy_builder import OccupancyBuilder
from mcl_py.matching.global_search import GlobalSearch
from mcl_py.matching.local_map import LocalMap
from mcl_py.matching.preprocessing import PreprocessedScan, preprocess_scan
from mcl_py.params import Params

# Lengths are in surfel spacings.
GRID_RESOLUTION = 4 / 3
GRID_RANGE = 200.0
MIN_CONFLICT_CLEARANCE = 2.0  # a surface in free space and further than this from a wall contradicts the submap


class Keyframe(NamedTuple):
    """A scan is stored as it was received, which takes a fifteenth of the memory of a `PreprocessedScan`."""

    scan: Scan
    odometry_pose: Pose  # by lidar odometry


class Submap:
    """Consecutive keyframes at their odometry poses, in the frame of the last one. Each form is built on first use."""

    def __init__(self, keyframes: Sequence[Keyframe], params: Params, spacing: float) -> None:
        self.odometry_pose = keyframes[-1].odometry_pose
        self.poses = [self.odometry_pose.to(keyframe.odometry_pose) for keyframe in keyframes]
        self._keyframes = keyframes
        self._params = params
        self._spacing = spacing

    @cached_property
    def local_map(self) -> LocalMap:
        local_map = LocalMap(self._spacing)
        for scan, pose in self._preprocess_scans():
            local_map.insert_scan(scan, pose, 0.0)
        return local_map

    @cached_property
    def merged_scan(self) -> PreprocessedScan:
        """All the keyframes as one scan, with one ray for each occupied cell of `grid`, so without people."""
        scans = self._preprocess_scans()[::-1]
        surfels = np.concatenate([_transform_surfels(scan.surfels, pose) for scan, pose in scans])
        columns, rows = self.grid.to_cells(surfels[:, END_X], surfels[:, END_Y])
        cells = np.ravel_multi_index((rows.astype(int), columns.astype(int)), self.grid.cells.shape, "clip")
        cells, indices = np.unique(cells, return_index=True)
        surfels = surfels[np.sort(indices[self.grid.cells.flat[cells] == OCCUPIED])]
        return scans[0][0]._replace(rays=surfels[:, :RAY_COLUMN_COUNT].copy(), surfels=surfels)

    @cached_property
    def grid(self) -> Grid:
        builder = OccupancyBuilder(GRID_RESOLUTION * self._spacing, ORIGIN)
        for scan, pose in self._preprocess_scans():
            builder.insert_scan(scan.rays, pose, GRID_RANGE * self._spacing)
        return builder.create_grid()

    @cached_property
    def search(self) -> GlobalSearch:
        return GlobalSearch(self.grid, 0.0)

    def compute_mutual_conflict(self, other: "Submap", pose: Pose) -> float:
        """Return the larger fraction of one submap's surfaces in the other's free space, if `other` is at `pose`."""
        conflict = self.compute_conflict(other.merged_scan.surfels, pose)
        return max(conflict, other.compute_conflict(self.merged_scan.surfels, pose.inverse()))

    def compute_conflict(self, surfels: Array, pose: Pose) -> float:
        """Return the fraction of `surfels`, given in the frame `pose`, that lie in this submap's free space."""
        clearances = self.grid.get_clearance(*pose.transform_points(surfels[:, END_X], surfels[:, END_Y]))
        return np.count_nonzero(clearances > MIN_CONFLICT_CLEARANCE * self._spacing) / max(len(surfels), 1)

    def _preprocess_scans(self) -> list[tuple[PreprocessedScan, Pose]]:
        scans = [preprocess_scan(keyframe.scan, self._params, self._spacing) for keyframe in self._keyframes]
        return [(scan, pose) for scan, pose in zip(scans, self.poses, strict=True) if scan]


def _transform_surfels(surfels: Array, pose: Pose) -> Array:
    """Return a surfel table, given in the frame `pose`, in the parent frame."""
    transformed = surfels.copy()
    rotation = Pose(yaw=pose.yaw)
    for column, transform in ((END_X, pose), (DIRECTION_X, rotation), (NORMAL_X, rotation)):
        x, y = transform.transform_points(surfels[:, column], surfels[:, column + 1])
        transformed[:, column] = x
        transformed[:, column + 1] = y
    return transformed
