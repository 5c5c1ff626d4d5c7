import numpy as np
import pytest

from mcl_py.events import Landmarks
from mcl_py.geometry import Pose, wrap_angle
from mcl_py.params import Params
from mcl_py.slam import ekf


def run_slam():
    rng = np.random.default_rng(2)
    positions = rng.uniform(-10, 10, (120, 2))
    slam = ekf.EkfSlam(Params(random_seed=1))
    pose = Pose()
    step = Pose(0.3, 0, 0.7)
    for _ in range(8):
        pose = pose @ step
        slam.predict(step, 0.5)
        ids = rng.integers(0, len(positions), 90)  # some occur twice
        x, y = (positions[ids] - pose[:2]).T
        ranges = np.hypot(x, y) + rng.uniform(0, 0.02, len(ids))
        slam.correct(Landmarks(0, ids, ranges, wrap_angle(np.arctan2(y, x) - pose.yaw)))
    return slam.get_belief(), slam.map()


def test_batched_updates_match_separate_updates(monkeypatch):
    monkeypatch.setattr(ekf, "MIN_BATCHED_LANDMARKS", 0)
    belief, landmarks = run_slam()
    monkeypatch.setattr(ekf, "MIN_BATCHED_LANDMARKS", ekf.MAX_LANDMARKS)
    expected_belief, expected_landmarks = run_slam()
    assert belief.pose == pytest.approx(expected_belief.pose, abs=1e-8)
    assert belief.covariance == pytest.approx(expected_belief.covariance, abs=1e-10)
    assert landmarks.positions == pytest.approx(expected_landmarks.positions, abs=1e-8)
    assert landmarks.covariances == pytest.approx(expected_landmarks.covariances, abs=1e-10)
