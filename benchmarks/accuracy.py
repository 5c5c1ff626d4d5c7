"""The localizer's accuracy: on the simulator's fresh and changed maps, or on a CARMEN log.

    python benchmarks/accuracy.py [SCENARIO ...]
    python benchmarks/accuracy.py --corrected-log LOG [--raw-log LOG]
    python benchmarks/accuracy.py --raw-log LOG

A log's map is drawn from every second scan that has a reference pose, and the other scans are scored. Without a raw
log, the odometry is simulated. Without a corrected log, the reference is mcl_py's own SLAM, so the result shows only
that the two agree. Parameters are the defaults, and the initial pose is given unless the scenario withholds it.
"""

import argparse
import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from carmen_logs import PosedScan, match_scans, read_corrected_scans, read_events

from mcl_py.errors import MclError
from mcl_py.evaluation.experiment import simulate_estimates
from mcl_py.evaluation.metrics import CHI2_95, FALSE_TRACKING_ERROR_M
from mcl_py.events import SECOND, Estimate, Event, Odometry, Scan
from mcl_py.geometry import Pose
from mcl_py.localization.factory import localizer
from mcl_py.maps.grid import Grid
from mcl_py.maps.occupancy_builder import OccupancyBuilder
from mcl_py.models.lidar import MAX_RAY_COUNT, extract_rays
from mcl_py.params import Params
from mcl_py.runtime.pipeline import Pipeline
from mcl_py.sim.scenario import load_scenario
from mcl_py.slam.factory import slam_estimator

FRESH_MAP_SCENARIOS = "tracking", "crowd", "kidnap"
CHANGED_MAP_SCENARIOS = "changed_map", "restocked", "thick_walls", "glass", "unmapped"
KEYFRAME_DISTANCE_M = 0.3  # between the scans that get a reference pose from SLAM
KEYFRAME_ANGLE_RAD = 0.3
ODOMETRY_SCALE = 1.02  # of the simulated odometry of a corrected log
ODOMETRY_NOISE_FRACTION = 0.05  # of a step's length plus its turn, as a standard deviation in meters and in radians
ODOMETRY_SPEED = 0.5  # m/s and rad/s; corrected logs often have no usable stamps
MIN_SCAN_PERIOD_S = 0.1
HEADER = f"{'':22}  Poses  RMSE cm  Worst run  Over 0.5 m  While tracking  Tracking  In 95 %"

ScoredRun = list[tuple[Estimate, Pose]]  # with the reference pose


def format_row(name: str, runs: list[ScoredRun]) -> str:
    """Return the statistics of HEADER over all poses of `runs`."""
    pairs = [pair for run in runs for pair in run]
    errors = np.array([np.subtract(estimate.pose, reference)[:2] for estimate, reference in pairs])
    squared_errors = (errors**2).sum(axis=1)
    run_errors = np.split(squared_errors, np.cumsum([len(run) for run in runs])[:-1])
    information = np.linalg.pinv([estimate.covariance[:2, :2] for estimate, _ in pairs])
    is_inside = np.einsum("ni,nij,nj->n", errors, information, errors) < CHI2_95
    is_tracking = np.array([estimate.status == "tracking" for estimate, _ in pairs])
    is_wrong = squared_errors > FALSE_TRACKING_ERROR_M**2
    rmse_cm = 100 * math.sqrt(squared_errors.mean())
    worst_rmse_cm = 100 * math.sqrt(max(map(np.mean, run_errors)))
    return (
        f"{name:22}{len(pairs):7}{rmse_cm:9.1f}{worst_rmse_cm:11.1f}{is_wrong.mean():12.2%}"
        f"{(is_wrong & is_tracking).mean():16.2%}{is_tracking.mean():10.1%}{is_inside.mean():9.1%}"
    )


def run_scenario(name: str, seed: int, overrides: dict[str, str]) -> ScoredRun:
    return list(simulate_estimates(load_scenario(name).updated({"seed": seed, "random_seed": seed, **overrides})))


def push_events(pipeline: Pipeline, events: Iterable[Event]) -> list[Estimate]:
    return [estimate for event in events for estimate in pipeline.push(event)]


def create_slam_reference(events: list[Event]) -> list[PosedScan]:
    """Return keyframes of `events` at the poses that grid SLAM gives them."""
    params = Params(random_seed=1, slam_method="grid")
    slam = slam_estimator(params)
    estimates = push_events(Pipeline(slam, params), events)
    scans = {event.stamp: event for event in events if isinstance(event, Scan)}
    keyframes: list[PosedScan] = []
    for estimate, row in zip(estimates, slam.path().tolist(), strict=True):
        step = keyframes[-1][1].to(Pose(*row)) if keyframes else Pose(math.inf)
        if estimate.stamp in scans and (step.length > KEYFRAME_DISTANCE_M or abs(step.yaw) > KEYFRAME_ANGLE_RAD):
            keyframes.append((scans[estimate.stamp], Pose(*row)))
    return keyframes


