import numpy as np
import pytest

from mcl_py.events import Calibration
from mcl_py.filters.gaussian_state import CALIBRATION, POSE, WALL_DEPTH, GaussianState
from mcl_py.geometry import Pose, wrap_angle
from mcl_py.models.motion import create_motion_model
from mcl_py.params import Params

MODEL_TYPES = ["differential", "omni", "velocity"]


def create_model(model_type, alpha=0.01):
    return create_motion_model(Params(robot_model_type=model_type, **{f"alpha{k}": alpha for k in range(1, 6)}))


def sample_poses(motion, steps, start=(0.0, 0.0, 0.0), count=20_000):
    poses = np.tile(np.array(start)[:, None], count)
    rng = np.random.default_rng(1)
    for step in steps:
        motion.sample_motion(poses, step, rng)
    return poses


@pytest.mark.parametrize("model_type", MODEL_TYPES)
@pytest.mark.parametrize("step", [Pose(0.5, 0.1, 0.3), Pose(-0.4, 0, 0), Pose(-0.004, 0, 0), Pose(0, 0, -2.0)])
def test_zero_noise_gives_exact_step(model_type, step):
    start = Pose(2, -1, 2.9)
    assert sample_poses(create_model(model_type, 0), [step], start, 1)[:, 0] == pytest.approx(start @ step, abs=1e-5)


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_sample_moments_match_linearization(model_type):
    step = Pose(0.5, 0.1, 0.3)
    poses = sample_poses(create_model(model_type), [step])
    covariance = create_model(model_type).compute_covariance(step)
    assert poses.mean(axis=1) == pytest.approx(step, abs=0.003)
    assert np.cov(poses) == pytest.approx(covariance, abs=0.06 * covariance.max())


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_noise_is_independent_of_update_rate(model_type):
    low_rate_std, high_rate_std = (
        sample_poses(create_model(model_type), [Pose(2 / count, 0, 0)] * count).std(axis=1) for count in (10, 100)
    )
    assert low_rate_std == pytest.approx(high_rate_std, rel=0.1)


def test_alphas_match_nav2_at_its_default_step():
    assert sample_poses(create_model("omni", 0.2), [Pose(0.25, 0, 0)]).var(axis=1) == pytest.approx(
        [0.2 * 0.25**2] * 3, rel=0.07
    )


def test_reverse_and_forward_motion_have_equal_noise():
    motion = create_model("differential")
    assert motion.compute_std(Pose(-0.3, 0, 0)) == pytest.approx(motion.compute_std(Pose(0.3, 0, 0)), abs=1e-6)


def test_prediction_matches_finite_difference_jacobian():
    rng = np.random.default_rng(2)
    step = Pose(0.4, -0.1, 0.3)
    mean = np.array([1, 2, 0.7, 0.4, 1.05, 0.95, 0.02])
    factor = rng.normal(size=(7, 7))

    def predict_mean(values):
        return np.array(
            [*Pose(*values[POSE]) @ Calibration(*values[CALIBRATION]).correct_step(step), *values[WALL_DEPTH:]]
        )

    jacobian = np.array(
        [(predict_mean(mean + delta) - predict_mean(mean - delta)) / 2e-6 for delta in 1e-6 * np.eye(7)]
    ).T
    state = GaussianState(mean, factor @ factor.T).predict_motion(step, np.zeros((3, 3)))
    assert wrap_angle(state.mean - predict_mean(mean)) == pytest.approx(0, abs=1e-12)
    assert state.covariance == pytest.approx(jacobian @ factor @ factor.T @ jacobian.T, abs=1e-5)


def test_step_noise_is_rotated_into_map_frame():
    facing_north = GaussianState(np.array([0, 0, np.pi / 2, 0, 1, 1, 0.0]), np.zeros((7, 7)))
    covariance = facing_north.predict_motion(Pose(), np.diag([4.0, 1.0, 9.0])).gaussian.covariance
    assert covariance == pytest.approx(np.diag([1.0, 4.0, 9.0]))
