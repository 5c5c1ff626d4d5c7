import numpy as np
import pytest

from mcl_py.geometry import Gaussian, Pose
from mcl_py.slam.grid.loop_verifier import LoopMatch, LoopVerifier
from mcl_py.slam.grid.pose_graph import Edge, PoseGraph

COVARIANCE = np.diag([0.01, 0.01, 0.001]) ** 2
ROOT = 30
TWIN_POSE = Pose(yaw=3.0)


def confirm_loops(searches, kidnap_nodes=(20,), is_query_full=False):
    """Return the sources of the edges that `searches`, each a list of (source, pose of ROOT, score), confirm."""
    graph = PoseGraph(Pose())
    for node in range(1, ROOT + 1):
        graph.add_node(node - 1, Gaussian(Pose(1.0), COVARIANCE), False, node in kidnap_nodes)
    verifier = LoopVerifier(graph)
    edges = []
    for search in searches:
        matches = [
            LoopMatch(Edge(source, ROOT, Gaussian(pose, COVARIANCE), np.linalg.inv(COVARIANCE)), score, 0.0)
            for source, pose, score in search
        ]
        edges += verifier.add_matches(matches, graph.project_from(ROOT), is_query_full)
    return {edge.source for edge in edges}


@pytest.mark.parametrize(("kidnap_nodes", "expected"), [((10, 20), {5, 15}), ((20,), set())])
def test_matches_compete_only_within_a_component(kidnap_nodes, expected):
    assert confirm_loops([[(5, Pose(), 0.9), (15, Pose(), 0.88)]] * 3, kidnap_nodes) == expected


def test_much_weaker_match_in_another_component_is_not_confirmed():
    assert confirm_loops([[(5, Pose(), 0.9), (15, Pose(), 0.5)]] * 3, (10, 20)) == {5}


@pytest.mark.parametrize(("twin_score", "expected"), [(0.83, {5}), (0.94, set())])
def test_nearly_perfect_match_is_preferred_to_an_approximate_twin(twin_score, expected):
    assert confirm_loops([[(5, Pose(), 0.97), (5, TWIN_POSE, twin_score)]] * 3) == expected


@pytest.mark.parametrize(("pose", "expected"), [(Pose(23.5), {5}), (Pose(), set())], ids=["drift", "kidnap"])
def test_weak_matches_confirm_drift_but_not_a_kidnap(pose, expected):
    assert confirm_loops([[(5, pose, 0.3)]] * 3) == expected


@pytest.mark.parametrize(("is_query_full", "expected"), [(True, {5}), (False, set())])
def test_two_strong_matches_suffice_only_with_a_full_query(is_query_full, expected):
    assert confirm_loops([[(5, Pose(), 0.85)]] * 2, is_query_full=is_query_full) == expected


def test_weak_match_elsewhere_does_not_discard_a_candidate():
    strong = [(5, Pose(), 0.5)]
    assert confirm_loops([strong, strong, [(5, TWIN_POSE, 0.1)], strong, strong]) == {5}
