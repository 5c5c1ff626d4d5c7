"""Shortest paths through a pose graph, and its normal equations."""

import heapq
import math

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.matrices import transform_covariance
from mcl_py.kernels.numeric import wrap_angle

# Columns of an edge table. An edge measures the pose of its target node in the frame of its source node. Its matrices
# are flattened and have the source's axes. The information is zero along a direction that the edge does not measure;
# there, the mean and the covariance are those that the graph predicted.
SOURCE, TARGET, IS_LOOP, IS_DEAD_RECKONED, IS_KIDNAP, IS_OUTLIER, MEAN = range(7)
COVARIANCE = MEAN + 3
INFORMATION = COVARIANCE + 9
EDGE_COLUMN_COUNT = INFORMATION + 9

_LEVER_ARM_M = 5.0  # converts an error in yaw into one in position, for comparing paths
_KIDNAP_COST = 1e4  # m²; so that a path avoids a possible kidnap if it can
_UNREACHABLE_VARIANCE = 1e6  # m²; of a node that no path reaches


@compile_kernel("f8[:, ::1](f8[:, ::1], f8)")
def rotate_covariance(covariance: Array, yaw: float) -> Array:
    """Return a (3, 3) covariance, given along the axes of a frame with heading `yaw`, along the parent's axes."""
    cosine = math.cos(yaw)
    sine = math.sin(yaw)
    return transform_covariance(np.array(((cosine, -sine, 0.0), (sine, cosine, 0.0), (0.0, 0.0, 1.0))), covariance)


@compile_kernel("f8[:, ::1](f8[:, ::1], f8, f8, f8, f8[:, ::1])")
def compose_covariances(covariance: Array, yaw: float, dx: float, dy: float, step_covariance: Array) -> Array:
    """Return the covariance of a pose with heading `yaw` after a step that moves it by (dx, dy) in the parent frame."""
    composed = transform_covariance(np.array(((1.0, 0.0, -dy), (0.0, 1.0, dx), (0.0, 0.0, 1.0))), covariance)
    noise = rotate_covariance(step_covariance, yaw)
    for i in range(3):
        for j in range(3):
            composed[i, j] += noise[i, j]
    return composed


@inline_kernel
def _list_incident_edges(edges: Array, node_count: int) -> tuple[Array, Array]:
    """Return linked lists of 2 · edge + end, for all but the outliers: each node's first entry, and each one's next."""
    first = np.full(node_count, -1)
    following = np.empty(2 * len(edges), np.int64)
    for entry in range(2 * len(edges)):
        if not edges[entry >> 1, IS_OUTLIER]:
            node = int(edges[entry >> 1, SOURCE + (entry & 1)])
            following[entry] = first[node]
            first[node] = entry
    return first, following


@inline_kernel
def _traverse_edge(edges: Array, entry: int, poses: Array, node: int, jacobian: Array) -> tuple[float, float, float]:
    """Return the pose of the edge's other end, and fill in the derivative of the root's pose by the edge's error."""
    edge = entry >> 1
    sign = -1.0 if entry & 1 else 1.0
    yaw = poses[node, 2] + sign * edges[edge, MEAN + 2]
    source_yaw = yaw if entry & 1 else poses[node, 2]
    cosine = math.cos(source_yaw)
    sine = math.sin(source_yaw)
    x = poses[node, 0] + sign * (cosine * edges[edge, MEAN] - sine * edges[edge, MEAN + 1])
    y = poses[node, 1] + sign * (sine * edges[edge, MEAN] + cosine * edges[edge, MEAN + 1])
    jacobian[0, 0] = jacobian[1, 1] = cosine
    jacobian[0, 1] = -sine
    jacobian[1, 0] = sine
    jacobian[0, 2] = poses[node, 1] if entry & 1 else y
    jacobian[1, 2] = -(poses[node, 0] if entry & 1 else x)
    return x, y, wrap_angle(yaw)


@inline_kernel
def _propagate_covariance(edges: Array, edge: int, jacobian: Array, i: int, j: int) -> float:
    """Return element (i, j) of J · C · Jᵀ, where C is the edge's covariance."""
    total = 0.0
    for m in range(3):
        for n in range(3):
            total += jacobian[i, m] * edges[edge, COVARIANCE + 3 * m + n] * jacobian[j, n]
    return total


