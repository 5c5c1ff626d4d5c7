"""Self-calibration, from events to estimates, on a drive with exact ground truth."""

import json
import math
import re
from functools import cache

import numpy as np
import pytest
from support.lidar_messages import GRID, START
from support.lidar_robot import ANGLES, ROOM, cast_rays
from transforms3d.euler import euler2mat

from mcl_py.cli.main import main
from mcl_py.events import SECOND, Odometry, Scan
from mcl_py.geometry import Pose, wrap_angle
from mcl_py.localization.mcl import Mcl
from mcl_py.params import Params
from mcl_py.runtime.calibration_report import format_diagnostic_values, format_urdf_origin
from mcl_py.runtime.pipeline import Pipeline
from mcl_py.slam.grid.estimator import GridSlam

MOUNT = Pose(0.15, 0.0, 0.3)
MOUNT_ERROR = Pose(0.07, -0.05, 0.06)
DURATION_S = 20
TIMES = np.arange(-1, DURATION_S + 1, 0.02)


def integrate_steps(distances, rotations):
    """Return (3, N) poses from START."""
    yaws = START.yaw + np.cumsum(rotations)
    positions = complex(*START[:2]) + np.cumsum(distances * np.exp(1j * (yaws - rotations / 2)))
    return np.array([positions.real, positions.imag, yaws])


def interpolate_poses(path, times):
    return np.array([np.interp(times, TIMES, axis) for axis in path])


@cache
def run_drive(
    clock_offset=0.0,
    mount_error=(0.0, 0.0, 0.0),
    sweep=0.0,
    ray_order="declared",
    *,
    turn_rate=1.0,
    is_paired=False,
    is_slam=False,
    calibrate_lidar=True,
):
    """Drive back and forth with wheels that report 3 % too much distance and 4 % too little rotation.

    Return the estimates, and their (N, 3) errors.
    """
    rng = np.random.default_rng(1)
    distances = 0.02 * 0.5 * np.sin(1.1 * TIMES.clip(0))
    rotations = 0.02 * turn_rate * np.sin(1.7 * TIMES.clip(0))
    path = integrate_steps(distances, rotations)
    noise = 0.01 * np.sqrt(abs(distances) + abs(rotations)) * rng.standard_normal((2, len(TIMES)))
    wheel_path = integrate_steps(1.03 * distances + 0.5 * noise[0], 0.96 * rotations + noise[1])
    scan_times = np.arange(0.007, DURATION_S, 0.1)
    odometry_times = scan_times if is_paired else TIMES
    events = [
        (time, Odometry(round((time + 100) * SECOND), Pose(*pose)))
        for time, pose in zip(odometry_times, interpolate_poses(wheel_path, odometry_times).T.tolist(), strict=True)
    ]
    mount = Pose(*np.add(MOUNT, mount_error))
    fractions = np.linspace(0, 1, len(ANGLES))
    fractions = {"declared": fractions, "reversed": 1 - fractions, "simultaneous": 0 * fractions}[ray_order]
    for time in scan_times:
        x, y, yaw = interpolate_poses(path, time - clock_offset + sweep * fractions)
        origins = x + 1j * y + complex(mount.x, mount.y) * np.exp(1j * yaw)
        ranges = cast_rays(ROOM, origins, yaw + mount.yaw + ANGLES) + rng.normal(0, 0.01, len(ANGLES))
        fan = ANGLES[0], ANGLES[1] - ANGLES[0]
        stamp = round((time + 100) * SECOND)
        events.append((time + sweep, Scan(stamp, ranges, *fan, 12.0, 0.05, sweep / (len(ANGLES) - 1), MOUNT)))

    start = {"initial_x": START.x, "initial_y": START.y, "initial_yaw": START.yaw}
    params = Params(random_seed=1, set_initial_pose=True, calibrate_lidar=calibrate_lidar, **start)
    pipeline = Pipeline(GridSlam(params) if is_slam else Mcl(GRID, params), params)
    estimates = [each for _, event in sorted(events, key=lambda item: item[0]) for each in pipeline.push(event)]
    errors = [each.pose for each in estimates] - interpolate_poses(path, scan_times[: len(estimates)]).T
    errors[:, 2] = wrap_angle(errors[:, 2])
    return estimates, errors


def assert_converged(estimates, errors):
    """Check the second half of the drive."""
    assert {each.status for each in estimates[100:]} == {"tracking"}
    x_rmse, y_rmse, yaw_rmse = np.sqrt(np.mean(errors[100:] ** 2, axis=0))
    assert math.hypot(x_rmse, y_rmse) < 0.015
    assert math.degrees(yaw_rmse) < 0.5


@pytest.mark.parametrize("clock_offset", [-0.3, -0.05, 0.05, 0.3])
def test_clock_offset_is_estimated_and_corrected(clock_offset):
    estimates, errors = run_drive(clock_offset)
    (calibration,) = estimates[-1].lidar_calibrations
    assert calibration.clock_offset == pytest.approx(clock_offset, abs=0.01)
    assert (calibration.clock_state, calibration.mount_state) == ("corrected", "insignificant")
    assert_converged(estimates, errors)


