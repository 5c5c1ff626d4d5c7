"""Lidar SLAM's error, CPU time and memory, on a simulated drive or on a CARMEN log.

    python benchmarks/grid_slam.py [--seconds 300] [--log RAW CORRECTED] [--set NAME=VALUE]

CORRECTED is a log of some of RAW's scans with reference poses, as in the Radish data sets. The rows of the
output show how time and memory grow with the drive.
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
from carmen_logs import match_scans, read_corrected_scans, read_events

from mcl_py.evaluation.metrics import compute_alignment
from mcl_py.events import SECOND, Event, Scan
from mcl_py.geometry import Array
from mcl_py.maps.builtin import create_building
from mcl_py.params import Params
from mcl_py.params.simulator import SimParams
from mcl_py.runtime.pipeline import Pipeline
from mcl_py.sim.simulator import Simulator
from mcl_py.slam.grid.estimator import GridSlam

ROW_COUNT = 10

Drive = tuple[list[Event], dict[int, tuple[float, ...]]]  # the events, and reference poses by stamp


def simulate_drive(seconds: float) -> Drive:
    simulator = Simulator(create_building(), SimParams(people=5))
    events = []
    reference = {}
    while simulator.stamp < seconds * SECOND:
        for event in simulator.step():
            events.append(event)
            if isinstance(event, Scan):
                reference[event.stamp] = simulator.get_true_pose(event.stamp)
    return events, reference


def load_drive(raw_path: Path, corrected_path: Path) -> Drive:
    events = read_events(raw_path)
    return events, {scan.stamp: pose for scan, pose in match_scans(events, read_corrected_scans(corrected_path))}


def compute_rmse_cm(path: Array, reference: Array) -> float:
    """Return the root mean square error after one rigid alignment."""
    offsets = np.array(compute_alignment(path, reference).transform_points(*path[:, :2].T)) - reference[:, :2].T
    return 100 * float(np.sqrt(np.square(offsets).sum(axis=0).mean()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=300, help="of the simulated drive")
    parser.add_argument("--log", type=Path, nargs=2, metavar=("RAW", "CORRECTED"))
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    args = parser.parse_args()
    events, reference = load_drive(*args.log) if args.log else simulate_drive(args.seconds)
    params = Params(random_seed=1).updated(dict(setting.split("=") for setting in args.set))
    slam = GridSlam(params)
    pipeline = Pipeline(slam, params)
    stamps = []
    start_time = time.process_time()
    print("drive (s)  CPU (s)  keyframes  peak memory (MB)")
    for indices in np.array_split(np.arange(len(events)), ROW_COUNT):
        stamps += [estimate.stamp for index in indices for estimate in pipeline.push(events[index])]
        peak_memory_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{(stamps[-1] - stamps[0]) / SECOND:9.0f} {time.process_time() - start_time:8.2f}",
            f"{len(slam.create_snapshot().keyframes):10} {peak_memory_mb:17.0f}",
            flush=True,
        )
    rows = [row for row, stamp in enumerate(stamps) if stamp in reference]
    true_path = np.array([reference[stamps[row]] for row in rows])
    print(f"RMSE of the final path: {compute_rmse_cm(slam.path()[rows], true_path):.1f} cm")


if __name__ == "__main__":
    main()
