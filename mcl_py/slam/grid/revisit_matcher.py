"""Loop edges to submaps whose relative pose the graph knows well enough for local scan matching."""

import numpy as np

from mcl_py.events import ORIGIN
from mcl_py.geometry import Array, Gaussian, Pose
from mcl_py.kernels.matrices import invert_matrix
from mcl_py.kernels.pose_graph import rotate_covariance
from mcl_py.matching.preprocessing import PreprocessedScan
from mcl_py.slam.grid.keyframe_store import KeyframeStore
from mcl_py.slam.grid.pose_graph import Edge, Projection
from mcl_py.slam.grid.submap import Submap

MAX_LOCAL_STD_M = 0.3  # of a relative position; beyond it, a search is needed
MAX_DISTANCE_M = 6.0  # from a keyframe to one that it is matched with
MIN_NODE_GAP = 16  # lidar odometry has already matched a keyframe with those that are more recent
MIN_OVERLAP = 0.35
MAX_SEARCH_RADIUS_M = 0.75
PRIOR_MARGIN = Gaussian.from_std(ORIGIN, 0.08, 0.02).covariance  # so that the prediction does not bias the match
MATCH_ERROR = Gaussian.from_std(ORIGIN, 0.01, 0.002).covariance  # the part that all surfels of a match share
UNCONSTRAINED_VARIANCE = 0.05**2  # of a match's position


def match_revisited_submaps(
    store: KeyframeStore, projection: Projection, node: int, scan: PreprocessedScan, *, nearest_only: bool = False
) -> list[Edge]:
    """Return edges to `node`, the projection's root, from the nearest submap and from the least certain one."""
    nodes = store.finished_nodes[projection.position_stds[store.finished_nodes] < MAX_LOCAL_STD_M]
    distances = np.hypot(*projection.poses[nodes, :2].T)
    is_candidate = (distances < MAX_DISTANCE_M) & (abs(nodes - node) > MIN_NODE_GAP)
    is_candidate &= projection.kidnap_nodes[nodes] == 0
    if not is_candidate.any():
        return []
    nodes = nodes[is_candidate]
    distances = distances[is_candidate]
    gains = projection.position_stds[nodes] / (1 + distances / MAX_DISTANCE_M)
    sources = nodes[[distances.argmin()] if nearest_only else [gains.argmax(), distances.argmin()]].tolist()
    sources = list({store.get_submap_nodes(source): source for source in sources}.values())
    edges = []
    for source in sources:
        source_pose = store.get_pose_in_submap(source)
        prior = projection.get_root_in(source)
        edge, overlap = match_submap(store.get_submap(source), source, source_pose, node, scan.surfels, prior)
        if overlap >= MIN_OVERLAP:
            edges.append(edge)
    return edges


def match_submap(
    submap: Submap, source: int, source_pose: Pose, target: int, surfels: Array, prior: Gaussian
) -> tuple[Edge, float]:
    """Align `surfels` with `submap`, in which node `source` is at `source_pose`, and return the edge and the overlap.

    `surfels` are in the frame of node `target`, whose pose in the frame of `source` has the distribution `prior`.
    """
    mean = np.array(source_pose @ prior.pose)
    covariance = rotate_covariance(prior.covariance, source_pose.yaw) + PRIOR_MARGIN
    prior_information = invert_matrix(covariance)
    radius = min(2 * np.sqrt(covariance[0, 0] + covariance[1, 1]), MAX_SEARCH_RADIUS_M)
    match = submap.local_map.match_scan(surfels, mean, mean, prior_information, radius)

    information = invert_matrix(match.covariance) - prior_information
    information = np.linalg.solve(np.eye(3) + information @ MATCH_ERROR, information)
    information = rotate_covariance(information, -source_pose.yaw)
    covariance = rotate_covariance(match.covariance + MATCH_ERROR, -source_pose.yaw)
    measurement = Gaussian(source_pose.to(Pose(*match.pose.tolist())), covariance)
    is_dead_reckoned = covariance[0, 0] + covariance[1, 1] > UNCONSTRAINED_VARIANCE
    return Edge(source, target, measurement, information, True, is_dead_reckoned), match.overlap
