"""The transform tree, as tf2 keeps it (Foote, 2013), shared by the nodes and the bag replay."""

import bisect
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from transforms3d.quaternions import quat2mat

from mcl_py.errors import MessageError
from mcl_py.events import CLOCK_JUMP_NS, CLOCK_STEP_NS, MAX_COORDINATE_M, SECOND
from mcl_py.geometry import Array, Pose

HISTORY_NS = 10 * SECOND
MAX_SAMPLES = 2000  # per edge
MAX_FRAMES = 2000
MAX_LISTED_FRAMES = 12
EDGE_TIMEOUT_NS = SECOND
MIN_QUATERNION_NORM = 1e-3

Transform = tuple[float, float, float, float, float, float, float]  # x, y, z, then the quaternion's w, x, y, z


def normalize_frame_name(name: str) -> str:
    """Return `name` without surrounding whitespace and ROS 1's leading slash."""
    return name.strip().lstrip("/")


def diagnose_transform(transform: Transform) -> str | None:
    """Return the predicate of an error message if `transform` is invalid. The quaternion need not have unit norm."""
    if not math.hypot(*transform) < MAX_COORDINATE_M:
        return f"has values that are not finite or exceed {MAX_COORDINATE_M:g}; check its publisher"
    if math.hypot(*transform[3:]) < MIN_QUATERNION_NORM:
        return "has a quaternion of zeros; set w to 1 for no rotation"
    return None


@lru_cache(256)
def to_matrix(transform: Transform) -> Array:
    """Return the (4, 4) homogeneous matrix. It is cached, as most mounts are fixed, and must not be modified."""
    matrix = np.empty((4, 4))
    matrix[:3, :3] = quat2mat(transform[3:])
    matrix[:3, 3] = transform[:3]
    matrix[3] = 0, 0, 0, 1
    return matrix


def project_matrix(matrix: Array) -> Pose:
    """Return the planar pose of a (4, 4) transform: its origin and its x axis, projected on the xy plane."""
    (cos, _, _, x), (sin, _, _, y) = matrix[:2].tolist()
    return Pose(x, y, math.atan2(sin, cos))


def project_transform(transform: Transform) -> Pose:
    """Return `project_matrix(to_matrix(transform))`, without building the matrix if roll and pitch are zero."""
    x, y, _, qw, qx, qy, qz = transform
    if qx or qy:
        return project_matrix(to_matrix(transform))
    return Pose(x, y, math.atan2(2 * qw * qz, qw * qw - qz * qz))


class Edge:
    """The recent history of `parent_from_child` for one child frame."""

    def __init__(self, parent: str, static: bool) -> None:
        self.parent = parent
        self.is_static = static
        self.has_moved = False  # many fixed joints are republished on /tf
        self.has_tilted = False  # whether any sample had roll or pitch
        self.reset_count = 0  # of the clock
        self._stale_stamp = math.inf  # of the last sample, if that was over CLOCK_STEP_NS old
        self.stamps: list[int] = []
        self._transforms: list[Transform] = []

    def add_transform(self, stamp: int, transform: Transform) -> None:
        """Insert a sample in stamp order. A clock reset clears the history."""
        stamps = self.stamps
        transforms = self._transforms
        self.has_tilted = self.has_tilted or bool(transform[4] or transform[5])
        if stamps and not self.is_static:
            self.has_moved = self.has_moved or transform != transforms[-1]
        age = stamps[-1] - stamp if stamps else 0
        is_reset = age >= CLOCK_JUMP_NS or (age >= CLOCK_STEP_NS and stamp > self._stale_stamp)
        self._stale_stamp = stamp if age >= CLOCK_STEP_NS and not is_reset else math.inf
        self.reset_count += is_reset
        if is_reset or self.is_static or stamp == age == 0:
            del stamps[:], transforms[:]
        index = bisect.bisect_left(stamps, stamp)
        if index == len(stamps) or stamps[index] != stamp:
            stamps.insert(index, stamp)
            transforms.insert(index, transform)
        middle = len(stamps) // 2  # half of the history is dropped at once, for a constant amortized cost
        if 2 * middle > MAX_SAMPLES or stamps[middle] < stamp - HISTORY_NS:
            del stamps[: middle - 1], transforms[: middle - 1]

    def is_live(self, stamp: int) -> bool:
        """Return whether the edge has been published within EDGE_TIMEOUT_NS of `stamp`."""
        return abs(stamp - self.stamps[-1]) < EDGE_TIMEOUT_NS

    def interpolate_transform(self, stamp: int) -> Transform:
        """Return the linearly interpolated transform, or the nearest sample if the history does not cover `stamp`."""
        if stamp >= self.stamps[-1]:
            return self._transforms[-1]
        index = bisect.bisect_left(self.stamps, stamp)
        if index == 0 or self.stamps[index] == stamp or not self.has_moved:
            return self._transforms[index]
        fraction = (stamp - self.stamps[index - 1]) / (self.stamps[index] - self.stamps[index - 1])
        before, after = np.array(self._transforms[index - 1 : index + 1])
        before[3:] /= np.linalg.norm(before[3:])
        after[3:] /= math.copysign(np.linalg.norm(after[3:]), before[3:] @ after[3:])  # selects the shorter arc
        return tuple((before + fraction * (after - before)).tolist())


