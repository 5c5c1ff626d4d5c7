"""Landmark SLAM: its speed against a plain Python loop, how it scales with the map, and its accuracy.

python benchmarks/fastslam.py
"""

import copy
import math
import time

import numpy as np

from mcl_py.events import NO_ID, Landmarks
from mcl_py.geometry import Array, Pose, wrap_angle
from mcl_py.maps.load import load_map
from mcl_py.params import Params
from mcl_py.runtime.pipeline import Pipeline
from mcl_py.sim.scenario import load_scenario
from mcl_py.sim.simulator import Simulator
from mcl_py.slam.factory import slam_estimator

PARTICLE_COUNT = 100
VISIBLE_LANDMARK_COUNT = 8
TIMED_UPDATE_COUNT = 100
STEP = Pose(0.25, 0.0, 0.0)
RANGE_STD = 0.1
BEARING_STD = 0.03
PARAMS = Params(fastslam_particles=PARTICLE_COUNT, random_seed=1, landmark_range_std=RANGE_STD, landmark_range_share=0)

ParticleMap = dict[int, tuple[Array, Array]]  # the mean and the covariance, by landmark id


class PlainFastSlam:
    """FastSLAM 1.0 as it is usually taught: a loop over particles and observations, with small numpy matrices."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(1)
        self.noise = np.diag([RANGE_STD**2, BEARING_STD**2])
        self.poses = [Pose()] * PARTICLE_COUNT
        self.weights = np.full(PARTICLE_COUNT, 1 / PARTICLE_COUNT)
        self.maps: list[ParticleMap] = [{} for _ in range(PARTICLE_COUNT)]

    def predict(self, step: Pose, seconds: float) -> None:
        self.poses = [pose @ Pose(*self.rng.normal(step, 0.025)) for pose in self.poses]

    def correct(self, reading: Landmarks) -> None:
        observations = list(zip(reading.ids.tolist(), reading.ranges.tolist(), reading.bearings.tolist(), strict=True))
        for index, (pose, landmarks) in enumerate(zip(self.poses, self.maps, strict=True)):
            for observation in observations:
                self.weights[index] *= self.update_landmark(pose, landmarks, *observation)
        self.weights /= self.weights.sum()
        if 1 / (self.weights @ self.weights) < PARTICLE_COUNT / 2:
            thresholds = (self.rng.random() + np.arange(PARTICLE_COUNT)) / PARTICLE_COUNT
            parents = np.searchsorted(self.weights.cumsum(), thresholds)
            self.poses = [self.poses[index] for index in parents]
            self.maps = [copy.copy(self.maps[index]) for index in parents]
            self.weights[:] = 1 / PARTICLE_COUNT

    def update_landmark(
        self, pose: Pose, landmarks: ParticleMap, landmark_id: int, distance: float, bearing: float
    ) -> float:
        """Apply one observation to `landmarks`, and return its likelihood."""
        is_new = landmark_id not in landmarks
        if is_new:
            mean = np.array(pose.transform_points(distance * math.cos(bearing), distance * math.sin(bearing)))
        else:
            mean, covariance = landmarks[landmark_id]
        dx = mean[0] - pose.x
        dy = mean[1] - pose.y
        expected = math.hypot(dx, dy)
        jacobian = np.array([[dx / expected, dy / expected], [-dy / expected**2, dx / expected**2]])
        if is_new:
            landmarks[landmark_id] = mean, np.linalg.inv(jacobian.T @ np.linalg.inv(self.noise) @ jacobian)
            return 1.0
        innovation = np.array([distance - expected, wrap_angle(bearing + pose.yaw - math.atan2(dy, dx))])
        innovation_covariance = jacobian @ covariance @ jacobian.T + self.noise
        information = np.linalg.inv(innovation_covariance)
        gain = covariance @ jacobian.T @ information
        landmarks[landmark_id] = mean + gain @ innovation, (np.eye(2) - gain @ jacobian) @ covariance
        normalizer = math.tau * math.sqrt(np.linalg.det(innovation_covariance))
        return math.exp(-0.5 * innovation @ information @ innovation) / normalizer


def create_readings(landmark_count: int, has_ids: bool = True) -> list[Landmarks]:
    """Return the readings of a drive between two rows of landmarks, of which VISIBLE_LANDMARK_COUNT are in view."""
    rng = np.random.default_rng(0)
    readings = []
    for index in range(1, 4 * (landmark_count - VISIBLE_LANDMARK_COUNT)):
        ids = index // 4 + np.arange(VISIBLE_LANDMARK_COUNT)
        offsets = ids - VISIBLE_LANDMARK_COUNT / 2 - index * STEP.x + np.where(ids % 2, 3j, -3j)
        ranges = rng.normal(abs(offsets), RANGE_STD)
        bearings = rng.normal(np.angle(offsets), BEARING_STD)
        readings.append(Landmarks(0, ids if has_ids else np.full(len(ids), NO_ID), ranges, bearings))
    return readings


def time_update(method: str, readings: list[Landmarks], run_count: int = 3) -> float:
    """Return the best run's CPU seconds per update over the last readings, when the map is largest."""
    durations = []
    for _ in range(run_count):
        slam = PlainFastSlam() if method == "plain" else slam_estimator(PARAMS.updated({"slam_method": method}))
        for index, reading in enumerate(readings):
            if index == len(readings) - TIMED_UPDATE_COUNT:
                start_time = time.process_time()
            slam.predict(STEP, 0.1)
            slam.correct(reading)
        durations.append((time.process_time() - start_time) / TIMED_UPDATE_COUNT)
    return min(durations)


