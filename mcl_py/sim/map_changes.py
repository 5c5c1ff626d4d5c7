"""Seeded differences between the simulated world and the map that the localiser is given."""

import logging
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from mcl_py.errors import MapError
from mcl_py.geometry import Array
from mcl_py.maps.grid import FREE, OCCUPIED, UNKNOWN, Grid
from mcl_py.params.simulator import SimParams
from mcl_py.sim.map_features import CellSet, find_doorways, find_furniture

log = logging.getLogger(__name__)

MAX_CHANGED_CELLS = 25_000_000  # the distance transforms need about 40 bytes per cell
SEED_STREAM = 1  # separates these random numbers from the simulator's
GLASS_SECTION_SIZE_M = 2.0
MOVE_ATTEMPT_COUNT = 50
FURNITURE_GAP_CELLS = 2  # around moved furniture, so that it stays free-standing
ROUTE_CLEARANCE_RADII = 2  # free space that is kept around the start and the waypoints, in robot radii


class Environment(NamedTuple):
    """Three versions of one grid, in the same frame."""

    world: Grid  # what blocks the robot
    visible_world: Grid  # what blocks rays: `world` without glass and table tops
    map: Grid  # what the localiser is given


def create_environment(grid: Grid, params: SimParams) -> Environment:
    """Return the world and the map that `params` derives from `grid`. The result depends on `params.seed`.

    Without map changes, all three are `grid` itself. Otherwise they are plain grids, without a `World`'s exact shapes.
    """
    if not params.has_map_changes:
        return Environment(grid, grid, grid)
    if grid.cells.size > MAX_CHANGED_CELLS:
        raise MapError(f"the map has {grid.cells.size:,} cells; map changes need at most {MAX_CHANGED_CELLS:,}")
    grid.require_free_cell()
    furniture_rng, move_rng, door_rng, glass_rng, wing_rng = np.random.default_rng([params.seed, SEED_STREAM]).spawn(5)
    furniture = find_furniture(grid.cells, grid.resolution)
    structure = _fill_cells(grid.cells, furniture, FREE)
    removed, added, moved, on_legs = _select_features(
        furniture,
        params,
        ("furniture_removed", "furniture_added", "furniture_moved", "furniture_on_legs"),
        furniture_rng,
    )
    reserved = _create_route_mask(grid, params)
    doorways = find_doorways(structure, grid.resolution) if params.doors_opened or params.doors_closed else []
    doorways = [doorway for doorway in doorways if not reserved[doorway].any()]
    opened, closed = _select_features(doorways, params, ("doors_opened", "doors_closed"), door_rng)

    world = _fill_cells(_fill_cells(grid.cells, removed, FREE), closed, OCCUPIED)
    for item in moved:
        _move_furniture(world, item, params.furniture_move_distance / grid.resolution, reserved, move_rng)

    sections = _split_walls(structure, grid.resolution) if params.glass_walls else []
    (glass,) = _select_features(sections, params, ("glass_walls",), glass_rng)
    visible_world = _fill_cells(world, glass + on_legs, FREE)
    visible_world = _fill_cells(visible_world, [_find_legs(item) for item in on_legs], OCCUPIED)

    map_cells = _fill_cells(_fill_cells(grid.cells, added, FREE), opened, OCCUPIED)
    if params.map_wall_padding and (map_cells == OCCUPIED).any():
        wall_distance = ndimage.distance_transform_edt(map_cells != OCCUPIED)
        map_cells[wall_distance <= max(round(params.map_wall_padding / grid.resolution), 1)] = OCCUPIED
    if params.unmapped_area:
        _erase_wing(map_cells, params.unmapped_area, wing_rng)

    grids = [Grid(cells, grid.resolution, grid.origin, grid.landmarks) for cells in (world, visible_world, map_cells)]
    return Environment(grids[0], grids[1], _mirror_grid(grids[2]) if params.wrong_floor else grids[2])


