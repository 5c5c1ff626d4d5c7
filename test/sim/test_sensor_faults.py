import math

import numpy as np
import pytest
from support.simulated_runs import collect_events

from mcl_py.errors import ParameterError
from mcl_py.events import SECOND, Odometry, Range, Scan
from mcl_py.maps.world import World
from mcl_py.params.simulator import SimParams
from mcl_py.sim.simulator import Simulator

ROOM = World.of([(0, 0, 10, 0), (10, 0, 10, 6), (10, 6, 0, 6), (0, 6, 0, 0)])
NOISE_FREE = dict.fromkeys(["odom_turn_bias", "odom_distance_noise", "odom_turn_noise", "lidar_noise", "cone_noise"], 0)
BASE_PARAMS = SimParams(true_start="2, 2, 0", legs="4, 4, 0, 0", odom_scale=1, lidar_mount="0, 0, 0", **NOISE_FREE)
FORWARD_RAY = 180


def simulate_approach(event_type, seconds=1, **changes):
    """Return the events of a robot that drives at 1 m/s towards a wall 8 m ahead."""
    return collect_events(Simulator(ROOM, BASE_PARAMS.updated(changes)), seconds, event_type)


@pytest.mark.parametrize("offset", [-0.25, 0.04, 0.3])
def test_clock_offset_shifts_stamps_and_true_pose_matches_the_stamp(offset):
    sim = Simulator(ROOM, BASE_PARAMS.updated({"lidar_clock_offset": offset, "lidar_sweep_time": 0}))
    scan_count = 0
    for _ in range(50):
        for scan in (event for event in sim.step() if isinstance(event, Scan)):
            assert 0 < scan.stamp <= sim.stamp
            assert scan.ranges[FORWARD_RAY] == pytest.approx(8 - (scan.stamp / SECOND - offset))
            assert sim.get_true_pose(scan.stamp).x == pytest.approx(2 + scan.stamp / SECOND)
            scan_count += 1
    assert scan_count >= 7


def test_reversed_sweep_measures_the_first_ray_last():
    normal, reverse = (simulate_approach(Scan, lidar_reversed_sweep=value)[0] for value in (False, True))
    assert (reverse.stamp, reverse.time_increment) == (normal.stamp, normal.time_increment)
    assert (normal.ranges[0], reverse.ranges[0]) == pytest.approx((2.1, 2.2), abs=1e-3)


def test_mirrored_lidar_swaps_left_and_right():
    scan = simulate_approach(Scan, lidar_mirrored=True)[0]
    assert scan.ranges[[FORWARD_RAY - 90, FORWARD_RAY + 90]] == pytest.approx([4, 2])


def test_mount_error_changes_ranges_but_not_the_reported_mount():
    scan = simulate_approach(Scan, lidar_mount="0.1, 0, 0.5", lidar_mount_error="0.05, -0.02, 0.1")[0]
    expected = simulate_approach(Scan, lidar_mount="0.15, -0.02, 0.6")[0]
    assert scan.ranges == pytest.approx(expected.ranges)
    assert scan.mount == (0.1, 0, 0.5)


@pytest.mark.parametrize("std", [0, 0.02])
def test_no_return_reads_below_range_max(std):
    expected = simulate_approach(Scan, lidar_range_max=3)[0].ranges
    ranges = simulate_approach(Scan, lidar_range_max=3, lidar_no_return_offset=0.1, lidar_no_return_noise=std)[0].ranges
    has_return = np.isfinite(expected)
    assert np.array_equal(ranges[has_return], expected[has_return])
    assert (ranges[~has_return].mean(), ranges[~has_return].std()) == pytest.approx((2.9, std), abs=0.005)


def test_self_returns_are_fixed_in_the_base_frame():
    for scan in simulate_approach(Scan, lidar_self_returns="0.3, 0, 0.05", legs="1, 1, 0, 1"):
        assert np.flatnonzero(scan.ranges < 1).tolist() == list(range(FORWARD_RAY - 9, FORWARD_RAY + 10))
        assert scan.ranges[FORWARD_RAY] == pytest.approx(0.25)


def test_lidar_outages_drop_scans():
    scans = simulate_approach(Scan, lidar_outages="0.25, 0.45; 0.65, 0.75")
    assert [round(10 * scan.stamp / SECOND) for scan in scans] == [1, 2, 5, 6, 8, 9]


def test_covered_lidar_returns_short_ranges():
    scans = simulate_approach(Scan, lidar_covered="0.25, 0.45")
    assert [round(10 * scan.stamp / SECOND) for scan in scans if scan.ranges.max() < 0.2] == [3, 4]


def test_frozen_odometry_loses_the_motion():
    odometry = simulate_approach(Odometry, 3, odom_freezes="1, 2")
    assert len(odometry) == 150
    assert odometry[-1].pose.x == pytest.approx(2)


def test_odometry_outage_drops_messages_and_keeps_the_motion():
    odometry = simulate_approach(Odometry, 3, odom_outages="1, 2")
    assert len(odometry) == 100
    assert odometry[-1].pose.x == pytest.approx(3)


def test_robot_without_wheel_odometry_reports_only_scans():
    assert {type(event) for event in simulate_approach(object, wheel_odometry=False)} == {Scan}


def test_range_latency_reports_an_earlier_distance():
    reading = simulate_approach(Range, cone_mounts="front, 0, 0, 0", cone_range_max=9, cone_latency=0.04)[-1]
    assert reading.range == pytest.approx(8 - reading.stamp / SECOND + 0.04)


def test_range_mount_error_applies_to_the_named_sensor():
    mounts = {"cone_mounts": "front, 0, 0, 0; other, 0, 0, 0", "cone_mount_errors": f"front, 0, 0.1, {math.pi / 2}"}
    readings = {reading.sensor: reading for reading in simulate_approach(Range, cone_range_max=9, **mounts)}
    assert (readings["front"].range, readings["front"].mount) == (pytest.approx(3.9), (0, 0, 0))
    assert readings["other"].range > 6.9


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("lidar_outages", "5"),
        ("odom_freezes", "5, 3"),
        ("lidar_mount_error", "0.1"),
        ("lidar_self_returns", "0.1, 0, -1"),
        ("lidar_no_return_offset", 12),
        ("cone_mount_errors", "missing, 0, 0, 0"),
    ],
)
def test_invalid_fault_error_names_the_parameter(name, value):
    with pytest.raises(ParameterError, match=name):
        SimParams().updated({name: value})
