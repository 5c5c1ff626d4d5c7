import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcl_py.filters.gaussian_state import GaussianState
from mcl_py.filters.gaussian_sum_filter import GaussianSumFilter, extend_state
from mcl_py.geometry import Gaussian, Pose

WALL_X = 1.0


def create_filter(*priors):
    state = extend_state(GaussianState.create_prior(learn_odometry=True))
    states = [(state.reset_pose(Gaussian.from_std(Pose(x), std, 0.01)), weight) for x, std, weight in priors]
    return GaussianSumFilter(states, unlocalized_odds=1e-3, is_heading_trusted=False)


def apply_range(gaussian_sum, measured, age_s=0.03):
    beam = (measured, 2.0, 0.02, 0.0, 0.0, 0.0, 0.0, age_s)
    return gaussian_sum.correct_by_range(0, beam, (0.0, 0.0, 0.0), lambda poses: WALL_X - poses[0])


@given(st.floats(-0.2, 0.2), st.floats(0.02, 0.2), st.floats(0.05, 0.95))
def test_reduction_preserves_mean_and_variance(x, std, weight):
    pose, covariance = create_filter((0.0, 0.1, weight), (x, std, 1 - weight)).compute_gaussian()
    assert pose.x == pytest.approx((1 - weight) * x, abs=1e-9)
    assert covariance[0, 0] == pytest.approx(weight * 0.1**2 + (1 - weight) * (std**2 + weight * x**2))


def test_inlier_gives_kalman_update():
    gaussian_sum = create_filter((0.0, 0.02, 1.0))
    apply_range(gaussian_sum, 0.98)
    pose, covariance = gaussian_sum.compute_gaussian()
    assert (pose.x, covariance[0, 0]) == pytest.approx((0.01, 0.02**2 / 2), rel=0.01)


@pytest.mark.parametrize(
    "copy_filter", [copy.deepcopy, lambda original: pickle.loads(pickle.dumps(original))], ids=["deepcopy", "pickle"]
)
def test_copied_filter_keeps_prediction(copy_filter):
    original = create_filter((0.0, 0.02, 1.0))
    copied = copy_filter(original)
    for gaussian_sum in copied, original:
        gaussian_sum.predict((0.1, 0.0, 0.0), np.zeros((3, 3)), 0.03)
        apply_range(gaussian_sum, 0.9)
    assert copied.compute_gaussian().pose == original.compute_gaussian().pose
    assert copied.compute_gaussian().pose.x == pytest.approx(0.1, abs=1e-3)


def test_repeated_readings_of_one_obstacle_do_not_accumulate_evidence():
    gaussian_sum = create_filter((0.0, 0.05, 0.99), (0.0, 0.2, 0.01))
    apply_range(gaussian_sum, 0.7, age_s=1e3)
    weights = []
    for _ in range(30):
        apply_range(gaussian_sum, 0.7)
        summary = gaussian_sum.summarize_mixture(0.1, np.zeros((3, 3)))
        weights.append(summary.mode_weight)
    assert abs(summary.pose.x) < 0.01
    assert weights[-1] == pytest.approx(weights[0], abs=0.02)


@pytest.mark.parametrize(("distant_weight", "expected_x"), [(0.7, 0.0), (0.9, 0.5)])
def test_estimate_changes_mode_only_at_high_odds(distant_weight, expected_x):
    gaussian_sum = create_filter((0.0, 0.02, 1 - distant_weight), (0.5, 0.02, distant_weight))
    summary = gaussian_sum.summarize_mixture(0.1, np.zeros((3, 3)), previous=Pose(0.01))
    assert summary.pose.x == pytest.approx(expected_x)


def test_readings_beyond_wall_refute_pose():
    gaussian_sum = create_filter((0.0, 0.02, 1.0))
    for _ in range(3):
        apply_range(gaussian_sum, 1.6)
    assert gaussian_sum.summarize_mixture(0.1, np.zeros((3, 3))).unlocalized_weight > 0.9
