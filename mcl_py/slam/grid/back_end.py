"""Building the pose graph from keyframes: nodes, loop edges, and the removal of redundant keyframes."""

from collections import deque
from typing import NamedTuple

import numpy as np

from mcl_py.geometry import Array, Gaussian, Pose
from mcl_py.kernels.matrices import invert_matrix
from mcl_py.kernels.pose_graph import rotate_covariance
from mcl_py.matching.preprocessing import PreprocessedScan, preprocess_scan
from mcl_py.params import Params
from mcl_py.slam.grid.alarm_verifier import AlarmVerifier
from mcl_py.slam.grid.front_end import NO_MOTION, KeyframeEvent
from mcl_py.slam.grid.keyframe_store import KeyframeStore
from mcl_py.slam.grid.loop_search import QUERY_KEYFRAME_COUNT, LoopSearch
from mcl_py.slam.grid.optimizer import GraphOptimizer, TaskRunner
from mcl_py.slam.grid.pose_graph import MAP_NODE, MIN_EDGE_COVARIANCE, Edge, PoseGraph, Projection
from mcl_py.slam.grid.revisit_matcher import MAX_LOCAL_STD_M, match_revisited_submaps
from mcl_py.slam.grid.submap import Keyframe, Submap

SEARCH_PERIOD = 4  # keyframes
BACKFILL_NODE_COUNT = 48  # before a loop was confirmed, that are then matched locally
ADJACENT_STD_M = 0.04  # a projection this short usually shows redundancy, and does not visit the whole graph
REDUNDANCY_RADIUS = 7.0  # surfel spacings
REDUNDANCY_ANGLE_RAD = 0.8
REDUNDANT_NEIGHBOR_COUNT = 6  # about a pass and a half in the same direction


class MapLink(NamedTuple):
    """How well the anchor's pose in the map frame is known; see `Projection`."""

    covariance: Array  # (3, 3), along the map's axes
    dead_reckoned_variance: float
    distance: float  # from MAP_NODE
    may_be_kidnapped: bool
    is_detached: bool


