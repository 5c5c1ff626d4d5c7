"""Buildings that differ from their maps."""

import numpy as np
import pytest

from mcl_py.api import Mcl, Odometry, Pipeline, Simulator, load_map, load_scenario
from mcl_py.evaluation.metrics import CHI2_95


def simulate_run(name, seed, duration_s=40, **overrides):
    """Return the position error, whether the status is `tracking`, and the squared Mahalanobis distance, per scan."""
    scenario = load_scenario(name).updated({"seed": seed, "random_seed": seed, **overrides})
    sim = Simulator(load_map(scenario.world), scenario)
    estimator = Mcl(sim.map, scenario.create_filter_params(sim.truth))
    pipeline = Pipeline(estimator, estimator.params)
    true_poses = {}
    rows = []
    for _ in range(round(duration_s / sim.dt)):
        for event in sim.step():
            if not isinstance(event, Odometry):
                true_poses[event.stamp] = sim.get_true_pose(event.stamp)
            for estimate in pipeline.push(event):
                error = np.subtract(estimate.pose[:2], true_poses[estimate.stamp][:2])
                squared_distance = error @ np.linalg.solve(estimate.covariance[:2, :2], error)
                rows.append((np.hypot(*error), estimate.status == "tracking", squared_distance))
    return np.rec.fromrecords(rows, names="error,is_tracking,squared_distance")


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("name", ["changed_map", "restocked", "glass", "thick_walls", "table_legs", "unmapped"])
def test_tracking_rmse_and_covariance_consistency(name, seed):
    run = simulate_run(name, seed)
    assert np.sqrt(np.mean(run.error**2)) < 0.04 and run.error.max() < 0.2
    assert run.is_tracking.mean() > 0.9
    assert np.mean(run.squared_distance < CHI2_95) > 0.85


@pytest.mark.parametrize("seed", [1, 2])
def test_map_of_another_floor_is_never_tracked(seed):
    assert not simulate_run("wrong_floor", seed, duration_s=20).is_tracking.any()


@pytest.mark.parametrize(("name", "seed"), [("tracking", 2), ("tracking", 10), ("changed_map", 8), ("restocked", 8)])
def test_long_lidar_outage_recovers_without_false_tracking(name, seed):
    run = simulate_run(name, seed, duration_s=50, lidar_outages="5, 40")
    assert run.error[run.is_tracking].max() < 0.5 and run.is_tracking[-1]


@pytest.mark.parametrize("seed", [1, 2])
def test_parked_robot_in_a_moving_crowd_is_found_without_a_start_pose(seed):
    run = simulate_run("tracking", seed, duration_s=12, people=25, route="none", known_start=False)
    assert run.is_tracking[-1] and run.error[run.is_tracking].max() < 0.05
