"""Repeats "move a tenth of the furniture, drive, update the map", and prints the localization error of each round.

The error is measured in the frame of the first map. Usage: python benchmarks/map_update.py [WORLD] [--seed N] ...
"""

import argparse
from pathlib import Path

import numpy as np

from mcl_py.api import Grid, MapUpdater, Mcl, Params, Pipeline, Simulator, load_map, save_map
from mcl_py.params.simulator import SimParams
from mcl_py.sim.map_changes import create_environment


def run_round(world: Grid, grid: Grid, seed: int, duration_s: float) -> tuple[Grid, str]:
    """Drive among people in `world`, localizing on `grid`. Return the updated map and a description of the errors."""
    simulator = Simulator(world, SimParams(seed=seed, people=3))
    start = {f"initial_pose.{name}": value for name, value in simulator.truth._asdict().items()}
    params = Params(random_seed=seed).updated({"set_initial_pose": True} | start)
    pipeline = Pipeline(Mcl(grid, params), params)
    updater = MapUpdater(grid, params)
    errors = []
    for _ in range(round(duration_s / simulator.dt)):
        for event in simulator.step():
            for estimate in pipeline.push(event):
                updater.add_estimate(estimate)
                errors.append(np.subtract(estimate.pose, simulator.get_true_pose(estimate.stamp))[:2])
    errors_cm = 100 * np.array(errors)
    rmse_cm = np.sqrt(np.mean(np.sum(errors_cm**2, axis=1)))
    changes = updater.compute_changes()
    areas = " ".join(f"{name}={area:.2f}" for name, area in changes.compute_areas().items())
    return changes.grid, f"rmse_cm={rmse_cm:.2f} bias_cm={np.hypot(*errors_cm.mean(axis=0)):.2f} {areas}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("world", nargs="?", default="building")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--duration", type=float, default=90.0, help="seconds of each drive")
    parser.add_argument("--out", type=Path, help="a YAML file for the last map")
    args = parser.parse_args()
    world = grid = load_map(args.world)
    for round_index in range(args.rounds):
        seed = 1000 * args.seed + round_index
        world = create_environment(world, SimParams(seed=seed, furniture_moved=0.1)).world
        grid, description = run_round(world, grid, seed, args.duration)
        print(f"round {round_index + 1}: {description}", flush=True)
    if args.out:
        save_map(grid, args.out)


if __name__ == "__main__":
    main()
