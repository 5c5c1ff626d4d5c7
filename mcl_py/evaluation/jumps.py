"""Finds the discontinuities of a trajectory: steps that odometry does not explain."""

import math
from typing import NamedTuple

import numpy as np

from mcl_py.evaluation.run import Run, compute_relative_poses
from mcl_py.geometry import Array, wrap_angle

MIN_JUMP_M = 0.25  # in a building; less in an arena
MIN_JUMP_RAD = 0.35
MAX_ODOMETRY_ERROR = 0.3  # as a fraction of a step; significant only where readings are far apart


class Jump(NamedTuple):
    estimate_index: int  # of the first pose after the jump
    distance: float
    rotation: float


def find_jumps(run: Run, poses: Array, map_scale: float) -> list[Jump]:
    """Return the jumps of the (N, 3) `poses`, which have the stamps of `run` and may be NaN."""
    assert run.continuous_poses is not None
    odometry_steps = compute_relative_poses(run.continuous_poses[:-1], run.continuous_poses[1:])
    corrections = compute_relative_poses(poses[:-1], poses[1:]) - odometry_steps
    distances = np.hypot(corrections[:, 0], corrections[:, 1])
    rotations = abs(wrap_angle(corrections[:, 2]))
    step_lengths = np.hypot(odometry_steps[:, 0], odometry_steps[:, 1])
    max_distances = MIN_JUMP_M * math.sqrt(map_scale) + MAX_ODOMETRY_ERROR * step_lengths
    max_rotations = MIN_JUMP_RAD + MAX_ODOMETRY_ERROR * abs(odometry_steps[:, 2])
    indices = np.flatnonzero((distances > max_distances) | (rotations > max_rotations))
    return [Jump(index + 1, float(distances[index]), float(rotations[index])) for index in indices.tolist()]
