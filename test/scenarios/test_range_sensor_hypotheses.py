"""Obstacles, pushes, kidnaps, gyro resets and latency, which range readings alone can confuse."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support.simulated_runs import EMPTY_FIELD, SimulatedRun

from mcl_py.events import SECOND, Heading, Range
from mcl_py.geometry import Pose, wrap_angle

SEEDS = pytest.mark.parametrize("seed", [1, 2])
# The left sensor sees its wall at 0.64 m, and the right wall is out of range.
NEAR_LEFT_WALL = EMPTY_FIELD | {"start": "0, 1, 0", "legs": "1, 0, 0, 0", "duration": 4}


def shorten_left_range(compute_shortfall):
    def transform_event(event):
        if isinstance(event, Range) and event.sensor == "left":
            return replace(event, range=event.range - compute_shortfall(event.stamp / SECOND))
        return event

    return transform_event


def test_turning_among_game_pieces_is_not_tracked_wrongly():
    run = SimulatedRun("vex", 2, {"duration": 24, "tick_rate": 100})
    assert run.compute_longest_false_tracking() == 0
    assert run.tracking.mean() > 0.95


@SEEDS
def test_obstacle_at_start_does_not_move_given_pose(seed):
    start = {"known_start": False, "set_initial_pose": True, "initial_pose.y": 1.0}
    start |= {f"initial_pose.covariance_{axis}": 0.05**2 for axis in ("x", "y", "yaw")}
    run = SimulatedRun("vex", seed, NEAR_LEFT_WALL | start, transform_event=shorten_left_range(lambda _: 0.25))
    assert run.errors.max() < 0.1


@SEEDS
@pytest.mark.parametrize("speed", [0.1, 0.4])
def test_approaching_obstacle_is_not_tracked_as_push(seed, speed):
    approach = shorten_left_range(lambda time_s: min(speed * max(time_s - 1, 0), 0.3))
    run = SimulatedRun("vex", seed, NEAR_LEFT_WALL | {"duration": 5}, transform_event=approach)
    assert run.tracking[(run.seconds > 0.5) & (run.seconds < 1)].all()
    assert run.compute_longest_false_tracking() <= 0.2


@SEEDS
@pytest.mark.parametrize("legs", ["1, 0, 0, 0", "4, 1, 0, 0"], ids=["parked", "driving"])
def test_lift_towards_wall_ends_tracking(seed, legs):
    lift = {"start": "-0.5, 1, 0", "legs": legs, "kidnap_times": 1.5, "kidnap_move": "0, 0.3, 0"}
    run = SimulatedRun("vex", seed, NEAR_LEFT_WALL | lift)
    assert not (run.tracking & (run.errors > 0.15))[run.seconds > 2.5].any()


@SEEDS
def test_game_piece_pushed_by_robot_is_not_a_kidnap(seed):
    def block_front_sensor(event):
        is_blocked = isinstance(event, Range) and event.sensor == "front" and 0.5 < event.stamp / SECOND < 2
        return replace(event, range=0.09) if is_blocked else event

    drive = {"start": "-1.2, 0.8, 0", "legs": "2, 2.2, 0, 0; 1, 0, 0, 1", "duration": 3}
    run = SimulatedRun("vex", seed, EMPTY_FIELD | drive, transform_event=block_front_sensor)
    run.assert_tracking_at_end(0.05)
    assert run.tracking[run.seconds > 0.5].mean() > 0.9


@SEEDS
def test_lift_of_negligible_distance_starts_no_search(seed):
    """While every sensor is covered, only a kidnap explains the readings. Afterwards the pose is unchanged."""

    def cover_sensors(event):
        is_covered = isinstance(event, Range) and 1 < event.stamp / SECOND < 1.15
        return replace(event, range=0.3 + event.stamp % 7919 / 20000) if is_covered else event

    run = SimulatedRun("vex", seed, NEAR_LEFT_WALL | {"start": "0.8, 1, 0"}, transform_event=cover_sensors)
    run.assert_tracking_at_end(0.05)


@SEEDS
@pytest.mark.parametrize("heading_source", ["odometry", "imu"])
def test_lift_with_trusted_heading_returns_to_tracking(seed, heading_source):
    lift = {"kidnap_times": 2, "kidnap_move": "0.25, -0.3, 0", "shove_times": "", "duration": 4}
    run = SimulatedRun("vex", seed, lift | {"heading_source": heading_source, "gyro_rate": 50})
    assert not run.tracking[(run.seconds > 2.2) & (run.seconds < 2.4)].any()
    run.assert_tracking_at_end(0.05)


@SEEDS
def test_lift_without_trusted_heading_returns_to_tracking(seed):
    run = SimulatedRun("vex", seed, {"kidnap_times": 1, "kidnap_move": "0.25, -0.3, 0", "duration": 4})
    assert not run.tracking[(run.seconds > 1.2) & (run.seconds < 1.4)].any()
    assert run.compute_longest_false_tracking() <= 0.2
    run.assert_tracking_at_end(0.05)


def test_lift_with_unmeasured_rotation_stays_ambiguous():
    """A kidnap to near a symmetric pose gives the same readings."""
    run = SimulatedRun("vex", 1, {"kidnap_times": 1, "kidnap_move": "0.25, -0.3, 0.3", "duration": 4})
    assert not run.tracking[run.seconds > 1.2].any()
    assert len(run.last.hypotheses) == 4


def test_sensor_without_return_does_not_outvote_three_occluded_sensors():
    def occlude_sensors(event):
        is_occluded = isinstance(event, Range) and event.sensor != "right" and event.stamp > SECOND
        return replace(event, range=event.range / 2) if is_occluded else event

    run = SimulatedRun("vex", 1, NEAR_LEFT_WALL | {"legs": "2, 0, 0, 0.3", "duration": 2}, None, occlude_sensors)
    assert run.tracking[(run.seconds > 0.5) & (run.seconds < 1)].all()
    assert not run.tracking[run.seconds > 1.2].any()


@pytest.mark.parametrize("lateral_step", [0, 0.35])
def test_pose_needs_two_walls_after_occlusion_of_only_sensor(lateral_step):
    """The robot moves along the east wall, which it faces, and turns to the north wall at 3 s."""

    def cover_sensor(event):
        is_covered = isinstance(event, Range) and 1.5 < event.stamp / SECOND < 1.9
        return replace(event, range=0.4) if is_covered else event

    legs = "0.5, 0, 0, 0; 0.5, 0, 0, -1.57; 2, 0, -0.5, 0; 0.5, 0, 0, 1.57"
    drive = {"start": "1, 1.2, 1.57", "known_start": True, "legs": legs, "duration": 4.5, "card_width": 0}
    kidnap = {"kidnap_times": 1.7, "kidnap_move": f"0, {lateral_step}, 0"}
    run = SimulatedRun("mat", 2, drive | kidnap, transform_event=cover_sensor)
    assert run.tracking[(run.seconds > 1) & (run.seconds < 1.5)].all()
    assert not run.tracking[(run.seconds > 1.8) & (run.seconds < 3)].any()
    assert run.compute_longest_false_tracking() == 0
    assert lateral_step or run.last.status == "tracking"


def test_pushes_do_not_lead_track_to_symmetric_pose():
    """After this kidnap, a push of about 1 m explains the readings."""
    run = SimulatedRun("vex", 48, {"kidnap_times": 3, "duration": 5, "tick_rate": 100})
    assert not run.tracking[run.seconds > 3.7].any()


def test_kidnap_near_symmetric_pose_is_not_tracked():
    run = SimulatedRun("vex", 2, {"kidnap_times": 3, "duration": 6, "tick_rate": 100})
    assert run.tracking[(run.seconds > 2) & (run.seconds < 3)].all()
    assert not run.tracking[run.seconds > 3.2].any()


@pytest.mark.parametrize("degrees", [20, 90, -135, 180])
def test_kidnap_with_rotation_keeps_gyro_heading(degrees):
    legs = "2, 0.3, 0, 0; 2, 0, 0, 1.57; 1, 0, 0, 0; 4, 0, 0, 3.14; 1, 0.1, 0, 0"
    start = {"start": "0.6, 0.8, 0.2", "known_start": True, "legs": legs, "duration": 10}
    run = SimulatedRun("mat", 1, start | {"kidnap_times": 4.5, "kidnap_move": f"0.3, -0.3, {math.radians(degrees)}"})
    assert run.compute_longest_false_tracking() <= 0.2
    assert run.tracking[run.seconds > 8.5].mean() > 0.5
    assert run.errors[-1] < 0.08


@pytest.mark.parametrize("offset", [-0.2, 2.0], ids=["onto zero", "onto another heading"])
def test_gyro_reset_keeps_pose(offset):
    def reset_gyro(event):
        is_reset = isinstance(event, Heading) and event.stamp > SECOND
        return replace(event, yaw=event.yaw + offset) if is_reset else event

    gyro = {"gyro_rate": 50, "heading_source": "imu", "legs": "1.5, 0, 0, 0; 1.5, 0.4, 0, 0", "duration": 3}
    run = SimulatedRun("vex", 1, EMPTY_FIELD | gyro, transform_event=reset_gyro)
    run.assert_tracking_at_end(0.05)
    assert run.compute_longest_false_tracking() == 0


@SEEDS
def test_trusted_heading_is_kept_with_known_start(seed):
    run = SimulatedRun("vex", seed, {"heading_source": "odometry", "duration": 4})
    offsets = [wrap_angle(estimate.pose.yaw - estimate.odom_from_base.yaw) for estimate in run.estimates]
    assert np.ptp(offsets) < 1e-9
    run.assert_tracking_at_end(0.05)


def test_refuted_trusted_heading_is_corrected_with_warning(caplog):
    drift = {"heading_source": "odometry", "odom_turn_scale": 1.03, "legs": "6, 0, 0, 9", "duration": 6}
    run = SimulatedRun("vex", 1, EMPTY_FIELD | drift)
    assert "heading_source" in caplog.text
    assert abs(Pose(*run.poses[-1]).to(run.truth).yaw) < 0.15


@SEEDS
def test_latency_is_estimated(seed):
    def delay_range(event):
        return replace(event, stamp=event.stamp + SECOND // 10) if isinstance(event, Range) else event

    run = SimulatedRun("vex", seed, {"duration": 10, "shove_times": ""}, transform_event=delay_range)
    assert run.tracking[run.seconds > 2].mean() > 0.95
    assert np.sqrt(np.mean(run.errors[run.seconds > 4] ** 2)) < 0.025  # 0.1 s at full speed is 0.13 m
