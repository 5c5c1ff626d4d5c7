"""Finding loops whose ends have drifted too far apart for local scan matching."""

import math

import numpy as np

from mcl_py.events import ORIGIN
from mcl_py.geometry import Array, Gaussian, Pose
from mcl_py.maps.region import UNBOUNDED_REGION, Region
from mcl_py.slam.grid.keyframe_store import KeyframeStore
from mcl_py.slam.grid.loop_verifier import WINDOW_STD_COUNT, LoopMatch, LoopVerifier, compute_window
from mcl_py.slam.grid.pose_graph import Edge, PoseGraph, Projection
from mcl_py.slam.grid.revisit_matcher import MAX_DISTANCE_M, MAX_LOCAL_STD_M, match_submap
from mcl_py.slam.grid.submap import Submap

QUERY_KEYFRAME_COUNT = 12  # the latest keyframes, that are searched for together
NEAREST_SUBMAP_COUNT = 2  # these counts are per search, and bound its time
MIN_OTHER_SUBMAP_COUNT = 2
MAX_OTHER_SUBMAP_COUNT = 8
OTHER_SUBMAP_FRACTION = 0.05  # of the possible ones, so that a short revisit is found in a large map too
MAX_KIDNAP_SUBMAP_COUNT = 12
KIDNAP_SEARCH_BUDGET = 120  # divided by the nodes since a kidnap, gives the submaps to search without a window
MIN_LOOP_NODE_COUNT = 48
MAX_FOLLOW_DISTANCE_M = 15.0  # from the nodes around an unconfirmed match, up to which their submaps are searched
START_COUNT = 12  # lattice poses to refine in each submap
POSES_PER_SUBMAP = 3
MIN_SURFEL_COUNT = 20

_COARSE_COVARIANCE = Gaussian.from_std(ORIGIN, 0.15, 0.03).covariance
_CONFIRMATION_COVARIANCE = Gaussian.from_std(ORIGIN, 1.0, 0.05).covariance  # wide enough to reveal competing matches


