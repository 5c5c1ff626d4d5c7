"""Weighing, resampling and clustering of particles."""

import math
from typing import Any

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.numeric import approximate_exp, approximate_sincos, wrap_angle

YAW_BIN_COUNT = 36
MIN_CLUSTER_WEIGHT = 1e-3
_MAX_LOG_LIKELIHOOD = 1e9
_MAX_EXPONENT = 700.0  # exp overflows a float64 above 709

# A bin's key packs its column, row and yaw index.
_POSITION_KEY_RANGE = 1 << 24
_YAW_KEY_RANGE = 64
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_HASH_SHIFT = 36
_MIN_TABLE_SIZE = 64
_HALF_NEIGHBOR_COUNT = 13  # of a bin's 26 neighbors; adjacency is symmetric


@inline_kernel
def _clamp_log_likelihood(value: float) -> float:
    """Return a finite `value`. A user's sensor model may return infinities, or NaN, which becomes the minimum."""
    return min(value, _MAX_LOG_LIKELIHOOD) if value > -_MAX_LOG_LIKELIHOOD else -_MAX_LOG_LIKELIHOOD


@compile_kernel("f8[::1](f8[::1], f8[::1], f8)")
def update_weights(log_weights: Array, log_likelihoods: Array, exponent: float) -> Array:
    """Add `exponent * log_likelihoods` to `log_weights`, shift their maximum to 0, and return normalized weights."""
    weights = np.empty(len(log_weights))
    maximum = -np.inf
    total = 0.0
    for i in range(len(weights)):
        log_weights[i] += exponent * _clamp_log_likelihood(log_likelihoods[i])
        if log_weights[i] > maximum:
            maximum = log_weights[i]
    for i in range(len(weights)):
        log_weights[i] -= maximum
        weights[i] = approximate_exp(log_weights[i])
        total += weights[i]
    for i in range(len(weights)):
        weights[i] /= total
    return weights


@compile_kernel("f8(f8[::1], f8[::1], f8)")
def compute_mean_likelihood(weights: Array, log_likelihoods: Array, exponent: float) -> float:
    """Return the weighted mean of the likelihoods, each raised to `exponent`."""
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * approximate_exp(min(exponent * _clamp_log_likelihood(log_likelihoods[i]), _MAX_EXPONENT))
    return total


@compile_kernel("f8(f8[::1])")
def compute_effective_size(weights: Array) -> float:
    """Return the effective sample size, 1 / Σ wᵢ², of normalized `weights`."""
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * weights[i]
    return 1.0 / total


@compile_kernel("i8[::1](f8[::1], i8, f8)")
def select_systematic(weights: Array, count: int, offset: float) -> Array:
    """Return the parent indices at the fractions (`offset` + k) / `count` of the cumulative weight, for k < `count`."""
    # Each parent writes its index at its first child, and a running maximum fills the rest: no branch to mispredict.
    parents = np.zeros(count + 1, np.int64)
    children_per_weight = count / weights.sum()
    cumulative_weight = 0.0
    first_child = 0
    for i in range(len(weights)):
        if weights[i] > 0:
            parents[first_child] = i
            cumulative_weight += weights[i]
            first_child = min(max(math.ceil(cumulative_weight * children_per_weight - offset), 0), count)
    for child in range(1, count):
        parents[child] = max(parents[child], parents[child - 1])
    return parents[:count]


@compile_kernel("f8[:, ::1](f8[:, ::1], i8[::1])")
def gather_poses(poses: Array, parents: Array) -> Array:
    """Return `poses[:, parents]`, without bounds checks."""
    children = np.empty((3, len(parents)))
    for child in range(len(parents)):
        parent = np.uint64(parents[child])
        for axis in range(3):
            children[axis, child] = poses[axis, parent]
    return children


@compile_kernel("Tuple((UniTuple(f8, 3), f8[:, ::1]))(f8[:, ::1], f8[::1])")
def compute_moments(poses: Array, weights: Array) -> tuple[tuple[float, float, float], Array]:
    """Return the weighted mean of (3, N) `poses`, circular in yaw, and their (3, 3) covariance."""
    xs = poses[0]
    ys = poses[1]
    yaws = poses[2]
    total = x_sum = y_sum = sine_sum = cosine_sum = 0.0
    for i in range(len(weights)):
        weight = weights[i]
        sine, cosine = approximate_sincos(yaws[i])
        total += weight
        x_sum += weight * xs[i]
        y_sum += weight * ys[i]
        sine_sum += weight * sine
        cosine_sum += weight * cosine
    x = x_sum / total
    y = y_sum / total
    yaw = math.atan2(sine_sum, cosine_sum)
    xx = xy = xyaw = yy = yyaw = yawyaw = 0.0
    for i in range(len(weights)):
        weight = weights[i] / total
        dx = xs[i] - x
        dy = ys[i] - y
        dyaw = wrap_angle(yaws[i] - yaw)
        xx += weight * dx * dx
        xy += weight * dx * dy
        xyaw += weight * dx * dyaw
        yy += weight * dy * dy
        yyaw += weight * dy * dyaw
        yawyaw += weight * dyaw * dyaw
    return (x, y, yaw), np.array(((xx, xy, xyaw), (xy, yy, yyaw), (xyaw, yyaw, yawyaw)))


