import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import binary_erosion, distance_transform_edt
from scipy.stats import chisquare, kstest

from mcl_py.errors import MapError
from mcl_py.geometry import Pose
from mcl_py.kernels.grid import MAX_DISTANCE_CELLS, STEPS_PER_CELL
from mcl_py.maps.grid import FREE, OCCUPIED, UNKNOWN, Grid, check_size

seeds = st.integers(0, 2**32)


@st.composite
def generate_grids(draw):
    rng = np.random.default_rng(draw(seeds))
    shape = draw(st.integers(1, 90)), draw(st.integers(1, 90))
    wall_fraction = draw(st.sampled_from([0.0, 0.0005, 0.01, 0.2, 0.7]))
    cells = rng.choice([OCCUPIED, UNKNOWN, FREE], shape, p=[wall_fraction, 0.2, 0.8 - wall_fraction])
    origin = Pose(*rng.uniform(-20, 20, 2), draw(st.sampled_from([0.0, math.pi / 2, -2.1])))
    return Grid(cells, draw(st.sampled_from([0.01, 0.05, 0.3])), origin)


def find_surface_cells(grid):
    return (grid.cells == OCCUPIED) & ~binary_erosion(grid.cells == OCCUPIED)


def cast_reference_ray(grid, x, y, direction, range_max):
    """Return one ray's range to the nearest surface cell, by the slab method."""
    start = grid.origin.to(Pose(x, y, direction))
    corners = np.argwhere(find_surface_cells(grid))[:, ::-1] * grid.resolution
    planes = (np.array([corners, corners + grid.resolution]) - start[:2]) / [math.cos(start.yaw), math.sin(start.yaw)]
    t_enter = np.maximum(planes.min(axis=0).max(axis=1), 0)
    t_exit = planes.max(axis=0).min(axis=1)
    return t_enter[(t_enter < t_exit) & (t_enter < range_max)].min(initial=np.inf)


@given(generate_grids())
def test_distance_field_equals_floored_euclidean_distance(grid):
    empty = ~find_surface_cells(grid)
    exact = np.full(empty.shape, MAX_DISTANCE_CELLS) if empty.all() else distance_transform_edt(empty)
    assert np.array_equal(grid.field, np.minimum(np.floor(exact * STEPS_PER_CELL + 1e-9), 255))


@given(generate_grids(), seeds, st.sampled_from([5, 40, 1000]))
def test_ray_casting_matches_reference_from_inside_and_outside(grid, seed, range_cells):
    rng = np.random.default_rng(seed)
    height, width = grid.cells.shape
    x, y = grid.to_map(rng.uniform(-10, width + 10, 30), rng.uniform(-10, height + 10, 30))
    direction = rng.uniform(-7, 7, 30)
    range_max = range_cells * grid.resolution
    expected = [cast_reference_ray(grid, *ray, range_max) for ray in zip(x, y, direction, strict=True)]
    assert grid.cast(x, y, direction, range_max) == pytest.approx(expected, abs=1e-6)


def test_rays_along_the_axes_and_along_cell_edges():
    grid = Grid(np.pad(np.zeros((20, 40)), 1, constant_values=OCCUPIED), 0.25, Pose(-0.25, -0.25))
    quarters = np.arange(4) * math.pi / 2
    assert grid.cast(3.1, 1.1, quarters, 20) == pytest.approx([6.9, 3.9, 3.1, 1.1])
    assert grid.cast(3.0, 1.0, quarters, 20) == pytest.approx([7, 4, 3, 1])


def test_diagonal_wall_blocks_rays():
    grid = Grid(np.eye(60) * OCCUPIED, 1.0)
    assert np.isfinite(grid.cast(40.3, 20.1, np.radians(np.arange(90, 180.1, 0.25)), 100)).all()


@given(generate_grids(), seeds)
def test_cells_and_map_coordinates_are_inverses(grid, seed):
    col, row = np.random.default_rng(seed).uniform(-50, 150, (2, 20))
    assert np.array(grid.to_cells(*grid.to_map(col, row))) == pytest.approx(np.array([col, row]), abs=1e-8)
    inside = (col >= 0) & (row >= 0) & (col < grid.cells.shape[1]) & (row < grid.cells.shape[0])
    assert np.array_equal(grid.contains_points(*grid.to_map(col, row)), inside)
    assert np.array_equal(grid.find_outside_poses(np.array([*grid.to_map(col, row), col])), np.flatnonzero(~inside))


def test_clearance_is_zero_outside_free_space():
    grid = Grid(np.array([[OCCUPIED, FREE, FREE, UNKNOWN, FREE]]), 0.5)
    assert grid.get_clearance(np.arange(-0.25, 3, 0.5), np.full(7, 0.25)) == pytest.approx([0, 0, 0.5, 1, 0, 2, 0])


@given(generate_grids(), seeds)
def test_samples_lie_in_free_cells(grid, seed):
    rng = np.random.default_rng(seed)
    assert grid.free_area == pytest.approx((grid.cells == FREE).sum() * grid.resolution**2)
    if grid.free_area:
        col, row = grid.to_cells(*grid.sample_free(50, rng)[:2])
        assert (grid.cells[np.floor(row).astype(int), np.floor(col).astype(int)] == FREE).all()
    else:
        with pytest.raises(MapError, match="no free cell"):
            grid.sample_free(50, rng)


def test_any_prefix_of_the_samples_is_uniform():
    rng = np.random.default_rng(0)
    cells = rng.choice([FREE, OCCUPIED, UNKNOWN], (9, 7))
    cells[[0, 4, 5]] = OCCUPIED
    x, y, yaw = Grid(cells, 1.0).sample_free(20_000, rng)[:, :5000]
    counts, *_ = np.histogram2d(y, x, [np.arange(10), np.arange(8)])
    assert chisquare(counts[cells == FREE]).pvalue > 0.001
    assert all(kstest(fraction, "uniform").pvalue > 0.001 for fraction in (x % 1, y % 1, yaw / math.tau + 0.5))


def test_occupancy_values_map_to_three_classes():
    grid = Grid.from_occupancy(np.array([[-1, 0, 25, 26, 64, 65, 100]]), 1.0)
    assert grid.cells.tolist() == [[UNKNOWN, FREE, FREE, UNKNOWN, UNKNOWN, OCCUPIED, OCCUPIED]]


@pytest.mark.parametrize(
    ("shape", "resolution", "origin", "cause"),
    [
        ((0, 3), 0.05, Pose(), "3 by 0"),
        ((2, 2), 0.0, Pose(), "resolution"),
        ((2, 2), math.nan, Pose(), "resolution"),
        ((2, 2), 0.05, Pose(math.nan), "origin"),
    ],
)
def test_invalid_grid_is_rejected(shape, resolution, origin, cause):
    with pytest.raises(MapError, match=cause):
        Grid(np.zeros(shape), resolution, origin)


def test_oversized_grid_is_rejected_before_allocation():
    with pytest.raises(MapError, match="100000 by 100000"):
        check_size(100_000, 100_000)