class FrameChain(NamedTuple):
    """The path between two frames. Both lists of edges start at the frames' lowest common ancestor."""

    to_target: list[Edge]
    to_source: list[Edge]

    def lookup_matrix(self, stamp: int) -> Array:
        """Return the (4, 4) transform `target_from_source` at `stamp`."""
        ancestor_from_source = _compose_edges(self.to_source, stamp)
        if not self.to_target:
            return ancestor_from_source
        return np.linalg.solve(_compose_edges(self.to_target, stamp), ancestor_from_source)

    def lookup_pose(self, stamp: int) -> Pose:
        """Return the planar `target_from_source` at `stamp`."""
        if len(self.to_source) == 1 and not self.to_target:
            return project_transform(self.to_source[0].interpolate_transform(stamp))
        return project_matrix(self.lookup_matrix(stamp))

    def has_reached(self, stamp: int) -> bool:
        """Return whether every moving joint has a sample at or after `stamp`."""
        return all(edge.stamps[-1] >= stamp for edge in self.to_target + self.to_source if edge.has_moved)

    def list_stamps_after(self, stamp: int) -> list[int]:
        """Return the sample stamps after `stamp` that all edges cover, or all such stamps after a clock reset."""
        histories: list[list[int]] = []
        end_stamp = math.inf
        for edge in self.to_source + self.to_target:
            # The first dynamic edge counts even if it is constant, so that a parked robot still has odometry.
            if not edge.is_static and (edge.has_moved or not histories):
                histories.append(edge.stamps)
                end_stamp = min(end_stamp, edge.stamps[-1])
        if end_stamp <= stamp - CLOCK_JUMP_NS:
            stamp = -1
        if len(histories) == 1:
            return histories[0][bisect.bisect(histories[0], stamp) :]
        new_stamps: set[int] = set()
        for history in histories:
            new_stamps.update(history[bisect.bisect(history, stamp) : bisect.bisect(history, end_stamp)])
        return sorted(new_stamps)


class FrameTree:
    """A forest in which each frame has one parent. Pass frame names through `normalize_frame_name` first."""

    def __init__(self) -> None:
        self.edges: dict[str, Edge] = {}  # by child frame
        self._chain_cache: dict[tuple[str, str], FrameChain | None] = {}

    def add_transform(self, parent: str, child: str, stamp: int, transform: Transform, static: bool) -> None:
        """Store `parent_from_child`. Raises MessageError, and stores nothing, if it is invalid."""
        if fault := diagnose_transform(transform):
            raise MessageError(f"the transform from '{parent}' to '{child}' {fault}")
        edge = self.edges.get(child)
        if edge is None or edge.parent != parent or (edge.is_static and not static):
            if not parent or not child or parent == child:
                raise MessageError(f"a transform leads from '{parent}' to '{child}'; give it two different frames")
            if edge is None and len(self.edges) >= MAX_FRAMES:
                raise MessageError(f"TF has over {MAX_FRAMES} frames, so '{child}' is ignored; publish fewer")
            edge = self.edges[child] = Edge(parent, static)
            self._chain_cache.clear()
        elif static and not edge.is_static:
            return  # /tf takes precedence over /tf_static
        edge.add_transform(stamp, transform)

    def list_ancestors(self, frame: str) -> Iterator[str]:
        """Yield `frame` and its ancestors up to the root. A cycle is traversed once."""
        visited = set()
        while frame not in visited:
            yield frame
            visited.add(frame)
            frame = self.edges[frame].parent if frame in self.edges else frame

    def find_chain(self, target: str, source: str) -> FrameChain | None:
        """Return the chain for `target_from_source`, or None if the frames are not connected."""
        if (target, source) not in self._chain_cache:
            if len(self._chain_cache) >= MAX_FRAMES:
                self._chain_cache.clear()
            self._chain_cache[target, source] = self._build_chain(target, source)
        return self._chain_cache[target, source]

    def format_frames(self) -> str:
        """Return a clause that lists the frames, for an error message."""
        names = sorted({*self.edges, *(edge.parent for edge in self.edges.values())})
        ellipsis = " …" if len(names) > MAX_LISTED_FRAMES else ""
        return f"TF has {', '.join(names[:MAX_LISTED_FRAMES])}{ellipsis}" if names else "TF is empty"

    def _build_chain(self, target: str, source: str) -> FrameChain | None:
        target_path = list(self.list_ancestors(target))
        source_path = list(self.list_ancestors(source))
        target_ancestors = set(target_path)
        common_ancestors = (frame for frame in source_path if frame in target_ancestors)
        ancestor = target if target in source_path else next(common_ancestors, None)
        if ancestor is None:
            return None
        return FrameChain(self._list_edges(target_path, ancestor), self._list_edges(source_path, ancestor))

    def _list_edges(self, path: list[str], ancestor: str) -> list[Edge]:
        """Return the edges from `ancestor` down to `path[0]`."""
        return [self.edges[frame] for frame in reversed(path[: path.index(ancestor)])]


def _compose_edges(edges: list[Edge], stamp: int) -> Array:
    matrix = to_matrix(edges[0].interpolate_transform(stamp)) if edges else np.eye(4)
    for edge in edges[1:]:
        matrix = matrix @ to_matrix(edge.interpolate_transform(stamp))
    return matrix