@pytest.mark.parametrize("ray_order", ["declared", "reversed", "simultaneous"])
def test_ray_order_is_estimated_and_corrected(ray_order):
    estimates, errors = run_drive(sweep=0.1, ray_order=ray_order)
    assert estimates[-1].lidar_calibrations[0].ray_order == ray_order
    assert_converged(estimates, errors)


@pytest.mark.parametrize("sign", [-1, 1])
def test_combined_faults_are_separated(sign):
    mount_error = tuple(sign * value for value in MOUNT_ERROR)
    estimates, errors = run_drive(0.2 * sign, mount_error, 0.1, "reversed")
    (calibration,) = estimates[-1].lidar_calibrations
    assert calibration.ray_order == "reversed"
    assert calibration.clock_offset == pytest.approx(0.2 * sign, abs=0.01)
    assert calibration.mount == pytest.approx(np.add(MOUNT, mount_error), abs=0.01)
    assert estimates[-1].calibration[:2] == pytest.approx((1 / 1.03, 1 / 0.96), abs=0.015)
    assert_converged(estimates, errors)


def test_slam_gets_the_same_calibration():
    estimates, errors = run_drive(0.2, sweep=0.1, ray_order="reversed", is_slam=True)
    (calibration,) = estimates[-1].lidar_calibrations
    assert calibration.ray_order == "reversed"
    assert calibration.clock_offset == pytest.approx(0.2, abs=0.01)
    assert errors[100:].std(axis=0).max() < 0.01


def test_correct_configuration_gives_the_same_poses_and_loses_the_extra_covariance():
    estimates, errors = run_drive()
    plain_estimates, plain_errors = run_drive(calibrate_lidar=False)
    assert np.array_equal(errors, plain_errors)
    assert not plain_estimates[-1].lidar_calibrations
    assert (estimates[0].covariance - plain_estimates[0].covariance)[0, 0] > 0.02**2
    assert (estimates[-1].confirmed.covariance - plain_estimates[-1].confirmed.covariance).trace() < 0.002**2


def test_straight_drive_reveals_the_yaw_and_keeps_the_position_uncertain():
    estimates, errors = run_drive(mount_error=MOUNT_ERROR, turn_rate=0.0)
    (calibration,) = estimates[-1].lidar_calibrations
    assert calibration.mount.yaw == pytest.approx(MOUNT.yaw + MOUNT_ERROR.yaw, abs=0.005)
    assert "x not observed, y not observed, yaw +3." in format_diagnostic_values(calibration)["laser/mount_error"]
    error = errors[-1, :2]
    assert np.hypot(*error) > 0.05
    assert error @ np.linalg.solve(estimates[-1].confirmed.covariance[:2, :2], error) < 6


@pytest.mark.parametrize("name", ["restocked", "table_legs"])
def test_constant_velocity_gives_no_clock_offset(name, tmp_path):
    options = ["--seed", "1", "--no-plot", "--set", "duration=12", "--out", str(tmp_path / "out")]
    assert main(["simulate", name, *options]) == 0
    calibration = json.loads((tmp_path / "out/summary.json").read_text())["lidar_calibration"]["laser"]
    assert calibration["clock_state"] == "insignificant"
    assert calibration["clock_offset_std_s"] > 0.05


@pytest.mark.parametrize("fault", [{"clock_offset": 0.9}, {"mount_error": (0.0, 0.0, 1.5)}], ids=["clock", "mount"])
def test_error_beyond_the_range_is_not_corrected(fault):
    (calibration,) = run_drive(**fault)[0][-1].lidar_calibrations
    assert (calibration.clock_state, calibration.mount_state) == ("insignificant", "insignificant")


def test_odometry_that_is_paired_with_the_scans_is_only_reported():
    estimates, _ = run_drive(0.1, is_paired=True)
    assert estimates[-1].lidar_calibrations[0].clock_state == "uncorrected"
    assert estimates[-1].reading.mount == MOUNT


def test_urdf_origin_keeps_the_height_and_the_roll():
    transform = np.eye(4)
    transform[:3, :3] = euler2mat(3.1, 0.0, MOUNT.yaw)
    transform[:3, 3] = MOUNT.x, MOUNT.y, 0.25
    (calibration,) = run_drive()[0][-1].lidar_calibrations
    calibration = calibration._replace(mount=Pose(0.2, -0.1, 0.35), base_from_sensor=transform)
    assert format_urdf_origin(calibration) == '<origin xyz="0.2000 -0.1000 0.2500" rpy="3.1000 0.0000 0.3500"/>'


def test_summary_and_check_report_the_simulated_faults(tmp_path, capsys):
    bag = str(tmp_path / "out/simulated_bag")
    options = ["--seed", "1", "--no-plot", "--set", "duration=25", "--bag", "--out", str(tmp_path / "out")]
    assert main(["simulate", "lidar_faults", *options]) == 0
    calibration = json.loads((tmp_path / "out/summary.json").read_text())["lidar_calibration"]["laser"]
    assert calibration["clock_offset_s"] == pytest.approx(0.05, abs=0.015)
    assert calibration["urdf_origin"] in capsys.readouterr().out
    main(["check", bag])
    output = capsys.readouterr().out
    assert "last ray first" in output
    position = re.search(r'<origin xyz="(\S+) (\S+) ', output).groups()
    assert list(map(float, position)) == pytest.approx([0.14, -0.03], abs=0.01)
