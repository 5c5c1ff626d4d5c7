"""Repeats a simulated run over seeds and parameter settings, and summarizes the trials."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import product
from statistics import median
from typing import NamedTuple

import numpy as np

from mcl_py.errors import ParameterError
from mcl_py.evaluation.metrics import CHI2_95
from mcl_py.evaluation.workers import map_in_processes
from mcl_py.events import ORIGIN, SECOND, Estimate, Odometry
from mcl_py.filters.estimator import Estimator
from mcl_py.geometry import Array, Pose, compute_pose_difference
from mcl_py.localization.factory import localizer
from mcl_py.maps.load import load_map
from mcl_py.runtime.pipeline import Pipeline
from mcl_py.sim.scenario import Scenario
from mcl_py.sim.simulator import Simulator
from mcl_py.slam.factory import slam_estimator

MAX_RUNS = 100_000
MIN_VARIANCE_M2 = 1e-12  # makes a singular covariance invertible
DEFAULT_TOLERANCE_M = 0.1

# The status `tracking` is false while the error exceeds either limit, for longer than the filter needs to react.
FALSE_TRACKING_TOLERANCE_FACTOR = 1.5
FALSE_TRACKING_YAW_RAD = math.radians(10)
MAX_REACTION_TIME_S = 0.2

_load_cached_map = lru_cache(1)(load_map)


class Trial(NamedTuple):
    """The outcome of one run. Lengths are in meters."""

    seed: int
    final_error: float
    final_spread: float  # the root of the trace of the position covariance
    final_status: str
    is_consistent: bool  # the final true position is inside the 95 % confidence ellipse
    rms_error: float  # over the whole run, global localization included
    is_good: bool  # it ends within the tolerance, and has no false tracking
    false_tracking_seconds: float  # the longest interval in which the status was `tracking` and the pose was wrong
    max_tracking_error: float  # 0 if the status was never `tracking`
    tracking_share: float  # of the estimates

    @property
    def has_false_tracking(self) -> bool:
        return self.false_tracking_seconds > MAX_REACTION_TIME_S


class TrialSummary(NamedTuple):
    """Counts and medians over the trials of one setting."""

    run_count: int
    success_count: int  # runs that end within the tolerance
    consistent_count: int
    tracking_count: int
    final_error: float
    final_spread: float
    rms_error: float
    good_count: int
    false_tracking_count: int
    max_tracking_error: float  # the maximum over the trials
    tracking_share: float

    @classmethod
    def from_trials(cls, trials: Sequence[Trial], tolerance: float) -> "TrialSummary":
        """Return the summary of `trials`, which were run with this `tolerance` in meters."""
        return cls(
            run_count=len(trials),
            success_count=sum(trial.final_error <= tolerance for trial in trials),
            consistent_count=sum(trial.is_consistent for trial in trials),
            tracking_count=sum(trial.final_status == "tracking" for trial in trials),
            final_error=median(trial.final_error for trial in trials),
            final_spread=median(trial.final_spread for trial in trials),
            rms_error=median(trial.rms_error for trial in trials),
            good_count=sum(trial.is_good for trial in trials),
            false_tracking_count=sum(trial.has_false_tracking for trial in trials),
            max_tracking_error=max(trial.max_tracking_error for trial in trials),
            tracking_share=median(trial.tracking_share for trial in trials),
        )


def simulate_estimates(scenario: Scenario) -> Iterator[tuple[Estimate, Pose]]:
    """Yield each estimate of a simulated run, with the true pose at its stamp. A `slam_method` selects SLAM."""
    grid = _load_cached_map(scenario.map or scenario.world, scenario.landmarks)
    simulator = Simulator(grid, scenario)
    params = scenario.create_filter_params(simulator.truth)
    estimator: Estimator = slam_estimator(params) if params.slam_method else localizer(simulator.map, params)
    # SLAM's start pose defines its map frame, so an error in that pose is no error of the estimate.
    map_from_world = estimator.get_belief().pose @ simulator.truth.inverse() if params.slam_method else ORIGIN
    pipeline = Pipeline(estimator, estimator.params)
    true_poses: dict[int, Pose] = {}
    for _ in range(round(scenario.duration / simulator.dt)):
        for event in simulator.step():
            if not isinstance(event, Odometry):
                true_poses[event.stamp] = map_from_world @ simulator.get_true_pose(event.stamp)
            yield from ((estimate, true_poses[estimate.stamp]) for estimate in pipeline.push(event))


def run_trial(scenario: Scenario, seed: int, tolerance: float = DEFAULT_TOLERANCE_M) -> Trial:
    """Return the outcome of the run that `mcl_py simulate --seed` gives. A good run ends within `tolerance` meters."""
    rows = []
    for estimate, true_pose in simulate_estimates(scenario.updated({"seed": seed, "random_seed": seed})):
        error = compute_pose_difference(estimate.pose, true_pose)
        rows.append((estimate.stamp / SECOND, math.hypot(*error[:2]), abs(error[2]), estimate.status == "tracking"))
    if not rows:
        raise ParameterError("the scenario gives no reading; enable a sensor, or raise its duration")
    times, distances, yaw_errors, is_tracking = np.array(rows).T
    is_wrong = (distances > FALSE_TRACKING_TOLERANCE_FACTOR * tolerance) | (yaw_errors > FALSE_TRACKING_YAW_RAD)
    false_tracking_seconds = compute_longest_interval(times, is_wrong & (is_tracking > 0))
    covariance = estimate.covariance[:2, :2]
    mahalanobis_squared = error[:2] @ np.linalg.solve(covariance + MIN_VARIANCE_M2 * np.eye(2), error[:2])
    return Trial(
        seed=seed,
        final_error=float(distances[-1]),
        final_spread=math.sqrt(covariance.trace()),
        final_status=estimate.status,
        is_consistent=bool(mahalanobis_squared < CHI2_95),
        rms_error=math.sqrt(np.mean(distances**2)),
        is_good=bool(distances[-1] <= tolerance and false_tracking_seconds <= MAX_REACTION_TIME_S),
        false_tracking_seconds=false_tracking_seconds,
        max_tracking_error=float(np.max(distances * is_tracking)),
        tracking_share=float(is_tracking.mean()),
    )


def compute_longest_interval(times: Array, is_active: Array) -> float:
    """Return the longest duration for which `is_active` holds. Each value holds until the next of `times`."""
    starts, stops = np.flatnonzero(np.diff(is_active, prepend=False, append=False)).reshape(-1, 2).T
    durations = times[np.minimum(stops, len(times) - 1)] - times[starts]
    return round(float(durations.max(initial=0.0)), 9)  # stamps are whole nanoseconds


def expand_sweeps(sweeps: Mapping[str, Sequence[str]], seed_count: int) -> list[dict[str, str]]:
    """Return every combination of the swept values. The first parameter varies fastest."""
    if seed_count * math.prod(map(len, sweeps.values())) > MAX_RUNS:
        raise ParameterError(f"the experiment has over {MAX_RUNS:,} runs; give fewer seeds or values")
    return [dict(zip(sweeps, values[::-1], strict=True)) for values in product(*reversed(list(sweeps.values())))]


def find_ineffective_sweeps(
    settings: Sequence[Mapping[str, str]], trial_groups: Sequence[Sequence[Trial]]
) -> list[str]:
    """Return the parameters with several values, none of which changed a trial in any combination with the others."""
    ineffective_names = []
    for name in settings[0]:
        other_values = [tuple(value for other, value in setting.items() if other != name) for setting in settings]
        outcomes = {(values, tuple(trials)) for values, trials in zip(other_values, trial_groups, strict=True)}
        if len({setting[name] for setting in settings}) > 1 and len(outcomes) == len(set(other_values)):
            ineffective_names.append(name)
    return ineffective_names


def run_trials(
    scenarios: Sequence[Scenario],
    seeds: Sequence[int],
    job_count: int | None = None,
    tolerance: float = DEFAULT_TOLERANCE_M,
) -> Iterator[Trial]:
    """Yield the trial of each scenario with each seed, in that order, using `job_count` processes or every core."""
    first_task, *other_tasks = product(scenarios, seeds, [tolerance])
    yield run_trial(*first_task)  # in this process, which announces any compilation
    yield from map_in_processes(run_trial, other_tasks, job_count)
