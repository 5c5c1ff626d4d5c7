import math

import numpy as np
import pytest
from scipy import ndimage
from support.lidar_robot import ANGLES, ROOM, cast_rays, draw_map

from mcl_py.events import Scan
from mcl_py.geometry import Pose
from mcl_py.kernels.lidar import END_X, END_Y, RANGE
from mcl_py.maps.grid import OCCUPIED, UNKNOWN, Grid
from mcl_py.models.lidar import INDEPENDENT_RAY_COUNT, NEUTRAL_COST, VisibilityModel, create_lidar_model, extract_rays
from mcl_py.params import Params

GRID = draw_map(ROOM, [(3, 3)])
TRUTH = Pose(3.0, 3.0, 0.4)


def create_scan(ranges=None, **fields):
    """Return a scan with `ranges`, which default to the exact ranges at TRUTH."""
    ranges = cast_rays(ROOM, 3 + 3j, TRUTH.yaw + ANGLES) if ranges is None else np.array(ranges, float)
    return Scan(0, ranges, **{"angle_min": -math.pi, "angle_increment": math.tau / 360, "range_max": 12.0} | fields)


def test_extract_rays_drops_invalid_ranges():
    scan = create_scan([1, np.nan, np.inf, -np.inf, 0, 0.05, 12, 13, -1, 2], range_min=0.1)
    assert extract_rays(scan, Params(), 60)[:, RANGE].tolist() == [1, 2]
    all_rays = extract_rays(scan, Params(), 60, include_no_return=True)
    assert all_rays[:, RANGE].round(2).tolist() == [1, 11.82, 11.82, 11.82, 2]
    assert extract_rays(scan, Params(laser_min_range=1.5), 60)[:, RANGE].tolist() == [2]


def test_extract_rays_applies_the_mount_and_deskews():
    mount = Pose(0.2, 0.1, 1.0)
    sweep = Pose(0.1, 0.02, 0.3)
    scan = create_scan([2, 3, 4], angle_min=-1.0, angle_increment=1.5, mount=mount, sweep=sweep)
    expected = [
        (Pose().interpolate_to(sweep, k / 2) @ mount @ Pose(yaw=-1 + 1.5 * k)).transform_points(length, 0)
        for k, length in enumerate([2, 3, 4])
    ]
    assert extract_rays(scan, Params(), 60)[:, [END_X, END_Y]] == pytest.approx(np.array(expected), abs=1e-4)


@pytest.mark.parametrize("max_beams", [60, 61, 63])
def test_likelihood_field_matches_the_textbook_formula_with_neutral_unknown_cells(max_beams):
    grid = Grid(GRID.cells, GRID.resolution, Pose(1.0, -2.0, 0.6))
    scan = create_scan()
    poses = grid.sample_free(700, np.random.default_rng(1))
    endpoints = VisibilityModel(grid).select_rays(extract_rays(scan, Params(), 360), max_beams)[:, [END_X, END_Y]]
    distances = ndimage.distance_transform_edt(grid.cells != OCCUPIED) * grid.resolution
    costs = np.log((0.5 * np.exp(-(distances**2) / 0.08) + 0.05) / 0.55) / np.log(0.05 / 0.55)
    costs = np.pad(np.where(grid.cells == UNKNOWN, costs.clip(0, NEUTRAL_COST), costs), 1, constant_values=NEUTRAL_COST)
    expected = []
    for pose in poses.T:
        column, row = np.floor(grid.to_cells(*Pose(*pose).transform_points(*endpoints.T))).astype(int) + 1
        ray_costs = costs[row.clip(0, costs.shape[0] - 1), column.clip(0, costs.shape[1] - 1)]
        expected.append(-INDEPENDENT_RAY_COUNT * ray_costs.mean())
    model = create_lidar_model(grid, Params(max_beams=max_beams, sigma_hit=0.2))
    assert model.log_likelihood(poses, scan) == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize(("model_type", "particle_count"), [("likelihood_field", 300_000), ("beam", 30_000)])
def test_batched_likelihoods_preserve_particle_order(model_type, particle_count):
    model = create_lidar_model(GRID, Params(laser_model_type=model_type))
    distinct_poses = np.array([TRUTH, (8, 2, 0), (6, 6, 2)], float).T
    indices = np.random.default_rng(1).integers(3, size=particle_count)
    scores = model.log_likelihood(distinct_poses[:, indices], create_scan())
    assert abs(scores - model.log_likelihood(distinct_poses, create_scan())[indices]).max() < 1e-9


@pytest.mark.parametrize("model_type", ["likelihood_field", "beam"])
def test_true_pose_maximizes_the_likelihood(model_type):
    offsets = np.hstack([np.zeros((3, 1)), 0.15 * np.eye(3), -0.15 * np.eye(3)])
    scores = create_lidar_model(GRID, Params(laser_model_type=model_type)).log_likelihood(
        np.array(TRUTH)[:, None] + offsets, create_scan()
    )
    assert -1.0 < scores[0] < 0.1 and (scores[1:] < scores[0] - 0.3).all()


def test_beam_model_penalizes_long_readings_more_than_short_ones_and_uses_no_returns():
    model = create_lidar_model(GRID, Params(laser_model_type="beam", z_short=5.0))
    pose = np.array(TRUTH)[:, None]
    true_ranges = create_scan().ranges
    short, long = (
        model.log_likelihood(pose, create_scan(ranges))[0] for ranges in (true_ranges * 0.4, true_ranges + 1.2)
    )
    assert short > long + 5
    open_space_score, near_wall_score = model.log_likelihood(
        np.array([[3, 0.5], [3, 3], [0, 0.0]]), create_scan([np.inf] * 360, range_max=1.5)
    )
    assert open_space_score > near_wall_score + 3


def test_visibility_model_classifies_hit_short_long_and_transmitted_rays():
    true_ranges = create_scan().ranges

    def compute_fit(ranges, grid=GRID):
        rays = extract_rays(create_scan(ranges, range_max=30.0), Params(), 360)
        return VisibilityModel(grid).compute_fit(rays, np.array(TRUTH))

    assert compute_fit(true_ranges).hit > 0.97
    assert compute_fit(true_ranges * 0.6).short > 0.95
    long_fit = compute_fit(true_ranges + 1.5)
    assert long_fit.hit < 0.05 and long_fit.cost > 2
    grid_with_glass = draw_map([*ROOM, (6.5, 0.1, 6.5, 6.0)], [TRUTH[:2], (8, 2)])
    glass_fit = compute_fit(true_ranges, grid_with_glass)
    assert glass_fit.transmitted > 0.1 and glass_fit.cost < 0.1
