"""Draws a map, and a run on it, from above."""

import math
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.transforms import Affine2D

from mcl_py.evaluation.run import Run, Trajectory
from mcl_py.geometry import Array
from mcl_py.maps.grid import FREE, OCCUPIED, UNKNOWN, Grid
from mcl_py.maps.landmarks import LandmarkMap
from mcl_py.maps.world import World

if TYPE_CHECKING:
    from mcl_py.evaluation.map_review import MapReview

STATUS_COLORS = {"tracking": "#0072b2", "ambiguous": "#e69f00", "lost": "#d1245a"}  # safe for color blindness
FOREGROUND_COLOR = "#27303b"
UNKNOWN_COLOR = "#e6e9ee"
ALTERNATIVE_COLOR = "#9467bd"
REFERENCE_COLOR = "#a9dbb8"
TAG_COLOR = "#8c510a"
MISSING_WALL_COLOR = "#e4412b"
UNMAPPED_OBSTACLE_COLOR = "#009e73"
WEAK_GEOMETRY_COLOR = "#f7e58a"
QUALITY_COLORMAP = LinearSegmentedColormap.from_list(
    "quality",
    [(0, STATUS_COLORS["lost"]), (0.4, STATUS_COLORS["lost"]), (0.7, "#e69f00"), (0.85, "#56b4e9"), (1, "#00467a")],
).with_extremes(bad="#9aa3af")
MAX_LABELS = 60  # above this count, landmarks are drawn without their ids
MAX_PIXELS = 1500  # along a side; a larger grid is max-pooled
MAX_DRAWN_HYPOTHESES = 20_000
MAX_PATH_SEGMENTS = 2000
MIN_PATH_BREAK_M = 0.5

Bounds = tuple[float, float, float, float]  # left, right, bottom, top


def compute_known_bounds(grid: Grid, visited_positions: Array | None = None) -> Bounds:
    """Return the bounds of the known cells; for a world without walls, of its tags and the (N, 2) positions."""
    if isinstance(grid, World) and len(grid.landmarks) and not len(grid.segments) + len(grid.circles):
        points = np.vstack([grid.landmarks.positions, *([] if visited_positions is None else [visited_positions])])
        margin = max(0.08 * np.ptp(points, axis=0).max(), 0.5)
        left, bottom = points.min(axis=0) - margin
        right, top = points.max(axis=0) + margin
        return left, right, bottom, top
    stride = math.ceil(max(grid.cells.shape) / MAX_PIXELS)
    rows, columns = np.nonzero(grid.cells[::stride, ::stride] != UNKNOWN)
    if not len(rows):
        rows, columns = (np.array([0, size]) for size in grid.cells.shape)
    x, y = grid.to_map(columns * stride, rows * stride)
    margin = 0.02 * max(np.ptp(x), np.ptp(y)) + stride * grid.resolution
    return x.min() - margin, x.max() + margin, y.min() - margin, y.max() + margin


def draw_grid(axes: Axes, grid: Grid, bounds: Bounds | None = None) -> None:
    """Draw `grid` in the map frame, and set the view to `bounds`, or else to the known cells."""
    left, right, bottom, top = bounds or compute_known_bounds(grid)
    # The cropped square contains the view at any rotation of the grid.
    radius_cells = 0.75 * max(right - left, top - bottom) / grid.resolution
    center_cell = grid.to_cells((left + right) / 2, (bottom + top) / 2)
    (first_column, end_column), (first_row, end_row) = (
        np.clip([center - radius_cells, center + radius_cells + 1], 0, size).astype(int)
        for center, size in zip(center_cell, grid.cells.shape[::-1], strict=True)
    )
    cells = grid.cells[first_row:end_row, first_column:end_column]
    if cells.size:
        stride = math.ceil(max(cells.shape) / MAX_PIXELS)
        for axis in (0, 1):  # max-pooling preserves thin walls
            cells = np.maximum.reduceat(cells, np.arange(0, cells.shape[axis], stride), axis)
        shades = np.select([cells == OCCUPIED, cells == FREE], [1.0, 0.0], 0.1).astype(np.float32)
        colormap = LinearSegmentedColormap.from_list(
            "grid", [(0, "white"), (0.1, UNKNOWN_COLOR), (1, FOREGROUND_COLOR)]
        )
        height, width = cells.shape
        extent = first_column, first_column + stride * width, first_row, first_row + stride * height
        image = axes.imshow(shades, colormap, vmin=0, vmax=1, origin="lower", extent=extent)
        map_from_cells = Affine2D().scale(grid.resolution).rotate(grid.origin.yaw).translate(*grid.origin[:2])
        image.set_transform(map_from_cells + axes.transData)
    draw_tags(axes, grid.landmarks)
    axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal", xlabel="x (m)", ylabel="y (m)")
    axes.set_facecolor(UNKNOWN_COLOR)


