"""Detection of furniture and doorways in any occupancy grid."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from mcl_py.geometry import Array
from mcl_py.maps.grid import FREE, OCCUPIED

MIN_FURNITURE_SIZE_M = 0.2  # smaller components are noise
MAX_FURNITURE_SIZE_M = 3.0
MIN_DOOR_WIDTH_M = 0.6
MAX_DOOR_WIDTH_M = 1.6
DOOR_PROBE_DISTANCE_M = 0.6  # in front of and behind a doorway
MIN_DOOR_WIDENING_M = 0.08  # gain in clearance at both probes, which distinguishes a doorway from a corridor
DOOR_CENTER_TOLERANCE_CELLS = 1.5
MIN_DOOR_SPACING_M = 0.5
_EIGHT_CONNECTED = np.ones((3, 3), bool)


class CellSet(NamedTuple):
    """Row and column indices, for use as an array index."""

    rows: Array
    cols: Array


def find_furniture(cells: Array, resolution: float) -> list[CellSet]:
    """Return the free-standing obstacles: connected non-free cells of limited size, with their unknown interiors."""
    labels, _ = ndimage.label(cells != FREE, _EIGHT_CONNECTED)
    # The second bound excludes the outer wall of a small arena.
    max_size = min(MAX_FURNITURE_SIZE_M / resolution, min(cells.shape) / 2)
    furniture = []
    for label, (rows, cols) in enumerate(ndimage.find_objects(labels), 1):
        size = max(rows.stop - rows.start, cols.stop - cols.start)
        at_border = 0 in (rows.start, cols.start) or rows.stop == cells.shape[0] or cols.stop == cells.shape[1]
        if MIN_FURNITURE_SIZE_M / resolution <= size <= max_size and not at_border:
            local_rows, local_cols = np.nonzero(labels[rows, cols] == label)
            item = CellSet(local_rows + rows.start, local_cols + cols.start)
            if (cells[item] == OCCUPIED).any():
                furniture.append(item)
    return furniture


def find_doorways(cells: Array, resolution: float) -> list[CellSet]:
    """Return the free cells that a closed door would occupy, for each doorway.

    A doorway's centre is a saddle point of the distance to the nearest wall: it lies midway between two walls, and
    the distance increases on both sides.
    """
    is_wall = cells == OCCUPIED
    if not is_wall.any():
        return []
    clearance, nearest_wall = ndimage.distance_transform_edt(~is_wall, return_indices=True)
    width_m = 2 * resolution * clearance
    rows, cols = np.nonzero((cells == FREE) & (width_m >= MIN_DOOR_WIDTH_M) & (width_m <= MAX_DOOR_WIDTH_M))
    centers = np.array([rows, cols])
    half_widths = clearance[rows, cols]
    across = (centers - nearest_wall[:, rows, cols]) / half_widths
    probe = np.array([-across[1], across[0]]) * DOOR_PROBE_DISTANCE_M / resolution

    def sample_clearance(points: Array) -> Array:
        return np.asarray(ndimage.map_coordinates(clearance, points, order=1, mode="nearest"))

    is_midway = sample_clearance(centers + across * half_widths) <= DOOR_CENTER_TOLERANCE_CELLS
    widening = np.minimum(sample_clearance(centers + probe), sample_clearance(centers - probe)) - half_widths
    candidates = np.flatnonzero(is_midway & (widening * resolution >= MIN_DOOR_WIDENING_M))
    candidates = candidates[np.argsort(-widening[candidates], kind="stable")]

    doorways = []
    while len(candidates):  # non-maximum suppression
        best = candidates[0]
        half_span = across[:, best] * (half_widths[best] + DOOR_CENTER_TOLERANCE_CELLS)
        doorways.append(_rasterize_door(cells, centers[:, best], half_span))
        distances = np.hypot(*(centers[:, candidates] - centers[:, [best]]))
        candidates = candidates[distances * resolution > MIN_DOOR_SPACING_M]
    return doorways


def _rasterize_door(cells: Array, center: Array, half_span: Array) -> CellSet:
    """Return the free cells on a line, two cells thick, from `center - half_span` to `center + half_span`."""
    points = np.linspace(center - half_span, center + half_span, int(4 * np.hypot(*half_span)) + 2).astype(int)
    points = (points[:, None] + [(0, 0), (0, 1), (1, 0), (1, 1)]).reshape(-1, 2)
    rows, cols = np.unique(points.clip(0, np.subtract(cells.shape, 1)), axis=0).T
    is_free = cells[rows, cols] == FREE
    return CellSet(rows[is_free], cols[is_free])
