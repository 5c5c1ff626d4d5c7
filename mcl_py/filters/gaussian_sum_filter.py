"""A Gaussian sum filter for sensors that measure one or two values at a time.

Such readings cannot check each other, so the filter keeps the competing explanations until later readings decide: how
noisy the odometry is, whether the robot is being pushed or was kidnapped, and which range sensors are occluded.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mcl_py.events import ORIGIN, Calibration
from mcl_py.filters.gaussian_state import GaussianState
from mcl_py.geometry import Array, Gaussian, Pose, wrap_angle
from mcl_py.kernels.gaussian_sum import (
    BUFFER_SIZE,
    COMPONENT,
    CONTINUOUS,
    LATENCY,
    LIFTED,
    MAX_COMPONENT_COUNT,
    STATE_SIZE,
    UNLOCALIZED,
    find_heaviest_pose,
    reduce_components,
    summarize_components,
)
from mcl_py.kernels.gaussian_sum_motion import TRACKING_WHEELS, Disturbances, branch_components, predict_components
from mcl_py.kernels.gaussian_sum_range import STENCIL_SIZE, correct_by_range, create_stencils
from mcl_py.kernels.gaussian_sum_rows import correct_by_rows
from mcl_py.kernels.landmark import Triple
from mcl_py.kernels.motion import TURN_PER_METER, TURN_SCALE, YAW

# The prior of each odometry noise level. Poor wheels could explain any reading, so they need evidence.
NOISE_LEVEL_PROBABILITIES = (0.5, 0.499, 0.001)
TRUSTED_HEADING_LEVEL_PROBABILITIES = (0.99, 0.0099, 0.0001)
GYRO_CALIBRATION_PRIOR = {TURN_SCALE: (1.0, 0.015), TURN_PER_METER: (0.0, 0.003)}  # mean and standard deviation
LATENCY_STD_S = 0.04
CHANCE_INLIER_PROBABILITY = 0.05  # that a landmark or a fix fits a wrong pose
MODE_RADIUS_RAD = 0.12

_create_tuple = tuple.__new__  # skips the Python constructor of a named tuple, at every reading


class MixtureSummary(NamedTuple):
    """The means of the dominant mode, and the weights of the explanations."""

    pose: Pose
    covariance: Array  # (3, 3): the second moment about `pose` of all components that have a pose
    calibration: Calibration
    latency: float
    mode_weight: float
    lifted_weight: float
    unlocalized_weight: float
    clipped_std: float  # meters: the position's RMS error, with each component's limited to MAX_COUNTED_ERROR_M


class GaussianSumFilter:
    """Follows one pose and its nearby alternatives. The kernels in `kernels.gaussian_sum*` define the events."""

    def __init__(
        self, priors: Sequence[tuple[GaussianState, float]], unlocalized_odds: float, is_heading_trusted: bool
    ) -> None:
        """`priors` are states from `extend_state` with their weights, which sum to 1."""
        probabilities = TRUSTED_HEADING_LEVEL_PROBABILITIES if is_heading_trusted else NOISE_LEVEL_PROBABILITIES
        components = np.zeros((len(priors), len(probabilities)), COMPONENT)
        for row, (state, weight) in zip(components, priors, strict=True):
            row["weight"] = weight * np.array(probabilities)
            row["noise_level"] = range(len(probabilities))
            row["mean"], row["covariance"] = state
            row["mean"][TRACKING_WHEELS], row["covariance"][TRACKING_WHEELS] = _apply_gyro_prior(state)
        self._buffer = np.empty(BUFFER_SIZE, COMPONENT)
        self._stencil_buffer = np.empty(3 * STENCIL_SIZE * BUFFER_SIZE)
        self._components = components.ravel()  # from the first reduction on, a prefix of the buffer
        self.add_unlocalized(unlocalized_odds)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Make `_components` a view of `_buffer` again: `copy.deepcopy` and `pickle` copy the two separately."""
        self.__dict__.update(state)
        self._components = self._buffer[: len(self._components)]

    def branch_events(self, disturbances: Disturbances, seconds: float) -> None:
        """Add components for the pushes, kidnaps and changes of odometry noise that may occur within `seconds`."""
        if len(self._components) > MAX_COMPONENT_COUNT:
            self._reduce_components(self._components)
        count = branch_components(self._buffer, len(self._components), seconds, tuple(disturbances))
        self._components = self._buffer[:count]

    def predict(self, step: Triple, noise: Array, seconds: float) -> None:
        """Advance by an odometry `step`, and add the (3, 3) covariance `noise`, scaled to each noise level."""
        predict_components(self._components, step, noise, seconds)

    def correct_by_range(
        self, sensor_index: int, beam: tuple[float, ...], twist: Triple, compute_ranges: Callable[[Array], Array]
    ) -> tuple[float, float]:
        """Return the reading's fit, and the probability that it came from the map.

        `beam` holds the fields of a `Beam`, and `twist` is the base's recent velocity in its own frame.
        `compute_ranges` maps (3, N) poses to expected ranges.
        """
        pose_count = create_stencils(self._components, twist, self._stencil_buffer)
        poses = self._stencil_buffer[: 3 * pose_count].reshape(3, pose_count)
        count, fit, probability = correct_by_range(
            self._buffer, len(self._components), poses, compute_ranges(poses), sensor_index, beam, twist
        )
        self._components = self._buffer[:count]
        return fit, probability

    def correct_by_rows(self, rows: Array, point: Pose, outlier_density: float, novelty: float) -> Array:
        """Apply measurement rows that were linearized at `point`, and return their fits. See `correct_by_rows`."""
        fits = correct_by_rows(self._components, rows, np.array(point), outlier_density, novelty)
        self._reduce_components(self._components)
        return fits

    def add_unlocalized(self, odds: float) -> None:
        """Add the hypothesis that the robot may be anywhere, at `odds` against all present components."""
        component = self._components[:1].copy()
        component["origin"] = UNLOCALIZED
        component["occlusion_mask"] = 0
        component["weight"] = odds * self._components["weight"].sum()
        self._reduce_components(np.concatenate([self._components, component]))

    def confirm_location(self, is_unique: bool) -> None:
        """Lower the odds of a kidnap after an inlier. If it `is_unique` on the map, a lift needs no search either."""
        weights = self._components["weight"]
        weights[self._components["origin"] == UNLOCALIZED] *= CHANCE_INLIER_PROBABILITY
        weights /= weights.sum()
        if is_unique:
            self.accept_lift()

    def accept_lift(self) -> None:
        """Relabel the LIFTED components as CONTINUOUS, so that they no longer count as a kidnap."""
        origins = self._components["origin"]
        origins[origins == LIFTED] = CONTINUOUS

    def declare_lift(self) -> None:
        """Relabel the CONTINUOUS components as LIFTED, so that they count as a kidnap."""
        origins = self._components["origin"]
        origins[origins == CONTINUOUS] = LIFTED

    def rotate_in_place(self, angle: float) -> None:
        yaws = self._components["mean"][:, YAW]
        yaws[:] = wrap_angle(yaws + angle)

    def summarize_mixture(self, radius: float, base_covariance: Array, previous: Pose = ORIGIN) -> MixtureSummary:
        """Return the moments and weights, for a dominant mode of about `radius` meters and a covariance floor.

        Of modes with similar weights, the one near the `previous` pose is dominant.
        """
        covariance = base_covariance.copy()
        values = summarize_components(self._components, previous[:2], radius, MODE_RADIUS_RAD, covariance)
        pose = _create_tuple(Pose, values[:3])
        calibration = _create_tuple(Calibration, values[3:6])
        return _create_tuple(MixtureSummary, (pose, covariance, calibration, *values[6:]))

    def compute_gaussian(self) -> Gaussian:
        """Return the mean and the covariance of all components that have a pose and a similar heading."""
        return Gaussian(*self.summarize_mixture(math.inf, np.zeros((3, 3)))[:2])

    def get_heaviest_state(self) -> GaussianState:
        """Return a copy of the heaviest component's state, with its push velocity reset."""
        component = self._components[find_heaviest_pose(self._components)]
        kept = slice(0, LATENCY + 1)
        return _pad_state(GaussianState(component["mean"][kept], component["covariance"][kept, kept]))

    def _reduce_components(self, components: Array) -> None:
        self._components = self._buffer[: reduce_components(components, self._buffer)]


def extend_state(state: GaussianState) -> GaussianState:
    """Return `state` followed by the prior of the latency and by a zero push velocity."""
    extended = _pad_state(state)
    extended.covariance[LATENCY, LATENCY] = LATENCY_STD_S**2
    return extended


def _pad_state(state: GaussianState) -> GaussianState:
    padding = (0, STATE_SIZE - len(state.mean))
    return GaussianState(np.pad(state.mean, padding), np.pad(state.covariance, padding))


def _apply_gyro_prior(state: GaussianState) -> GaussianState:
    """Return `state` with a gyro's narrow turn calibration. A wider one would bend the path to fit an obstacle."""
    mean, covariance = state
    for index, (prior_mean, prior_std) in GYRO_CALIBRATION_PRIOR.items():
        if (variance := covariance[index, index]) > prior_std**2:
            gain = (1 - prior_std**2 / variance) / variance * covariance[index]
            mean = mean + gain * (prior_mean - mean[index])
            covariance = covariance - np.outer(gain, covariance[index])
    return GaussianState(mean, covariance)
