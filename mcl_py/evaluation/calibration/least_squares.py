"""Joint estimation of a path and of the sensors' and the odometry's parameters, by robust least squares.

The unknowns are a pose at each knot, SENSOR_PARAMETERS for each sensor, and the odometry's `Calibration`. The cost is
a sum over the range readings, the odometry steps between knots, and weak priors. It is minimized by Gauss-Newton with
iteratively reweighted residuals and graduated non-convexity (Blake and Zisserman, 1987). The parameters' covariance is
a block of the inverse Hessian, so it includes the uncertainty of the path.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mcl_py.evaluation.calibration.drive import Drive, PoseSeries, RangeSeries
from mcl_py.events import Calibration
from mcl_py.geometry import Array, Pose

SENSOR_PARAMETERS = "scale", "x", "y", "yaw", "latency"
SENSOR_PRIOR_STDS = np.array([0.15, 0.15, 0.15, 0.15, 0.1])  # ratio, m, m, rad, s
ODOMETRY_PRIOR_STDS = np.array([0.15, 0.1, 0.05])  # ratio, ratio, rad/m
KNOT_PRIOR_STDS = np.array([2.0, 2.0, 2.0])  # m, m, rad; only keeps the Hessian invertible
KNOT_INTERVAL_S = 0.2

# Added to the readings' standard deviation, one value per iteration, so that a distant start converges.
ANNEALING_STDS_M = (0.2, 0.15, 0.12, 0.1, 0.08, 0.06, 0.05, 0.04, 0.03, 0.02, 0.01, *[0.0] * 7)

# The terms of a reading's standard deviation: constant in meters, per meter of range, and timing jitter in seconds.
INITIAL_NOISE = np.array([0.02, 0.025, 0.01])
MIN_NOISE = np.array([0.003, 0.0, 0.002])
MIN_NOISE_SAMPLE_COUNT = 50
SHORT_OUTLIER_DENSITY = 0.3  # per meter, relative to the inliers: obstacles that the map lacks
LONG_OUTLIER_DENSITY = 0.03
CENSORING_STD_COUNT = 3.0  # nearer than this to `range_max`, only the short half of the noise gives returns
MAX_AUTOCORRELATION = 0.95

POSITION_RANDOM_WALK_M = 0.012  # of the odometry, after one meter
POSITION_NOISE_PER_TURN = 0.1  # meters of driving that cause as much position noise as one radian of turning
YAW_RANDOM_WALK_RAD = 0.005  # after one meter or one radian
MIN_STEP_STD = 5e-4  # meters and radians
STEP_ANNEALING_FACTOR = 0.03
CAUCHY_STD_COUNT = 3.0  # an odometry residual beyond this is a push or a slip

DIFFERENCE_STEP = 0.01  # meters, radians and seconds
MAX_SECOND_DIFFERENCE_M = 0.005  # larger at a corner or at the edge of an obstacle, where the Jacobian is invalid
_DIFFERENCE_OFFSETS = DIFFERENCE_STEP * np.hstack([np.zeros((3, 1)), np.eye(3), -np.eye(3)])


class RangeResiduals(NamedTuple):
    """The (N,) measured and expected ranges of one sensor, in meters."""

    measured: Array
    expected: Array
    inlier_probabilities: Array


class _LinearTerms(NamedTuple):
    """N residuals that each depend on M unknowns."""

    residuals: Array  # (N,) measured minus predicted
    weights: Array  # (N,) inverse variances
    columns: Array  # (N, M) indices of the unknowns
    jacobian: Array  # (N, M) derivatives of the prediction


class CalibrationProblem:
    """The least squares problem of `drive`, starting at `path`. The mounts of `sensors` are the priors' means."""

    def __init__(self, drive: Drive, sensors: Sequence[RangeSeries], path: PoseSeries) -> None:
        self.sensors = [sensor.select_readings(np.isfinite(sensor.ranges)) for sensor in sensors]
        self._drive = drive
        self._knot_times = KNOT_INTERVAL_S * np.arange(math.ceil(drive.odometry.times[-1] / KNOT_INTERVAL_S) + 1)
        self._knot_odometry = drive.odometry.interpolate_poses(self._knot_times)
        self._odometry_steps = _compute_steps(self._knot_odometry)
        self._noises = [INITIAL_NOISE] * len(sensors)
        knot_count = len(self._knot_times)
        sensor_priors = [(1.0, *sensor.mount, 0.0) for sensor in sensors]
        knot_priors = self._align_turns(path.interpolate_poses(self._knot_times)).T
        self._prior_means = np.concatenate([knot_priors.ravel(), np.ravel(sensor_priors), Calibration()])
        self._prior_stds = np.concatenate(
            [np.tile(KNOT_PRIOR_STDS, knot_count), np.tile(SENSOR_PRIOR_STDS, len(sensors)), ODOMETRY_PRIOR_STDS]
        )
        self._state = self._prior_means.copy()
        self._parameter_offset = 3 * knot_count
        # Views of the state:
        self._knots = self._state[: self._parameter_offset].reshape(-1, 3).T
        self.sensor_values = self._state[self._parameter_offset : -3].reshape(-1, len(SENSOR_PARAMETERS))
        self.odometry_values = self._state[-3:]

    def solve_problem(self) -> None:
        for annealing_std in ANNEALING_STDS_M:
            factorization, gradient = self._build_normal_equations(annealing_std)
            self._state += factorization.solve(gradient)
            if not annealing_std:
                self._noises = [self._estimate_noise(index) for index in range(len(self.sensors))]

    def compute_covariances(self) -> tuple[list[Array], Array]:
        """Return the marginal covariances of each row of `sensor_values`, and of `odometry_values`."""
        factorization, _ = self._build_normal_equations(0.0)
        parameter_count = len(self._state) - self._parameter_offset
        unit_vectors = np.eye(len(self._state), parameter_count, -self._parameter_offset)
        covariance = factorization.solve(unit_vectors)[self._parameter_offset :]
        size = len(SENSOR_PARAMETERS)
        blocks = [covariance[start : start + size, start : start + size] for start in range(0, parameter_count, size)]
        return blocks[:-1], blocks[-1]

    def compute_log_likelihood(self) -> float:
        """Return a score that compares solutions for the same readings: higher is better."""
        total = 0.0
        for index in range(len(self.sensors)):
            measured, expected, _ = self.compute_residuals(index)
            total += compute_reading_score(measured, expected).sum()
        return total

    def get_path(self) -> PoseSeries:
        times = self._drive.odometry.times
        return PoseSeries(times, self._interpolate_path(times)[0])

    def compute_residuals(self, sensor_index: int) -> RangeResiduals:
        return self._linearize_ranges(sensor_index, 0.0)[1]

    def _align_turns(self, knots: Array) -> Array:
        """Return (3, K) `knots` with whole turns added to the yaws, so that each step is nearest to the odometry's."""
        knots[2] = self._knot_odometry[2] + np.unwrap(knots[2] - self._knot_odometry[2])
        return knots

    def _interpolate_path(self, times: Array) -> tuple[Array, Array, Array]:
        """Return the (3, N) poses, the index of the knot before each, and the fraction of the way to the next knot.

        A pose lies on the chord between its knots, plus the odometry's deviation from its own chord.
        """
        positions = times.clip(0, self._knot_times[-1]) / KNOT_INTERVAL_S
        indices = np.minimum(positions.astype(int), len(self._knot_times) - 2)
        fractions = positions - indices
        poses, odometry_chords = (
            (1 - fractions) * knots[:, indices] + fractions * knots[:, indices + 1]
            for knots in (self._knots, self._knot_odometry)
        )
        deviations = self._drive.odometry.interpolate_poses(times) - odometry_chords
        poses[:2] += _rotate_vectors(deviations, poses[2] - odometry_chords[2])
        poses[2] += deviations[2]
        return poses, indices, fractions

    def _linearize_ranges(self, sensor_index: int, annealing_std: float) -> tuple[_LinearTerms, RangeResiduals, Array]:
        """Linearize the model, reading = cast(pose(t - latency) @ mount) / scale.

        The last result is the (3, N) factors on the terms of the noise.
        """
        sensor = self.sensors[sensor_index]
        scale, mount_x, mount_y, mount_yaw, latency = self.sensor_values[sensor_index].tolist()
        times = sensor.times - latency
        poses, indices, fractions = self._interpolate_path(times)
        later_poses, earlier_poses = (self._interpolate_path(times + sign * DIFFERENCE_STEP)[0] for sign in (1, -1))
        velocities = (later_poses - earlier_poses) / (2 * DIFFERENCE_STEP)
        perturbed_poses = (poses[:, None] + _DIFFERENCE_OFFSETS[..., None]).reshape(3, -1)
        casts = sensor.cast_ranges(self._drive.grid, perturbed_poses, Pose(mount_x, mount_y, mount_yaw))
        (expected,), forward, backward = np.split(casts.reshape(7, -1) / scale, [1, 4])
        gradients = (forward - backward) / (2 * DIFFERENCE_STEP)
        along_x, along_y = _rotate_vectors(gradients, -poses[2])

        range_rates = (gradients * velocities).sum(axis=0)
        noise_factors = np.array([np.ones_like(expected), expected, range_rates])
        stds = np.sqrt(self._noises[sensor_index] ** 2 @ noise_factors**2)
        is_smooth = abs(forward + backward - 2 * expected).max(axis=0) < MAX_SECOND_DIFFERENCE_M
        is_usable = is_smooth & (expected < sensor.range_max - CENSORING_STD_COUNT * stds)
        residuals = sensor.ranges - expected
        annealed_stds = np.hypot(stds, annealing_std)
        inlier_probabilities = is_usable * _compute_inlier_probabilities(residuals, annealed_stds)
        weights = inlier_probabilities / annealed_stds**2
        if not annealing_std:
            weights /= _compute_variance_inflation(residuals / stds * inlier_probabilities)

        parameter_jacobian = [
            -expected / scale,
            along_x,
            along_y,
            gradients[2] + mount_y * along_x - mount_x * along_y,  # the rotation about the sensor, not about the base
            -range_rates,
        ]
        jacobian = np.vstack([(1 - fractions) * gradients, fractions * gradients, *parameter_jacobian]).T
        first_column = self._parameter_offset + len(SENSOR_PARAMETERS) * sensor_index
        columns = _list_columns(indices, first_column + np.arange(len(SENSOR_PARAMETERS)))
        terms = _LinearTerms(residuals, weights, columns, jacobian)
        return terms, RangeResiduals(sensor.ranges, expected, inlier_probabilities), noise_factors

    def _linearize_odometry(self, annealing_std: float) -> _LinearTerms:
        """Linearize the constraints, knotₖ.to(knotₖ₊₁) - calibration.correct_step(odometry step) = 0."""
        forward, left, turn = self._odometry_steps
        distance_scale, turn_scale, turn_per_metre = self.odometry_values
        steps = _compute_steps(self._knots)
        corrected = [distance_scale * forward, distance_scale * left, turn_scale * turn + turn_per_metre * forward]
        residuals = corrected - steps
        yaws = self._knots[2, :-1]
        cos_yaw = np.cos(yaws)
        sin_yaw = np.sin(yaws)
        zero = np.zeros_like(yaws)
        one = np.ones_like(yaws)
        jacobian = np.array(
            [
                [-cos_yaw, -sin_yaw, steps[1], cos_yaw, sin_yaw, zero, -forward, zero, zero],
                [sin_yaw, -cos_yaw, -steps[0], -sin_yaw, cos_yaw, zero, -left, zero, zero],
                [zero, zero, -one, zero, zero, one, zero, -turn, -forward],
            ]
        )
        distance = np.hypot(forward, left)
        position_variance = POSITION_RANDOM_WALK_M**2 * (distance + POSITION_NOISE_PER_TURN * abs(turn))
        variances = np.array([position_variance, position_variance, YAW_RANDOM_WALK_RAD**2 * (distance + abs(turn))])
        variances += MIN_STEP_STD**2
        variances[:2] += (STEP_ANNEALING_FACTOR * annealing_std) ** 2
        weights = 1 / variances / (1 + (residuals**2 / variances).sum(axis=0) / CAUCHY_STD_COUNT**2)
        columns = _list_columns(np.tile(np.arange(len(yaws)), 3), len(self._state) - 3 + np.arange(3))
        return _LinearTerms(residuals.ravel(), weights.ravel(), columns, jacobian.transpose(0, 2, 1).reshape(-1, 9))

    def _build_normal_equations(self, annealing_std: float) -> tuple[Any, Array]:
        """Return the factorization of JᵀWJ, and JᵀWr."""
        from scipy import sparse  # slow to import, and only a calibration needs it
        from scipy.sparse.linalg import splu

        prior_weights = self._prior_stds**-2
        hessian = sparse.diags(prior_weights)
        gradient = prior_weights * (self._prior_means - self._state)
        range_terms = [self._linearize_ranges(index, annealing_std)[0] for index in range(len(self.sensors))]
        for residuals, weights, columns, derivatives in [*range_terms, self._linearize_odometry(annealing_std)]:
            root_weights = np.sqrt(weights)
            row_starts = columns.shape[1] * np.arange(len(columns) + 1)
            entries = (root_weights[:, None] * derivatives).ravel(), columns.ravel(), row_starts
            jacobian = sparse.csr_matrix(entries, (len(columns), len(self._state)))
            hessian = hessian + jacobian.T @ jacobian
            gradient += jacobian.T @ (root_weights * residuals)
        # The Hessian is a band with a dense border, which this ordering factorizes in linear time.
        return splu(hessian.tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0.0), gradient

    def _estimate_noise(self, sensor_index: int) -> Array:
        """Return the terms of the noise that fit the squared residuals of the sensor's inliers."""
        from scipy.optimize import nnls

        _, (measured, expected, inlier_probabilities), noise_factors = self._linearize_ranges(sensor_index, 0.0)
        if inlier_probabilities.sum() < MIN_NOISE_SAMPLE_COUNT:
            return INITIAL_NOISE
        root_weights = np.sqrt(inlier_probabilities) / (self._noises[sensor_index] ** 2 @ noise_factors**2)
        variances, _ = nnls((root_weights * noise_factors**2).T, root_weights * (measured - expected) ** 2)
        return np.asarray(np.maximum(np.sqrt(variances), MIN_NOISE))


