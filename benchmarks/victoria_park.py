"""FastSLAM 2.0 on the Victoria Park drive, with no landmark ids, against GPS.

    python benchmarks/victoria_park.py DIRECTORY [--seeds 5] [--picture park.png] [--set NAME=VALUE]

The data set is by the Australian Centre for Field Robotics, University of Sydney. DIRECTORY holds inputs.dat (time,
wheel speed, steering angle), measurements.dat (time, range, bearing from the right) and gps.dat (time, x, y).
"""

import argparse
import math
import time
from pathlib import Path

import numpy as np

from mcl_py.evaluation.metrics import compute_alignment
from mcl_py.evaluation.run import Trajectory
from mcl_py.events import NO_ID, SECOND, Event, Landmarks, Odometry
from mcl_py.geometry import Array, Pose
from mcl_py.params import Params
from mcl_py.runtime.pipeline import Pipeline
from mcl_py.slam.factory import slam_estimator

WHEELBASE_M = 2.83
ENCODER_OFFSET_M = 0.76  # the encoder is on the left rear wheel
LASER_MOUNT = Pose(WHEELBASE_M + 0.95, 0.5, -math.pi / 2)  # from the middle of the rear axle
# The defaults suit a small robot with a camera. This is a truck with a laser.
TRUCK_PARAMS = {
    "slam_method": "fastslam2",
    "fastslam_particles": 100,
    "max_speed": 20,
    "alpha1": 0.1,
    "alpha2": 0.002,
    "landmark_range_std": 0.1,
    "landmark_range_share": 0.003,
    "landmark_bearing_std": 0.005,
    "association_gate": 14,  # trunks are measured precisely, but foliage and adjacent trees give heavy tails
    "update_min_d": 1.0,
}


def read_events(directory: Path) -> list[Event]:
    times, wheel_speed, steering = np.loadtxt(directory / "inputs.dat").T
    curvature = np.tan(steering) / WHEELBASE_M
    distance = (wheel_speed / (1 - curvature * ENCODER_OFFSET_M))[:-1] * np.diff(times)
    yaw = np.r_[0, np.cumsum(distance * curvature[:-1])]
    positions = np.r_[0, np.cumsum(distance * np.exp(0.5j * (yaw[1:] + yaw[:-1])))]
    rows = np.column_stack([times, positions.real, positions.imag, yaw]).tolist()
    events: list[Event] = [Odometry(round(seconds * SECOND), Pose(*pose)) for seconds, *pose in rows]
    trees = np.loadtxt(directory / "measurements.dat")
    for frame in np.split(trees, np.flatnonzero(np.diff(trees[:, 0])) + 1):
        events.append(
            Landmarks(round(frame[0, 0] * SECOND), np.full(len(frame), NO_ID), frame[:, 1], frame[:, 2], LASER_MOUNT)
        )
    return sorted(events, key=lambda event: event.stamp)


def compute_laser_poses(poses: Array) -> Array:
    """Return the laser's (N, 3) poses for those of the base. The GPS antenna is beside the laser."""
    return np.array([Pose(*pose) @ LASER_MOUNT for pose in poses.tolist()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--picture", type=Path, help="of the last run")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    args = parser.parse_args()
    events = read_events(args.directory)
    gps = np.loadtxt(args.directory / "gps.dat")
    gps_stamps = np.rint(gps[:, 0] * SECOND).astype(np.int64)
    seconds = (events[-1].stamp - events[0].stamp) / SECOND
    for seed in range(1, args.seeds + 1):
        params = Params(random_seed=seed).updated(TRUCK_PARAMS | dict(assignment.split("=") for assignment in args.set))
        slam = slam_estimator(params)
        pipeline = Pipeline(slam, params)
        start_time = time.process_time()
        stamps = np.array([estimate.stamp for event in events for estimate in pipeline.push(event)])
        path = slam.path()
        trees = slam.map()
        speed = seconds / (time.process_time() - start_time)
        laser_poses = Trajectory(stamps, compute_laser_poses(path)).interpolate_poses(gps_stamps)
        gps_from_map = compute_alignment(laser_poses, gps[:, 1:])
        error = np.hypot(*(np.array(gps_from_map.transform_points(*laser_poses[:, :2].T)) - gps[:, 1:].T))
        rms = math.sqrt(np.nanmean(error**2))
        summary = f"{rms:.2f} m RMS from GPS (median {np.nanmedian(error):.2f})"
        print(f"seed {seed}: {summary}, {len(trees)} trees, {speed:.0f} times real time", flush=True)
    if args.picture:
        from mcl_py.evaluation.plots.slam_figure import save_slam_picture

        fixes = np.column_stack(gps_from_map.inverse().transform_points(*gps[:, 1:].T))
        fixes[1:][np.hypot(*np.diff(fixes, axis=0).T) > 5] = np.nan  # draw no line across the gaps and jumps
        save_slam_picture(args.picture, trees, compute_laser_poses(path), "Victoria Park, with no ids", true_path=fixes)


if __name__ == "__main__":
    main()
