"""Worlds of wall segments, circles and tags. A world is also a grid, so it can be used as any map."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from mcl_py.errors import MapError
from mcl_py.geometry import Array, Pose
from mcl_py.kernels import to_float_tuple
from mcl_py.kernels.shapes import cast_at_shapes, cast_fans_at_shapes
from mcl_py.maps.grid import FREE, OCCUPIED, UNKNOWN, Grid
from mcl_py.maps.landmarks import NO_LANDMARKS, LandmarkMap
from mcl_py.maps.shape_index import ShapeIndex, build_shape_index

MAX_SHAPES = 5000
MIN_INDEXED_SHAPES = 100  # with fewer, testing every shape is faster than a spatial index
MAX_SIDE_CELLS = 5000
ARENA_CELLS = 160  # default number of cells across a small world
ROOM_RESOLUTION_M = 0.05  # default cell size of a large world
MIN_EXTENT_M = 0.1
BORDER_CELLS = 4  # padding around the walls
OPEN_WORLD_CELLS = 400  # default number of cells across a world that has only tags
MIN_OPEN_MARGIN_M = 5.0  # free space around a world that is not enclosed
MIN_FLOOR_AREA_RATIO = 0.25  # an enclosed component is floor if its area is at least this fraction of the largest
MIN_FLOOR_SPAN = 0.7  # fraction of the walls' extent that an enclosed floor covers on each axis


@dataclass(frozen=True, eq=False)
class World(Grid):
    """A grid with exact shapes, created by `World.of`. Rays intersect the shapes; everything else uses the cells."""

    segments: Array = field(default_factory=lambda: np.empty((0, 4)))  # (S, 4): x and y of one end, then of the other
    circles: Array = field(default_factory=lambda: np.empty((0, 3)))  # (C, 3): x, y and radius

    @classmethod
    def of(
        cls,
        segments: Any = (),
        circles: Any = (),
        landmarks: LandmarkMap = NO_LANDMARKS,
        floor: Any = (),
        resolution: float | None = None,
    ) -> "World":
        """Return a world. `floor` has one point in each free area; by default the free areas are inferred."""
        segments = np.array(segments, float).reshape(-1, 4)
        circles = np.array(circles, float).reshape(-1, 3)
        floor = np.array(floor, float).reshape(-1, 2)
        if len(segments) + len(circles) > MAX_SHAPES:
            raise MapError(f"the world has over {MAX_SHAPES:,} wall segments and circles; give it as a grid map")
        centers = circles[:, :2]
        radii = circles[:, 2:]
        shape_points = np.concatenate([segments.reshape(-1, 2), centers - radii, centers + radii])
        all_points = np.concatenate([shape_points, landmarks.positions, floor])
        if not len(all_points):
            raise MapError("the world is empty; give it walls, circles or tags")
        if len(segments):
            cell_size = resolution or min(
                max(np.ptp(shape_points, axis=0).max(), MIN_EXTENT_M) / ARENA_CELLS, ROOM_RESOLUTION_M
            )
            cells, origin = _rasterize_shapes(segments, circles, all_points, BORDER_CELLS * cell_size, cell_size)
            if _mark_floor(cells, (floor - origin[:2]) / cell_size):
                return cls(cells, float(cell_size), origin, landmarks, segments, circles)
        extent = np.ptp(all_points, axis=0).max()
        margin = max(MIN_OPEN_MARGIN_M, extent / 2)
        cell_size = resolution or (ROOM_RESOLUTION_M if len(shape_points) else (extent + 2 * margin) / OPEN_WORLD_CELLS)
        cells, origin = _rasterize_shapes(segments, circles, all_points, margin, cell_size)
        _mark_floor(cells, np.concatenate([[(0, 0)], (floor - origin[:2]) / cell_size]), closed=False)
        return cls(cells, float(cell_size), origin, landmarks, segments, circles)

    def cast_flat(self, x: Array, y: Array, direction: Array, range_max: float) -> Array:
        if self._shape_index:
            return self.cast_fan(np.array([x, y, direction]), Pose(), np.zeros(1), range_max)
        return cast_at_shapes(self.segments, self.circles, x, y, direction, range_max)

    def cast_fan(self, poses: Array, mount: Pose, offsets: Array, range_max: float) -> Array:
        poses = np.ascontiguousarray(poses, float)
        mount_tuple = to_float_tuple(mount)
        if index := self._shape_index:
            from mcl_py.kernels.shape_index import cast_fans_through_index  # only large worlds need it compiled

            return cast_fans_through_index(self.segments, self.circles, *index, poses, mount_tuple, offsets, range_max)
        return cast_fans_at_shapes(self.segments, self.circles, poses, mount_tuple, offsets, range_max)

    @cached_property
    def _shape_index(self) -> ShapeIndex | None:
        is_large = len(self.segments) + len(self.circles) >= MIN_INDEXED_SHAPES
        return build_shape_index(self.segments, self.circles) if is_large else None


def create_landmark_world(landmarks: LandmarkMap) -> Grid:
    """Return a world without walls whose free space extends well beyond the landmarks."""
    return World.of(landmarks=landmarks)


def _rasterize_shapes(
    segments: Array, circles: Array, points: Array, margin: float, cell_size: float
) -> tuple[Array, Pose]:
    """Return cells that cover `points`, OCCUPIED on the shapes' outlines and FREE elsewhere, and their origin."""
    # The half cell makes the outermost walls run through cell centres.
    corner = points.min(axis=0) - (round(margin / cell_size) + 0.5) * cell_size
    width, height = np.ceil((points.max(axis=0) + margin - corner) / cell_size)
    if not max(width, height) <= MAX_SIDE_CELLS:
        raise MapError(
            f"the world is over {MAX_SIDE_CELLS:,} cells of {cell_size:g} m across; check its units and resolution"
        )
    cells = np.full((int(height), int(width)), FREE, np.int8)
    # Outlines are sampled about twice per cell, so that they have no gaps.
    for start, end in (segments.reshape(-1, 2, 2) - corner) / cell_size:
        col, row = np.linspace(start, end, 2 + int(2 * math.dist(start, end))).astype(int).T
        cells[row, col] = OCCUPIED
    for x, y, radius in (circles - [*corner, 0]) / cell_size:
        angles = np.linspace(0, math.tau, 8 + int(13 * radius))
        cells[(y + radius * np.sin(angles)).astype(int), (x + radius * np.cos(angles)).astype(int)] = OCCUPIED
    return cells, Pose(*corner.tolist())


