"""EKF-SLAM: one Gaussian over the pose and every landmark (Probabilistic Robotics, chapter 10)."""

import itertools
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mcl_py.events import NO_ID, ORIGIN, Landmarks, Reading
from mcl_py.filters.gaussian_state import ROBOT_SIZE, GaussianState
from mcl_py.filters.kalman import initialize_landmark, select_landmarks, update_landmark
from mcl_py.filters.local_update import update_locally
from mcl_py.geometry import Array, Gaussian, Pose
from mcl_py.kernels.kalman import transport_covariance
from mcl_py.kernels.landmark import RANGE_VARIANCE, UNMEASURED_VARIANCE
from mcl_py.localization.kalman_estimator import KalmanEstimator
from mcl_py.localization.status import InlierRatioFilter
from mcl_py.maps.landmarks import LandmarkMap
from mcl_py.matching.data_association import NEW_LANDMARK, associate_observations
from mcl_py.models.landmark import tabulate_observations
from mcl_py.params import Params
from mcl_py.slam.base import SlamEstimator
from mcl_py.slam.landmark_ids import MIN_CONFIRMATION_COUNT, TENTATIVE_READING_COUNT, assign_missing_ids
from mcl_py.slam.rts_smoother import RtsSmoother

log = logging.getLogger(__name__)

MAX_LANDMARKS = 1000  # the cost of an update is quadratic in the number of landmarks
MIN_BATCHED_LANDMARKS = 100  # in a smaller map, separate updates are as fast
BATCH_SIZE = 32  # observations


@dataclass
class _LandmarkRecord:
    id: int
    key: int  # unique over the run, unlike the id, which may be NO_ID or be reinitialized
    first_reading_index: int
    inlier_count: int = 1  # inlier observations minus outliers

    @property
    def is_confirmed(self) -> bool:
        return self.id != NO_ID or self.inlier_count >= MIN_CONFIRMATION_COUNT


