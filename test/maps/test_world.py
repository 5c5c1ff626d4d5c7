import math
from contextlib import suppress

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mcl_py.errors import MapError
from mcl_py.geometry import Pose
from mcl_py.kernels.range_sensor import HIT_PROBABILITY, RANDOM_PROBABILITY, SHORT_PROBABILITY, score_ranges
from mcl_py.kernels.shapes import cast_at_shapes
from mcl_py.maps.grid import FREE, Grid
from mcl_py.maps.landmarks import LandmarkMap
from mcl_py.maps.load import load_map
from mcl_py.maps.world import World, create_landmark_world

VEX = load_map("vex")
VEX_HALF_WIDTH_M = 1.78308
ROOM = "walls: [[[0, 0], [3, 0], [3, 2], [0, 2], [0, 0]]"
coordinates = st.floats(-1.5, 1.5)
angles = st.floats(-10, 10)


def load_world_text(directory, text):
    (directory / "own.yaml").write_text(text, encoding="utf-8")
    return load_map(directory / "own.yaml")


def compute_vex_wall_range(x, y, direction):
    return min(
        (math.copysign(VEX_HALF_WIDTH_M, d) - at) / d
        for at, d in ((x, math.cos(direction)), (y, math.sin(direction)))
        if d
    )


def is_floor(grid, x, y):
    col, row = grid.to_cells(x, y)
    return grid.contains_points(x, y) and grid.cells[int(row), int(col)] == FREE


@given(coordinates, coordinates, angles)
def test_rays_intersect_exact_walls(x, y, direction):
    assert VEX.cast(x, y, direction, 10) == pytest.approx(compute_vex_wall_range(x, y, direction), abs=1e-9)


def test_rays_hit_corners_and_respect_range_max():
    corners = np.pi / 4 + np.arange(4) * np.pi / 2
    assert VEX.cast(0, 0, corners, 10) == pytest.approx(VEX_HALF_WIDTH_M * math.sqrt(2))
    assert np.isinf(VEX.cast(0, 0, corners, 2.5)).all()


def test_rays_intersect_circles_and_segment_ends():
    world = World.of([(0, 1, 1, 1)], [(3, 0, 0.5)])
    x = [0, 0, 0, 3, 4, 0.99, 1.01]
    y = [0, 0.3, 0.51, 0, 0, 0, 0]
    direction = [0] * 5 + [np.pi / 2] * 2
    assert world.cast(x, y, direction, 9) == pytest.approx([2.5, 2.6, np.inf, 0, np.inf, 1, np.inf])


@given(coordinates, coordinates, angles, angles)
def test_fan_returns_shortest_ray_from_mounted_sensor(x, y, yaw, mount_yaw):
    mount = Pose(0.1, -0.05, mount_yaw)
    offsets = np.array([-0.2, 0, 0.1])
    poses = [Pose(x, y, yaw), Pose(y, x, 1)]
    sensors = [pose @ mount for pose in poses]
    expected = [
        min(compute_vex_wall_range(sensor.x, sensor.y, sensor.yaw + offset) for offset in offsets) for sensor in sensors
    ]
    assert VEX.cast_fan(np.transpose(poses), mount, offsets, 10) == pytest.approx(expected, abs=1e-4)
    assert np.isinf(VEX.cast_fan(np.transpose(poses), mount, offsets, 0.99 * min(expected))).all()


def test_fans_match_rays_on_rotated_grid():
    grid = Grid(load_map("building").cells, 0.05, Pose(3, -2, 0.7))
    poses = grid.sample_free(300, np.random.default_rng(0))
    mount = Pose(0.02, 0.01, 2)
    offsets = np.array([-0.1, 0.1])
    x, y, yaw = np.transpose([Pose(*pose) @ mount for pose in poses.T])[..., None]
    expected = grid.cast(x, y, yaw + offsets, 3).min(axis=1)
    assert 30 < np.isinf(expected).sum() < 270
    assert grid.cast_fan(poses, mount, offsets, 3) == pytest.approx(expected, abs=1e-3)


def test_built_in_world_geometry():
    mat = load_map("mat")
    fastslam = load_map("fastslam")
    assert (mat.free_area, VEX.free_area) == pytest.approx((4, 4 * VEX_HALF_WIDTH_M**2), rel=0.02)
    assert mat.landmarks.positions[mat.landmarks.get_rows(np.array([11]))].tolist() == [[0.7, 1.91]]
    assert fastslam.landmarks.positions[:2].tolist() == [[10, -2], [15, 10]]
    assert np.isinf(fastslam.cast(0, 0, np.arange(7), 100)).all()


@pytest.mark.parametrize(
    ("text", "floor", "blocked"),
    [
        (ROOM + "]\ncircles: [[1, 1, 0.3]]", [(2, 1)], [(1, 1), (-0.05, 1)]),
        (ROOM + ", [[1, 1], [1.5, 1], [1.5, 1.5], [1, 1.5], [1, 1]]]", [(2, 1)], [(1.2, 1.2)]),
        (ROOM + ", [[1.5, 0], [1.5, 2]]]", [(1, 1), (2, 1)], [(3.05, 1)]),
        (ROOM + ", [[1.5, 0], [1.5, 2]]]\nfloor: [[1, 1]]", [(1, 1)], [(2, 1)]),
        (ROOM + "]\nfloor: [[4, 1]]", [(-2, 1)], [(1, 1)]),
        ("walls: [[[0, 0], [3, 0], [3, 2]]]", [(1, 1), (-3, -3)], [(1, 0)]),
        ("circles: [[0, 0, 1]]", [(2, 2)], [(0, 0)]),
        ("circles: [[0, 0, 1], [3, 3, 1]]", [(2, 0)], [(0, 0), (3, 3)]),
    ],
)
def test_free_space_is_inferred_from_shapes_and_floor_points(tmp_path, text, floor, blocked):
    world = load_world_text(tmp_path, text)
    assert [is_floor(world, *point) for point in floor + blocked] == [True] * len(floor) + [False] * len(blocked)