@compile_kernel("Tuple((f8[:, ::1], f8[:, :, ::1], f8[::1], i8[::1]))(f8[:, ::1], i8, i8, f8)")
def project_graph(edges: Array, node_count: int, root: int, max_std: float) -> tuple[Array, Array, Array, Array]:
    """Compose the edges along the least uncertain path from `root` to each node; see `slam.grid.pose_graph`."""
    first, following = _list_incident_edges(edges, node_count)
    poses = np.zeros((node_count, 3))
    covariances = np.zeros((node_count, 3, 3))
    covariances[:, 0, 0] = _UNREACHABLE_VARIANCE
    dead_reckoned = np.full(node_count, _UNREACHABLE_VARIANCE)
    kidnap_nodes = np.zeros(node_count, np.int64)
    costs = np.full(node_count, np.inf)
    jacobian = np.eye(3)
    costs[root] = dead_reckoned[root] = covariances[root, 0, 0] = 0.0
    queue = [(0.0, root)]
    while queue:
        cost, node = heapq.heappop(queue)
        is_expanded = cost == costs[node] and covariances[node, 0, 0] + covariances[node, 1, 1] <= max_std**2
        entry = first[node] if is_expanded else -1
        while entry >= 0:
            edge = entry >> 1
            other = int(edges[edge, TARGET - (entry & 1)])
            if costs[other] > cost:
                pose = _traverse_edge(edges, entry, poses, node, jacobian)
                variance = _propagate_covariance(edges, edge, jacobian, 0, 0)
                variance += _propagate_covariance(edges, edge, jacobian, 1, 1)
                other_cost = cost + variance + _LEVER_ARM_M**2 * edges[edge, COVARIANCE + 8]
                other_cost += _KIDNAP_COST * edges[edge, IS_KIDNAP]
                if other_cost < costs[other]:
                    costs[other] = other_cost
                    dead_reckoned[other] = dead_reckoned[node] + variance * edges[edge, IS_DEAD_RECKONED]
                    kidnap_nodes[other] = max(kidnap_nodes[node], int(edges[edge, TARGET] * edges[edge, IS_KIDNAP]))
                    for i in range(3):
                        poses[other, i] = pose[i]
                        for j in range(i + 1):
                            value = covariances[node, i, j] + _propagate_covariance(edges, edge, jacobian, i, j)
                            covariances[other, i, j] = covariances[other, j, i] = value
                    heapq.heappush(queue, (other_cost, other))
            entry = following[entry]
    return poses, covariances, dead_reckoned, kidnap_nodes


@inline_kernel
def _linearize_edge(poses: Array, edges: Array, edge: int, rows: Array) -> None:
    """Fill the (3, 7) `rows` with the Jacobian by the source's pose and by the target's, and then the residual."""
    source = int(edges[edge, SOURCE])
    target = int(edges[edge, TARGET])
    cosine = math.cos(poses[source, 2])
    sine = math.sin(poses[source, 2])
    dx = poses[target, 0] - poses[source, 0]
    dy = poses[target, 1] - poses[source, 1]
    x = cosine * dx + sine * dy
    y = cosine * dy - sine * dx
    yaw = poses[target, 2] - poses[source, 2]
    values = (
        (-cosine, -sine, y, cosine, sine, 0.0, x - edges[edge, MEAN]),
        (sine, -cosine, -x, -sine, cosine, 0.0, y - edges[edge, MEAN + 1]),
        (0.0, 0.0, -1.0, 0.0, 0.0, 1.0, wrap_angle(yaw - edges[edge, MEAN + 2])),
    )
    for i in range(3):
        for j in range(7):
            rows[i, j] = values[i][j]


@compile_kernel("f8[:, :, ::1](f8[:, ::1], f8[:, ::1])")
def linearize_edges(poses: Array, edges: Array) -> Array:
    """Return [J e]ᵀ · Ω · [J e] for each edge, as (E, 7, 7): its Hessian, its gradient and its χ².

    e is the residual at `poses`, J its (3, 6) Jacobian by the poses of source and target, and Ω the information.
    """
    products = np.zeros((len(edges), 7, 7))
    rows = np.empty((3, 7))
    for edge in range(len(edges)):
        _linearize_edge(poses, edges, edge, rows)
        for m in range(3):
            for i in range(7):
                weighted = 0.0
                for n in range(3):
                    weighted += rows[n, i] * edges[edge, INFORMATION + 3 * n + m]
                for j in range(7):
                    products[edge, i, j] += weighted * rows[m, j]
    return products