class EkfSlam(KalmanEstimator, SlamEstimator):
    """A `SlamEstimator` for up to a few hundred landmarks."""

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.reset(params.start)

    def reset(self, start: Gaussian | None) -> None:
        exact_start = Gaussian.from_std(start.pose if start else ORIGIN, 0.0, 0.0)  # it defines the map frame
        self._state = GaussianState.create_prior(self.params.learn_odometry).reset_pose(exact_start)
        self._records: list[_LandmarkRecord] = []  # one per landmark row of the state
        self._smoother = RtsSmoother(exact_start.pose)
        self._keys = itertools.count()
        self._reading_count = 0
        self._has_warned_full = False
        self._inlier_filter = InlierRatioFilter()
        self.request_update()

    def correct(self, reading: Reading) -> None:
        super().correct(reading)
        self._smoother.finish_reading()

    def path(self) -> Array:
        keys = np.array([record.key for record in self._records], np.int64)
        return self._smoother.smooth_path(LandmarkMap(keys, self._state.landmarks), self._state.calibration)

    def map(self) -> LandmarkMap:
        rows = np.flatnonzero([record.is_confirmed for record in self._records])
        columns: Array = ROBOT_SIZE + 2 * rows[:, None] + np.arange(2)
        ids = np.array([self._records[row].id for row in rows], np.int64)
        covariances = self._state.covariance[columns[:, :, None], columns[:, None, :]]
        return LandmarkMap(assign_missing_ids(ids), self._state.landmarks[rows], covariances)

    def _apply_motion(self, step: Pose, noise: Array) -> None:
        self._smoother.add_motion(step, noise)
        super()._apply_motion(step, noise)

    def _apply_reading(self, reading: Reading) -> float | None:
        """Update the observed landmarks, add the new ones, and return the inlier ratio, or None if nothing matched."""
        if not isinstance(reading, Landmarks):
            return None
        observations = tabulate_observations(reading, self.params)
        row_by_id = {record.id: row for row, record in enumerate(self._records) if record.id != NO_ID}
        prior_mean = self._state.mean.copy()
        inlier_flags, unmatched_indices = self._update_landmarks(reading, observations, row_by_id)
        if inlier_flags:
            transport_covariance(self._state.mean, self._state.covariance, prior_mean, ROBOT_SIZE)
        new_indices = [k for k in unmatched_indices if observations[k, RANGE_VARIANCE:].max() < UNMEASURED_VARIANCE]
        self._reserve_rows(reading.ids[new_indices].tolist(), row_by_id)
        for k in new_indices:
            self._add_landmark(reading, observations, k, row_by_id)
        self._reading_count += 1
        self._remove_unconfirmed_landmarks()
        return sum(inlier_flags) / len(inlier_flags) if inlier_flags else None

    def _update_landmarks(
        self, reading: Landmarks, observations: Array, row_by_id: dict[int, int]
    ) -> tuple[list[bool], list[int]]:
        """Apply the observations with a known id, then those that data association matches.

        Return whether each applied observation was an inlier, and the indices of those that need a new landmark.
        """
        gate = self.params.association_gate
        novelty = self._novelty.compute_observation_novelties(reading, self.params)
        is_measured = (observations[:, RANGE_VARIANCE:] < UNMEASURED_VARIANCE).any(axis=1)
        inlier_flags = []
        unmatched_indices = []
        matched_rows = set()

        def apply_observation(k: int, row: int, state: GaussianState, state_row: int) -> None:
            squared_mahalanobis = update_landmark(
                state, observations, k, state_row, reading.mount, novelty[k], math.inf
            )
            is_inlier = squared_mahalanobis <= gate**2
            inlier_flags.append(is_inlier)
            self._records[row].inlier_count += 1 if is_inlier else -1
            self._smoother.add_observation(observations[k], novelty[k], reading.mount, self._records[row].key)
            matched_rows.add(row)

        identified = np.flatnonzero(is_measured & (reading.ids != NO_ID)).tolist()
        row_by_index = {k: row for k in identified if (row := row_by_id.get(int(reading.ids[k]))) is not None}
        for k, state, state_row in self._batch_updates(row_by_index):
            apply_observation(k, row_by_index[k], state, state_row)
        for k in identified:
            if k not in row_by_index or self._records[row_by_index[k]].inlier_count <= 0:  # new, or from an outlier
                unmatched_indices.append(k)
        if len(indices := np.flatnonzero(is_measured & (reading.ids == NO_ID))):
            for k, row in associate_observations(self._state, observations, indices, reading.mount, gate, matched_rows):
                if row >= 0:
                    apply_observation(k, row, self._state, row)
                elif row == NEW_LANDMARK:
                    unmatched_indices.append(k)
        return inlier_flags, unmatched_indices

    def _batch_updates(self, row_by_index: dict[int, int]) -> Iterator[tuple[int, GaussianState, int]]:
        """Yield each observation's index, the state to update with it, and its landmark's row in that state."""
        if len(self._records) < MIN_BATCHED_LANDMARKS:
            yield from ((k, self._state, row) for k, row in row_by_index.items())
            return
        indices = list(row_by_index)
        for start in range(0, len(indices), BATCH_SIZE):
            batch = indices[start : start + BATCH_SIZE]
            with update_locally(self._state, [row_by_index[k] for k in batch]) as local_state:
                yield from ((k, local_state, local_row) for local_row, k in enumerate(batch))

    def _reserve_rows(self, ids: list[int], row_by_id: dict[int, int]) -> None:
        """Enlarge the state once for all the new landmarks among `ids`, as each enlargement copies the covariance."""
        new_count = ids.count(NO_ID) + len({*ids} - {NO_ID, *row_by_id})
        if padding := 2 * min(new_count, MAX_LANDMARKS - len(self._records)):
            self._state = GaussianState(*(np.pad(array, (0, padding)) for array in self._state))

    def _add_landmark(self, reading: Landmarks, observations: Array, k: int, row_by_id: dict[int, int]) -> None:
        """Initialize a landmark from observation k, replacing any with the same id, unless the map is full."""
        landmark_id = int(reading.ids[k])
        row = row_by_id.get(landmark_id, len(self._records))
        if row == MAX_LANDMARKS:
            if not self._has_warned_full:
                log.warning("the map is full at %d landmarks, so new ones are ignored; use fastslam2", MAX_LANDMARKS)
            self._has_warned_full = True
            return
        record = _LandmarkRecord(landmark_id, next(self._keys), self._reading_count)
        self._records[row : row + 1] = [record]  # replaces or appends
        if landmark_id != NO_ID:
            row_by_id[landmark_id] = row
        self._state = initialize_landmark(self._state, observations, k, row, reading.mount)
        self._smoother.add_observation(observations[k], 1.0, reading.mount, record.key)

    def _remove_unconfirmed_landmarks(self) -> None:
        """Remove the landmarks that are unconfirmed and at least TENTATIVE_READING_COUNT readings old."""
        cutoff_index = self._reading_count - TENTATIVE_READING_COUNT
        is_kept = [record.is_confirmed or record.first_reading_index > cutoff_index for record in self._records]
        if not all(is_kept):
            self._state = select_landmarks(self._state, np.array(is_kept))
            self._records = list(itertools.compress(self._records, is_kept))
