"""`MapUpdater`, on exact scans of a room at known poses, and in a loop with the localizer."""

import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from mcl_py.api import SECOND, Estimate, Grid, MapUpdater, Mcl, Params, Pipeline, Pose, Scan, Simulator, load_map
from mcl_py.events import Calibration
from mcl_py.maps.grid import FREE, OCCUPIED, UNKNOWN
from mcl_py.params.simulator import SimParams
from mcl_py.sim.map_changes import create_environment

ANGLES = np.linspace(-math.pi, math.pi, 360, endpoint=False)
RANGE_MAX_M = 12.0
BOX = np.s_[20:32, 40:56]
MOVED_BOX = np.s_[88:100, 90:106]
PERSON = np.s_[40:46, 100:106]


def create_room(*boxes, origin=Pose(-1.0, 2.0, 0.4)):  # noqa: B008 - immutable
    """Return a room of 8 by 6 m with occupied `boxes`, in a rotated grid."""
    cells = np.full((120, 160), OCCUPIED)
    cells[2:-2, 2:-2] = FREE
    for box in boxes:
        cells[box] = OCCUPIED
    return Grid(cells, 0.05, origin)


def generate_estimates(world, count=90, status="tracking", range_max=RANGE_MAX_M):
    """Yield estimates at the true poses of a drive back and forth along the middle of the room."""
    rng = np.random.default_rng(1)
    for index in range(count):
        pose = world.origin @ Pose(1.0 + 0.13 * abs(index % 90 - 45), 3.0, 0.03 * index)
        ranges = world.cast(pose.x, pose.y, pose.yaw + ANGLES, range_max) + rng.normal(0, 0.015, len(ANGLES))
        scan = Scan(index * SECOND // 5, ranges, ANGLES[0], ANGLES[1] - ANGLES[0], range_max)
        yield Estimate(pose, np.eye(3) * 1e-4, status, 1.0, (), None, Calibration(), scan.stamp, pose, scan)


def update_map(grid, *drives):
    updater = MapUpdater(grid, Params())
    for estimates in drives:
        for estimate in estimates:
            updater.add_estimate(estimate)
    return updater.compute_changes()


def map_ranges(estimates, function):
    return [replace(each, reading=replace(each.reading, ranges=function(each.reading.ranges))) for each in estimates]


@pytest.mark.parametrize("padding_cells", [0, 1, 3])
def test_unchanged_building_keeps_every_cell_even_if_its_walls_are_drawn_too_thick(padding_cells):
    world = create_room(BOX)
    is_wall = ndimage.distance_transform_edt(world.cells != OCCUPIED) <= padding_cells
    grid = replace(world, cells=np.where(is_wall, OCCUPIED, FREE))
    updated = update_map(grid, generate_estimates(world)).grid
    assert updated.origin == grid.origin
    assert np.array_equal(updated.cells, grid.cells)


def test_moved_furniture_is_learned_and_nothing_else_changes():
    grid = create_room(BOX)
    original_cells = grid.cells.copy()
    changes = update_map(grid, generate_estimates(create_room(MOVED_BOX)))
    assert changes.removed[BOX].all() and changes.removed.sum() == changes.removed[BOX].size
    assert changes.added[88, 90:106].all()
    # As in the rest of this map, the surface is the wall's front.
    assert changes.added.sum() - changes.added[MOVED_BOX].sum() <= 3
    assert np.array_equal(grid.cells, original_cells)


def test_occluded_cells_are_unchanged():
    screen = np.s_[40:42, 2:158]
    changes = update_map(create_room(BOX), generate_estimates(create_room(screen)))
    assert changes.added[41, 10:150].all()
    assert np.array_equal(changes.grid.cells[:38], create_room(BOX).cells[:38])


@pytest.mark.parametrize("status", ["ambiguous", "lost"])
def test_nothing_is_learned_unless_tracking(status):
    grid = create_room(BOX)
    changes = update_map(grid, generate_estimates(create_room(MOVED_BOX), status=status))
    assert np.array_equal(changes.grid.cells, grid.cells)


def test_parked_robot_adds_no_evidence():
    estimate = next(generate_estimates(create_room(PERSON)))
    estimates = [replace(estimate, reading=replace(estimate.reading, stamp=index * SECOND)) for index in range(50)]
    assert not update_map(create_room(), estimates).added.any()


def test_temporary_obstacle_is_removed_after_it_leaves():
    occupied_room_estimates = list(generate_estimates(create_room(PERSON), 600))
    assert update_map(create_room(), occupied_room_estimates).added.any()
    assert not update_map(create_room(), occupied_room_estimates, generate_estimates(create_room(), 10)).added.any()


def test_obstacle_seen_only_in_the_last_seconds_is_not_added():
    drives = generate_estimates(create_room()), generate_estimates(create_room(PERSON), 20)
    assert not update_map(create_room(), *drives).added.any()


def test_grid_grows_in_the_same_frame():
    world = create_room()
    grid = Grid(world.cells[30:, 70:], world.resolution, world.origin @ Pose(3.5, 1.5))
    changes = update_map(grid, generate_estimates(world))
    shift = world.origin.to(changes.grid.origin)
    column = round(shift.x / world.resolution)
    row = round(shift.y / world.resolution)
    assert shift == pytest.approx((column * world.resolution, row * world.resolution, 0), abs=1e-9)
    assert np.array_equal(changes.grid.cells[30 - row :, 70 - column :], grid.cells)
    assert changes.explored[5:-5, 5:60].all()
    rays = *(world.origin @ Pose(2.0, 2.0))[:2], ANGLES, RANGE_MAX_M
    assert np.median(abs(changes.grid.cast(*rays) - world.cast(*rays))) < 0.01


def test_driven_floor_is_free_and_returns_near_range_max_are_not_walls():
    world = create_room()
    cells = world.cells.copy()
    cells[2:-2, 60:100] = UNKNOWN
    estimates = map_ranges(generate_estimates(world, range_max=0.9), lambda ranges: np.minimum(ranges, 0.895))
    changes = update_map(replace(world, cells=cells), estimates)
    assert not changes.added.any()
    assert (changes.grid.cells[59:61, 60:100] == FREE).all()


def test_memory_does_not_grow_with_the_drive():
    estimates = list(generate_estimates(create_room(MOVED_BOX)))
    updater = MapUpdater(create_room(BOX), Params())
    sizes = []
    tracemalloc.start()
    try:
        for _ in range(6):
            for estimate in estimates:
                updater.add_estimate(estimate)
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[-1] - sizes[1] < 20_000


def test_repeated_updates_among_people_keep_the_frame():
    world = grid = load_map("building")
    for seed in range(3):
        world = create_environment(world, SimParams(seed=seed, furniture_moved=0.5)).world
        simulator = Simulator(world, SimParams(seed=seed, people=3))
        start = {f"initial_pose.{name}": value for name, value in simulator.truth._asdict().items()}
        params = Params(random_seed=seed).updated({"set_initial_pose": True} | start)
        pipeline = Pipeline(Mcl(grid, params), params)
        estimates = []
        errors = []
        for _ in range(round(30 / simulator.dt)):
            for estimate in (estimate for event in simulator.step() for estimate in pipeline.push(event)):
                estimates.append(estimate)
                errors.append(simulator.get_true_pose(estimate.stamp).to(estimate.pose).length)
        changes = update_map(grid, estimates)
        grid = changes.grid
        assert math.sqrt(np.mean(np.square(errors))) < 0.02
        assert grid.origin == world.origin
        assert (ndimage.distance_transform_edt(world.cells == FREE)[changes.added] > 2).sum() <= 5
    assert not np.array_equal(grid.cells, load_map("building").cells)
