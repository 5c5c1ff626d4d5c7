import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from mcl_py.geometry import Gaussian, Pose, quaternion_from_yaw, wrap_angle, yaw_from_quaternion

coordinates = st.floats(-1e3, 1e3)
angles = st.floats(-50, 50)
poses = st.builds(Pose, coordinates, coordinates, angles)


def to_matrix(pose):
    cosine = math.cos(pose.yaw)
    sine = math.sin(pose.yaw)
    return np.array([[cosine, -sine, pose.x], [sine, cosine, pose.y], [0, 0, 1]])


def is_same_direction(a, b):
    return abs(np.exp(1j * a) - np.exp(1j * b)) < 1e-9


@given(angles)
def test_wrap_angle_preserves_direction(angle):
    assert -math.pi <= wrap_angle(angle) <= math.pi
    assert is_same_direction(wrap_angle(angle), angle)
    assert wrap_angle(np.array([angle]))[0] == pytest.approx(wrap_angle(angle))


def test_composition_worked_example():
    assert Pose(1, 2, math.pi / 2) @ Pose(3, 1, math.pi / 4) == pytest.approx((0, 5, 3 * math.pi / 4))
    assert Pose(3, 4, 1).length == 5


@given(poses, poses)
def test_pose_operations_match_homogeneous_matrices(a, b):
    assert to_matrix(a @ b) == pytest.approx(to_matrix(a) @ to_matrix(b), abs=1e-8)
    assert to_matrix(a.inverse()) == pytest.approx(np.linalg.inv(to_matrix(a)), abs=1e-8)
    assert to_matrix(a.to(b)) == pytest.approx(np.linalg.solve(to_matrix(a), to_matrix(b)), abs=1e-8)


@given(poses, st.lists(st.tuples(coordinates, coordinates), min_size=1, max_size=5))
def test_transform_points_accepts_arrays(pose, points):
    x, y = np.array(points).T
    assert np.array(pose.transform_points(x, y)) == pytest.approx(
        (to_matrix(pose) @ [x, y, np.ones(len(x))])[:2], abs=1e-8
    )


@given(poses, poses)
def test_interpolation_matches_endpoints(a, b):
    assert to_matrix(a.interpolate_to(b, 0)) == pytest.approx(to_matrix(a), abs=1e-8)
    assert to_matrix(a.interpolate_to(b, 1)) == pytest.approx(to_matrix(b), abs=1e-8)


def test_interpolation_follows_shorter_arc():
    assert Pose(0, 0, 3.0).interpolate_to(Pose(4, 8, -3.0), 0.25) == pytest.approx((1, 2, 3.0 + (math.tau - 6) / 4))


@given(angles)
def test_quaternion_matches_scipy(yaw):
    assert Rotation.from_quat(quaternion_from_yaw(yaw)).as_matrix() == pytest.approx(to_matrix(Pose(yaw=yaw)), abs=1e-9)


@given(angles, st.floats(-1.4, 1.4), st.floats(-3, 3), st.sampled_from([1.0, -1.0, 0.01, 30.0]))
def test_yaw_is_invariant_to_tilt_and_quaternion_scale(yaw, pitch, roll, scale):
    quaternion = Rotation.from_euler("ZYX", [yaw, pitch, roll]).as_quat() * scale
    assert is_same_direction(yaw_from_quaternion(*quaternion), yaw)


def test_gaussian_from_std_squares_standard_deviations():
    assert Gaussian.from_std(Pose(), 0.5, 0.1).covariance == pytest.approx(np.diag([0.25, 0.25, 0.01]))
