"""A custom sensor model in each particle filter: the signal strengths of radio beacons at known positions.

python examples/custom_sensor.py
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mcl_py.api import Pipeline, Simulator, load_map, load_scenario, localizer, slam_estimator

BEACON_POSITIONS = np.array([[1.0, 1.0], [19.0, 2.0], [10.0, 13.0], [3.0, 10.0]])
STRENGTH_STD_DB = 0.3
MIN_LOG_LIKELIHOOD = -8.0  # per beacon, so that the filter survives an outlier
RUNS = {  # overrides of the `tracking` scenario
    "Mcl, from no start pose": {"lidar": False, "known_start": False},
    "Mcl with a lidar": {"known_start": False},
    "textbook filter": {"lidar": False, "method": "plain"},
    "FastSLAM": {"lidar": False, "slam_method": "fastslam2", "odometry_noise_share": 0.5},
}


@dataclass
class Strengths:
    """A reading needs a stamp in nanoseconds and the name of its sensor."""

    stamp: int
    decibels: np.ndarray
    sensor: str = "radio"


class RadioModel:
    def log_likelihood(self, poses: np.ndarray, reading: Strengths) -> np.ndarray:
        """Return (N,) values for (3, N) poses. A perfect fit gives 0."""
        errors = (compute_strengths(poses[0], poses[1]) - reading.decibels[:, None]) / STRENGTH_STD_DB
        return np.maximum(-0.5 * errors**2, MIN_LOG_LIKELIHOOD).sum(axis=0)


def compute_strengths(x: Any, y: Any) -> np.ndarray:
    return -20 * np.log10(np.hypot(BEACON_POSITIONS[:, :1] - x, BEACON_POSITIONS[:, 1:] - y) + 0.5)


def compute_final_error(overrides: dict[str, object]) -> tuple[str, float]:
    """Return the status and the position error after 30 s."""
    scenario = load_scenario("tracking").updated({"random_seed": 1, "odom_turn_bias": 0.03, **overrides})
    grid = load_map(scenario.world)
    simulator = Simulator(grid, scenario)
    params = scenario.create_filter_params(simulator.truth)
    estimator = slam_estimator(params) if params.slam_method else localizer(grid, params)
    estimator.models[Strengths] = RadioModel()
    pipeline = Pipeline(estimator, estimator.params)
    rng = np.random.default_rng(1)
    for tick in range(1500):
        for event in simulator.step():
            pipeline.push(event)
        if tick % 10 == 9:
            decibels = rng.normal(compute_strengths(simulator.truth.x, simulator.truth.y)[:, 0], STRENGTH_STD_DB)
            pipeline.push(Strengths(simulator.stamp, decibels))
    belief = estimator.get_belief()
    return belief.status, simulator.truth.to(belief.pose).length


def main() -> None:
    for name, overrides in RUNS.items():
        status, error = compute_final_error(overrides)
        print(f"{name:24} {status:9} final error {error:.2f} m")


if __name__ == "__main__":
    main()
