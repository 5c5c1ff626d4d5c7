"""Finds where a map disagrees with a run's scans, and where its geometry constrains the pose poorly."""

import math
from typing import NamedTuple

import numpy as np

from mcl_py.evaluation.quality import ReadingSamples
from mcl_py.evaluation.run import Run
from mcl_py.geometry import Array
from mcl_py.kernels.grid import STEPS_PER_CELL

MAX_COMPARED_SCANS = 6000  # a longer run is subsampled
BIN_TOLERANCES = 2.0  # the side of the square bins in which conflicts are counted
MIN_CONFLICT_SECONDS = 4  # distinct seconds in which a bin has a conflict; a passing person causes fewer
MIN_CONFLICT_FRACTION = 0.5  # of the rays that reach a bin; a few pass through any thin wall's gaps
MAX_PROBED_SCANS = 400
PROBE_TOLERANCES = 3.0  # the distance by which a pose is displaced
PROBE_DIRECTION_COUNT = 18  # over 180°
MIN_CONSTRAINING_FRACTION = 0.04  # of the points on walls, which a displacement in any direction must move off them
MIN_WALL_POINT_COUNT = 8


class MapReview(NamedTuple):
    """Positions in the map frame, each (K, 2)."""

    missing_walls: Array  # mapped obstacles that rays pass through
    unmapped_obstacles: Array  # mapped free space where rays end
    weak_positions: Array  # of the robot, where the scan barely changes along some direction


def review_map(samples: ReadingSamples, run: Run) -> MapReview:
    """Return the map's defects, as the scans with the status `tracking` show them."""
    assert run.status is not None
    tracked_scans = np.flatnonzero(run.status[samples.scan_indices] == "tracking")
    if not len(tracked_scans):
        return MapReview(*np.empty((3, 0, 2)))
    scans = tracked_scans[:: math.ceil(len(tracked_scans) / MAX_COMPARED_SCANS)]
    indices = samples.scan_indices[scans]
    poses = run.poses[indices]
    base_points = samples.scan_points[scans]
    _, conflicts = samples.compare_scans(base_points, poses)

    # Complex numbers represent points in the map frame.
    points = (base_points @ [1, 1j]) * np.exp(1j * poses[:, 2:]) + (poses[:, :2] @ [1, 1j])[:, None]
    origins, ends = np.hsplit(points, [1])
    conflict_points = origins + conflicts * (ends - origins)
    seconds = np.broadcast_to(run.elapsed_s[indices, None].astype(int), ends.shape)
    wall_points = ends[np.isnan(conflicts) & np.isfinite(ends)]
    bin_size = BIN_TOLERANCES * samples.tolerance_m
    missing_walls, unmapped_obstacles = (
        _find_persistent_conflicts(conflict_points[selection], seconds[selection], wall_points, bin_size)
        for selection in (conflicts < 1, conflicts == 1)
    )
    probed = slice(None, None, math.ceil(len(scans) / MAX_PROBED_SCANS))
    return MapReview(
        missing_walls, unmapped_obstacles, poses[probed][_is_weakly_constrained(samples, ends[probed]), :2]
    )


def _find_persistent_conflicts(points: Array, seconds: Array, wall_points: Array, bin_size: float) -> Array:
    """Return the (K, 2) centroids of the bins whose conflicting `points` persist, and outnumber their `wall_points`."""
    keys, wall_keys = (
        (np.rint(values.real / bin_size).astype(np.int64) << 32) + np.rint(values.imag / bin_size).astype(np.int64)
        for values in (points, wall_points)
    )
    bins, bin_indices, counts = np.unique(keys, return_inverse=True, return_counts=True)
    second_counts = np.bincount(np.unique((bin_indices << 32) + seconds) >> 32, minlength=len(bins))
    wall_keys.sort()
    wall_counts = np.searchsorted(wall_keys, bins, "right") - np.searchsorted(wall_keys, bins)
    is_persistent = (second_counts >= MIN_CONFLICT_SECONDS) & (counts >= MIN_CONFLICT_FRACTION * (counts + wall_counts))
    centroids = np.column_stack([np.bincount(bin_indices, values) / counts for values in (points.real, points.imag)])
    return np.asarray(centroids[is_persistent])


def _is_weakly_constrained(samples: ReadingSamples, ends: Array) -> Array:
    """Return for each of the (S, R) scans whether a translation keeps nearly all of its wall points on walls."""
    grid = samples.grid
    height, width = grid.cells.shape
    tolerance_cells = samples.tolerance_m / grid.resolution
    columns, rows = (np.nan_to_num(values, nan=-width - height) for values in grid.to_cells(ends.real, ends.imag))

    def is_on_wall(offset: complex, max_distance: float) -> Array:
        cell = (
            (rows + offset.imag).clip(0, height - 1).astype(int),
            (columns + offset.real).clip(0, width - 1).astype(int),
        )
        return np.asarray(grid.field[cell] <= min(max_distance * STEPS_PER_CELL, 254))

    is_wall_point = is_on_wall(0j, tolerance_cells) & np.isfinite(ends)
    offsets = PROBE_TOLERANCES * tolerance_cells * np.exp(1j * np.linspace(0, np.pi, PROBE_DIRECTION_COUNT, False))
    constraining_counts = [
        np.mean(
            [(is_wall_point & ~is_on_wall(sign * offset, 1.5 * tolerance_cells)).sum(axis=1) for sign in (1, -1)], 0
        )
        for offset in offsets.tolist()
    ]
    wall_point_counts = is_wall_point.sum(axis=1)
    is_weak = np.min(constraining_counts, axis=0) < MIN_CONSTRAINING_FRACTION * wall_point_counts
    return np.asarray(is_weak | (wall_point_counts < MIN_WALL_POINT_COUNT))
