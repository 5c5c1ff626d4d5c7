"""A graph of poses that are joined by relative measurements."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcl_py.events import ORIGIN
from mcl_py.geometry import Array, Gaussian, Pose
from mcl_py.kernels.matrices import invert_matrix
from mcl_py.kernels.pose_graph import (
    COVARIANCE,
    EDGE_COLUMN_COUNT,
    IS_KIDNAP,
    IS_OUTLIER,
    MEAN,
    SOURCE,
    TARGET,
    compose_covariances,
    project_graph,
    rotate_covariance,
)

MAP_NODE = 0  # is fixed, and so defines the map frame
MIN_EDGE_COVARIANCE = Gaussian.from_std(ORIGIN, 1e-3, 2e-4).covariance
KIDNAP_COVARIANCE = Gaussian.from_std(ORIGIN, 0.1, 0.04).covariance  # of the step, if the alarm was false
UNKNOWN_POSE_COVARIANCE = Gaussian.from_std(ORIGIN, 300.0, np.pi).covariance
KIDNAP_TIMEOUT_NODES = 100


def compose_gaussians(first: Gaussian, second: Gaussian) -> Gaussian:
    """Return the distribution of `first.pose @ second.pose`, to first order, if their errors are independent."""
    x, y, yaw = first.pose
    pose = first.pose @ second.pose
    return Gaussian(pose, compose_covariances(first.covariance, yaw, pose.x - x, pose.y - y, second.covariance))


class Edge(NamedTuple):
    """A measurement of the pose of node `target` in the frame of node `source`; see `kernels.pose_graph`."""

    source: int
    target: int
    measurement: Gaussian
    information: Array
    is_loop: bool = True  # if False, the edge is odometry
    is_dead_reckoned: bool = False  # whether the scans left a direction to the wheels
    is_kidnap: bool = False  # whether the robot may also have been carried away

    def to_row(self) -> Array:
        header = self.source, self.target, self.is_loop, self.is_dead_reckoned, self.is_kidnap, False
        pose, covariance = self.measurement
        return np.concatenate([header, pose, covariance.ravel(), self.information.ravel()])


@dataclass(frozen=True, eq=False)
class Projection:
    """Every node relative to a root node, along the least uncertain path: the Dijkstra projection (Olson, 2009).

    It uses the edges alone, so it does not depend on when the graph was last optimized.
    """

    poses: Array  # (N, 3), in the root's frame
    covariances: Array  # (N, 3, 3), of the root's pose given each node's, along the root's axes
    dead_reckoned_variances: Array  # (N,), the part of the position's variance that dead-reckoned edges add
    kidnap_nodes: Array  # (N,), the node at the latest possible kidnap on each path, or 0

    def get_pose(self, node: int) -> Pose:
        return Pose(*self.poses[node].tolist())

    def get_root_in(self, node: int) -> Gaussian:
        """Return the distribution of the root's pose in the frame of `node`."""
        pose = self.get_pose(node).inverse()
        return Gaussian(pose, rotate_covariance(self.covariances[node], pose.yaw))

    @cached_property
    def is_detached(self) -> Array:
        """A mask of the nodes whose pose relative to the root is unknown.

        A kidnap that no search has resolved within KIDNAP_TIMEOUT_NODES was more probably a false alarm.
        """
        is_kidnapped = self.kidnap_nodes > max(len(self.poses) - KIDNAP_TIMEOUT_NODES, 0)
        return np.asarray(is_kidnapped | (self.dead_reckoned_variances >= UNKNOWN_POSE_COVARIANCE[0, 0]))

    @cached_property
    def position_stds(self) -> Array:
        return np.asarray(np.sqrt(self.covariances[:, 0, 0] + self.covariances[:, 1, 1]))


class PoseGraph:
    """Nodes are numbered in the order of their creation, and each has an odometry edge from an earlier one."""

    def __init__(self, map_node_pose: Pose) -> None:
        self.node_count = 1
        self.edge_count = 0
        self._poses: Array = np.array([map_node_pose], float)
        self._edges: Array = np.empty((0, EDGE_COLUMN_COUNT))

    @property
    def poses(self) -> Array:
        """An (N, 3) view of the current estimates, in the map frame."""
        return self._poses[: self.node_count]

    @property
    def edges(self) -> Array:
        """A view of the edge table; see `kernels.pose_graph`."""
        return self._edges[: self.edge_count]

    def get_pose(self, node: int) -> Pose:
        return Pose(*self._poses[node].tolist())

    def add_node(self, parent: int, step: Gaussian, is_dead_reckoned: bool, is_kidnap: bool) -> int:
        """Return a new node that lies at `step` in the frame of `parent`."""
        node = self.node_count
        self._poses = _append_row(self._poses, node, np.array(self.get_pose(parent) @ step.pose))
        self.node_count += 1
        step = Gaussian(step.pose, step.covariance + (KIDNAP_COVARIANCE if is_kidnap else MIN_EDGE_COVARIANCE))
        self.add_edge(Edge(parent, node, step, invert_matrix(step.covariance), False, is_dead_reckoned, is_kidnap))
        return node

    def remove_last_node(self) -> None:
        """Undo `add_node`, which must be the last change."""
        self.node_count -= 1
        self.edge_count -= 1

    def add_edge(self, edge: Edge) -> None:
        self._edges = _append_row(self._edges, self.edge_count, edge.to_row())
        self.edge_count += 1

    def clear_kidnap_flags(self, first_node: int) -> None:
        """Make the edges to `first_node` and to all later nodes ordinary odometry."""
        self.edges[self.edges[:, TARGET] >= first_node, IS_KIDNAP] = False

    def project_from(self, root: int, max_std: float = math.inf) -> Projection:
        """Paths end where the position's standard deviation exceeds `max_std`; the nodes beyond are detached."""
        return Projection(*project_graph(self.edges, self.node_count, root, max_std))

    def apply_solution(self, poses: Array, is_outlier: Array) -> None:
        """Take the result of optimizing the graph as it was earlier. Nodes that were added since follow their edges."""
        self._poses[: len(poses)] = poses
        self._edges[: len(is_outlier), IS_OUTLIER] = is_outlier
        for row in self.edges[len(is_outlier) :].tolist():
            if row[TARGET] >= len(poses):
                self._poses[int(row[TARGET])] = self.get_pose(int(row[SOURCE])) @ Pose(*row[MEAN:COVARIANCE])


def _append_row(table: Array, row_count: int, row: Array) -> Array:
    """Return `table`, enlarged if it is full, with `row` after its first `row_count` rows."""
    if row_count == len(table):
        table = np.concatenate([table, np.empty((row_count + 1, table.shape[1]))])
    table[row_count] = row
    return table
