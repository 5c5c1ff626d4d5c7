"""Interpolation, jump removal and gyro headings in the odometry buffer."""

import math

import pytest

from mcl_py.events import SECOND, Heading, Odometry
from mcl_py.geometry import Pose
from mcl_py.params import Params
from mcl_py.runtime.odometry_buffer import OdometryBuffer

PERIOD_NS = SECOND // 10


def create_buffer(*poses, period_ns=PERIOD_NS, **overrides):
    buffer = OdometryBuffer(Params(**overrides))
    for index, pose in enumerate(poses):
        buffer.add_odometry(Odometry(index * period_ns, Pose(*pose)))
    return buffer


def test_yaw_is_interpolated_along_the_shorter_arc():
    pose = create_buffer((1, 1, 3.0), (1.2, 1.1, -3.0)).get_continuous_pose(PERIOD_NS // 4)
    assert pose == pytest.approx((1.05, 1.025, 3 + (math.tau - 6) / 4))


@pytest.mark.parametrize(
    ("pose_after_jump", "period_ns"),
    [((9, 9, 1), PERIOD_NS), ((2.1, 0, 3.1), PERIOD_NS // 10), ((0, 0, 0), SECOND)],
    ids=["exceeds max_speed", "exceeds max_turn_rate", "reset to zero"],
)
def test_jump_is_removed_with_one_warning(pose_after_jump, period_ns, caplog):
    buffer = create_buffer(
        (2, 0, 0), (2.1, 0, 0), pose_after_jump, Pose(*pose_after_jump) @ Pose(0.1), period_ns=period_ns
    )
    assert buffer.get_continuous_pose(3 * period_ns // 2) == pytest.approx((2.1, 0, 0))
    assert buffer.get_continuous_pose(3 * period_ns) == pytest.approx((2.2, 0, 0))
    assert buffer.get_reported_pose(2 * period_ns) == pose_after_jump and len(caplog.records) == 1


def test_crossing_the_origin_with_clustered_stamps_is_not_a_jump(caplog):
    assert create_buffer((-0.1, 0, 0), (0, 0, 0), (0.1, 0, 0), period_ns=1000).get_continuous_pose(2000) == (0.1, 0, 0)
    assert not caplog.records


def test_duplicate_and_out_of_order_samples_are_ignored():
    buffer = create_buffer((1, 0, 0), (1.1, 0, 0))
    for stamp in (PERIOD_NS, PERIOD_NS // 2):
        buffer.add_odometry(Odometry(stamp, Pose(7.0)))
    assert buffer.get_continuous_pose(PERIOD_NS // 2).x == pytest.approx(1.05) and not buffer.has_reached(PERIOD_NS + 1)


def test_buffer_keeps_30_seconds_and_discards_older_samples():
    buffer = create_buffer(*((1 + index / 100, 0, 0) for index in range(2000)))
    assert buffer.has_started_by(1700 * PERIOD_NS) and not buffer.has_started_by(1300 * PERIOD_NS)
    assert (buffer.clamp_stamp(1700 * PERIOD_NS), buffer.clamp_stamp(0)) == (1700 * PERIOD_NS, 1999 * PERIOD_NS)


@pytest.mark.parametrize(("heading_source", "expected_yaw"), [("imu", 0.19), ("filter", 0.0)])
def test_only_imu_heading_source_rotates_the_pose_and_gyro_reset_is_ignored(heading_source, expected_yaw):
    buffer = OdometryBuffer(Params(heading_source=heading_source))
    for index in range(22):
        buffer.add_odometry(Odometry(index * PERIOD_NS, Pose(1.0)))
        buffer.add_heading(Heading(index * PERIOD_NS, 0.01 * index + 2.5 * (index < 10)))
    assert buffer.get_continuous_pose(21 * PERIOD_NS) == pytest.approx((1, 0, expected_yaw))


@pytest.mark.parametrize(("catch_up_distance", "is_jump"), [(0.6, False), (1.5, False), (5.0, True)])
def test_step_after_a_stall_is_motion_if_the_robot_could_have_driven_it(catch_up_distance, is_jump):
    moving = [(1 + 0.005 * index, 0, 0) for index in range(10)]  # at 0.25 m/s
    stalled = [moving[-1]] * 120  # for 2.4 s
    buffer = create_buffer(*moving, *stalled, (moving[-1][0] + catch_up_distance, 0, 0), period_ns=SECOND // 50)
    assert bool(buffer.jumps) == is_jump