def draw_map(posed_scans: list[PosedScan]) -> Grid:
    params = Params()
    builder = OccupancyBuilder(params.grid_resolution, Pose(*posed_scans[0][1][:2]))
    for scan, pose in posed_scans:
        builder.insert_scan(extract_rays(scan, params, MAX_RAY_COUNT), pose, params.grid_range)
    return builder.create_grid()


def simulate_odometry(posed_scans: list[PosedScan], seed: int) -> tuple[list[Event], list[PosedScan]]:
    """Return the scans with biased and noisy odometry and new stamps, and the restamped scans with their poses."""
    rng = np.random.default_rng(seed)
    events: list[Event] = []
    restamped_scans = []
    odometry = Pose()
    stamp = SECOND
    for (_, previous_pose), (scan, pose) in pairwise([posed_scans[0], *posed_scans]):
        step = previous_pose.to(pose)
        motion = step.length + abs(step.yaw)
        odometry @= Pose(*rng.normal(ODOMETRY_SCALE * np.array(step), ODOMETRY_NOISE_FRACTION * motion).tolist())
        stamp += round(max(motion / ODOMETRY_SPEED, MIN_SCAN_PERIOD_S) * SECOND)
        restamped_scans.append((replace(scan, stamp=stamp), pose))
        events += [Odometry(stamp, odometry), restamped_scans[-1][0]]
    return events, restamped_scans


def run_log(grid: Grid, events: list[Event], scored_scans: list[PosedScan], params: Params) -> ScoredRun:
    """Localize from the first of `scored_scans` on, and return the estimates for those scans."""
    first_scan, (x, y, yaw) = scored_scans[0]
    params = replace(params, set_initial_pose=True, initial_x=x, initial_y=y, initial_yaw=yaw)
    estimator = localizer(grid, params)
    estimates = push_events(
        Pipeline(estimator, estimator.params), (event for event in events if event.stamp >= first_scan.stamp)
    )
    references = {scan.stamp: pose for scan, pose in scored_scans}
    return [(estimate, references[estimate.stamp]) for estimate in estimates if estimate.stamp in references]


def run_logs(
    corrected_log: Path | None, raw_log: Path | None, seeds: range, overrides: dict[str, str]
) -> list[ScoredRun]:
    raw_events = read_events(raw_log) if raw_log else []
    posed_scans = read_corrected_scans(corrected_log) if corrected_log else create_slam_reference(raw_events)
    if corrected_log and raw_log:
        posed_scans = match_scans(raw_events, posed_scans)
    if len(posed_scans) < 2:
        raise SystemExit(f"error: {len(posed_scans)} scans have a reference pose; give a longer drive")
    map_scans = posed_scans[::2]
    grid = draw_map(map_scans)
    map_stamps = {scan.stamp for scan, _ in map_scans}
    events = [event for event in raw_events if not (isinstance(event, Scan) and event.stamp in map_stamps)]
    runs = []
    for seed in seeds:
        drive = (events, posed_scans[1::2]) if raw_log else simulate_odometry(posed_scans[1::2], seed)
        runs.append(run_log(grid, *drive, Params(random_seed=seed).updated(overrides)))
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help="a built-in name, or a scenario file")
    parser.add_argument("--corrected-log", type=Path, metavar="LOG", help="scans with SLAM poses")
    parser.add_argument("--raw-log", type=Path, metavar="LOG", help="scans with the robot's odometry")
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="runs seeds 1 to N (default: 3)")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    args = parser.parse_args()
    if args.seeds < 1:
        parser.error(f"--seeds is {args.seeds}; expected at least 1")
    seeds = range(1, args.seeds + 1)
    overrides = dict(assignment.partition("=")[::2] for assignment in args.set)
    log_path = args.corrected_log or args.raw_log
    logging.disable(logging.WARNING)
    print(HEADER)
    if log_path:
        name = log_path.name[:21]
        print(format_row(name, run_logs(args.corrected_log, args.raw_log, seeds, overrides)))
    for name in args.scenarios or (() if log_path else FRESH_MAP_SCENARIOS + CHANGED_MAP_SCENARIOS):
        print(format_row(name, [run_scenario(name, seed, overrides) for seed in seeds]), flush=True)


if __name__ == "__main__":
    try:
        main()
    except MclError as error:
        raise SystemExit(f"error: {error}") from None