@inline_kernel
def _pack_key(column: Any, row: Any, yaw_index: Any) -> Any:
    mask = _POSITION_KEY_RANGE - 1
    return ((column & mask) * _POSITION_KEY_RANGE + (row & mask)) * _YAW_KEY_RANGE + yaw_index


@inline_kernel
def _find_slot(table: Array, bin_keys: Array, key: int) -> Any:
    """Return the hash table slot that holds `key`, or else the empty slot for it, by linear probing."""
    mask = np.uint64(len(table) - 1)
    slot = np.uint64((key * _HASH_MULTIPLIER) >> _HASH_SHIFT) & mask
    while table[slot] and bin_keys[table[slot]] != key:
        slot = (slot + np.uint64(1)) & mask
    return slot


@inline_kernel
def _find_root(parents: Array, node: int) -> int:
    """Return the root of `node` in a union-find forest, with path halving."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@inline_kernel
def _build_histogram(poses: Array, weights: Array, bin_size: float) -> tuple[Array, Array, Array, Array]:
    """Return each particle's bin index, each bin's key and weight, and a hash table of the bin indices.

    The indices start at 1, because 0 marks an empty slot.
    """
    count = len(weights)
    table_size = _MIN_TABLE_SIZE
    while table_size < 2 * count:
        table_size *= 2
    xs = poses[0]
    ys = poses[1]
    yaws = poses[2]
    particle_bins = np.empty(count, np.int64)  # holds keys until the second loop replaces them with indices
    for i in range(count):
        yaw_index = np.int32((yaws[i] + math.pi) * (YAW_BIN_COUNT / math.tau))
        yaw_index = min(max(yaw_index, np.int32(0)), np.int32(YAW_BIN_COUNT - 1))
        column = np.int32(np.floor(xs[i] / bin_size))
        row = np.int32(np.floor(ys[i] / bin_size))
        particle_bins[i] = _pack_key(column, row, yaw_index)

    table = np.zeros(table_size, np.uint32)
    bin_keys = np.empty(count + 1, np.int64)
    bin_weights = np.empty(count + 1)
    bin_weights[0] = 0.0
    bin_count = 0
    for i in range(count):
        slot = _find_slot(table, bin_keys, particle_bins[i])
        if not table[slot]:
            bin_count += 1
            table[slot] = bin_count
            bin_keys[bin_count] = particle_bins[i]
            bin_weights[bin_count] = 0.0
        particle_bins[i] = table[slot]
        bin_weights[table[slot]] += weights[i]
    return particle_bins, bin_keys[: bin_count + 1], bin_weights[: bin_count + 1], table


@compile_kernel("Tuple((f8[:, ::1], f8[:, :, ::1], f8))(f8[:, ::1], f8[::1], f8, i8)")
def find_heaviest_clusters(poses: Array, weights: Array, bin_size: float, max_count: int) -> tuple[Array, Array, float]:
    """Return the heaviest connected components of the pose histogram, heaviest first.

    The results are (K, 4) rows of x, y, yaw and weight, (K, 3, 3) covariances, and the expected number of occupied bins
    after resampling.
    """
    particle_bins, bin_keys, bin_weights, table = _build_histogram(poses, weights, bin_size)
    labels = np.arange(len(bin_keys))
    occupied_count = 0.0
    for index in range(1, len(bin_keys)):
        occupied_count += min(1.0, len(weights) * bin_weights[index])
        column = bin_keys[index] // (_YAW_KEY_RANGE * _POSITION_KEY_RANGE)
        row = bin_keys[index] // _YAW_KEY_RANGE  # `_pack_key` masks out the column
        yaw_index = bin_keys[index] % _YAW_KEY_RANGE
        for n in range(_HALF_NEIGHBOR_COUNT):  # the base-3 digits of n, less 1, are the neighbor's offsets
            key = _pack_key(column + n // 9 - 1, row + n // 3 % 3 - 1, (yaw_index + n % 3 - 1) % YAW_BIN_COUNT)
            neighbor = table[_find_slot(table, bin_keys, key)]
            if neighbor:
                labels[_find_root(labels, index)] = _find_root(labels, int(neighbor))
    cluster_weights = np.zeros(len(bin_keys))
    for index in range(len(bin_keys)):
        labels[index] = _find_root(labels, index)
        cluster_weights[labels[index]] += bin_weights[index]

    rows = np.empty((max_count, 4))
    covariances = np.empty((max_count, 3, 3))
    member_weights = np.empty(len(weights))
    for rank in range(max_count):
        label = cluster_weights.argmax()
        if rank and cluster_weights[label] < MIN_CLUSTER_WEIGHT:
            return rows[:rank], covariances[:rank], occupied_count
        for i in range(len(weights)):
            member_weights[i] = weights[i] * (labels[np.uint64(particle_bins[i])] == label)
        mean, covariance = compute_moments(poses, member_weights)
        for i in range(3):
            rows[rank, i] = mean[i]
            for j in range(3):
                covariances[rank, i, j] = covariance[i, j]
        rows[rank, 3] = cluster_weights[label]
        cluster_weights[label] = 0.0
    return rows, covariances, occupied_count
