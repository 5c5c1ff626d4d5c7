"""Simulated robots that have no wheels, see their own body, or contradict their odometry or their map."""

import math
from dataclasses import replace

import numpy as np
import pytest

from mcl_py.evaluation.playback import run_estimator
from mcl_py.evaluation.simulated_drive import SimulatedDrive
from mcl_py.events import ORIGIN, SECOND, InitialPose, Odometry, Scan
from mcl_py.geometry import Gaussian, Pose
from mcl_py.localization.factory import localizer
from mcl_py.maps.builtin import create_building
from mcl_py.matching.scan_odometry import ScanOdometry
from mcl_py.params import Params
from mcl_py.params.simulator import SimParams
from mcl_py.runtime.self_filter import SelfFilter
from mcl_py.sim.simulator import Simulator
from mcl_py.slam.factory import slam_estimator

BUILDING = create_building()
PARAMS = Params(random_seed=1)
ANGLES = np.linspace(-math.pi, math.pi, 360, endpoint=False)


def simulate_drive(duration=15, **overrides):
    """Return the events, which begin with the true pose at the first scan, and the drive."""
    drive = SimulatedDrive(Simulator(BUILDING, SimParams(duration=duration, **overrides)))
    events = list(drive.generate_events())
    reference = drive.get_reference()
    start_stamp = next(event.stamp for event in events if isinstance(event, Scan))
    start_pose = Pose(*reference.interpolate_poses(np.array([start_stamp]))[0].tolist())
    initial_pose = InitialPose(0, Gaussian.from_std(start_pose, 0.01, 0.01))
    return [initial_pose, *(event for event in events if event.stamp >= start_stamp)], drive


def compute_max_error(events, drive, estimator):
    run, _ = run_estimator(events, estimator, None)
    assert len(run.stamps) >= sum(isinstance(event, Scan) for event in events) - 3
    assert (run.status == "tracking").mean() > 0.9
    return np.hypot(*run.compute_errors(drive.get_reference())[:, :2].T).max()


def create_corridor_scan(index, plate_distance=math.inf):
    """Return a scan from the middle of an endless corridor, with a plate behind the lidar."""
    with np.errstate(divide="ignore"):
        ranges = np.where(np.cos(ANGLES) < -0.9, plate_distance / -np.cos(ANGLES), np.inf)
        ranges = np.minimum(ranges, 0.6 / abs(np.sin(ANGLES)))
    ranges += np.random.default_rng(index).normal(0, 0.01, len(ANGLES))
    return Scan(index * SECOND // 10, ranges.astype(np.float32), -math.pi, math.tau / len(ANGLES), 4.0)


@pytest.mark.parametrize("method", ["localization", "slam"])
def test_lidar_alone_tracks_the_robot(method):
    events, drive = simulate_drive(wheel_odometry=False)
    estimator = (
        localizer(BUILDING, PARAMS) if method == "localization" else slam_estimator(replace(PARAMS, slam_method="grid"))
    )
    assert compute_max_error(events, drive, estimator) < 0.08


def test_odometry_that_starts_late_takes_over_without_a_jump():
    events, drive = simulate_drive()
    start_stamp = events[1].stamp + 6 * SECOND
    events = [event for event in events if not isinstance(event, Odometry) or event.stamp > start_stamp]
    assert compute_max_error(events, drive, localizer(BUILDING, PARAMS)) < 0.08


def test_without_wheels_the_covariance_along_a_corridor_covers_any_usual_speed():
    odometry = ScanOdometry(PARAMS, create_corridor_scan(0))
    steps = [odometry.add_scan(create_corridor_scan(index)) for index in range(51)]
    along_std, across_std, _ = np.sqrt(sum(step.covariance for step in steps[1:]).diagonal())
    assert along_std > 2.0 and across_std < 0.1


def test_body_returns_are_removed_and_a_followed_wall_is_kept():
    self_filter = SelfFilter()
    for index in range(12):
        scan = create_corridor_scan(index, plate_distance=0.3)
        self_filter.add_scan(scan, Pose(0.06 * index))
    is_removed = np.isnan(self_filter.remove_body_returns(scan).ranges)
    assert is_removed[np.cos(ANGLES) < -0.9].all() and not is_removed[np.cos(ANGLES) > -0.85].any()


def test_spinning_wheels_do_not_turn_near_walls_into_the_body():
    self_filter = SelfFilter()
    scan = create_corridor_scan(0)
    for index in range(12):
        self_filter.add_scan(scan, Pose(yaw=0.4 * index))
    assert self_filter.remove_body_returns(scan) is scan


def scale_odometry(events, distance_factor, turn_factor):
    previous = pose = ORIGIN
    for event in events:
        if isinstance(event, Odometry):
            step = previous.to(event.pose)
            previous = event.pose
            pose @= Pose(distance_factor * step.x, distance_factor * step.y, turn_factor * step.yaw)
        yield replace(event, pose=pose) if isinstance(event, Odometry) else event


@pytest.mark.parametrize(
    ("overrides", "factors", "cause"),
    [
        ({"lidar_mirrored": True}, (1, 1), "the rays are mirrored"),
        ({"lidar_mount_error": "0, 0, 1.57"}, (1, 1), "add 1."),
        ({}, (1, -1), "odometry's yaw has the wrong sign"),
        ({}, (-1, 1), "odometry counts backwards"),
        ({}, (2, 1), "check the wheels' radius"),
        ({}, (1, 2), "check the wheels' separation"),
        ({}, (0, 0), "odometry stays fixed"),
    ],
)
def test_odometry_that_contradicts_the_scans_is_named(overrides, factors, cause, caplog):
    events, _ = simulate_drive(25, **overrides)
    run_estimator(scale_odometry(events, *factors), localizer(BUILDING, PARAMS), None)
    assert caplog.text.count(cause) == 1


@pytest.mark.parametrize("resolution", [0.045, 0.055, 0.1])
def test_wrong_resolution_is_named_with_the_right_one(resolution, caplog):
    events, _ = simulate_drive()
    grid = replace(BUILDING, resolution=resolution)
    run_estimator(events[1:], localizer(grid, PARAMS), grid)
    (message,) = [message for message in caplog.messages if "resolution" in message]
    assert float(message.split("about ")[1].split(",")[0]) == pytest.approx(0.05, abs=0.0011)


@pytest.mark.parametrize("overrides", [{}, {"furniture_moved": 1.0}, {"kidnap_times": "5"}])
def test_sound_robot_causes_no_warning(overrides, caplog):
    events, _ = simulate_drive(**overrides)
    run_estimator(events, localizer(BUILDING, PARAMS), BUILDING)
    assert not caplog.text
