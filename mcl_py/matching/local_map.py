"""A rolling map of the surfaces that the lidar has seen lately."""

from typing import NamedTuple

import numpy as np

from mcl_py.geometry import Array, Pose
from mcl_py.kernels import to_float_tuple
from mcl_py.kernels.local_map import MAP_COLUMN_COUNT, create_hash, insert_surfels, match_surfels
from mcl_py.matching.preprocessing import PreprocessedScan

RETENTION_DISTANCE_M = 25.0  # of travel, for which a surfel is kept after its last observation
MAX_SURFEL_COUNT = 20_000


class ScanMatch(NamedTuple):
    pose: Array  # (3,), in the local map's frame
    covariance: Array  # (3, 3)
    overlap: float  # the fraction of the scan that lies on the map's surfaces


class LocalMap:
    """Surfels about `spacing` metres apart. A surfel that a later scan sees through is removed, as people are."""

    def __init__(self, spacing: float) -> None:
        self.spacing = spacing
        self.clear()

    def __len__(self) -> int:
        return len(self.surfels)

    def clear(self) -> None:
        self._set_surfels(np.empty((0, MAP_COLUMN_COUNT)))

    def match_scan(
        self, surfels: Array, start: Array, mean: Array, information: Array, radius: float, static_count: int = 1
    ) -> ScanMatch:
        """Align a scan's surfels from the pose `start`, pairing them with map surfels up to `radius` metres away.

        `mean` and the (3, 3) `information` are the prior of the pose. Surfaces near the lidar that have fewer
        observations than `static_count` are discounted, as they may be people.
        """
        return ScanMatch(
            *match_surfels(
                self.surfels, self._links, self.spacing, surfels, start, mean, information, radius, static_count
            )
        )

    def insert_scan(self, scan: PreprocessedScan, pose: Pose, odometer: float) -> None:
        """Add a scan that was taken at `pose`, after `odometer` metres of travel."""
        surfels = insert_surfels(
            self.surfels,
            self._links,
            self.spacing,
            scan.surfels,
            scan.range_image,
            to_float_tuple(pose),
            odometer,
            odometer - RETENTION_DISTANCE_M,
        )
        self._set_surfels(surfels[:MAX_SURFEL_COUNT])  # the newest come first

    def _set_surfels(self, surfels: Array) -> None:
        self.surfels = surfels  # see `kernels.local_map`
        self._links = create_hash(surfels, self.spacing)
