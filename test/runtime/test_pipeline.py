"""The order and timing in which the pipeline passes events to an estimator."""

import math

import numpy as np
import pytest

from mcl_py.events import SECOND, Belief, Calibration, Heading, InitialPose, Odometry, Range, Scan
from mcl_py.geometry import Gaussian, Pose
from mcl_py.params import Params
from mcl_py.runtime.pipeline import MAX_PENDING_READINGS, Pipeline


class DeadReckoning:
    """An estimator that integrates the odometry steps and ignores the readings."""

    def __init__(self):
        self.pose = Pose()
        self.elapsed_s = 0.0

    def reset(self, start):
        self.pose = start.pose

    configure = cloud = params = set_map = request_update = NotImplemented  # the rest of the Localizer protocol

    def predict(self, step, seconds):
        self.pose @= step
        self.elapsed_s += seconds

    def correct(self, reading):
        pass

    def get_belief(self):
        return Belief(self.pose, np.eye(3), "tracking", 1.0, (), Gaussian(self.pose, np.eye(3)), Calibration())


def to_stamp(seconds):
    return round((100 + seconds) * SECOND)


def create_odometry(seconds):
    """Return the odometry of a robot that moves along x at 1 m/s."""
    return Odometry(to_stamp(seconds), Pose(5 + seconds, 2.0))


def create_range(seconds, sensor="front"):
    return Range(to_stamp(seconds), 1.0, 4.0, sensor=sensor)


def run_pipeline(*events, **overrides):
    pipeline = Pipeline(DeadReckoning(), Params(**overrides))
    return pipeline, [estimate for event in events for estimate in pipeline.push(event)]


def test_readings_wait_for_odometry_and_are_processed_in_stamp_order():
    pipeline, estimates = run_pipeline(create_odometry(0), create_range(0.75), create_range(0.25), create_range(1.5))
    assert not estimates and pipeline.pending_count == 3
    assert [estimate.pose.x for estimate in pipeline.push(create_odometry(1))] == pytest.approx([0.25, 0.75])
    assert (pipeline.pending_count, pipeline.estimator.elapsed_s) == (1, 0.75)


def test_map_from_odom_inverts_the_reported_odometry():
    _, (estimate,) = run_pipeline(create_odometry(0), create_odometry(1), create_range(0.5))
    assert estimate.odom_from_base == (5.5, 2, 0) and estimate.map_from_odom == pytest.approx((-5, -2, 0))


def test_late_reading_uses_the_odometry_at_its_stamp():
    _, estimates = run_pipeline(
        create_odometry(0), create_odometry(1), create_range(0.9), create_range(0.4, "slow"), create_range(1)
    )
    assert [estimate.pose.x for estimate in estimates] == pytest.approx([0.9, 0.4, 1])


def test_readings_without_odometry_are_dropped_and_counted():
    pipeline, estimates = run_pipeline(
        create_range(-3), create_odometry(0), *(create_range(1 + index) for index in range(MAX_PENDING_READINGS + 5))
    )
    assert (estimates, pipeline.dropped_count, pipeline.pending_count) == ([], 6, MAX_PENDING_READINGS)


def test_far_future_reading_does_not_block_the_queue():
    assert len(run_pipeline(create_odometry(0), create_range(1e6), create_range(0.5), create_odometry(1))[1]) == 1


@pytest.mark.parametrize(("time_increment", "sweep_x"), [(0.01, 0.1), (-0.01, -0.1), (0.0, 0.0), (5.0, 0.0)])
def test_scan_waits_for_its_last_ray_and_receives_the_sweep_motion(time_increment, sweep_x):
    scan = Scan(to_stamp(0.5), np.ones(11), 0.0, 0.1, 9.0, time_increment=time_increment)
    pipeline, early_estimates = run_pipeline(create_odometry(0), scan, create_odometry(0.49 + max(sweep_x, 0)))
    (estimate,) = pipeline.push(create_odometry(1))
    assert (
        not early_estimates
        and estimate.pose.x == pytest.approx(0.5)
        and estimate.reading.sweep.x == pytest.approx(sweep_x)
    )


@pytest.mark.parametrize(
    ("stamp", "expected_x"), [(0, 21), (to_stamp(2), 21), (to_stamp(0.5), 22.5), (to_stamp(1e6), 21)]
)
def test_initial_pose_applies_at_its_stamp_or_at_the_newest_odometry(stamp, expected_x):
    initial_pose = InitialPose(stamp, Gaussian.from_std(Pose(20.0), 0, 0))
    _, (estimate,) = run_pipeline(
        create_odometry(0), create_odometry(2), initial_pose, create_odometry(3), create_range(3)
    )
    assert estimate.pose.x == pytest.approx(expected_x)


def test_clock_reset_keeps_the_pose_and_discards_pending_readings():
    odometry_after_reset = [Odometry(to_stamp(seconds - 100), Pose(-4 + seconds, 7.0)) for seconds in (0, 1)]
    pipeline, estimates = run_pipeline(
        create_odometry(0),
        create_odometry(1),
        create_range(1),
        create_range(2),
        *odometry_after_reset,
        create_range(-99.5),
    )
    assert [estimate.pose.x for estimate in estimates] == pytest.approx([1, 1.5]) and not pipeline.pending_count


@pytest.mark.parametrize("clock_step", [0.3, 1.0, 4.0, 50.0])
def test_backward_clock_step_gives_no_wrong_pose(clock_step):
    events = []
    for tick in range(500):
        seconds = tick / 50
        stamp = to_stamp(seconds - clock_step * (seconds >= 5))
        events += [Range(stamp, seconds, 100.0)] * (tick % 5 == 0) + [Odometry(stamp, Pose(5 + seconds, 2.0))]
    _, estimates = run_pipeline(*events)
    assert len(estimates) >= 95
    assert [estimate.pose.x for estimate in estimates] == pytest.approx([item.reading.range for item in estimates])


def test_initial_pose_stamped_zero_applies_now_in_a_run_that_began_at_zero():
    odometry = [Odometry(seconds * SECOND, Pose(5.0 + seconds)) for seconds in range(4)]
    initial_pose = InitialPose(0, Gaussian.from_std(Pose(20.0), 0, 0))
    _, (estimate,) = run_pipeline(*odometry[:3], initial_pose, odometry[3], Range(3 * SECOND, 1.0, 4.0))
    assert estimate.pose.x == pytest.approx(21)


@pytest.mark.parametrize(("distance", "expected_count"), [(20.0, 1), (0.0, 2)])
def test_readings_in_a_long_odometry_gap_are_dropped_if_the_robot_moved(distance, expected_count):
    odometry_after_gap = Odometry(to_stamp(20), Pose(5 + distance, 2.0))
    _, estimates = run_pipeline(create_odometry(0), create_range(10), create_range(20), odometry_after_gap)
    assert len(estimates) == expected_count


def test_imu_heading_source_sets_the_initial_yaw():
    events = create_odometry(0), Heading(to_stamp(0.05), 1.0), create_odometry(0.1), create_range(0.1)
    _, (estimate,) = run_pipeline(*events, heading_source="imu", heading_offset=math.pi / 4)
    assert estimate.pose.yaw == pytest.approx(1 + math.pi / 4)
