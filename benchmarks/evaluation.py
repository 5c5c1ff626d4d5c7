"""Checks the quality measure and the incident list against the simulator's ground truth."""

import argparse
import logging

import numpy as np

from mcl_py.evaluation.replay import ReplayResult, replay_events
from mcl_py.evaluation.run import Trajectory
from mcl_py.evaluation.simulated_drive import SimulatedDrive
from mcl_py.maps.load import load_map
from mcl_py.sim.scenario import load_scenario
from mcl_py.sim.simulator import Simulator

DURATION_S = 30
RANKED_SCENARIOS = "tracking", "crowd", "changed_map", "restocked", "vex"
PAIRS_PER_RUN = 20
MIN_ERROR_M = 0.02
MAX_ERROR_M = 0.5  # of the better trajectory of a pair
ERROR_RATIO = 1.5  # of the worse trajectory to the better one
ERROR_CORRELATION_TIME_S = 3.0
YAW_ERROR_RAD_PER_METER = 0.2
TIME_TOLERANCE_S = 1.0
# Scenario, parameter, the value's format for a fault at a time, and the expected kind of incident.
FAULTS = (
    ("tracking", "kidnap_times", "{time}", "kidnap"),
    ("crowd", "kidnap_times", "{time}", "kidnap"),
    ("vex", "kidnap_times", "{time}", "kidnap"),
    ("crowd", "odom_reset_times", "{time}", "odometry_reset"),
    ("vex", "odom_reset_times", "{time}", "odometry_reset"),
    ("crowd", "lidar_outages", "{time}, {end}", "sensor_gap"),
    ("tracking", "odom_outages", "{time}, {end}", "sensor_gap"),
)


def simulate_run(name: str, seed: int, **changes: str) -> tuple[ReplayResult, Trajectory]:
    """Return the replay of a scenario without its pushes, and the true trajectory."""
    changes = {"shove_times": "", **changes}
    scenario = load_scenario(name).updated({"seed": seed, "random_seed": seed, "duration": DURATION_S, **changes})
    simulator = Simulator(load_map(scenario.world), scenario)
    drive = SimulatedDrive(simulator)
    params = scenario.create_filter_params(simulator.truth)
    return replay_events(drive.generate_events(), simulator.map, params), drive.get_reference()


def create_errors(times: np.ndarray, rms_error: float, rng: np.random.Generator) -> np.ndarray:
    """Return (N, 3) smooth random pose errors with the given RMS position error."""
    knots = np.arange(0, times[-1] + ERROR_CORRELATION_TIME_S, ERROR_CORRELATION_TIME_S)
    errors = np.column_stack([np.interp(times, knots, values) for values in rng.standard_normal((3, len(knots)))])
    errors[:, :2] *= rms_error / np.sqrt((errors[:, :2] ** 2).sum(axis=1).mean())
    errors[:, 2] *= YAW_ERROR_RAD_PER_METER * rms_error / np.sqrt((errors[:, 2] ** 2).mean())
    return errors


def count_correct_rankings(result: ReplayResult, truth: Trajectory, rng: np.random.Generator) -> int:
    """Return in how many of PAIRS_PER_RUN pairs of perturbed trajectories the better one has the higher quality."""
    times = result.run.elapsed_s
    true_poses = truth.interpolate_poses(result.run.stamps)
    correct_count = 0
    for rms_error in np.exp(rng.uniform(np.log(MIN_ERROR_M), np.log(MAX_ERROR_M), PAIRS_PER_RUN)):
        better, worse = (
            np.nanmean(result.samples.score_poses(true_poses + create_errors(times, size, rng)).compute_quality(times))
            for size in (rms_error, ERROR_RATIO * rms_error)
        )
        correct_count += better > worse
    return correct_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    seeds = parser.parse_args().seeds
    logging.disable(logging.WARNING)
    rng = np.random.default_rng(seeds)
    for name in RANKED_SCENARIOS:
        runs = [simulate_run(name, seed) for seed in seeds]
        correct_count = sum(count_correct_rankings(*run, rng) for run in runs)
        quality = np.mean([result.summary["quality"] for result, _ in runs])
        incidents = [(incident.kind, round(incident.time, 1)) for result, _ in runs for incident in result.incidents]
        pair_count = PAIRS_PER_RUN * len(runs)
        print(
            f"{name}: ranked {correct_count} of {pair_count}, quality {quality:.0%}, incidents {incidents}", flush=True
        )
    for name, parameter, value_format, kind in FAULTS:
        found_count = 0
        other_incidents = []
        for seed in seeds:
            time = round(rng.uniform(5, DURATION_S / 2), 1)
            result, _ = simulate_run(name, seed, **{parameter: value_format.format(time=time, end=time + 1)})
            is_match = [item.kind == kind and abs(item.time - time) <= TIME_TOLERANCE_S for item in result.incidents]
            found_count += any(is_match)
            other_incidents += [
                (incident.kind, round(incident.time - time, 1))
                for incident, matches in zip(result.incidents, is_match, strict=True)
                if not matches
            ]
        print(
            f"{name}, {parameter}: {found_count} of {len(seeds)} listed in time; others {other_incidents}", flush=True
        )


if __name__ == "__main__":
    main()