def compute_scenario_errors(method: str, seed: int) -> list[float]:
    """Return the RMS errors of the final path and of dead reckoning in the `fastslam` scenario, with no alignment."""
    scenario = load_scenario("fastslam").updated({"seed": seed, "random_seed": seed, "slam_method": method})
    simulator = Simulator(load_map(scenario.world), scenario)
    scenario = scenario.updated({"known_start": False, "fastslam_particles": PARTICLE_COUNT})
    params = scenario.create_filter_params(simulator.truth)
    slam = slam_estimator(params)
    pipeline = Pipeline(slam, params)
    true_path = []
    odometry_path = []
    for _ in range(round(scenario.duration / simulator.dt)):
        for estimate in [estimate for event in simulator.step() for estimate in pipeline.push(event)]:
            true_path.append(simulator.get_true_pose(estimate.stamp))
            odometry_path.append(estimate.odom_from_base)
    errors = [np.subtract(path, true_path)[:, :2] for path in (slam.path(), odometry_path)]
    return [math.sqrt(np.square(offsets).sum(axis=1).mean()) for offsets in errors]


def main() -> None:
    print(f"{PARTICLE_COUNT} particles, {VISIBLE_LANDMARK_COUNT} landmarks in view; per update:")
    baseline = time_update("plain", create_readings(40))
    print(f"  plain loop  {1000 * baseline:6.2f} ms")
    for method in ("fastslam1", "fastslam2"):
        seconds = time_update(method, create_readings(40), 10)
        print(f"  {method}   {1000 * seconds:6.2f} ms, {baseline / seconds:.0f} times faster")
    for has_ids in (True, False):
        small, large = (time_update("fastslam2", create_readings(count, has_ids)) for count in (200, 2000))
        print(f"  fastslam2 {'with' if has_ids else 'without'} ids: 2,000 landmarks cost {large / small:.2f} times 200")
    for count in (40, 300):
        print(f"  ekf with {count} landmarks: {1000 * time_update('ekf', create_readings(count), 1):.2f} ms")
    print("The fastslam scenario, 20 seeds:")
    for method in ("fastslam1", "fastslam2", "ekf"):
        errors, odometry_errors = np.array([compute_scenario_errors(method, seed) for seed in range(1, 21)]).T
        ratio = f"{errors.mean() / odometry_errors.mean():.3f} of dead reckoning's {odometry_errors.mean():.2f} m"
        print(f"  {method:<10}  {errors.mean():.2f} m, {ratio}; worst seed {(errors / odometry_errors).max():.3f}")


if __name__ == "__main__":
    main()
