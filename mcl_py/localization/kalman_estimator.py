"""What the two extended Kalman filters share: the prediction, learning the odometry, and the belief."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from mcl_py.events import ORIGIN, Belief, Hypothesis, Reading, Status
from mcl_py.filters.gaussian_state import GaussianState
from mcl_py.filters.kalman import KalmanFilter
from mcl_py.filters.particle_set import sample_gaussian
from mcl_py.geometry import Array, Gaussian, Pose, wrap_angle
from mcl_py.localization.evidence import InlierRatioFilter, NoveltyTracker
from mcl_py.models.motion import create_motion_model
from mcl_py.params import Params
from mcl_py.params.derived import resolve_defaults

CLOUD = 200  # poses that are drawn to show the Gaussian
CREEP = Gaussian.from_std(ORIGIN, 0.003, 0.003).covariance  # per second: a parked robot may be nudged
LEARNING_RATE, MOST_NOISE = 0.02, 50.0  # of the factors on the motion noise
RECENT = 0.9  # of past corrections that is remembered from one reading to the next
_TINY = 1e-12 * np.eye(3)


class KalmanEstimator(ABC):
    """The state is a `matching.state.State`, so the odometry's calibration is learnt along with the pose."""

    _state: KalmanFilter

    def __init__(self, params: Params, scale: float = 1.0) -> None:
        self.params, self._scale = resolve_defaults(params, scale), scale
        self._rng = np.random.default_rng(self.params.random_seed)
        self._noisier = [1.0, 1.0]  # factors on the motion's variance in position and in yaw
        self._shifts, self._expected = np.zeros(3), np.zeros(3)  # recent corrections, and the variance of their sum
        self._novelty, self._agreement = NoveltyTracker(), InlierRatioFilter()
        self.configure(params)

    def configure(self, params: Params) -> None:
        self._given = replace(params, random_seed=self.params.random_seed)
        self.params = resolve_defaults(self._given, self._scale)
        self._motion = create_motion_model(self.params, self._scale)

    def request_update(self) -> None:
        """Let the next reading of each sensor count in full, although the robot has not moved."""
        self._novelty = NoveltyTracker()

    def predict(self, step: Pose, seconds: float) -> None:
        self._novelty.add_motion(step, seconds)
        widths = np.sqrt([self._noisier[0], *self._noisier])
        noise = self._motion.compute_covariance(step) * (self.params.odometry_noise_share * widths) * widths[:, None]
        self._move(step, noise + CREEP * (seconds * self._scale**2))

    def _move(self, step: Pose, noise: Array) -> None:
        state, size = self._state, self._state.robot_size
        # Only the robot moves. An identity beside its covariance comes out as the Jacobian, for the landmarks' part.
        bordered = np.eye(2 * size, k=size) + np.eye(2 * size, k=-size)
        bordered[:size, :size] = state.covariance[:size, :size]
        mean, bordered = GaussianState(np.concatenate([state.mean[:size], np.zeros(size)]), bordered).predict_motion(
            step, noise
        )
        state.mean[:size], state.covariance[:size, :size] = mean[:size], bordered[:size, :size]
        if len(state.mean) > size:
            state.covariance[:size, size:] = bordered[:size, size:] @ state.covariance[:size, size:]
            state.covariance[size:, :size] = state.covariance[:size, size:].T

    def correct(self, reading: Reading) -> None:
        before = self._state.gaussian
        fit = self._absorb(reading)
        if fit is not None:
            self._agreement.add_ratio(fit)
            if self.params.learn_odometry:
                self._learn_noise(before, self._state.gaussian)

    def get_belief(self) -> Belief:
        reported = self._state.gaussian
        hypotheses, calibration = (Hypothesis(*reported, 1.0),), self._robot().calibration
        return Belief(*reported, self._status(reported), self._agreement.fit, hypotheses, reported, calibration)

    def cloud(self) -> tuple[Array, Array]:
        pose, covariance = self._state.gaussian
        return sample_gaussian(Gaussian(pose, covariance + _TINY), CLOUD, np.random.default_rng(0)), np.full(
            CLOUD, 1 / CLOUD
        )

    @abstractmethod
    def _absorb(self, reading: Reading) -> float | None:
        """The share of the reading that fitted, or None if it said nothing of the pose."""

    def _status(self, reported: Gaussian) -> Status:
        return self._agreement.status

    def _robot(self) -> GaussianState:
        size = self._state.robot_size
        return GaussianState(self._state.mean[:size], self._state.covariance[:size, :size])

    def _learn_noise(self, before: Gaussian, after: Gaussian) -> None:
        """A sound filter's corrections are independent, with the variance that they take away.

        If they add up to more, the filter is lagging, so the odometry is worse than it assumed.
        """
        shift = np.subtract(after.pose, before.pose)
        shift[2] = wrap_angle(shift[2])
        self._shifts = RECENT * self._shifts + shift
        self._expected = RECENT**2 * self._expected + (before.covariance - after.covariance).diagonal()
        (x, y, yaw), (xx, yy, aa) = self._shifts.tolist(), self._expected.tolist()
        for part, (square, expected) in enumerate([(x * x + y * y, xx + yy), (yaw * yaw, aa)]):
            if expected > 1e-12:
                factor = self._noisier[part] * math.exp(LEARNING_RATE * (min(square / expected, 9.0) - 1))
                self._noisier[part] = min(max(factor, 1.0), MOST_NOISE)
