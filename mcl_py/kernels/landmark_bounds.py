"""Bounding circles of FastSLAM's landmarks over all particles, which limit the search for data associations."""

import math

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel
from mcl_py.kernels.fastslam import FILTER_SIZE, INLIER_COUNT, XX, YY, X, Y
from mcl_py.kernels.landmark import Triple, compute_sensor_pose, project_observation
from mcl_py.kernels.numeric import wrap_angle

RADIUS = 2  # the columns of `bounds` are X, Y and RADIUS


@compile_kernel("void(f8[:, :, ::1], i8[::1], i8[::1])")
def copy_from_ancestors(landmarks: Array, slots: Array, ancestors: Array) -> None:
    """Give each particle its own copy of its ancestor's filters in `slots`."""
    inherited = np.empty(landmarks.shape[1:])
    for slot in slots:
        for i in range(len(inherited)):
            for column in range(FILTER_SIZE):
                inherited[i, column] = landmarks[slot, ancestors[i], column]
        for i in range(len(inherited)):
            for column in range(FILTER_SIZE):
                landmarks[slot, i, column] = inherited[i, column]


@compile_kernel("void(f8[:, :, ::1], i8[::1], f8, f8[:, ::1])")
def compute_bounds(landmarks: Array, slots: Array, gate: float, bounds: Array) -> None:
    """Set `bounds[slot]` to a circle that contains the slot's filters, out to `gate` standard deviations.

    The radius is -inf if no particle has the landmark.
    """
    for slot in slots:
        min_x = min_y = np.inf
        max_x = max_y = max_variance = -np.inf
        for i in range(landmarks.shape[1]):
            if landmarks[slot, i, INLIER_COUNT] > 0:
                min_x = min(min_x, landmarks[slot, i, X])
                max_x = max(max_x, landmarks[slot, i, X])
                min_y = min(min_y, landmarks[slot, i, Y])
                max_y = max(max_y, landmarks[slot, i, Y])
                max_variance = max(max_variance, landmarks[slot, i, XX] + landmarks[slot, i, YY])
        if max_variance < 0:
            bounds[slot, RADIUS] = -np.inf
        else:
            bounds[slot, X] = (min_x + max_x) / 2
            bounds[slot, Y] = (min_y + max_y) / 2
            bounds[slot, RADIUS] = math.hypot(max_x - min_x, max_y - min_y) / 2 + gate * math.sqrt(max_variance)


@compile_kernel(
    "Tuple((i8[::1], i8[::1]))(f8[:, ::1], UniTuple(f8, 3), f8[:, ::1], UniTuple(f8, 3), f8[:, ::1], b1[::1], f8,"
    " f8[:, ::1])"
)
def find_candidates(
    poses: Array,
    step: Triple,
    motion_noise: Array,
    mount: Triple,
    observations: Array,
    needs_association: Array,
    gate: float,
    bounds: Array,
) -> tuple[Array, Array]:
    """Return the slots that any particle could match to the observations that need association, and (K + 1,) offsets.

    The candidates of observation k are `slots[offsets[k]:offsets[k + 1]]`. Each observation is projected from particle
    0 alone, with a margin that covers the other particles and `motion_noise`.
    """
    max_squared_distance = 0.0
    yaw_margin = 0.0
    for i in range(poses.shape[1] if needs_association.any() else 0):
        squared_distance = (poses[0, i] - poses[0, 0]) ** 2 + (poses[1, i] - poses[1, 0]) ** 2
        max_squared_distance = max(max_squared_distance, squared_distance)
        yaw_margin = max(yaw_margin, abs(wrap_angle(poses[2, i] - poses[2, 0])))
    position_margin = math.sqrt(max_squared_distance) + gate * math.sqrt(motion_noise[0, 0] + motion_noise[1, 1])
    yaw_margin += gate * math.sqrt(motion_noise[2, 2])
    base = compute_sensor_pose(poses[0, 0], poses[1, 0], poses[2, 0], step)
    sensor = compute_sensor_pose(base[0], base[1], base[2], mount)
    slots = [0][:0]  # an empty list whose element type numba can infer
    offsets = np.zeros(len(observations) + 1, np.int64)
    for k in range(len(observations)):
        if needs_association[k]:
            x, y, (xx, _, yy) = project_observation(sensor, observations, k)
            distance = math.hypot(x - poses[0, 0], y - poses[1, 0])
            margin = position_margin + yaw_margin * distance + gate * math.sqrt(xx + yy)
            for slot in range(len(bounds)):
                radius = bounds[slot, RADIUS]
                if (bounds[slot, X] - x) ** 2 + (bounds[slot, Y] - y) ** 2 < (margin + radius) ** 2 and radius >= 0:
                    slots.append(slot)
        offsets[k + 1] = len(slots)
    return np.array(slots), offsets