def test_units_scale_lengths_but_not_ids(tmp_path):
    world = load_world_text(tmp_path, "Units: CM\nwalls: [[[0, 0], [200, 0]]]\ntags: [[7, 50, '25']]\nresolution: 10")
    assert (world.segments.tolist(), world.resolution) == ([[0, 0, 2, 0]], 0.1)
    assert (world.landmarks.ids.tolist(), world.landmarks.positions.tolist()) == ([7], [[0.5, 0.25]])


@pytest.mark.parametrize("spacing", [0, 3, 5000])
def test_landmark_world_has_free_margin(spacing):
    grid = create_landmark_world(LandmarkMap(np.array([1, 2]), np.array([[5e5, 4e6], [5e5 + spacing, 4e6]])))
    assert is_floor(grid, 5e5 - 4.9, 4e6 - 4.9)
    assert is_floor(grid, 5e5 + 1.4 * spacing, 4e6 + 0.4 * spacing)
    assert grid.cells.size < 200_000


def test_landmark_file_loads_with_or_without_a_map(tmp_path):
    (tmp_path / "tags.csv").write_text("id,x,y\n4,1,0.5\n")
    grids = [load_map(name, tmp_path / "tags.csv") for name in ("", "mat", "building")]
    assert [grid.landmarks.ids.tolist() for grid in grids] == [[4]] * 3
    assert grids[1].cast(1, 1, 0, 5) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("walls: []", "empty"),
        ("walls: [[0, 0, 2, 0]]", "wall 1"),
        ("walls: [[[0, 0], [1, .nan]]]", "wall 1"),
        ("walls: [[[0, 0], [3000, 0]]]", "check its units"),
        ("circles: [[0, 0, -1]]", "radius"),
        ("tags: [[1, 0, 0], [1, 1, 1]]", "tag id 1"),
        ("tags: {1: [0, 0]}", "not a list"),
        (ROOM + "]\nfloor: [[0, 1]]", "on a wall"),
        (ROOM + "]\nversion: 2", "upgrade"),
        (ROOM + "]\nunits: cubits", "units"),
        (ROOM + "]\ncircle: []", "no 'circle'"),
        (f"walls: [&wall [{'[0, 0], ' * 100}], {'*wall, ' * 100}]", "over 5,000"),
    ],
)
def test_invalid_file_error_names_file_and_cause(tmp_path, text, cause):
    with pytest.raises(MapError, match=f"own.yaml.*{cause}"):
        load_world_text(tmp_path, text)


numbers = st.integers(-3, 3) | st.sampled_from([1e-9, 1e9, math.inf, None, "a"])
nested_lists = st.recursive(numbers, lambda inner: st.lists(inner, min_size=2, max_size=3), max_leaves=9)


@given(st.dictionaries(st.sampled_from(["walls", "circles", "tags", "floor", "resolution", "units"]), nested_lists))
def test_arbitrary_yaml_gives_free_space_or_map_error(tmp_path_factory, fields):
    with suppress(MapError):
        assert (
            load_world_text(tmp_path_factory.getbasetemp(), yaml.safe_dump({"tags": [[0, 1, 1]]} | fields)).free_area
            > 0
        )


@pytest.mark.parametrize("measured", [0.03, 0.7, 1.9])
def test_range_score_is_log_of_mixture(measured):
    expected = np.linspace(0, 2, 501)
    std = 0.03
    hit_likelihood = (1 + ((expected - measured) / std) ** 2 / 16) ** -8
    outlier_likelihood = (
        SHORT_PROBABILITY / expected.clip(4 * std) * (expected > measured) * (1 - hit_likelihood)
        + RANDOM_PROBABILITY / 2
    )
    log_likelihood = np.log(hit_likelihood + outlier_likelihood * std * math.sqrt(math.tau) / HIT_PROBABILITY)
    assert score_ranges(expected, measured, std, 2.0) == pytest.approx(log_likelihood, abs=1e-9)


@pytest.mark.parametrize("length", [0.0, 0.3, 20.0])
def test_indexed_ray_casting_matches_testing_every_shape(length):
    rng = np.random.default_rng(1)
    starts = rng.integers(0, 20, (150, 2)) / 2  # many lie on the same lines
    segments = np.hstack([starts, starts + length * rng.integers(-1, 2, (150, 2))])
    circles = np.column_stack([rng.uniform(0, 10, (30, 2)), rng.uniform(0.01, 0.1 + length / 10, 30)])
    world = World.of(segments, circles, resolution=0.2)
    x, y = rng.uniform(-25, 35, (2, 4000))
    x[:2000] = x[:2000] % 10
    directions = np.where(np.arange(4000) % 4, rng.uniform(-4, 4, 4000), 0.0)
    expected = cast_at_shapes(world.segments, world.circles, x, y, directions, 15.0)
    assert np.isfinite(expected).sum() > 50
    assert world.cast(x, y, directions, 15.0) == pytest.approx(expected, abs=1e-4)