class BackEnd:
    """The robot's pose is kept relative to the node `anchor`."""

    def __init__(self, start: Pose, params: Params, spacing: float, run_task: TaskRunner | None) -> None:
        self.graph = PoseGraph(start)
        self.store = KeyframeStore(params, spacing)
        self.optimizer = GraphOptimizer(self.graph, run_task)
        self.anchor = MAP_NODE
        self._update_projection()
        self._loop_search = LoopSearch(self.graph, self.store)
        self._alarm_verifier = AlarmVerifier(self.graph, self.store)
        self._recent_keyframes: deque[Keyframe] = deque(maxlen=QUERY_KEYFRAME_COUNT)
        self._continuous_count = 0  # keyframes since the last discontinuity
        self._is_revisiting = False

    def add_keyframe(self, event: KeyframeEvent, motion: Gaussian, is_dead_reckoned: bool) -> Gaussian:
        """Add the pose at `motion` from the anchor, move the anchor, and return the pose in the new anchor's frame."""
        parent = self.anchor
        self.anchor = self.graph.add_node(parent, motion, is_dead_reckoned, event.is_kidnapped)
        if not (event.keyframe and event.scan):
            self._update_projection()
            return NO_MOTION

        self._add_recent_keyframe(event.keyframe, event.is_continuous)
        if event.is_kidnapped:
            parent_pose = event.keyframe.odometry_pose @ motion.pose.inverse()
            self._alarm_verifier.add_alarm(parent, self.anchor, parent_pose, event.mean_overlap)
        if spanning_edge := self._alarm_verifier.verify_keyframe(self.anchor, event.keyframe, event.scan):
            self.optimizer.add_loop_edge(spanning_edge)
            self._is_revisiting = False  # so that the anchor, which now has a loop edge, is not removed
        pose_in_anchor = self._match_keyframe(event.keyframe, event.scan)
        is_search_due = self._continuous_count % SEARCH_PERIOD == SEARCH_PERIOD // 2
        if is_search_due or is_dead_reckoned or spanning_edge or self._continuous_count < SEARCH_PERIOD:
            self._update_projection()
        if is_search_due and pose_in_anchor is NO_MOTION:
            self._search_for_loops()
        return pose_in_anchor

    def add_map_edge(self, pose: Gaussian) -> None:
        """Add a measurement of the anchor's pose relative to MAP_NODE."""
        self.optimizer.add_loop_edge(Edge(MAP_NODE, self.anchor, pose, invert_matrix(pose.covariance)))
        self._update_projection()

    def _update_projection(self) -> None:
        """This takes time in proportion to the graph, so it is skipped while lidar odometry adds little error."""
        projection = self._projection = self.graph.project_from(self.anchor)
        covariance = rotate_covariance(projection.covariances[MAP_NODE], self.graph.get_pose(self.anchor).yaw)
        self.map_link = MapLink(
            covariance + MIN_EDGE_COVARIANCE,
            float(projection.dead_reckoned_variances[MAP_NODE]),
            projection.get_pose(MAP_NODE).length,
            bool(projection.kidnap_nodes[MAP_NODE]),
            bool(projection.is_detached[MAP_NODE]),
        )

    def _match_keyframe(self, keyframe: Keyframe, scan: PreprocessedScan) -> Gaussian:
        """Link the anchor with the submaps that it revisits, or replace it if they make it redundant."""
        for max_std in (ADJACENT_STD_M, MAX_LOCAL_STD_M) if self._is_revisiting else (MAX_LOCAL_STD_M,):
            neighborhood = self.graph.project_from(self.anchor, max_std)
            if is_redundant := self._is_revisiting and self._is_redundant(neighborhood):
                break
        edges = match_revisited_submaps(self.store, neighborhood, self.anchor, scan, nearest_only=is_redundant)
        self._is_revisiting = bool(edges)
        if edges and is_redundant:
            return self._replace_anchor(edges[-1])
        self.store.add_keyframe(self.anchor, keyframe)
        for edge in edges:
            self.optimizer.add_loop_edge(edge)
        return NO_MOTION

    def _add_recent_keyframe(self, keyframe: Keyframe, is_continuous: bool) -> None:
        if not is_continuous:
            self.store.finish_submap()
            self._recent_keyframes.clear()
            self._continuous_count = 0
        self._recent_keyframes.append(keyframe)
        self._continuous_count += 1

    def _is_redundant(self, projection: Projection) -> bool:
        """Return whether enough keyframes were taken from about the anchor's pose."""
        nodes = self.store.finished_nodes
        x, y, yaw = projection.poses[nodes[projection.position_stds[nodes] < MAX_LOCAL_STD_M]].T
        is_neighbor = (np.hypot(x, y) < REDUNDANCY_RADIUS * self.store.spacing) & (abs(yaw) < REDUNDANCY_ANGLE_RAD)
        return bool(np.count_nonzero(is_neighbor) >= REDUNDANT_NEIGHBOR_COUNT)

    def _replace_anchor(self, edge: Edge) -> Gaussian:
        """Remove the newest node, and continue from the one that it matched (Johannsson and others, 2013)."""
        self.graph.remove_last_node()
        self.store.finish_submap()
        self.anchor = edge.source
        return edge.measurement

    def _search_for_loops(self) -> None:
        query = Submap(list(self._recent_keyframes), self.store.params, self.store.spacing)
        if edges := self._loop_search.find_loop_edges(query, self.anchor, self._projection, self._is_revisiting):
            for edge in edges:
                self.optimizer.add_loop_edge(edge)
            if self.optimizer.is_outdated or self._projection.position_stds[edges[-1].source] >= MAX_LOCAL_STD_M:
                self._backfill_loop_edges()
            self._update_projection()

    def _backfill_loop_edges(self) -> None:
        """Match the latest keyframes, newest first, now that the graph tells which submaps they have passed."""
        store = self.store
        for node in range(self.anchor - 1, self.anchor - BACKFILL_NODE_COUNT, -2):
            keyframe = store.keyframes.get(node)
            if keyframe and (scan := preprocess_scan(keyframe.scan, store.params, store.spacing)):
                for edge in match_revisited_submaps(store, self.graph.project_from(node, MAX_LOCAL_STD_M), node, scan):
                    self.optimizer.add_loop_edge(edge)
