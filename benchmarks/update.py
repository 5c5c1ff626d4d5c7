"""The filter's speed beside PyPI's `amcl` (Nav2's core with its beam model), timed in the same run.

`make bench` installs `amcl` in its own environment, and passes that interpreter as `--amcl-python`. Times are the CPU
time of all threads.
"""

import argparse
import json
import subprocess
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from mcl_py.events import Event, Odometry, Scan
from mcl_py.filters.particle_filter import ParticleFilter
from mcl_py.geometry import Gaussian, Pose, sample_gaussian
from mcl_py.localization.mcl import Mcl
from mcl_py.maps.builtin import create_building
from mcl_py.maps.grid import FREE, OCCUPIED, Grid
from mcl_py.maps.load import load_map
from mcl_py.models.lidar import INDEPENDENT_RAY_COUNT, create_lidar_model
from mcl_py.params import Params
from mcl_py.runtime.pipeline import Pipeline
from mcl_py.sim.scenario import load_scenario
from mcl_py.sim.simulator import Simulator

AMCL_BASELINE = Path(__file__).with_name("amcl_baseline.py")
DEFAULT_PARAMS = Params(random_seed=1)
SCANS_PER_UPDATE = 4
MIN_STATUS_FRACTION = 0.8  # of a timed drive, that must have the expected status
CLUTTER_FRACTION = 2e-4  # of the free cells of a tiled map


class Drive(NamedTuple):
    grid: Grid
    start: Pose
    events: list[Event]
    params: Params  # with the scenario's initial pose, if it has one


def simulate_drive(name: str, duration_s: float) -> Drive:
    scenario = load_scenario(name).updated({"random_seed": 1})
    simulator = Simulator(load_map(scenario.world), scenario)
    start = simulator.truth
    events = [event for _ in range(round(duration_s / simulator.dt)) for event in simulator.step()]
    return Drive(simulator.map, start, events, scenario.create_filter_params(start))


def list_updates(drive: Drive) -> list[tuple[Pose, Scan]]:
    """Return one scan in SCANS_PER_UPDATE, with the odometry pose before it."""
    updates = []
    odometry = Pose()
    for event in drive.events:
        if isinstance(event, Odometry):
            odometry = event.pose
        elif isinstance(event, Scan):
            updates.append((odometry, event))
    return updates[SCANS_PER_UPDATE - 1 :: SCANS_PER_UPDATE]


def measure_seconds(task: Callable[[], object]) -> float:
    start_time = time.process_time()
    task()
    return time.process_time() - start_time


def measure_median_seconds(tasks: Iterable[Callable[[], object]]) -> float:
    return float(np.median([measure_seconds(task) for task in tasks]))


def time_amcl_update(drive: Drive, amcl_python: str) -> float:
    """Return the median seconds per update of `amcl_baseline.py`, run by the interpreter `amcl_python`."""
    updates = []
    for odometry, scan in list_updates(drive):
        angles = scan.angle_min + scan.angle_increment * np.arange(len(scan.ranges))
        rays = np.c_[np.minimum(scan.ranges, scan.range_max), angles].tolist()
        updates.append({"odometry": odometry, "mount": scan.mount, "rays": rays, "range_max": scan.range_max})
    request = {
        "cells": drive.grid.cells.tolist(),
        "resolution": drive.grid.resolution,
        "origin": drive.grid.origin[:2],
        "initial_pose": drive.start,
        "updates": updates,
    }
    output = subprocess.check_output([amcl_python, AMCL_BASELINE], input=json.dumps(request), text=True)
    result = json.loads(output.splitlines()[-1])
    pipeline = Pipeline(Mcl(drive.grid, drive.params), drive.params)
    final_pose = [estimate for event in drive.events for estimate in pipeline.push(event)][-1].pose
    assert final_pose.to(Pose(*result["position"])).length < 1.0, "amcl diverged, so its time is not representative"
    return result["median_seconds"]


def time_filter_update(drive: Drive, particle_count: int, max_update_count: int = 1000, **overrides: Any) -> float:
    """Return the median seconds that `ParticleFilter` takes to predict, weigh, resample and estimate."""
    params = replace(
        DEFAULT_PARAMS, min_particles=particle_count, max_particles=particle_count, resample_threshold=1.0, **overrides
    )
    rng = np.random.default_rng(1)
    poses = sample_gaussian(Gaussian.from_std(drive.start, 0.1, 0.05), particle_count, rng)
    particle_filter = ParticleFilter(drive.grid, params, rng, poses, None)
    model = create_lidar_model(drive.grid, params)

    def update_filter(step: Pose, scan: Scan) -> None:
        particle_filter.predict(step)
        particle_filter.update(lambda poses: model.log_likelihood(poses, scan), INDEPENDENT_RAY_COUNT)
        particle_filter.get_hypotheses()

    pairs = pairwise([(Pose(), None), *list_updates(drive)[:max_update_count]])
    return measure_median_seconds(
        partial(update_filter, previous_pose.to(pose), scan) for (previous_pose, _), (pose, scan) in pairs
    )


