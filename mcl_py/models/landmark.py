"""The measurement model of mapped point landmarks, observed by range, bearing or both."""

import math

import numpy as np

from mcl_py.events import NO_ID, Landmarks
from mcl_py.geometry import Array, wrap_angle
from mcl_py.kernels import to_float_tuple
from mcl_py.kernels.landmark import (
    ANY_LANDMARK,
    RANGE_VARIANCE,
    UNMAPPED_LANDMARK,
    UNMEASURED_VARIANCE,
    create_observation_table,
    score_observations,
)
from mcl_py.maps.landmarks import LandmarkMap
from mcl_py.params.landmarks import LandmarkParams

MIN_ASSUMED_RANGE_M = 10.0  # an unmeasured range is sampled up to this or the map's diagonal, whichever is larger
_ID_PRIORITY = 2  # for choosing observations to sample from; a measured range or bearing adds 1 each
_MAX_PRIORITY = _ID_PRIORITY + 2


def tabulate_observations(reading: Landmarks, params: LandmarkParams) -> Array:
    """Return the (K, 4) observation table that the kernels take: ranges, bearings and their variances."""
    noise = (params.landmark_range_std, params.landmark_range_share, params.landmark_bearing_std)
    return create_observation_table(np.array(reading.ranges, float), np.array(reading.bearings, float), noise)


class LandmarkModel:
    """A `SensorModel` with Student's t noise (after Probabilistic Robotics, section 6.6).

    An observation without an id is matched to its most likely landmark. One whose id is not in the map is ignored.
    """

    def __init__(self, landmarks: LandmarkMap, params: LandmarkParams) -> None:
        self.positions = np.array(landmarks.positions, float, order="C")
        self._landmarks = landmarks
        self._params = params

    def select_observations(self, reading: Landmarks) -> tuple[Array, Array]:
        """Return the table of observations that constrain the pose, and each one's row in the map or ANY_LANDMARK."""
        observations = tabulate_observations(reading, self._params)
        rows = self._landmarks.get_rows(reading.ids)
        rows[rows < 0] = UNMAPPED_LANDMARK
        if len(self._landmarks):
            rows[reading.ids == NO_ID] = ANY_LANDMARK
        is_usable = (rows != UNMAPPED_LANDMARK) & (observations[:, RANGE_VARIANCE:].min(axis=1) < UNMEASURED_VARIANCE)
        return observations[is_usable], rows[is_usable]

    def log_likelihood(self, poses: Array, reading: Landmarks) -> Array:
        """Return the (N,) log-likelihoods of `reading` at the (3, N) `poses`; 0 is a perfect fit."""
        observations, rows = self.select_observations(reading)
        poses = np.ascontiguousarray(poses, float)
        return score_observations(poses, to_float_tuple(reading.mount), observations, rows, self.positions)

    def sample_poses(self, reading: Landmarks, count: int, rng: np.random.Generator) -> Array | None:
        """Return (3, count) poses that are each consistent with one observation, or None if none is usable.

        This follows Probabilistic Robotics, table 6.5. If several observations have an id, a range and a bearing, a
        second one determines the yaw. The poses are not weighted by the remaining observations.
        """
        observations, rows = self.select_observations(reading)
        if not len(observations):
            return None
        is_measured = observations[:, RANGE_VARIANCE:] < UNMEASURED_VARIANCE
        priorities = is_measured.sum(axis=1) + _ID_PRIORITY * (rows != ANY_LANDMARK)
        candidates = rng.permutation(np.flatnonzero(priorities == priorities.max()))
        choices = rng.integers(len(candidates), size=count)
        first = candidates[choices]
        sensor_points, map_points = self._sample_correspondences(observations[first], rows[first], rng)
        yaw = rng.uniform(-math.pi, math.pi, count)
        if priorities.max() == _MAX_PRIORITY and len(candidates) > 1:
            second = candidates[(choices + rng.integers(1, len(candidates), size=count)) % len(candidates)]
            second_sensor_points, second_map_points = self._sample_correspondences(
                observations[second], rows[second], rng
            )
            pair_yaw = np.angle((second_map_points - map_points) * np.conj(second_sensor_points - sensor_points))
            yaw = np.where(second_map_points == map_points, yaw, pair_yaw)
        sensor_from_base = reading.mount.inverse()
        base = map_points + (complex(sensor_from_base.x, sensor_from_base.y) - sensor_points) * np.exp(1j * yaw)
        return np.array([base.real, base.imag, wrap_angle(yaw + sensor_from_base.yaw)])

    def _sample_correspondences(
        self, observations: Array, rows: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return each observed landmark's sampled position in the sensor frame and its map position, as x + iy."""
        count = len(observations)
        variances = observations[:, RANGE_VARIANCE:]
        max_range = max(MIN_ASSUMED_RANGE_M, float(np.hypot(*np.ptp(self.positions, axis=0))))
        uniform = np.column_stack([max_range * np.sqrt(rng.random(count)), rng.uniform(-math.pi, math.pi, count)])
        perturbed = observations[:, :RANGE_VARIANCE] + np.sqrt(variances) * rng.standard_normal((count, 2))
        distance, bearing = np.where(variances < UNMEASURED_VARIANCE, perturbed, uniform).T
        x, y = self.positions[np.where(rows == ANY_LANDMARK, rng.integers(len(self.positions), size=count), rows)].T
        return distance * np.exp(1j * bearing), x + 1j * y
