import math

import numpy as np
import pytest

from mcl_py.events import Scan
from mcl_py.geometry import Pose
from mcl_py.maps import occupancy_builder
from mcl_py.maps.grid import FREE, OCCUPIED, UNKNOWN, Grid
from mcl_py.maps.occupancy_builder import OccupancyBuilder
from mcl_py.models.lidar import extract_rays
from mcl_py.params import Params


def create_circular_rays(radius):
    return extract_rays(Scan(0, np.full(720, radius), -math.pi, math.tau / 720, 30.0), Params(), 720)


def get_cell(grid, x, y):
    column, row = grid.to_cells(x, y)
    return grid.cells[int(row), int(column)]


def get_cell_centers(grid, value):
    return np.array(grid.to_map(*(np.argwhere(grid.cells == value)[:, ::-1].T + 0.5))).T


@pytest.mark.parametrize("seed", range(5))
def test_walls_keep_their_positions_while_a_rotated_grid_grows(seed):
    rng = np.random.default_rng(seed)
    builder = OccupancyBuilder(0.05, Pose(*rng.uniform(-3, 3, 3)))
    centers = rng.permutation([(0, 0), (-9, 2), (7, -12), (3, 20)]) + rng.random((4, 2))
    for center in centers:
        builder.insert_scan(create_circular_rays(2.0), Pose(*center, rng.uniform(-3, 3)), 25.0)
    grid = builder.create_grid()
    distances = np.linalg.norm(get_cell_centers(grid, OCCUPIED)[:, None] - centers, axis=2).min(axis=1)
    assert abs(distances - 2.0).max() < 0.036
    assert grid.free_area == pytest.approx(4 * math.pi * 1.95**2, rel=0.04)


def test_rays_over_max_range_only_clear():
    builder = OccupancyBuilder(0.05, Pose())
    builder.insert_scan(create_circular_rays(5.0), Pose(), 2.0)
    grid = builder.create_grid()
    assert not grid.has_walls
    assert grid.free_area == pytest.approx(math.pi * 4, rel=0.05)


@pytest.mark.parametrize(("pass_count", "expected"), [(3, OCCUPIED), (4, FREE)])
def test_transient_obstacle_is_erased_by_later_scans(pass_count, expected):
    builder = OccupancyBuilder(0.05, Pose())
    for radius in [1.02] + [2.0] * pass_count:
        builder.insert_scan(create_circular_rays(radius), Pose(), 25.0)
    assert get_cell(builder.create_grid(), 1.02, 0.01) == expected


def test_footprints_are_free_and_the_initial_grid_is_kept_elsewhere():
    initial = Grid(np.full((40, 40), OCCUPIED), 0.05, Pose(-1, -1))
    builder = OccupancyBuilder.from_grid(initial, 3)
    builder.clear_footprints(np.array([[0.0, 0, 0], [5, 0, 0]]), 0.3)
    grid = builder.create_grid()
    assert [get_cell(grid, x, 0) for x in (0.2, 0.5, 3, 5.2)] == [FREE, OCCUPIED, UNKNOWN, FREE]


def test_grid_stops_growing_at_max_side(monkeypatch):
    monkeypatch.setattr(occupancy_builder, "MAX_SIDE", 200)
    builder = OccupancyBuilder(0.05, Pose())
    for x in (0, 1e6, -1e6):
        builder.insert_scan(create_circular_rays(2.0), Pose(x), 25.0)
    grid = builder.create_grid()
    assert builder.is_truncated
    assert grid.cells.shape[1] == 200
    assert get_cell(grid, 1, 0) == FREE
