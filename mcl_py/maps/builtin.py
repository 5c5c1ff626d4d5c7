"""The built-in worlds. Coordinates are in metres, in the map frame."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from mcl_py.geometry import Array, Pose
from mcl_py.maps.grid import FREE, OCCUPIED, UNKNOWN, Grid
from mcl_py.maps.world_file import read_world

Polyline = list[tuple[float, float]]

_RESOLUTION_M = 0.05
_MARGIN_M = 0.5
_WALL_THICKNESS_M = 0.1
_WIDTH_M = 20.0
_HEIGHT_M = 14.0
# Cell centres that lie exactly on an edge count as inside, so that every platform rasterises the same map.
_EDGE_TOLERANCE_M = 1e-6

_OUTLINE: Polyline = [(0, 0), (17, 0), (20, 3), (20, 11), (13.5, 11), (13.5, 14), (2.5, 14), (2.5, 12), (0, 12), (0, 0)]
_PARTITIONS: list[Polyline] = [
    [(0, 5.5), (12, 5.5), (12, 0)],
    [(0, 7.6), (13.5, 7.6), (13.5, 11)],
    [(4.2, 0), (4.2, 5.5)],
    [(7.6, 0), (7.6, 5.5)],
    [(6, 7.6), (6, 14)],
    [(10.4, 14), (10.4, 11.2), (13.5, 11.2)],
    [(17.2, 11), (17.2, 8.4), (18.2, 8.4)],
]
_DOORS = [(3.1, 5.5), (5.2, 5.5), (9.4, 5.5), (12, 1.6), (7.6, 3.4), (1.5, 7.6), (8, 7.6), (6, 12.4), (11.4, 11.2)]
_DOORS += [(13.5, 9.2)]
_DOOR_WIDTH_M = 1.1
_PILLARS = [(14.6, 3, 0.25), (17.2, 4.2, 0.25), (14.9, 6.2, 0.25), (3.4, 10, 0.7), (0.5, 6.9, 0.2), (12.8, 13.3, 0.3)]
_FURNITURE = [  # x, y, yaw, length, width
    (1.1, 1.0, 0, 1.8, 0.8),
    (0.3, 3.7, 0, 0.5, 1.6),
    (3.0, 2.6, 0.5, 0.7, 0.7),
    (5.9, 0.4, 0, 2.2, 0.7),
    (7.2, 4.9, 0, 0.7, 1.1),
    (9.9, 2.9, 0, 1.0, 2.0),
    (8.1, 0.5, 0, 0.9, 0.9),
    (18.1, 1.7, 0.785, 2.0, 0.7),
    (19.6, 6.2, 0, 0.7, 2.4),
    (15.2, 10.6, 0, 1.6, 0.7),
    (8.4, 10.9, -0.35, 1.0, 2.4),
    (11.4, 8.0, 0, 2.0, 0.7),
    (4.2, 13.7, 0, 1.8, 0.5),
    (5.6, 8.5, 0, 0.7, 1.7),
]

_WAREHOUSE_OUTLINE: Polyline = [(0, 0), (20, 0), (20, 11), (17, 11), (17, 14), (0, 14), (0, 0)]
_PALLET_SIZE_M = 1.0, 0.8
_PALLETS = [(3.5 + 1.3 * slot, y) for y in (2.6, 5.5, 8.4, 11.3) for slot in range(10)]


def create_building() -> Grid:
    """Return a 20 by 14 m floor: offices along a corridor, and a hall with pillars. No two rooms are identical."""
    x, y = _create_cell_centers()
    doors = np.any([_rasterize_box(x, y, *door, 0, _DOOR_WIDTH_M, _DOOR_WIDTH_M) for door in _DOORS], axis=0)
    walls = np.any([_rasterize_wall(x, y, corners) for corners in _PARTITIONS], axis=0) & ~doors
    walls |= _rasterize_wall(x, y, _OUTLINE)
    cells = np.where(_rasterize_polygon(x, y, _OUTLINE), FREE, UNKNOWN)
    # A lidar maps only an obstacle's surface, so its interior stays unknown.
    for inset, value in ((0.0, OCCUPIED), (_WALL_THICKNESS_M, UNKNOWN)):
        for center_x, center_y, yaw, length, width in _FURNITURE:
            cells[_rasterize_box(x, y, center_x, center_y, yaw, length - 2 * inset, width - 2 * inset)] = value
        for center_x, center_y, radius in _PILLARS:
            cells[np.hypot(x - center_x, y - center_y) < radius - inset] = value
    cells[walls] = OCCUPIED
    return Grid(cells, _RESOLUTION_M, Pose(-_MARGIN_M, -_MARGIN_M))


def create_warehouse() -> Grid:
    """Return a 20 by 14 m hall with four rows of ten identical pallets, which causes perceptual aliasing."""
    x, y = _create_cell_centers()
    cells = np.where(_rasterize_polygon(x, y, _WAREHOUSE_OUTLINE), FREE, UNKNOWN)
    cells[_rasterize_wall(x, y, _WAREHOUSE_OUTLINE)] = OCCUPIED
    for center in _PALLETS:
        cells[_rasterize_box(x, y, *center, 0, *_PALLET_SIZE_M)] = OCCUPIED
    return Grid(cells, _RESOLUTION_M, Pose(-_MARGIN_M, -_MARGIN_M))


def _create_cell_centers() -> tuple[Array, Array]:
    """Return the (1, width) x and the (height, 1) y of the cell centres."""
    x = np.arange(-_MARGIN_M + _RESOLUTION_M / 2, _WIDTH_M + _MARGIN_M, _RESOLUTION_M)[None, :]
    y = np.arange(-_MARGIN_M + _RESOLUTION_M / 2, _HEIGHT_M + _MARGIN_M, _RESOLUTION_M)[:, None]
    return x, y


def _rasterize_box(
    x: Array, y: Array, center_x: float, center_y: float, yaw: float, length: float, width: float
) -> Array:
    """Return a mask of the points (x, y) that lie in a rotated rectangle."""
    along, across = Pose(center_x, center_y, yaw).inverse().transform_points(x, y)
    return np.asarray((abs(along) < length / 2 + _EDGE_TOLERANCE_M) & (abs(across) < width / 2 + _EDGE_TOLERANCE_M))


def _rasterize_wall(x: Array, y: Array, corners: Polyline) -> Array:
    """Return a mask of the points (x, y) that lie in a wall along the polyline `corners`."""
    segments = [
        _rasterize_box(
            x,
            y,
            (x0 + x1) / 2,
            (y0 + y1) / 2,
            np.arctan2(y1 - y0, x1 - x0),
            np.hypot(x1 - x0, y1 - y0) + _WALL_THICKNESS_M,
            _WALL_THICKNESS_M,
        )
        for (x0, y0), (x1, y1) in pairwise(corners)
    ]
    return np.asarray(np.any(segments, axis=0))


def _rasterize_polygon(x: Array, y: Array, corners: Polyline) -> Array:
    """Return a mask of the points (x, y) that lie in the closed polygon `corners`, by the even-odd rule."""
    crossings = [
        ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
        for (x0, y0), (x1, y1) in pairwise(corners)
        if y0 != y1
    ]
    return np.asarray(np.logical_xor.reduce(crossings))


WORLDS: dict[str, Callable[[], Grid]] = {
    "building": create_building,
    "warehouse": create_warehouse,
    **{path.stem: partial(read_world, path) for path in sorted(Path(__file__).with_name("worlds").glob("*.yaml"))},
}
