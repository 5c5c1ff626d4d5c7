"""The position of a surface within an occupancy grid's cell, in the range sensor's model."""

import numpy as np
import pytest

from mcl_py.events import Range
from mcl_py.maps.grid import Grid
from mcl_py.maps.load import load_map
from mcl_py.models.range_sensor import RangeSensorModel
from mcl_py.params import Params

POSES = np.array([[0.5], [0.0], [0.0]])
READING = Range(0, 1.0, range_max=2.0)


def test_surface_is_half_a_cell_deep_only_on_an_occupancy_grid():
    world = load_map("vex")
    grid = Grid(world.cells, world.resolution, world.origin)
    for source, depth in ((world, 0.0), (grid, grid.resolution / 2)):
        model = RangeSensorModel(source, Params())
        boundary_range = source.cast_fan(POSES, READING.mount, np.zeros(1), 2.5)
        assert model.compute_expected_ranges(POSES, READING) == pytest.approx(boundary_range + depth)
        assert model.compute_std(0.0) == pytest.approx(np.hypot(Params().range_std, depth))
