import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcl_py.evaluation.metrics import compute_accuracy, compute_published_accuracy
from mcl_py.evaluation.run import Run, Trajectory, compose_poses, compute_relative_poses, find_intervals
from mcl_py.events import SECOND
from mcl_py.geometry import Pose, wrap_angle

POSES = st.builds(Pose, *[st.floats(-10, 10)] * 3)


def test_reference_is_interpolated_but_not_across_gaps_or_past_its_ends():
    reference = Trajectory.from_samples([(SECOND, Pose(2, 0, -3)), (0, Pose(0, 0, 3)), (9 * SECOND, Pose(7))])
    poses = reference.interpolate_poses(np.array([-1, 0.25, 5, 9, 10]) * SECOND)
    assert np.isnan(poses[:, 0]).tolist() == [True, False, True, False, True]
    assert poses[1] == pytest.approx((0.5, 0, 3 + (math.tau - 6) / 4))


def test_accuracy_metrics_of_known_errors():
    stamps = np.arange(4) * SECOND
    poses = np.array([[0.3, 0.4, 3.1], [0.6, -0.8, 3.1], [0.1, -0.1, 3.1], [9, 9, 0]])
    correlated_covariances = np.tile([[0.1, 0.099], [0.099, 0.1]], (4, 1, 1))
    run = Run(stamps, poses, correlated_covariances, np.array(["lost", "tracking", "tracking", "tracking"]))
    assert compute_accuracy(run, Trajectory(stamps[:3], np.tile([0, 0, -3.1], (3, 1)))) == pytest.approx(
        {
            "compared": 3,
            "rmse_m": math.sqrt(1.27 / 3),
            "median_m": 0.5,
            "max_m": 1.0,
            "final_m": math.sqrt(0.02),
            "yaw_rmse_rad": math.tau - 6.2,
            "tracking_rmse_m": math.sqrt(1.02 / 2),
            "tracking_but_wrong_share": 1 / 3,
            "inside_95_share": 0,
        }
    )
    run_along_major_axis = replace(run, poses=poses * [1, 0.75, 1])
    assert compute_accuracy(run_along_major_axis, Trajectory(stamps[:1], np.zeros((1, 3))))["inside_95_share"] == 1
    assert compute_accuracy(run, Trajectory.from_samples([])) == {"compared": 0}


def test_published_pose_is_scored_only_where_there_is_one():
    stamps = np.arange(3) * SECOND
    run = Run(stamps, np.zeros((3, 3)), published_poses=np.array([[np.nan] * 3, [11, 0, 0], [0, 0, 0]]))
    metrics = compute_published_accuracy(run, Trajectory(stamps, np.zeros((3, 3))))
    assert (metrics["compared"], metrics["max_m"], metrics["wrong_share"]) == (2, 11, 0.5)


@given(POSES, POSES)
def test_array_pose_operations_match_the_scalar_ones(first, second):
    for function, expected in (compose_poses, first @ second), (compute_relative_poses, first.to(second)):
        x, y, yaw = function(np.array([first]), np.array([second]))[0]
        assert (x, y, wrap_angle(yaw - expected.yaw)) == pytest.approx((*expected[:2], 0), abs=1e-9)


def test_intervals_bridge_short_interruptions_and_omit_short_ones():
    condition = np.array([character == "#" for character in "###.##.....#.....####"])
    assert find_intervals(condition, np.arange(len(condition)), 3) == [(0, 5), (17, 20)]


def test_elapsed_time_continues_across_a_clock_reset():
    stamps = np.array([100, 102, 101, 103, 0, 1]) * SECOND
    assert Run(stamps, np.zeros((6, 3))).elapsed_s.tolist() == [0, 2, 2, 3, 3, 4]
