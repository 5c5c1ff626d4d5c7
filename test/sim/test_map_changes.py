import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import label

from mcl_py.cli.main import main
from mcl_py.evaluation import experiment
from mcl_py.events import Scan
from mcl_py.geometry import Pose
from mcl_py.maps.grid import FREE, OCCUPIED, UNKNOWN, Grid
from mcl_py.maps.load import load_map
from mcl_py.params.sim_faults import MapChangeParams
from mcl_py.params.simulator import SimParams
from mcl_py.sim.map_changes import create_environment
from mcl_py.sim.map_features import find_doorways, find_furniture
from mcl_py.sim.scenario import load_scenario
from mcl_py.sim.simulator import Simulator

BUILDING = load_map("building")
WAREHOUSE = load_map("warehouse")
PALLET_COUNT = 40


def count_furniture(grid):
    return len(find_furniture(grid.cells, grid.resolution))


def count_rooms(grid):
    return label(grid.cells == FREE)[1]


def create_two_rooms(door_cells):
    cells = np.pad(np.zeros((100, 200)), 1, constant_values=OCCUPIED)
    cells[:, 100:102] = OCCUPIED
    cells[40 : 40 + door_cells, 100:102] = FREE
    return Grid(cells, 0.05)


def test_default_parameters_leave_the_grid_unchanged():
    assert all(grid is BUILDING for grid in create_environment(BUILDING, SimParams()))


def test_removed_furniture_is_only_in_the_map_and_added_furniture_only_in_the_world():
    environment = create_environment(WAREHOUSE, SimParams(furniture_removed=0.25, furniture_added=0.1))
    assert count_furniture(WAREHOUSE) == PALLET_COUNT
    assert count_furniture(environment.world) == 30
    assert count_furniture(environment.map) == 36
    assert np.array_equal(np.maximum(environment.world.cells, environment.map.cells), WAREHOUSE.cells)


def test_twenty_rounds_of_moves_preserve_walls_and_furniture():
    world = WAREHOUSE
    for seed in range(20):
        previous = world
        world = create_environment(world, SimParams(furniture_moved=0.1, seed=seed)).world
        assert 0 < np.count_nonzero(world.cells != previous.cells) <= 4 * 2 * 21 * 17
    assert count_furniture(world) == PALLET_COUNT
    assert world.free_area == WAREHOUSE.free_area
    assert np.array_equal(world.cells == UNKNOWN, WAREHOUSE.cells == UNKNOWN)


def test_moved_furniture_avoids_the_start():
    for seed in range(5):
        params = SimParams(furniture_moved=1, true_start="6.1, 3.5, 0", seed=seed)
        assert create_environment(WAREHOUSE, params).world.get_clearance(6.1, 3.5) > params.body_radius


def test_seed_determines_the_changes():
    first, repeated, other = (
        create_environment(BUILDING, SimParams(furniture_moved=0.5, seed=seed)).world.cells for seed in (1, 1, 2)
    )
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(("door_cells", "expected"), [(6, 0), (14, 1), (21, 1), (30, 1), (45, 0)])
def test_only_gaps_of_door_width_are_doorways(door_cells, expected):
    assert len(find_doorways(create_two_rooms(door_cells).cells, 0.05)) == expected


def test_corridor_is_not_a_doorway():
    assert not find_doorways(np.pad(np.zeros((22, 200)), 1, constant_values=OCCUPIED), 0.05)


@pytest.mark.parametrize(("name", "expected"), [("doors_closed", (2, 1)), ("doors_opened", (1, 2))])
def test_door_separates_the_rooms_in_either_world_or_map(name, expected):
    environment = create_environment(create_two_rooms(20), SimParams().updated({name: 1}))
    assert (count_rooms(environment.world), count_rooms(environment.map)) == expected


def test_glass_blocks_the_robot_but_not_rays():
    sim = Simulator(create_two_rooms(0), SimParams(glass_walls=1, true_start="4, 2, 0", command_timeout=9))
    sim.command(1, 0, 0)
    scans = [event for _ in range(100) for event in sim.step() if isinstance(event, Scan)]
    assert np.isinf(scans[-1].ranges).all()
    assert 4.7 < sim.truth.x < 5


def test_furniture_on_legs_has_four_visible_cells():
    environment = create_environment(WAREHOUSE, SimParams(furniture_on_legs=1))
    assert np.array_equal(environment.world.cells, WAREHOUSE.cells)
    for item in find_furniture(WAREHOUSE.cells, WAREHOUSE.resolution):
        assert np.count_nonzero(environment.visible_world.cells[item] == OCCUPIED) == 4


def test_padding_shortens_ranges_only_in_the_map():
    environment = create_environment(create_two_rooms(0), SimParams(map_wall_padding=0.15))
    assert environment.visible_world.cast(2, 2, 0, 9) == pytest.approx(3)
    assert environment.map.cast(2, 2, 0, 9) == pytest.approx(2.85)


@pytest.mark.parametrize("seed", range(4))
def test_robot_starts_outside_the_unmapped_area(seed):
    sim = Simulator(BUILDING, SimParams(unmapped_area=0.7, seed=seed))
    assert sim.map.free_area == pytest.approx(0.3 * sim.scene.grid.free_area, rel=0.03)
    assert sim.map.get_clearance(sim.truth.x, sim.truth.y) > 0


def test_wrong_floor_mirrors_cells_and_landmarks():
    assert np.array_equal(create_environment(BUILDING, SimParams(wrong_floor=True)).map.cells, BUILDING.cells[:, ::-1])
    landmarks = create_environment(load_map("mat"), SimParams(wrong_floor=True)).map.landmarks
    assert landmarks.positions[landmarks.get_rows(np.array([11]))[0]] == pytest.approx((1.3, 1.91), abs=0.02)


def test_change_without_applicable_feature_logs_a_warning(caplog):
    create_environment(load_map("mat"), SimParams(furniture_removed=0.5))
    assert "furniture_removed=0.5 has no effect" in caplog.text


@settings(max_examples=20)
@given(st.integers(0, 10_000), st.sampled_from([0.02, 0.05, 0.5]), st.sampled_from([0, 0.01, 0.3]))
def test_all_changes_apply_to_random_grids_without_modifying_them(seed, resolution, wall_fraction):
    rng = np.random.default_rng(seed)
    cells = rng.choice([OCCUPIED, UNKNOWN, FREE], rng.integers(5, 60, 2), p=[wall_fraction, 0.1, 0.9 - wall_fraction])
    grid = Grid(cells, resolution, Pose(3, -2, 0.7))
    changes = dict.fromkeys(MapChangeParams.get_specs(), 0.2) | {"wrong_floor": True, "seed": seed}
    for result in create_environment(grid, SimParams().updated(changes)):
        assert (result.cells.shape, result.origin) == (cells.shape, grid.origin)
    assert np.array_equal(grid.cells, cells)


def test_experiment_gives_the_localizer_the_changed_map():
    scenario = load_scenario("tracking").updated({"duration": 2})
    assert experiment.run_trial(scenario, 1).final_status == "tracking"
    assert experiment.run_trial(scenario.updated({"wrong_floor": True}), 1).final_status != "tracking"


def test_simulate_command_saves_the_changed_map_with_the_bag(tmp_path):
    assert main(["simulate", "unmapped", "--duration", "1", "--bag", "--no-plot", "--out", str(tmp_path / "run")]) == 0
    saved = load_map(tmp_path / "run/simulated_bag/map.yaml")
    assert saved.free_area == pytest.approx(0.65 * BUILDING.free_area, rel=0.02)