def _select_features(
    features: list[CellSet], params: SimParams, names: tuple[str, ...], rng: np.random.Generator
) -> list[list[CellSet]]:
    """Return disjoint random subsets, one per fraction in `names`. A nonzero fraction selects at least one feature."""
    remaining = [features[index] for index in rng.permutation(len(features))]
    subsets = []
    for name in names:
        fraction = getattr(params, name)
        count = max(round(fraction * len(features)), 1) if fraction else 0
        if count and not remaining:
            log.warning("%s=%g has no effect: the map has no feature left that it applies to", name, fraction)
        subsets.append(remaining[:count])
        remaining = remaining[count:]
    return subsets


def _fill_cells(cells: Array, features: list[CellSet], value: int) -> Array:
    """Return a copy of `cells` with `features` set to `value`."""
    filled = cells.copy()
    for feature in features:
        filled[feature] = value
    return filled


def _create_route_mask(grid: Grid, params: SimParams) -> Array:
    """Return a mask of the cells near the start and the waypoints, which must not become occupied."""
    mask = np.zeros(grid.cells.shape, bool)
    margin = math.ceil(ROUTE_CLEARANCE_RADII * params.body_radius / grid.resolution) + 1
    for x, y, *_ in filter(None, [params.start_pose, *(params.waypoints or [])]):
        col, row = map(int, grid.to_cells(x, y))
        mask[max(row - margin, 0) : row + margin + 1, max(col - margin, 0) : col + margin + 1] = True
    return mask


def _move_furniture(
    cells: Array, item: CellSet, max_distance: float, reserved: Array, rng: np.random.Generator
) -> None:
    """Translate `item` in place by up to `max_distance` cells into free space. It stays if no attempt succeeds."""
    values = cells[item]
    cells[item] = FREE
    gap = np.arange(-FURNITURE_GAP_CELLS, FURNITURE_GAP_CELLS + 1)
    for distance, direction in rng.uniform([max_distance / 2, 0], [max_distance, math.tau], (MOVE_ATTEMPT_COUNT, 2)):
        row_offset = round(distance * math.sin(direction))
        col_offset = round(distance * math.cos(direction))
        moved = CellSet(item.rows + row_offset, item.cols + col_offset)
        padded = CellSet(moved.rows[:, None, None] + gap[:, None], moved.cols[:, None, None] + gap)
        in_bounds = all(
            index.min() >= 0 and index.max() < size for index, size in zip(padded, cells.shape, strict=True)
        )
        if in_bounds and (cells[padded] == FREE).all() and not reserved[moved].any():
            cells[moved] = values
            return
    cells[item] = values


def _split_walls(cells: Array, resolution: float) -> list[CellSet]:
    """Return the occupied cells, grouped by square tile."""
    rows, cols = np.nonzero(cells == OCCUPIED)
    tile_size = math.ceil(GLASS_SECTION_SIZE_M / resolution)
    tiles = ndimage.value_indices(rows // tile_size * cells.shape[1] + cols // tile_size) if len(rows) else {}
    return [CellSet(rows[indices], cols[indices]) for indices in tiles.values()]


def _find_legs(item: CellSet) -> CellSet:
    """Return the four corner cells of `item`: its extremes along the diagonals of its principal axes."""
    points = np.array(item, float)
    points -= points.mean(axis=1, keepdims=True)
    _, axes = np.linalg.eigh(points @ points.T)
    corners = (np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)]) @ axes.T @ points).argmax(axis=1)
    return CellSet(item.rows[corners], item.cols[corners])


def _erase_wing(cells: Array, fraction: float, rng: np.random.Generator) -> None:
    """Set the rows or columns at a random side to UNKNOWN in place, up to `fraction` of the free cells."""
    view = np.rot90(cells, int(rng.integers(4)))
    free_counts = np.count_nonzero(view == FREE, axis=1).cumsum()
    view[: np.searchsorted(free_counts, fraction * free_counts[-1])] = UNKNOWN


def _mirror_grid(grid: Grid) -> Grid:
    """Return `grid` and its landmarks, reflected about its middle column."""
    cols, rows = grid.to_cells(*grid.landmarks.positions.T)
    positions = np.column_stack(grid.to_map(grid.cells.shape[1] - cols, rows))
    return replace(grid, cells=grid.cells[:, ::-1], landmarks=replace(grid.landmarks, positions=positions))