class LoopSearch:
    """Searches the submaps within the graph's uncertainty, and after a kidnap any, for the latest keyframes."""

    def __init__(self, graph: PoseGraph, store: KeyframeStore) -> None:
        self._graph = graph
        self._store = store
        self._verifier = LoopVerifier(graph)
        self._rng = np.random.default_rng(0)

    def find_loop_edges(self, query: Submap, node: int, projection: Projection, is_revisiting: bool) -> list[Edge]:
        """Return newly confirmed loop edges. `query` is in the frame of `node`, which is the root of `projection`."""
        windows = self._select_windows(projection, is_revisiting)
        if not windows or len(query.merged_scan.surfels) < MIN_SURFEL_COUNT:
            return []
        matches = [match for source in windows for match in self._search_submap(source, windows[source], query, node)]
        return self._verifier.add_matches(matches, projection, len(query.poses) == QUERY_KEYFRAME_COUNT)

    def _select_windows(self, projection: Projection, is_revisiting: bool) -> dict[int, Region]:
        """Return one node of each submap to search, and where in that submap the root of `projection` may be."""
        sources = self._select_possible_submaps(projection, is_revisiting)
        windows = {source: self._compute_window(source, projection.get_root_in(source)) for source in sources}
        windows |= dict.fromkeys(self._select_separated_submaps(projection), UNBOUNDED_REGION)
        for candidate in self._verifier.candidates:
            windows |= self._follow_edge(candidate[-1].edge, projection)
        return windows

    def _select_possible_submaps(self, projection: Projection, is_revisiting: bool) -> list[int]:
        """Return the nearest submaps in which the root may be, and a sample of the others by its probability."""
        nodes = self._store.finished_nodes
        stds = projection.position_stds[nodes]
        distances = np.hypot(*projection.poses[nodes, :2].T)
        is_uncertain = (stds >= MAX_LOCAL_STD_M) | (projection.kidnap_nodes[nodes] > 0)
        if not is_revisiting:  # local matching has failed, so the graph may be wrong about its certainty
            is_uncertain |= nodes < len(projection.poses) - MIN_LOOP_NODE_COUNT
        is_possible = is_uncertain & (distances < WINDOW_STD_COUNT * stds + MAX_DISTANCE_M / 2)
        if not is_possible.any():
            return []
        nodes = nodes[is_possible]
        distances = distances[is_possible]
        variances = np.square(stds[is_possible]) + MAX_DISTANCE_M**2
        possible = self._list_submaps(nodes[distances.argsort(kind="stable")])
        shuffled = self._shuffle_nodes(nodes, np.exp(-np.square(distances) / variances) / variances)
        count = min(max(round(OTHER_SUBMAP_FRACTION * len(possible)), MIN_OTHER_SUBMAP_COUNT), MAX_OTHER_SUBMAP_COUNT)
        sources = self._list_submaps(np.concatenate([possible[:NEAREST_SUBMAP_COUNT], shuffled]))
        return sources[: NEAREST_SUBMAP_COUNT + count]

    def _select_separated_submaps(self, projection: Projection) -> list[int]:
        """Return a sample of the submaps that a possible kidnap separates from the root."""
        kidnap_nodes = projection.kidnap_nodes
        if not kidnap_nodes.any():
            return []
        count = math.ceil(KIDNAP_SEARCH_BUDGET / (len(projection.poses) - kidnap_nodes.max()))
        if any(len(each) > 1 and kidnap_nodes[each[-1].edge.source] for each in self._verifier.candidates):
            count = MAX_KIDNAP_SUBMAP_COUNT  # a candidate that may now be confirmed must face its competitors
        nodes = self._store.finished_nodes
        sources = self._list_submaps(self._shuffle_nodes(nodes[kidnap_nodes[nodes] > 0]))
        return sources[: min(count, MAX_KIDNAP_SUBMAP_COUNT)]

    def _list_submaps(self, nodes: Array) -> list[int]:
        """Return the first of `nodes` in each submap."""
        _, indices = np.unique(self._store.get_submap_ids(nodes), return_index=True)
        return list(nodes[np.sort(indices)].tolist())

    def _shuffle_nodes(self, nodes: Array, weights: Array | float = 1.0) -> Array:
        """Return `nodes` in the order of weighted sampling without replacement, so that repeated searches cover all.

        Sampling nodes instead of submaps spends few searches on the tiny submaps that kidnap alarms leave.
        """
        return np.asarray(nodes[np.argsort(self._rng.exponential(size=len(nodes)) / weights)])

    def _follow_edge(self, edge: Edge, projection: Projection) -> dict[int, Region]:
        """Return the windows to which an unconfirmed `edge` leads, unless the robot has left its surroundings."""
        root = edge.measurement.pose @ projection.get_pose(edge.target).inverse()
        around_source = self._graph.project_from(edge.source, MAX_LOCAL_STD_M)
        nodes = self._store.finished_nodes
        nodes = nodes[(around_source.position_stds[nodes] < MAX_LOCAL_STD_M) & (around_source.kidnap_nodes[nodes] == 0)]
        distances = np.hypot(*(around_source.poses[nodes, :2] - root[:2]).T)
        if distances.min() > MAX_FOLLOW_DISTANCE_M:
            return {}
        # With a lidar that sees only forwards, the nearest submap may not show what the robot sees.
        sources = self._list_submaps(np.array([nodes[distances.argmin()], edge.source]))
        if projection.kidnap_nodes[edge.source]:  # a window would hide the competing matches of a symmetric submap
            return dict.fromkeys(sources, UNBOUNDED_REGION)
        poses = {source: around_source.get_pose(source).to(root) for source in sources}
        return {
            source: self._compute_window(source, Gaussian(pose, _CONFIRMATION_COVARIANCE))
            for source, pose in poses.items()
        }

    def _compute_window(self, source: int, prior: Gaussian) -> Region:
        """Return the region in the frame of its submap for a `prior` in the frame of node `source`."""
        _, radius, tolerance = compute_window(prior)
        return Region(self._store.get_pose_in_submap(source) @ prior.pose, radius, tolerance)

    def _search_submap(self, source: int, window: Region, query: Submap, node: int) -> list[LoopMatch]:
        store = self._store
        submap = store.get_submap(source)
        nodes = store.get_submap_nodes(source)
        if not submap.grid.free_area:
            return []
        surfels = query.merged_scan.surfels
        matches = []
        for candidate in submap.search.find_candidates(
            query.merged_scan, 0, POSES_PER_SUBMAP, window, START_COUNT
        ).tolist():
            offsets = [pose.to(Pose(*candidate)) for pose in submap.poses]
            index = min(range(len(offsets)), key=lambda index: offsets[index].length)
            start = Gaussian(offsets[index], _COARSE_COVARIANCE)
            edge, overlap = match_submap(submap, nodes[index], submap.poses[index], node, surfels, start)
            conflict = submap.compute_mutual_conflict(query, submap.poses[index] @ edge.measurement.pose)
            matches.append(LoopMatch(edge, overlap, conflict))
        return matches
