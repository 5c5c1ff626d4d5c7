"""What an update has added to a map and removed from it."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D

from mcl_py.evaluation.plots.legend import add_legend_below
from mcl_py.evaluation.plots.map_view import (
    FOREGROUND_COLOR,
    MISSING_WALL_COLOR,
    UNMAPPED_OBSTACLE_COLOR,
    compute_known_bounds,
    draw_grid,
)
from mcl_py.evaluation.run import Run
from mcl_py.geometry import Array
from mcl_py.maps.grid import Grid
from mcl_py.slam.map_update import MapChanges

EXPLORED_COLOR = "#cfe6f7"
PATH_COLOR = "#9aa3af"
FIGURE_WIDTH_IN = 12
MAX_MASK_PIXELS = 700  # across the view; a larger mask is max-pooled, so that a change of one cell stays visible
MAX_PATH_POINTS = 20_000


def create_map_change_figure(changes: MapChanges, run: Run) -> Figure:
    """Return the updated map with its changes in color, and the positions from which they were observed."""
    bounds = left, right, bottom, top = compute_known_bounds(changes.grid)
    aspect_ratio = min(max((top - bottom) / (right - left), 0.25), 1.0)
    figure = Figure(figsize=(FIGURE_WIDTH_IN, 1 + FIGURE_WIDTH_IN * aspect_ratio), dpi=110, layout="constrained")
    figure.suptitle("Changes to the map", color=FOREGROUND_COLOR, fontweight="bold")
    axes = figure.subplots()
    stride = math.ceil(max(right - left, top - bottom) / changes.grid.resolution / MAX_MASK_PIXELS)
    areas = changes.compute_areas()
    for label, mask, color in (
        (f"new floor ({areas['explored_m2']:.1f} m²)", changes.explored, EXPLORED_COLOR),
        (f"removed ({areas['removed_m2']:.2f} m²)", changes.removed, MISSING_WALL_COLOR),
        (f"added ({areas['added_m2']:.2f} m²)", changes.added, UNMAPPED_OBSTACLE_COLOR),
    ):
        _draw_mask(axes, changes.grid, mask, color, stride)
        axes.plot([], [], "s", color=color, label=label)
    positions = run.poses[run.status == "tracking", :2]
    positions = positions[:: 1 + len(positions) // MAX_PATH_POINTS]
    axes.plot(*positions.T, ".", color=PATH_COLOR, markersize=1.5, label="tracked positions")
    draw_grid(axes, changes.grid, bounds)
    add_legend_below(figure)
    return figure


def _draw_mask(axes: Axes, grid: Grid, mask: Array, color: str, stride: int) -> None:
    """Color the cells of `grid` in `mask`, above the grid, in blocks of `stride` by `stride` cells."""
    for axis in (0, 1):
        mask = np.logical_or.reduceat(mask, np.arange(0, mask.shape[axis], stride), axis)
    pixels = mask[..., None] * np.rint(255 * np.array(to_rgba(color))).astype(np.uint8)
    extent = 0, stride * mask.shape[1], 0, stride * mask.shape[0]
    image = axes.imshow(pixels, origin="lower", extent=extent, interpolation="nearest", zorder=1)
    map_from_cells = Affine2D().scale(grid.resolution).rotate(grid.origin.yaw).translate(*grid.origin[:2])
    image.set_transform(map_from_cells + axes.transData)
