"""Robust least squares on a pose graph, and when to run it."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu

from mcl_py.geometry import Array, wrap_angle
from mcl_py.kernels.pose_graph import IS_KIDNAP, IS_LOOP, IS_OUTLIER, SOURCE, TARGET, linearize_edges
from mcl_py.slam.grid.pose_graph import Edge, PoseGraph

KERNEL_CHI2 = 10.0  # a loop edge with a larger χ² is given less weight
OUTLIER_CHI2 = 100.0
CORRELATED_LOOP_WEIGHT = 0.15  # of a loop edge; consecutive ones share the errors of one submap
MAX_ITERATIONS = 12
CONVERGED_STEP_M = 0.01
LINEAR_STEP_M = 0.5  # after a smaller step, the residuals of new edges show whether they fit
MAX_LOCAL_CORRECTION = 0.25  # metres plus radians; a loop edge with a larger residual requires optimization
MAX_EDGE_GROWTH = 1.25  # optimizing at this ratio of edge counts makes the total cost linear


class Solution(NamedTuple):
    poses: Array  # (N, 3)
    is_outlier: Array  # (E,)


type TaskRunner = Callable[[Callable[[], Solution]], Future[Solution]]  # runs a task in another thread


def optimize_poses(poses: Array, edges: Array, first_new_edge: int) -> Solution:
    """Return the poses that best fit `edges`, starting from `poses`, of which the first is fixed.

    `poses` do not reflect the edges from `first_new_edge` on, so a robust kernel would reject a new loop whether it is
    right or wrong. It is trusted at first, unless that leaves more loop edges rejected than distrusting it does.
    """
    is_loop = edges[:, IS_LOOP] > 0
    if not is_loop.any():
        return Solution(poses.copy(), is_loop)
    is_new = np.arange(len(edges)) >= first_new_edge
    solution = _minimize_robust_cost(poses, edges, is_loop & is_new)
    if (solution.is_outlier & is_loop & ~is_new & (edges[:, IS_OUTLIER] == 0)).any():
        alternative = _minimize_robust_cost(poses, edges, np.zeros_like(is_new))
        return min(solution, alternative, key=lambda each: np.count_nonzero(each.is_outlier[is_loop]))
    return solution


def refine_poses(poses: Array, edges: Array) -> Array:
    """Return the `poses` of `optimize_poses` after one more step, in which loop edges have CORRELATED_LOOP_WEIGHT.

    At full weight, a run of loop edges copies each submap's error into the path. The robust weights are those at
    `poses`, since the larger residuals of weaker loop edges would make correct ones look like outliers.
    """
    is_loop = edges[:, IS_LOOP] > 0
    if not is_loop.any():
        return poses
    products = linearize_edges(poses, edges)
    weights = np.where(is_loop | (edges[:, IS_KIDNAP] > 0), np.square(_compute_robust_scales(products)), 1.0)
    weights[is_loop] *= CORRELATED_LOOP_WEIGHT
    return np.asarray(poses + _solve_normal_equations(weights[:, None, None] * products, edges, len(poses)))


def _compute_robust_scales(products: Array) -> Array:
    """Return each edge's factor on its residual by dynamic covariance scaling, for the result of `linearize_edges`."""
    return np.asarray(np.minimum(2 * KERNEL_CHI2 / (KERNEL_CHI2 + products[:, 6, 6]), 1.0))


def _minimize_robust_cost(poses: Array, edges: Array, is_trusted: Array) -> Solution:
    """Run Gauss-Newton (Grisetti and others, 2010) with dynamic covariance scaling (Agarwal and others, 2013).

    Odometry edges have their full weight, and so do those in `is_trusted` until the steps are small.
    """
    poses = poses.copy()
    is_rejectable = edges[:, [IS_LOOP, IS_KIDNAP]].any(axis=1)
    for _ in range(MAX_ITERATIONS):
        products = linearize_edges(poses, edges)
        scales = _compute_robust_scales(products)
        is_overweighted = is_trusted & (scales < 1)
        products *= np.where(is_rejectable & ~is_trusted, np.square(scales), 1.0)[:, None, None]
        steps = _solve_normal_equations(products, edges, len(poses))
        poses += steps
        step_size = abs(steps).max()
        if step_size < CONVERGED_STEP_M and not is_overweighted.any():
            break
        if step_size < LINEAR_STEP_M:
            is_trusted = np.zeros_like(is_trusted)
    poses[:, 2] = wrap_angle(poses[:, 2])
    return Solution(poses, is_rejectable & (linearize_edges(poses, edges)[:, 6, 6] > OUTLIER_CHI2))


def _solve_normal_equations(products: Array, edges: Array, node_count: int) -> Array:
    """Return the (N, 3) Gauss-Newton steps for the result of `linearize_edges`."""
    size = 3 * node_count
    unknowns = (3 * edges[:, [SOURCE, TARGET], None] + np.arange(3)).reshape(-1, 6).astype(np.int32)
    indices = unknowns.repeat(6, axis=1).ravel(), np.tile(unknowns, 6).ravel()
    hessian = csc_array((products[:, :6, :6].ravel(), indices), shape=(size, size))
    gradient = np.bincount(unknowns.ravel(), products[:, :6, 6].ravel(), size)
    # The supernodes of a pose graph are small, so SuperLU's default `relax` and `panel_size` only add work.
    factors = splu(
        hessian[3:, 3:], "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, relax=1, panel_size=1, options={"SymmetricMode": True}
    )
    return np.concatenate([np.zeros(3), factors.solve(-gradient[3:])]).reshape(-1, 3)


class GraphOptimizer:
    """Keeps a graph's poses up to date with its loop edges. With `run_task` it never blocks."""

    def __init__(self, graph: PoseGraph, run_task: TaskRunner | None) -> None:
        self.optimized_edge_count = 0
        self._graph = graph
        self._run_task = run_task
        self._future: Future[Solution] | None = None
        self._required_edge_count = 0

    @property
    def is_outdated(self) -> bool:
        """Whether the poses lack a large correction that is still being computed."""
        return self.optimized_edge_count < self._required_edge_count

    def add_loop_edge(self, edge: Edge) -> None:
        """Add `edge` to the graph. A small correction is applied to its target alone, until the next optimization."""
        graph = self._graph
        graph.add_edge(edge)
        measured = graph.get_pose(edge.source) @ edge.measurement.pose
        residual = graph.get_pose(edge.target).to(measured)
        if residual.length + abs(residual.yaw) > MAX_LOCAL_CORRECTION:
            self._required_edge_count = graph.edge_count
        else:
            graph.poses[edge.target] = measured

    def update_poses(self) -> None:
        """Apply a finished optimization, and start one if it is due."""
        graph = self._graph
        if self._future and self._future.done():
            self._apply_solution(self._future.result())
            self._future = None
        if not self._future and (self.is_outdated or graph.edge_count > MAX_EDGE_GROWTH * self.optimized_edge_count):
            problem = graph.poses.copy(), graph.edges.copy(), self.optimized_edge_count
            if self._run_task:
                self._future = self._run_task(partial(optimize_poses, *problem))
            else:
                self._apply_solution(optimize_poses(*problem))

    def _apply_solution(self, solution: Solution) -> None:
        self._graph.apply_solution(*solution)
        self.optimized_edge_count = len(solution.is_outlier)
