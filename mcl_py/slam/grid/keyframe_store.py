"""The keyframes of a pose graph, grouped into submaps."""

from functools import lru_cache

import numpy as np

from mcl_py.geometry import Array, Pose
from mcl_py.params import Params
from mcl_py.slam.grid.submap import Keyframe, Submap

SUBMAP_KEYFRAME_COUNT = 16
CACHED_SUBMAP_COUNT = 96


class KeyframeStore:
    """A submap is identified by its range of nodes, and is built from their keyframes when it is needed."""

    def __init__(self, params: Params, spacing: float) -> None:
        self.params = params
        self.spacing = spacing
        self.keyframes: dict[int, Keyframe] = {}  # by node
        self.finished_nodes: Array = np.empty(0, np.int64)  # those of the submaps that are complete, in order
        self._submap_starts: Array = np.empty(0, np.int64)
        self._submap_nodes: dict[int, range] = {}
        self._open_nodes = range(0)
        self._build_submap = lru_cache(CACHED_SUBMAP_COUNT)(self._create_submap)

    def add_keyframe(self, node: int, keyframe: Keyframe) -> None:
        if node != self._open_nodes.stop or len(self._open_nodes) == SUBMAP_KEYFRAME_COUNT:
            self.finish_submap()
        self.keyframes[node] = keyframe
        self._open_nodes = range(node - len(self._open_nodes), node + 1)

    def finish_submap(self) -> None:
        if self._open_nodes:
            self.finished_nodes = np.concatenate([self.finished_nodes, self._open_nodes])
            self._submap_starts = np.append(self._submap_starts, self._open_nodes.start)
            self._submap_nodes |= dict.fromkeys(self._open_nodes, self._open_nodes)
            self._open_nodes = range(0)

    def get_submap_nodes(self, node: int) -> range:
        """Return the nodes of the submap that holds `node`, which must be one of `finished_nodes`."""
        return self._submap_nodes[node]

    def get_submap_ids(self, nodes: Array) -> Array:
        return np.searchsorted(self._submap_starts, nodes, "right")

    def get_pose_in_submap(self, node: int) -> Pose:
        return self.get_submap(node).poses[node - self._submap_nodes[node].start]

    def get_submap(self, node: int) -> Submap:
        return self._build_submap(self._submap_nodes[node])

    def _create_submap(self, nodes: range) -> Submap:
        return Submap([self.keyframes[node] for node in nodes], self.params, self.spacing)
