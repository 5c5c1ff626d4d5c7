import math
from concurrent.futures import Future

import numpy as np
import pytest

from mcl_py.geometry import Gaussian, Pose, compute_pose_difference, sample_gaussian
from mcl_py.slam.grid.optimizer import GraphOptimizer, optimize_poses, refine_poses
from mcl_py.slam.grid.pose_graph import Edge, PoseGraph, compose_gaussians

COVARIANCE = np.diag([0.02, 0.01, 0.005]) ** 2
STEP = Pose(1.0, 0.0, math.tau / 40)


def create_chain(steps, kidnap_index=None):
    graph = PoseGraph(Pose())
    for index, step in enumerate(steps):
        graph.add_node(index, Gaussian(step, COVARIANCE), False, index == kidnap_index)
    return graph


def sample_step(rng):
    return Pose(*sample_gaussian(Gaussian(STEP, COVARIANCE), 1, rng)[:, 0].tolist())


def create_loop_edge(source, target, pose):
    return Edge(source, target, Gaussian(pose, COVARIANCE), np.linalg.inv(COVARIANCE))


def add_second_lap_edges(graph):
    for node in range(40, 50):
        graph.add_edge(create_loop_edge(node - 40, node, Pose()))


def compute_max_error(poses):
    return np.hypot(*(poses - create_chain([STEP] * 50).poses)[:, :2].T).max()


@pytest.mark.parametrize("seed", range(5))
def test_projection_equals_the_composed_edges_in_both_directions(seed):
    steps = [Pose(*row) for row in np.random.default_rng(seed).uniform(-2, 2, (6, 3)).tolist()]
    graph = create_chain(steps)
    expected = Gaussian(Pose(), np.zeros((3, 3)))
    for step in steps:
        expected = compose_gaussians(expected, Gaussian(step, COVARIANCE))
    forward = graph.project_from(6).get_root_in(0)
    assert compute_pose_difference(forward.pose, expected.pose) == pytest.approx(0, abs=1e-9)
    assert forward.covariance == pytest.approx(expected.covariance, abs=3e-5)
    assert graph.project_from(0).get_pose(6) == pytest.approx(expected.pose)


@pytest.mark.parametrize(("root", "node"), [(0, 12), (12, 0)])
def test_projected_covariance_equals_the_sampled_one(root, node):
    rng = np.random.default_rng(1)
    expected = create_chain([STEP] * 12).project_from(root).get_root_in(node)
    graphs = [create_chain([sample_step(rng) for _ in range(12)]) for _ in range(400)]
    errors = [compute_pose_difference(each.get_pose(node).to(each.get_pose(root)), expected.pose) for each in graphs]
    whitened = np.linalg.solve(np.linalg.cholesky(expected.covariance), np.transpose(errors))
    assert np.cov(whitened) == pytest.approx(np.eye(3), abs=0.2)


def test_wrong_loop_edge_is_rejected_and_does_not_fold_the_graph():
    rng = np.random.default_rng(2)
    graph = create_chain([sample_step(rng) for _ in range(50)])
    add_second_lap_edges(graph)
    graph.apply_solution(*optimize_poses(graph.poses, graph.edges, 0))
    graph.add_edge(create_loop_edge(5, 25, Pose()))
    solution = optimize_poses(graph.poses, graph.edges, graph.edge_count - 1)
    assert compute_max_error(solution.poses) < 0.4
    assert np.flatnonzero(solution.is_outlier).tolist() == [graph.edge_count - 1]


def test_refinement_discounts_the_shared_error_of_loop_edges_and_keeps_outliers_rejected():
    graph = create_chain([STEP] * 50)
    for node in range(40, 50):
        graph.add_edge(create_loop_edge(node - 40, node, Pose(0.05 * (node >= 45))))
    graph.add_edge(create_loop_edge(5, 25, Pose()))
    poses = optimize_poses(graph.poses, graph.edges, graph.edge_count).poses
    refined = refine_poses(poses, graph.edges)
    step_error, refined_step_error = (Pose(*each[44]).to(Pose(*each[45])).to(STEP).length for each in (poses, refined))
    assert refined_step_error < 0.6 * step_error
    assert compute_max_error(refined) < 0.05


@pytest.mark.parametrize("wrong_step", [Pose(9.0, -4.0, 3.0), Pose(-3.0, 2.0, -1.0)])
def test_loop_edges_override_the_odometry_of_a_kidnap(wrong_step):
    graph = create_chain([STEP] * 20 + [wrong_step] + [STEP] * 29, kidnap_index=20)
    assert graph.project_from(50).is_detached[0]
    add_second_lap_edges(graph)
    assert not graph.project_from(50).is_detached[0]
    assert compute_max_error(optimize_poses(graph.poses, graph.edges, 0).poses) < 0.05


def test_background_optimization_does_not_block_and_moves_newer_nodes():
    graph = create_chain([Pose(1.0, 0.0, STEP.yaw + 0.004)] * 40)
    tasks = []
    future = Future()
    optimizer = GraphOptimizer(graph, lambda task: tasks.append(task) or future)
    optimizer.add_loop_edge(create_loop_edge(0, 40, Pose()))
    optimizer.update_poses()
    node = graph.add_node(40, Gaussian(STEP, COVARIANCE), False, False)
    optimizer.update_poses()
    assert optimizer.is_outdated
    assert graph.get_pose(node).to(STEP).length > 0.5
    (task,) = tasks
    future.set_result(task())
    optimizer.update_poses()
    assert not optimizer.is_outdated
    assert graph.get_pose(node).to(STEP).length < 0.05