def _mark_floor(cells: Array, seeds: Array, closed: bool = True) -> bool:
    """Mark the free components that contain none of the (N, 2) seed cells as UNKNOWN, in place.

    Without seeds, the large enclosed components stay free. Return False, with `cells` unchanged, if `closed` is true
    and the floor is not enclosed.
    """
    if not (cells == OCCUPIED).any():
        return not closed
    from scipy import ndimage  # slow to import, and most runs do not need it

    labels, _ = ndimage.label(cells == FREE)
    exterior_label = labels[0, 0]
    if len(seeds):
        floor_labels = labels[seeds[:, 1].astype(int), seeds[:, 0].astype(int)]
        if not floor_labels.all():
            raise MapError("a 'floor' point lies on a wall; move it into free space")
    else:
        cell_counts = np.bincount(labels.ravel())
        cell_counts[[0, exterior_label]] = 0
        floor_labels = np.flatnonzero(cell_counts >= MIN_FLOOR_AREA_RATIO * max(int(cell_counts.max()), 1))
        if not _spans_walls(np.isin(labels, floor_labels), cells == OCCUPIED):
            return False
    if closed and exterior_label in floor_labels:
        return False
    cells[(labels > 0) & ~np.isin(labels, floor_labels)] = UNKNOWN
    return True


def _spans_walls(floor: Array, walls: Array) -> bool:
    """Return whether `floor` covers most of the walls' extent on both axes, unlike the interior of an obstacle."""
    return all(floor.any(axis).sum() > MIN_FLOOR_SPAN * np.ptp(np.flatnonzero(walls.any(axis))) for axis in (0, 1))
