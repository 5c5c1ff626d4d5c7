import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.lidar_robot import ANGLES, RANGE_STD_M, ROOM, cast_rays, create_box

from mcl_py.events import Scan
from mcl_py.filters.gaussian_state import GaussianState
from mcl_py.geometry import Pose
from mcl_py.matching.front_end import LidarFrontEnd
from mcl_py.params import Params

START = Pose(5.4, 1.7, 0.0)
CIRCLE_STEP = Pose(0.05, 0.0, 0.05 / 1.8)


class FrontEndRobot:
    def __init__(self, walls=ROOM, start=START, range_max=12.0):
        self.walls = walls
        self.start = start
        self.truth = start
        self.range_max = range_max
        self.rng = np.random.default_rng(1)
        self.front_end = LidarFrontEnd(Params(), 1.0, GaussianState.create_prior(learn_odometry=True))
        self.apply_step(Pose(), Pose())

    def apply_step(self, step, wheel_step, max_ranges=math.inf):
        """Move by `step` while odometry reports `wheel_step`, and return the motion estimated from the next scan."""
        self.truth @= step
        ranges = cast_rays(self.walls, complex(*self.truth[:2]), self.truth.yaw + ANGLES)
        ranges += self.rng.normal(0, RANGE_STD_M, len(ANGLES))
        self.front_end.odometry.predict(wheel_step, 0.1)
        scan = Scan(0, np.minimum(ranges, max_ranges), -math.pi, math.tau / 360, self.range_max)
        return self.front_end.process_scan(scan)[1]

    @property
    def error(self):
        return (self.start @ self.front_end.odometry.pose).to(self.truth).length


@pytest.mark.parametrize(
    "wheel_step",
    [CIRCLE_STEP, Pose(0.053, 0, 0.025), Pose(), Pose(0.12, 0, 0)],
    ids=["exact", "miscalibrated", "frozen", "spinning"],
)
def test_scan_matching_overrides_faulty_wheel_odometry(wheel_step):
    robot = FrontEndRobot()
    motions = [robot.apply_step(CIRCLE_STEP, wheel_step) for _ in range(150)]
    assert robot.error < 0.02
    assert max(motion.kidnap_probability for motion in motions) < 0.01


def test_featureless_corridor_falls_back_to_wheels_with_an_elongated_covariance():
    robot = FrontEndRobot(create_box(0, 0, 60, 2), Pose(20, 1, 0), range_max=8.0)
    motions = [robot.apply_step(Pose(0.05), Pose(0.05)) for _ in range(100)]
    longitudinal_variance, lateral_variance, _ = sum(motion.covariance for motion in motions).diagonal()
    assert robot.error < 0.05 and not any(motion.is_constrained for motion in motions)
    assert longitudinal_variance > 25 * lateral_variance


def test_lateral_wheel_noise_biases_neither_the_distance_scale_nor_unconstrained_steps():
    room_robot = FrontEndRobot(start=Pose(3.0, 2.0, 0.0))
    corridor_robot = FrontEndRobot(create_box(0, 0, 60, 2), Pose(20, 1, 0), range_max=8.0)
    for robot in (room_robot, corridor_robot):
        for lateral_noise in [0.008, -0.008] * 40:
            robot.apply_step(Pose(0.05), Pose(0.05, lateral_noise))
    assert room_robot.front_end.odometry.calibration.distance_scale == pytest.approx(1.0, abs=0.004)
    assert corridor_robot.error < 0.01


@settings(max_examples=25)
@given(st.floats(6.5, 8.8), st.floats(1.0, 5.5), st.floats(-3.0, 3.0))
def test_kidnap_is_detected_and_excluded_from_the_motion(x, y, yaw):
    robot = FrontEndRobot(start=Pose(3.0, 3.0, 0.4))
    for _ in range(10):
        robot.apply_step(Pose(), Pose())
    motion = robot.apply_step(robot.truth.to(Pose(x, y, yaw)), Pose())
    assert motion.kidnap_probability > 0.9 and motion.step.length < 0.01


def test_scan_gap_that_the_wheels_missed_is_bridged_despite_stamp_jitter():
    robot = FrontEndRobot(start=Pose(3.0, 2.0, 0.0))
    for distance in [0.3] * 8 + [0.02]:  # the last stamp is late, so the last velocity is too low
        robot.apply_step(Pose(distance), Pose(distance))
    robot.front_end.odometry.predict(Pose(), 0.38)
    motion = robot.apply_step(Pose(1.3), Pose(0.02))
    assert robot.error < 0.03 and motion.kidnap_probability < 0.5


def test_occlusion_of_half_the_scan_is_not_a_kidnap():
    robot = FrontEndRobot()
    for _ in range(20):
        robot.apply_step(CIRCLE_STEP, CIRCLE_STEP)
    max_ranges = np.where(np.arange(360) < 180, 0.8, math.inf)
    assert max(robot.apply_step(CIRCLE_STEP, CIRCLE_STEP, max_ranges).kidnap_probability for _ in range(60)) < 0.1
    assert robot.error < 0.03


def test_local_map_drops_removed_obstacles_and_stays_bounded():
    robot = FrontEndRobot(ROOM + create_box(3.0, 4.2, 0.5, 0.5))
    robot.walls = ROOM
    surfel_counts = []
    for _ in range(3):
        for _ in range(226):
            robot.apply_step(CIRCLE_STEP, CIRCLE_STEP)
        surfel_counts.append(len(robot.front_end.odometry.local_map))
    x, y = START.transform_points(*robot.front_end.odometry.local_map.surfels[:, :2].T)
    assert np.hypot(x - 3.25, y - 4.45).min() > 0.5
    assert surfel_counts[2] < 1.1 * surfel_counts[0]


def test_comoving_people_in_a_featureless_corridor_are_not_wheel_slip():
    robot = FrontEndRobot(create_box(0, 0, 60, 2), Pose(20, 1, 0), range_max=8.0)
    for index in range(100):
        people = np.where(abs(np.sin(ANGLES)) < 0.3, 1.5 + 0.4 * math.sin(0.03 * index), np.inf)
        robot.apply_step(Pose(0.06), Pose(0.06), people if index >= 20 else math.inf)
    assert robot.error < 0.1