def compute_reading_score(measured: Array, expected: Array, extra_std: float = 0.0) -> Array:
    """Return the (N,) log-likelihoods of finite readings at INITIAL_NOISE, with `extra_std` meters of pose error."""
    base_std, std_fraction, _ = INITIAL_NOISE
    stds = np.sqrt(base_std**2 + extra_std**2 + (std_fraction * measured) ** 2)
    return np.asarray(np.log(sum(_compute_densities(measured - expected, stds))))


def _compute_densities(residuals: Array, stds: Array) -> tuple[Array, Array]:
    """Return the probability densities of `residuals` as inliers and as outliers."""
    inlier_densities = np.exp(-0.5 * (residuals / stds) ** 2) / (math.sqrt(math.tau) * stds)
    return inlier_densities, np.where(residuals < 0, SHORT_OUTLIER_DENSITY, LONG_OUTLIER_DENSITY)


def _compute_inlier_probabilities(residuals: Array, stds: Array) -> Array:
    inlier_densities, outlier_densities = _compute_densities(residuals, stds)
    return np.asarray(inlier_densities / (inlier_densities + outlier_densities))


def _compute_variance_inflation(residuals: Array) -> float:
    """Return (1 + ρ) / (1 - ρ) for the lag-one autocorrelation ρ: the count of readings per independent reading."""
    autocorrelation = float(residuals[1:] @ residuals[:-1] / max(residuals @ residuals, 1.0))
    autocorrelation = min(max(autocorrelation, 0.0), MAX_AUTOCORRELATION)
    return (1 + autocorrelation) / (1 - autocorrelation)


def _compute_steps(poses: Array) -> Array:
    """Return the (3, N - 1) steps between (3, N) poses with unwrapped yaws, each in the frame of its start."""
    steps = np.diff(poses)
    steps[:2] = _rotate_vectors(steps, -poses[2, :-1])
    return steps


def _rotate_vectors(vectors: Array, angles: Array) -> Array:
    """Return the first two rows of `vectors`, rotated by the (N,) `angles`."""
    cos_angle = np.cos(angles)
    sin_angle = np.sin(angles)
    return np.array([cos_angle * vectors[0] - sin_angle * vectors[1], sin_angle * vectors[0] + cos_angle * vectors[1]])


def _list_columns(knot_indices: Array, parameter_columns: Array) -> Array:
    """Return, for each residual, the columns of its two knots and then `parameter_columns`."""
    knot_columns = 3 * knot_indices[:, None] + np.arange(6)
    return np.hstack([knot_columns, np.broadcast_to(parameter_columns, (len(knot_indices), len(parameter_columns)))])
