"""Gated maximum-likelihood data association for observations without ids (Probabilistic Robotics, section 7.5)."""

from collections.abc import Iterator

import numpy as np

from mcl_py.filters.gaussian_state import GaussianState
from mcl_py.filters.kalman import compute_landmark_distances
from mcl_py.geometry import Array, Pose
from mcl_py.kernels.landmark import BEARING_VARIANCE, RANGE, RANGE_VARIANCE, UNMEASURED_VARIANCE

# Sentinels for an observation's landmark row.
NEW_LANDMARK = -1  # no landmark is near the observation
AMBIGUOUS_LANDMARK = -2  # several landmarks could match, or it is unclear whether any does
MIN_COST_MARGIN = 4.0  # in -2 log-likelihood: the best landmark must be about seven times as likely as the next
NEW_LANDMARK_GATE_FACTOR = 1.5  # an observation between the gate and this multiple of it is ambiguous
MAX_EXTENT_STD_COUNT = 3  # landmarks within this many standard deviations of sensor noise are interchangeable


def associate_observations(
    state: GaussianState,
    observations: Array,
    indices: Array,
    mount: Pose,
    gate: float,
    matched_rows: set[int],
    fixed_landmarks: Array | None = None,
) -> Iterator[tuple[int, int]]:
    """Yield (index, landmark row) for each observation in `indices`. The row may be one of the two sentinels.

    The least ambiguous observations come first. Each is evaluated against the current `state`, so a caller that applies
    each match narrows the gate for the next. No landmark is matched twice, and none in `matched_rows`. The landmarks
    are those of `state`, unless `fixed_landmarks` gives their (L, 2) positions.
    """
    positions = state.landmarks if fixed_landmarks is None else fixed_landmarks
    if not len(positions):
        yield from ((k, NEW_LANDMARK) for k in indices.tolist())
        return
    squared_distances, log_determinants = compute_landmark_distances(
        state, observations[indices], mount, fixed_landmarks
    )
    candidate_counts = np.count_nonzero(squared_distances <= gate**2, axis=1)
    order = np.lexsort(((squared_distances + log_determinants).min(axis=1), candidate_counts, candidate_counts == 0))
    excluded_rows = list(matched_rows)
    for k in indices[order].tolist():
        distances = compute_landmark_distances(state, observations[k : k + 1], mount, fixed_landmarks)
        squared_distances, log_determinants = distances[:, 0]
        is_near_landmark = squared_distances.min() <= (NEW_LANDMARK_GATE_FACTOR * gate) ** 2
        squared_distances[excluded_rows] = np.inf
        candidates = np.flatnonzero(squared_distances <= gate**2)
        costs = (squared_distances + log_determinants)[candidates]
        if len(candidates) and _are_interchangeable(
            positions[candidates[costs < costs.min() + MIN_COST_MARGIN]], observations[k]
        ):
            row = int(candidates[costs.argmin()])
            excluded_rows.append(row)
            yield k, row
        else:
            yield k, AMBIGUOUS_LANDMARK if is_near_landmark else NEW_LANDMARK


def _are_interchangeable(positions: Array, observation: Array) -> bool:
    """Return whether there is one landmark, or the `positions` are so close that a mismatch is within sensor noise."""
    if len(positions) == 1:
        return True
    variance = observation[RANGE_VARIANCE] + observation[RANGE] ** 2 * observation[BEARING_VARIANCE]
    is_complete = observation[RANGE_VARIANCE:].max() < UNMEASURED_VARIANCE
    return bool(is_complete and np.square(np.ptp(positions, axis=0)).sum() < MAX_EXTENT_STD_COUNT**2 * variance)
