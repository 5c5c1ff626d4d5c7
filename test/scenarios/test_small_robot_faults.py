"""The default filter, through the pipeline, under the faults that small robots encounter."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support.simulated_runs import EMPTY_FIELD, SimulatedRun

from mcl_py.events import SECOND, Landmarks, PoseFix, Range, Scan
from mcl_py.geometry import Gaussian, Pose
from mcl_py.maps.landmarks import LandmarkMap
from mcl_py.maps.load import load_map
from mcl_py.maps.world import World

SEEDS = pytest.mark.parametrize("seed", [1, 2])


@SEEDS
def test_total_wheel_slip_does_not_move_estimate(seed):
    wheel_slip = {"legs": "1, 0, 0, 0; 2, 1, 0, 0", "slip_times": 1, "slip_duration": 2, "slip_grip": 0}
    run = SimulatedRun("vex", seed, EMPTY_FIELD | wheel_slip | {"duration": 5})
    assert run.truth == pytest.approx((0.3, -0.2, 0.2))
    run.assert_tracking_at_end(0.04)
    assert run.errors[run.tracking].max() < 0.4


@SEEDS
def test_long_wheel_slip_keeps_single_hypothesis(seed):
    wheel_slip = {"legs": "1, 0, 0, 0; 2, 2, 0, 0", "slip_times": 1, "slip_duration": 2, "slip_grip": 0}
    run = SimulatedRun("vex", seed, EMPTY_FIELD | wheel_slip | {"duration": 5})
    assert len(run.last.hypotheses) == 1 and run.errors[-1] < 0.04


@SEEDS
@pytest.mark.parametrize("distance_m", [0.1, 0.3])
def test_unmeasured_push_is_tracked(seed, distance_m):
    run = SimulatedRun(
        "vex", seed, EMPTY_FIELD | {"start": "0, 0, 0", "shove_times": 1, "shove_distance": distance_m, "duration": 3}
    )
    assert run.truth.length == pytest.approx(distance_m)
    run.assert_tracking_at_end(0.04)


@SEEDS
def test_push_resembling_obstacle_is_corrected_after_motion(seed):
    """The far walls go out of range, so the parked robot sees only readings that fall short."""
    legs = "1, 0, 0, 1.5; 1, 0, 0, -1.5; 1, 0.6, 0, 0; 2, 0, 0, 0; 1, 0, 0, 1.5; 2, 0.8, 0, 0"
    push = {"start": "-0.29, -0.32, 0.2", "legs": legs, "shove_times": 4, "shove_distance": 0.4, "duration": 8}
    SimulatedRun("vex", seed, EMPTY_FIELD | push).assert_tracking_at_end(0.05)


@pytest.mark.parametrize("seed", [2, 6, 10])
def test_large_push_at_start_does_not_select_symmetric_pose(seed):
    push = {"legs": "2, 0, 0, 0; 1, 0, 0, 1.5; 2, 0.8, 0, 0", "shove_times": 1, "shove_distance": 0.4, "duration": 5}
    SimulatedRun("vex", seed, EMPTY_FIELD | push).assert_tracking_at_end(0.05)


@pytest.mark.parametrize(
    "drive",
    [{"start": "0, -0.5, -1.57", "legs": "4, 0.15, 0, 0"}, {"start": "-1.2, -0.6, 0", "legs": "4, 1.8, 0, 0"}],
    ids=["at the wall", "along it"],
)
def test_push_towards_wall_is_tracked_or_ambiguous(drive):
    """Only one range sensor shows it, so noise decides whether it is classified as an obstacle."""
    overrides = EMPTY_FIELD | drive | {"shove_distance": 0.5, "duration": 4}
    runs = [SimulatedRun("vex", seed, overrides, push=(1.5, -math.pi / 2)) for seed in range(1, 11)]
    assert sum(run.errors[run.seconds > 3.2].max() < 0.15 for run in runs) >= 5
    assert not any((run.tracking & (run.errors > 0.25))[run.seconds > 3.2].any() for run in runs)


@SEEDS
def test_lift_towards_wall_is_covered_by_covariance(seed):
    """The robot was lifted, but a long obstacle would look the same, and the opposite wall is out of range."""
    lift = {"start": "-1.2, -0.7, 0", "legs": "4, 1.8, 0, 0", "kidnap_times": 1.5, "kidnap_move": "0, -0.3, 0"}
    run = SimulatedRun("vex", seed, EMPTY_FIELD | lift | {"duration": 4})
    is_late = run.seconds > 2.8
    assert run.is_inside_ellipse[is_late].all() and not (run.tracking & (run.errors > 0.25))[is_late].any()


def test_kidnap_on_symmetric_field_ends_tracking():
    runs = [SimulatedRun("vex", seed, {"kidnap_times": 3, "duration": 6}) for seed in range(101, 106)]
    assert all(run.tracking[(run.seconds > 2.5) & (run.seconds < 3)].mean() > 0.95 for run in runs)
    assert not any(run.tracking[run.seconds > 4.5].any() for run in runs)


@pytest.mark.parametrize("position", [(-0.9, 0.7), (12, -8)], ids=["on the field", "in inches"])
def test_wrong_initial_pose_is_confirmed_but_never_tracking(position):
    start = dict(zip(["initial_pose.x", "initial_pose.y"], position, strict=True))
    run = SimulatedRun("vex", 1, EMPTY_FIELD | start | {"known_start": False, "set_initial_pose": True, "duration": 3})
    assert run.errors[0] > 1 and run.estimates[0].confirmed
    assert not (run.tracking & (run.errors > 0.3)).any()


def test_correct_initial_pose_is_tracking_after_inlier_readings():
    run = SimulatedRun("vex", 1, EMPTY_FIELD | {"duration": 1})
    assert run.estimates[0].confirmed and not run.tracking[0]
    assert run.tracking[run.seconds > 0.1].all()


@SEEDS
def test_rotation_in_place_preserves_position(seed):
    run = SimulatedRun("vex", seed, EMPTY_FIELD | {"legs": "1, 0, 0, 0; 4, 0, 0, 12.6", "duration": 5})
    run.assert_tracking_at_end(0.03)
    assert run.tracking[run.seconds > 0.1].all()
    assert run.errors[run.seconds > 1].max() < 0.05


@pytest.mark.parametrize("seed", [1, 4])
@pytest.mark.parametrize("legs", ["1, 0, 0, 0", "4, 0.6, 0, 0"])
def test_temporary_occlusion_does_not_bias_pose(seed, legs):
    def shorten_range(event):
        blocked = isinstance(event, Range) and event.sensor == "right" and 1.5 < event.stamp / SECOND < 3.5
        return replace(event, range=event.range - 0.5) if blocked else event

    overrides = EMPTY_FIELD | {"legs": legs, "duration": 4}
    clear = SimulatedRun("vex", seed, overrides)
    blocked = SimulatedRun("vex", seed, overrides, transform_event=shorten_range)
    assert np.hypot(*(blocked.poses - clear.poses)[:, :2].T).max() < 0.03
    assert blocked.tracking.mean() > 0.9  # the opposite wall is at the range limit, so a lift is briefly possible


@SEEDS
@pytest.mark.parametrize("sensors", [{}, {"lidar": True, "cone_mounts": ""}], ids=["range_sensors", "lidar"])
def test_one_tag_disambiguates_identical_rooms(seed, sensors):
    corners = np.array([(0, 0), (3, 0), (3, 1.2), (2, 2), (0, 2), (0, 0)])
    walls = np.vstack([np.hstack([room[:-1], room[1:]]) for room in (corners, corners + np.array([3.5, 0]))])
    rooms = World.of(walls, landmarks=LandmarkMap(np.array([7]), np.array([[6.4, 0.8]])))
    drive = {"start": "4.4, 0.8, 0", "legs": "2, 0.8, 0, 0; 1, 0, 0, 0.4; 1, 0.3, 0, 0", "duration": 4}

    def drop_early_tags(event):
        return None if isinstance(event, Landmarks) and event.stamp < 2 * SECOND else event

    run = SimulatedRun("vex_bare", seed, drive | sensors | {"camera_rate": 10}, rooms, drop_early_tags)
    assert not run.tracking[run.seconds < 2].any()
    run.assert_tracking_at_end(0.05)


@SEEDS
@pytest.mark.parametrize("sensors", [{}, {"cone_mounts": ""}, {"lidar": True}], ids=["range_sensors", "alone", "lidar"])
def test_outlier_pose_fix_is_rejected(seed, sensors):
    def corrupt_fix(event):
        if isinstance(event, PoseFix) and event.stamp == 2 * SECOND:
            return replace(event, fix=Gaussian(event.fix.pose @ Pose(20), event.fix.covariance))
        return event

    overrides = EMPTY_FIELD | sensors | {"legs": "3, 0.6, 0, 0", "gps_rate": 5, "gps_noise": 0.03, "duration": 3}
    run = SimulatedRun("vex", seed, overrides, transform_event=corrupt_fix)
    assert max(item.reading.fix.pose.length for item in run.estimates if isinstance(item.reading, PoseFix)) > 19
    assert run.errors[run.seconds > 1.5].max() < 0.06
    assert run.tracking[run.seconds > 0.5].all()


@SEEDS
def test_symmetric_field_has_four_hypotheses(seed):
    run = SimulatedRun("vex_bare", seed, {"duration": 4.8})  # it ends far from the centre, where the four meet
    assert not run.tracking.any()
    assert (run.last.status, run.last.confirmed) == ("ambiguous", None)
    for quadrant in range(4):
        symmetric_pose = Pose(yaw=quadrant * math.pi / 2) @ run.truth
        assert sum(item.weight for item in run.last.hypotheses if symmetric_pose.to(item.pose).length < 0.15) > 0.05


@SEEDS
@pytest.mark.parametrize("name", ["mat", "mat_kidnap"])
def test_mat_converges_with_twenty_particles(seed, name):
    run = SimulatedRun(name, seed, {"max_particles": 20})
    assert run.last.status == "tracking"
    assert run.errors[-1] < 0.06


@SEEDS
def test_mat_card_is_not_tracking_and_covariance_covers_error(seed):
    run = SimulatedRun("mat_card", seed, {})
    assert not run.tracking.any()
    assert run.is_inside_ellipse[-1]


@SEEDS
def test_heading_disambiguates_symmetric_field(seed):
    SimulatedRun("vex_bare", seed, {"gyro_rate": 50, "heading_source": "imu", "duration": 3}).assert_tracking_at_end(
        0.05
    )


@SEEDS
def test_one_tag_disambiguates_symmetric_field(seed):
    field = replace(load_map("vex"), landmarks=LandmarkMap(np.array([1]), np.array([[1.7, 1.0]])))
    SimulatedRun("vex_bare", seed, {"camera_rate": 5, "duration": 3}, field).assert_tracking_at_end(0.05)


def test_lidar_is_fused_with_range_sensors_tags_and_fixes():
    overrides = {"lidar": True, "lidar_rays": 120, "gps_rate": 2, "camera_fov": 6, "heading_source": "filter"}
    run = SimulatedRun("mat_tags", 1, overrides | {"camera_measures": "range_bearing", "duration": 6})
    assert {type(item.reading) for item in run.estimates} == {Scan, Range, Landmarks, PoseFix}
    run.assert_tracking_at_end(0.02)
    assert run.errors[run.tracking].max() < 0.05
    assert run.tracking[run.seconds > 2].all()
