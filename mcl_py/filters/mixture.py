"""A mixture particle filter (Vermaak, Doucet and Pérez, 2003, "Maintaining multi-modality through mixture tracking").

Each mode is a set of particles that is resampled on its own, so that no mode is lost by chance. The background stands
for every pose that no mode covers, and for the robot not being on the map at all.
"""

import math
from collections.abc import Sequence

import numpy as np

from mcl_py.events import MAX_SENSORS, ORIGIN, Hypothesis
from mcl_py.filters.gaussian_state import POSE, GaussianState
from mcl_py.filters.particle_filter import BIN_SIZE_M
from mcl_py.filters.particle_set import ParticleSet
from mcl_py.filters.resampling import compute_kld_count
from mcl_py.geometry import Array, Gaussian, Pose, compute_pose_difference, sample_gaussian
from mcl_py.kernels.matrices import replace_marginal
from mcl_py.kernels.moment_matching import match_moments
from mcl_py.models.lidar import UNSEEN_FIT
from mcl_py.models.motion import MotionModel
from mcl_py.params import Params

MAX_MODE_COUNT = 12
MAX_LOG_ODDS = 14.0  # no evidence makes a hypothesis less likely than this, against the heaviest
MERGE_DISTANCE_M = 0.3  # at map scale 1
MERGE_ANGLE_RAD = 0.15
JITTER_VARIANCE_FRACTION = 0.1  # of a mode's covariance, added to resampled particles so that copies differ


def create_mode_state(start: Gaussian) -> GaussianState:
    """Return the state of a new mode. It learns no wheel calibration, which its motion steps already include."""
    return GaussianState.create_prior(learn_odometry=False).reset_pose(start)


class Component:
    """A part of the mixture, with its weight. Only differences between log weights matter."""

    def __init__(self, log_weight: float) -> None:
        self.log_weight = log_weight
        self._last_evidence: dict[str, tuple[float, float]] = {}  # log-likelihood and novelty, by sensor
        self._floor_offset = 0.0  # by which `apply_floor` has raised the weight since the last reading

    def add_evidence(self, sensor: str, log_likelihood: float, novelty: float) -> None:
        """Multiply the weight by the likelihood to the power `novelty`.

        With a novelty of 0, the reading replaces the sensor's previous one: a parked robot's view counts once.
        """
        if not novelty:
            previous, novelty = self._last_evidence.get(sensor, (0.0, 0.0))
            self.log_weight -= novelty * previous + self._floor_offset
        elif len(self._last_evidence) > MAX_SENSORS:
            self._last_evidence.clear()
        self.log_weight += novelty * log_likelihood
        self._last_evidence[sensor] = log_likelihood, novelty
        self._floor_offset = 0.0

    def apply_floor(self, min_log_weight: float, *, is_replaceable: bool = True) -> None:
        """Raise the weight to `min_log_weight`. If `is_replaceable`, replacing the last reading undoes that too."""
        if self.log_weight < min_log_weight:
            self._floor_offset += is_replaceable * (min_log_weight - self.log_weight)
            self.log_weight = min_log_weight

    def get_last_novelty(self, sensor: str) -> float:
        return self._last_evidence.get(sensor, (0.0, 0.0))[1]


class Mode(Component):
    """One cluster of particles. `state` holds their moments, which scan matching refines between weighings."""

    def __init__(self, state: GaussianState, log_weight: float, particles: ParticleSet) -> None:
        super().__init__(log_weight)
        self.state = state
        self.particles = particles
        self.fit = UNSEEN_FIT  # of the last scan
        self.log_likelihood = 0.0  # of the last reading
        self.pending_step = ORIGIN  # the motion that `state` has made and `particles` have not
        self.updates_since_resampling = 0
        self.has_entered_wall = False  # of a map that `is_inverted`; such a mode is never `tracking`

    def predict_particles(self, motion_model: MotionModel, rng: np.random.Generator) -> None:
        """Sample the pending motion, and then move the particles onto the moments of `state`, which is the proposal."""
        particles = self.particles
        motion_model.sample_motion(particles.poses, self.pending_step, rng)
        particles.poses = match_moments(particles.poses, particles.weights, *self.state)
        self.pending_step = ORIGIN

    def weigh_particles(self, log_likelihoods: Array, exponent: float, *, moves_state: bool = True) -> float:
        """Apply wᵢ ← wᵢ p(z | xᵢ)^`exponent`, and return the mode's log-likelihood, log Σ wᵢ p(z | xᵢ).

        With `moves_state`, the state follows the change of the particles' moments.
        """
        particles = self.particles
        self.log_likelihood = particles.compute_log_evidence(log_likelihoods)
        before = (particles.compute_mean(), particles.compute_effective_size()) if moves_state else None
        particles.weigh_particles(log_likelihoods, exponent)
        if before:
            self._follow_particles(*before)
        self.updates_since_resampling += 1
        return self.log_likelihood

    def _follow_particles(self, before: Gaussian, effective_size_before: float) -> None:
        after = self.particles.compute_mean()
        # Weights on few particles would understate the covariance, so the sampling error of their mean is added.
        sampling_error = max(1 / self.particles.compute_effective_size() - 1 / effective_size_before, 0.0)
        mean, covariance = self.state
        pose = mean[POSE] + compute_pose_difference(after.pose, before.pose)
        pose_covariance = covariance[POSE, POSE] * (1 + sampling_error) + after.covariance - before.covariance
        self.state = GaussianState(*replace_marginal(mean, covariance, pose, pose_covariance))