def time_reading(drive: Drive, expected_status: str = "tracking") -> float:
    """Return the mean seconds per reading of all that `filter_cpu_seconds` counts. It is the best of three runs."""
    durations = []
    for _ in range(3):
        pipeline = Pipeline(Mcl(drive.grid, drive.params), drive.params)
        start_time = time.process_time()
        statuses = [estimate.status for event in drive.events for estimate in pipeline.push(event)]
        durations.append((time.process_time() - start_time) / len(statuses))
        assert statuses.count(expected_status) > MIN_STATUS_FRACTION * len(statuses), f"not {expected_status}"
    return min(durations)


def create_tiled_grid(grid: Grid, row_count: int, column_count: int) -> Grid:
    """Return a map with `grid` in one corner, and cluttered mirror images of it everywhere else."""
    height, width = grid.cells.shape
    tile_counts = -(-row_count // height), -(-column_count // width)
    cells = np.tile(grid.cells[:, ::-1], tile_counts)[:row_count, :column_count].copy()
    cells[(np.random.default_rng(1).random(cells.shape, np.float32) < CLUTTER_FRACTION) & (cells == FREE)] = OCCUPIED
    cells[:height, :width] = grid.cells
    return Grid(cells, grid.resolution, grid.origin)


def time_global_search(drive: Drive, grid: Grid) -> list[float]:
    """Return the seconds of each scan until the first `tracking`, with no initial pose."""
    pipeline = Pipeline(Mcl(grid, DEFAULT_PARAMS), DEFAULT_PARAMS)
    durations = []
    for event in drive.events:
        start_time = time.process_time()
        for estimate in pipeline.push(event):
            durations.append(time.process_time() - start_time)
            if estimate.status == "tracking":
                return durations
    raise AssertionError(f"the status was not `tracking` within {len(durations)} scans")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--amcl-python", help="an interpreter with requirements/amcl.txt (default: no baseline)")
    args = parser.parse_args()
    drive = simulate_drive("tracking", 60)
    rows = {
        "ParticleFilter, 2,000 particles, likelihood field": time_filter_update(drive, 2000),
        "ParticleFilter, 500 particles, likelihood field": time_filter_update(drive, 500),
        "ParticleFilter, 2,000 particles, beam model": time_filter_update(drive, 2000, laser_model_type="beam"),
        "Localizer, each scan": time_reading(drive),
        "Localizer, each range reading": time_reading(simulate_drive("vex", 30)),
        "Localizer, each range reading while ambiguous": time_reading(simulate_drive("vex_bare", 10), "ambiguous"),
    }
    baseline = time_amcl_update(drive, args.amcl_python) if args.amcl_python else None
    if baseline:
        print(f"{'amcl, 2,000 particles by 60 beams':52}{baseline * 1e6:8.0f} µs")
    for name, seconds in rows.items():
        print(f"{name:52}{seconds * 1e6:8.0f} µs" + (f"{baseline / seconds:7.0f} times as fast" if baseline else ""))

    print("\nParticles   Update, ns per particle")
    for count in (2000, 20_000, 100_000, 1_000_000):
        print(f"{count:9,}{time_filter_update(drive, count, 9 + 10**6 // count) / count * 1e9:26.0f}")

    large_grid = create_tiled_grid(create_building(), 4000, 4000)
    seconds = measure_median_seconds(lambda: Mcl(replace(large_grid), DEFAULT_PARAMS) for _ in range(3))
    ratio = measure_seconds(lambda: ndimage.distance_transform_edt(large_grid.cells != OCCUPIED)) / seconds
    print(f"\nPreparing 4,000 by 4,000 cells: {seconds:.3f} s, {ratio:.1f} times as fast as scipy's distance transform")
    large_grid = create_tiled_grid(drive.grid, *(10 * side for side in drive.grid.cells.shape))
    ratio = time_reading(drive._replace(grid=large_grid)) / time_reading(drive)
    print(f"Tracking on 100 times the area: {ratio:.2f} times the cost per scan")
    for side in (1100, 5400):
        grid = create_tiled_grid(drive.grid, side, side)
        durations = time_global_search(drive, grid)
        print(
            f"Search of {grid.free_area:,.0f} m²: {len(durations)} scans, {sum(durations):.3f} s,"
            f" longest update {max(durations):.3f} s"
        )


if __name__ == "__main__":
    main()
