import math

import numpy as np
import pytest
from support.landmark_drives import LANDMARKS, create_observation, observe_landmarks

from mcl_py.filters.gaussian_state import POSE, ROBOT_SIZE, GaussianState
from mcl_py.filters.kalman import initialize_landmark, update_landmark, update_pose
from mcl_py.geometry import Gaussian, Pose
from mcl_py.maps.landmarks import LandmarkMap
from mcl_py.matching.data_association import AMBIGUOUS_LANDMARK, NEW_LANDMARK, associate_observations
from mcl_py.models.landmark import tabulate_observations
from mcl_py.params import Params

MOUNT = Pose(0.4, -0.2, 0.7)
PARAMS = Params()
STATE_SIZE = ROBOT_SIZE + 4  # two landmarks


def compute_numerical_jacobian(function, point):
    steps = 1e-5 * np.eye(len(point))
    return np.column_stack([(function(point + step) - function(point - step)) / 2e-5 for step in steps])


def create_state(pose, std):
    return GaussianState.create_prior(learn_odometry=True).reset_pose(Gaussian.from_std(pose, std, std))


def create_slam_state():
    factor = np.random.default_rng(0).normal(0, 0.1, (STATE_SIZE, STATE_SIZE))
    return GaussianState(np.r_[create_state(Pose(1, 2, 0.5), 1).mean, 4, 1, 3, 6], factor @ factor.T)


def associate_reading(pose_std, reading, positions=LANDMARKS.positions):
    observations = tabulate_observations(reading, PARAMS)
    indices = np.arange(len(observations))
    return dict(
        associate_observations(create_state(Pose(), pose_std), observations, indices, Pose(), 4, set(), positions)
    )


def test_landmark_update_equals_textbook_ekf_with_numerical_jacobian():
    def predict_observation(mean):
        reading = observe_landmarks(Pose(*mean[POSE]), LandmarkMap(np.array([0]), mean[None, -2:]), mount=MOUNT)
        return np.r_[reading.ranges, reading.bearings]

    state = create_slam_state()
    mean = state.mean.copy()
    covariance = state.covariance.copy()
    innovation = np.array([0.1, -0.03])
    observations = tabulate_observations(create_observation(0, *predict_observation(mean) + innovation), PARAMS)
    jacobian = compute_numerical_jacobian(predict_observation, mean)
    innovation_covariance = jacobian @ covariance @ jacobian.T + np.diag(observations[0, 2:])
    gain = covariance @ jacobian.T @ np.linalg.inv(innovation_covariance)

    squared_distance = update_landmark(state, observations, 0, 1, MOUNT, 1.0, math.inf)

    assert squared_distance == pytest.approx(innovation @ np.linalg.solve(innovation_covariance, innovation), 1e-4)
    assert state.mean == pytest.approx(mean + gain @ innovation, abs=1e-6)
    assert state.covariance == pytest.approx(covariance - gain @ jacobian @ covariance, abs=1e-7)


def test_new_landmark_is_correlated_with_pose_and_map():
    def augment_state(inputs):
        distance, bearing = inputs[STATE_SIZE:]
        sensor = Pose(*inputs[POSE]) @ MOUNT
        position = sensor.transform_points(distance * math.cos(bearing), distance * math.sin(bearing))
        return np.r_[inputs[:STATE_SIZE], position]

    state = create_slam_state()
    observations = tabulate_observations(create_observation(0, 3, 0.4), PARAMS)
    inputs = np.r_[state.mean, 3, 0.4]
    input_covariance = np.diag(np.r_[np.zeros(STATE_SIZE), observations[0, 2:]])
    input_covariance[:STATE_SIZE, :STATE_SIZE] = state.covariance
    jacobian = compute_numerical_jacobian(augment_state, inputs)

    state = initialize_landmark(state, observations, 0, 2, MOUNT)

    assert state.mean == pytest.approx(augment_state(inputs))
    assert state.covariance == pytest.approx(jacobian @ input_covariance @ jacobian.T, abs=1e-8)


def test_pose_update_wraps_yaw_and_rejects_outliers():
    state = create_state(Pose(0, 0, 3.1), 1)
    assert not update_pose(state, Gaussian(Pose(20, 0, 3.1), np.eye(3)), 4)
    assert update_pose(state, Gaussian(Pose(1, 0, -3.1), np.eye(3)), 4)
    assert abs(state.mean[POSE]) == pytest.approx([0.5, 0, math.pi])
    assert state.gaussian.covariance == pytest.approx(np.eye(3) / 2)


def test_association_finds_known_new_and_ambiguous_landmarks():
    assert associate_reading(0.05, observe_landmarks(Pose(), ids=False)) == {index: index for index in range(6)}
    assert associate_reading(0.05, create_observation(-1, 20, 0)) == {0: NEW_LANDMARK}
    assert associate_reading(1.0, create_observation(-1, 4, 0), np.array([[4, 1.0], [4, -1.0]])) == {
        0: AMBIGUOUS_LANDMARK
    }
    duplicates = observe_landmarks(Pose(), LandmarkMap(np.arange(2), LANDMARKS.positions[[1, 1]]), ids=False)
    assert sorted(associate_reading(0.05, duplicates).values()) == [AMBIGUOUS_LANDMARK, 1]
