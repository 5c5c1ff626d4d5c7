"""The path and the map that a pose graph implies."""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from mcl_py.geometry import Array, Pose, wrap_angle
from mcl_py.kernels.pose_graph import project_graph
from mcl_py.maps.grid import Grid
from mcl_py.maps.occupancy_builder import MAX_SIDE, OccupancyBuilder
from mcl_py.models.lidar import MAX_RAY_COUNT, extract_rays
from mcl_py.params import Params
from mcl_py.slam.grid.optimizer import optimize_poses, refine_poses
from mcl_py.slam.grid.pose_graph import MAP_NODE, Projection
from mcl_py.slam.grid.submap import Keyframe, Submap

log = logging.getLogger(__name__)

PRIOR_MAP_HIT_COUNT = 3  # keyframes, that a cell of the map to continue is worth
MAX_DETACHED_CONFLICT = 0.08
CONFLICT_RADIUS_M = 10.0  # around the keyframes after a kidnap, in which they are compared with the map


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A copy of the state of `GridSlam`, which another thread may optimize and draw."""

    params: Params
    spacing: float
    prior_map: Grid | None
    poses: Array
    edges: Array
    optimized_edge_count: int
    keyframes: dict[int, Keyframe]
    relative_path: Array  # (T, 4): a node, and a pose in its frame

    def path(self) -> Array:
        """Return the (T, 3) optimized poses in the map frame."""
        anchors = self._optimized_poses[self.relative_path[:, 0].astype(int)]
        _, x, y, yaw = self.relative_path.T
        offsets = (x + 1j * y) * np.exp(1j * anchors[:, 2])
        return np.column_stack(
            [anchors[:, 0] + offsets.real, anchors[:, 1] + offsets.imag, wrap_angle(anchors[:, 2] + yaw)]
        )

    def map(self) -> Grid:
        """Return the keyframes drawn at their optimized poses, except those whose position on the map is unknown."""
        params = self.params
        poses = self._optimized_poses
        is_drawn = self._select_drawn_nodes()
        if self.prior_map:
            builder = OccupancyBuilder.from_grid(self.prior_map, PRIOR_MAP_HIT_COUNT)
        else:
            builder = OccupancyBuilder(params.grid_resolution, Pose(*poses[MAP_NODE, :2].tolist()))
        for node, keyframe in self.keyframes.items():
            if is_drawn[node]:
                rays = extract_rays(keyframe.scan, params, MAX_RAY_COUNT)
                builder.insert_scan(rays, Pose(*poses[node].tolist()), params.grid_range)
        builder.clear_footprints(self.path()[is_drawn[self.relative_path[:, 0].astype(int)]], params.robot_radius)
        if builder.is_truncated:
            log.warning("the map is cut off at %s cells a side; raise grid_resolution", f"{MAX_SIDE:,}")
        return builder.create_grid()

    def _select_drawn_nodes(self) -> Array:
        """Return a mask of the nodes to draw. After a recent, unresolved kidnap, they must not contradict the rest."""
        projection = Projection(*project_graph(self.edges, len(self.poses), MAP_NODE, np.inf))
        is_detached = projection.is_detached
        detached = [node for node in self.keyframes if is_detached[node]]
        if detached and (self.prior_map or self._compute_conflict(detached) > MAX_DETACHED_CONFLICT):
            log.warning(
                "scans are left out of the map, because the robot has not been found on it; drive through a mapped area"
            )
            return ~is_detached
        return np.ones_like(is_detached)

    def _compute_conflict(self, nodes: list[int]) -> float:
        """Return the conflict between the keyframes of `nodes` and the others near them."""
        poses = self._optimized_poses
        distances = KDTree(poses[nodes, :2]).query(poses[:, :2])[0]
        distances[nodes] = np.inf
        others = [node for node in self.keyframes if distances[node] < CONFLICT_RADIUS_M]
        if not others:
            return 0.0
        groups = [
            [Keyframe(self.keyframes[node].scan, Pose(*poses[node].tolist())) for node in group]
            for group in (others, nodes)
        ]
        first, second = (Submap(group, self.params, self.spacing) for group in groups)
        return first.compute_mutual_conflict(second, first.odometry_pose.to(second.odometry_pose))

    @cached_property
    def _optimized_poses(self) -> Array:
        return refine_poses(optimize_poses(self.poses, self.edges, self.optimized_edge_count).poses, self.edges)