def draw_tags(axes: Axes, tags: LandmarkMap) -> None:
    if len(tags):
        axes.plot(*tags.positions.T, "D", color=TAG_COLOR, markersize=5, label="landmarks")
    if len(tags) <= MAX_LABELS:
        for tag_id, position in zip(tags.ids.tolist(), tags.positions.tolist(), strict=True):
            axes.annotate(str(tag_id), position, (5, -11), textcoords="offset points", color=TAG_COLOR)


def draw_run(axes: Axes, run: Run, reference: Trajectory | None = None) -> None:
    """Draw the path over the reference and the alternative hypotheses, with legend labels.

    Where the status is `tracking`, the path's color shows its quality, if `run` has one.
    """
    if reference is not None and len(reference.stamps):
        axes.plot(*_split_at_jumps(reference.poses).T, color=REFERENCE_COLOR, linewidth=5.5, label="reference")
    if len(positions := run.alternative_positions):
        positions = positions[:: math.ceil(len(positions) / MAX_DRAWN_HYPOTHESES)]
        axes.plot(*positions.T, "x", color=ALTERNATIVE_COLOR, markersize=4, alpha=0.6, label="other hypotheses")
    if not len(run.poses):
        return
    for status, color in STATUS_COLORS.items():
        has_status = np.full(len(run.poses), status == "tracking") if run.status is None else run.status == status
        if not has_status.any():
            continue
        points = _split_at_jumps(np.where(has_status[:, None], run.poses, np.nan))
        if status != "tracking":
            axes.plot(*points.T, "o", color=color, markersize=4, fillstyle="none", label=status)
        elif has_quality(run):
            _draw_quality_path(axes, run, has_status)
        else:
            axes.plot(*points.T, color=color, linewidth=1.5, label="estimate" if run.status is None else status)
    axes.plot(*run.poses[0, :2], "o", color="white", markeredgecolor=FOREGROUND_COLOR, markersize=7, label="start")
    axes.plot(*run.poses[-1, :2], "s", color=FOREGROUND_COLOR, markeredgecolor="white", markersize=7, label="end")


def draw_map_review(axes: Axes, review: "MapReview") -> None:
    """Mark the defects of the map, with legend labels."""
    layers = (
        (review.weak_positions, "o", 13, WEAK_GEOMETRY_COLOR, "weak geometry"),
        (review.missing_walls, "X", 5, MISSING_WALL_COLOR, "mapped, but not there"),
        (review.unmapped_obstacles, "s", 3.5, UNMAPPED_OBSTACLE_COLOR, "there, but not mapped"),
    )
    for positions, marker, size, color, label in layers:
        if len(positions):
            axes.plot(*positions.T, marker, color=color, markersize=size, markeredgewidth=0, zorder=1, label=label)


def has_quality(run: Run) -> bool:
    return run.quality is not None and bool(np.isfinite(run.quality).any())


def _draw_quality_path(axes: Axes, run: Run, is_drawn: Array) -> None:
    """Draw the path as segments, each in the color of its lowest quality."""
    assert run.quality is not None
    rows = _split_at_jumps(np.where(is_drawn[:, None], np.column_stack([run.poses[:, :2], run.quality]), np.nan), 3)
    stride = math.ceil(len(rows) / MAX_PATH_SEGMENTS)
    segments = [rows[first : first + stride + 1, :2] for first in range(0, len(rows), stride)]
    lines = LineCollection(segments, linewidths=2.2, cmap=QUALITY_COLORMAP, norm=Normalize(0, 1), capstyle="round")
    lines.set_array(np.fmin.reduceat(rows[:, 2], np.arange(0, len(rows), stride)))
    lines.set_zorder(2.5)
    axes.add_collection(lines, autolim=False)


def _split_at_jumps(rows: Array, column_count: int = 2) -> Array:
    """Return the first columns of `rows`, which start with x and y, with a row of NaN inserted at each jump."""
    step_lengths = np.hypot(*np.diff(rows[:, :2], axis=0).T)
    valid_lengths = step_lengths[np.isfinite(step_lengths)]
    max_length = max(MIN_PATH_BREAK_M, 3 * np.percentile(valid_lengths, 90)) if len(valid_lengths) else math.inf
    return np.insert(rows[:, :column_count], np.flatnonzero(step_lengths > max_length) + 1, np.nan, axis=0)
