"""Batches EKF-SLAM's updates, as the compressed EKF does (Guivant and Nebot, 2001).

Each scalar update of the whole state is one pass over its covariance. Here a batch of updates acts on a small local
state, and one matrix product then gives the same result for the whole state.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from mcl_py.filters.gaussian_state import ROBOT_SIZE, GaussianState
from mcl_py.geometry import wrap_angle

ROW_BLOCK_SIZE = 64  # rows of the covariance per matrix product, so that its result stays in the cache


@contextmanager
def update_locally(state: GaussianState, rows: Sequence[int]) -> Iterator[GaussianState]:
    """Yield a state whose landmark i is `rows[i]` of `state`. Its updates are applied to `state` at the end.

    With S the local indices, the updates turn the covariance [[P_SS, I], [I, 0]] into [[., .], [., -Λ]] and the mean
    [x_S, 0] into [., b], where x += P[:, S] b and P -= P[:, S] Λ P[S, :].
    """
    indices = np.concatenate([np.arange(ROBOT_SIZE), (ROBOT_SIZE + 2 * np.array(rows)[:, None] + (0, 1)).ravel()])
    size = len(indices)
    total_size = 2 * size + ROBOT_SIZE % 2  # the entries after the robot's must form pairs
    auxiliary = slice(size, 2 * size)
    local = GaussianState(np.zeros(total_size), np.zeros((total_size, total_size)))
    covariance_rows = state.covariance[indices]
    local.mean[:size] = state.mean[indices]
    local.covariance[:size, :size] = covariance_rows[:, indices]
    local.covariance[:size, auxiliary] = local.covariance[auxiliary, :size] = np.eye(size)
    yield local
    state.mean[:] += local.mean[auxiliary] @ covariance_rows
    state.mean[2] = wrap_angle(state.mean[2])
    weighted_rows = local.covariance[auxiliary, auxiliary] @ covariance_rows
    for start in range(0, len(state.mean), ROW_BLOCK_SIZE):
        block = slice(start, start + ROW_BLOCK_SIZE)
        state.covariance[block] += covariance_rows[:, block].T @ weighted_rows