class MixtureParticleFilter:
    """The modes, heaviest first, and the background."""

    def __init__(self, params: Params, scale: float, rng: np.random.Generator) -> None:
        self.modes: list[Mode] = []
        self.background = Component(0.0)
        self.confirmed: Mode | None = None  # the mode that a robot acts on; it is never pruned
        self.probabilities: list[float] = []  # of the modes, after the last update
        self._rng = rng
        self.configure(params, scale)

    def configure(self, params: Params, scale: float) -> None:
        self._params = params
        self._scale = scale

    @property
    def max_log_weight(self) -> float:
        return max([self.background.log_weight, *(mode.log_weight for mode in self.modes)])

    @property
    def lead(self) -> float:
        """The log odds of the first mode against the heaviest other component."""
        return self.modes[0].log_weight - max(each.log_weight for each in (self.background, *self.modes[1:]))

    def add_mode(self, state: GaussianState, log_weight: float) -> Mode:
        count = min(self._params.min_particles, max(self._params.max_particles // (len(self.modes) + 1), 1))
        self.modes.append(Mode(state, log_weight, ParticleSet(sample_gaussian(state.gaussian, count, self._rng))))
        self.probabilities = self.compute_probabilities()
        return self.modes[-1]

    def find_mode(self, pose: Pose, distance_factor: float = 1.0) -> Mode | None:
        """Return the first mode that is the same hypothesis as `pose`, with the merge distance scaled by a factor."""
        for mode in self.modes:
            offset = mode.state.pose.to(pose)
            if offset.length < distance_factor * MERGE_DISTANCE_M * self._scale and abs(offset.yaw) < MERGE_ANGLE_RAD:
                return mode
        return None

    def predict(self, step: Pose, covariance: Array) -> None:
        """Move every mode by `step`, whose (3, 3) `covariance` is in the frame in which it begins."""
        for mode in self.modes:
            mode.state = mode.state.predict_motion(step, covariance)
            mode.pending_step = mode.pending_step @ step

    def compute_probabilities(self) -> list[float]:
        """Return the probability of each mode. What they lack from 1 is the background's."""
        top = self.max_log_weight
        weights = [math.exp(mode.log_weight - top) for mode in self.modes]
        total = sum(weights) + math.exp(self.background.log_weight - top)
        return [weight / total for weight in weights]

    def merge_and_prune(self) -> None:
        """Sort the modes, merge those at one pose, and keep up to MAX_MODE_COUNT within MAX_LOG_ODDS of the heaviest.

        Two modes at one pose are the same hypothesis, so the survivor takes the larger weight, not the sum.
        """
        min_log_weight = self.max_log_weight - MAX_LOG_ODDS
        self.background.apply_floor(min_log_weight)
        modes = sorted(self.modes, key=lambda mode: (mode is not self.confirmed, -mode.log_weight))
        self.modes = []
        for mode in modes:
            if self.modes and (duplicate := self.find_mode(mode.state.pose)):
                duplicate.log_weight = max(duplicate.log_weight, mode.log_weight)
            elif mode is self.confirmed or (len(self.modes) < MAX_MODE_COUNT and mode.log_weight > min_log_weight):
                mode.apply_floor(min_log_weight)
                self.modes.append(mode)
        self.modes.sort(key=lambda mode: -mode.log_weight)
        self.probabilities = self.compute_probabilities()

    def resample_modes(self) -> None:
        """Resample each mode whose effective sample size is low, to the KLD count within its part of the budget."""
        params = self._params
        max_count = max(params.max_particles // max(len(self.modes), 1), 1)
        min_count = min(params.min_particles, max_count)
        for mode in self.modes:
            particles = mode.particles
            is_due = mode.updates_since_resampling >= params.resample_interval
            is_degenerate = is_due and particles.needs_resampling(params.resample_threshold)
            if is_degenerate or not min_count <= len(particles) <= max_count:
                _, bin_count = particles.find_clusters(BIN_SIZE_M * self._scale, 1)
                count = min(max(compute_kld_count(bin_count, params.pf_err, params.pf_z), min_count), max_count)
                mode.particles, _ = particles.resample_particles(self._rng, count)
                jitter = Gaussian(ORIGIN, JITTER_VARIANCE_FRACTION * mode.state.covariance[POSE, POSE])
                mode.particles.poses += sample_gaussian(jitter, count, self._rng)
                mode.updates_since_resampling = 0

    def get_hypotheses(self, step: Pose, map_covariance: Array) -> tuple[Hypothesis, ...]:
        """Return the modes after a further `step`, with the (3, 3) covariance of the map's own error added."""
        hypotheses = []
        for mode, probability in zip(self.modes, self.probabilities, strict=True):
            pose = mode.state.pose if step is ORIGIN else mode.state.pose @ step
            hypotheses.append(Hypothesis(pose, mode.state.covariance[POSE, POSE] + map_covariance, probability))
        return tuple(hypotheses)

    def get_particles(self, hypotheses: Sequence[Hypothesis]) -> tuple[Array, Array]:
        """Return the (3, N) poses and (N,) weights of all modes, each moved onto the moments of its hypothesis."""
        poses = [np.empty((3, 0))]
        weights = [np.empty(0)]
        for mode, (pose, covariance, probability) in zip(self.modes, hypotheses, strict=True):
            poses.append(match_moments(mode.particles.poses, mode.particles.weights, np.array(pose), covariance))
            weights.append(probability * mode.particles.weights)
        return np.hstack(poses), np.concatenate(weights)
