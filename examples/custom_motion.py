"""A custom motion model in each particle filter: a skid-steered robot whose odometry overstates every turn.

python examples/custom_motion.py
"""

import math

from mcl_py.api import (
    MotionModel,
    MotionStd,
    Pipeline,
    Pose,
    Simulator,
    load_map,
    load_scenario,
    localizer,
    slam_estimator,
)

TURN_EFFICIENCY = 0.6  # true rotation per reported rotation
PRECISE_WHEELS = {"odom_turn_noise": 0.005, "odom_distance_noise": 0.02, "odom_turn_bias": 0}
RUNS = {  # scenario name and overrides; the sensors are slow, so that the prediction matters
    "Mcl with a lidar": ("tracking", {"lidar_rate": 2}),
    "Mcl with range sensors": ("vex", {"cone_rate": 2, "pieces": 0}),
    "textbook filter": ("tracking", {"method": "plain", "lidar_rate": 2, "max_particles": 50}),
    "FastSLAM": ("fastslam", {"slam_method": "fastslam1", "camera_rate": 1, "known_start": False, **PRECISE_WHEELS}),
}


class SkidSteerModel(MotionModel):
    def compute_mean(self, step: Pose) -> Pose:
        """Return the expected motion for an odometry step, which is taken to be an arc."""
        chord_rotation = Pose(yaw=(TURN_EFFICIENCY - 1) * step.yaw / 2)
        return Pose(*chord_rotation.transform_points(step.x, step.y), TURN_EFFICIENCY * step.yaw)

    def compute_std(self, step: Pose) -> MotionStd:
        """Return the noise. A variance proportional to the motion makes it independent of the update rate."""
        root_distance = math.sqrt(step.length)
        return MotionStd(
            first_rotation=0.0,
            along_track=0.15 * root_distance,
            cross_track=0.05 * root_distance,
            second_rotation=0.1 * math.sqrt(abs(step.yaw) + 0.2 * step.length),
        )


def compute_rms_error(scenario_name: str, overrides: dict[str, object], uses_custom_model: bool) -> float:
    scenario = load_scenario(scenario_name).updated({"odom_turn_scale": 1 / TURN_EFFICIENCY, "random_seed": 1})
    scenario = scenario.updated(overrides)
    grid = load_map(scenario.world)
    simulator = Simulator(grid, scenario)
    params = scenario.create_filter_params(simulator.truth)
    estimator = slam_estimator(params) if params.slam_method else localizer(grid, params)
    if uses_custom_model:
        estimator.motion_model = SkidSteerModel(params)
    pipeline = Pipeline(estimator, estimator.params)
    errors = []
    for _ in range(round(10 / simulator.dt)):
        for event in simulator.step():
            errors += [simulator.get_true_pose(each.stamp).to(each.pose).length for each in pipeline.push(event)]
    return math.hypot(*errors) / math.sqrt(len(errors))


def main() -> None:
    for name, run in RUNS.items():
        built_in_error, custom_error = (compute_rms_error(*run, is_custom) for is_custom in (False, True))
        print(f"{name:24} RMS error: built-in model {built_in_error:.3f} m, custom model {custom_error:.3f} m")


if __name__ == "__main__":
    main()
