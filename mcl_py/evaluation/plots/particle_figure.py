"""A small picture of weighted particles, for following a filter step by step."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from mcl_py.evaluation.plots.map_view import FOREGROUND_COLOR, Bounds, draw_grid
from mcl_py.geometry import Array, Pose
from mcl_py.maps.grid import Grid
from mcl_py.maps.landmarks import LandmarkMap

TRUTH_COLOR = "#009e73"
ESTIMATED_LANDMARK_COLOR = "#f03b20"
PATH_COLORS = TRUTH_COLOR, "#9aa3af", "#0072b2"
UNIFORM_MARKER_AREA = 7.0  # square points, for a weight of 1 / N
MARKER_AREA_LIMITS = 1.0, 70.0
MAX_RELATIVE_WEIGHT = 8.0  # the end of the color scale, in units of 1 / N
PALETTE_SIZE = 64


def draw_particles(
    grid: Grid,
    poses: Array,
    weights: Array,
    truth: Pose,
    title: str = "",
    *,
    maps: Sequence[LandmarkMap] = (),
    paths: Mapping[str, Sequence[Sequence[float]]] | None = None,
    bounds: Bounds | None = None,
) -> Image.Image:
    """Return a picture of (3, N) `poses`, whose marker areas and colors show the (N,) normalized `weights`.

    `maps` are the landmark estimates of SLAM particles. `paths` has labeled sequences of poses. `bounds` is the left,
    right, bottom and top of the view in meters, by default the whole map.
    """
    figure = Figure(figsize=(5.0, 4.6), dpi=80)
    axes = figure.add_axes((0.13, 0.2, 0.68, 0.69))
    draw_grid(axes, grid, bounds)
    for index, (label, path) in enumerate((paths or {}).items()):
        axes.plot(*np.array(path)[:, :2].T, color=PATH_COLORS[index % len(PATH_COLORS)], linewidth=1.2, label=label)
    if maps:
        positions = np.concatenate([landmarks.positions for landmarks in maps])
        axes.plot(*positions.T, "+", color=ESTIMATED_LANDMARK_COLOR, markersize=4, label="mapped landmarks")
    order = np.argsort(weights)  # the heaviest are drawn last
    relative_weights = len(weights) * weights[order]
    areas = (UNIFORM_MARKER_AREA * relative_weights).clip(*MARKER_AREA_LIMITS)
    x, y = poses[:2, order]
    markers = axes.scatter(x, y, areas, relative_weights, cmap="cool", linewidths=0, zorder=3)
    markers.set_clim(0, MAX_RELATIVE_WEIGHT)
    figure.colorbar(markers, figure.add_axes((0.84, 0.2, 0.03, 0.69)), label="weight × N", extend="max")
    _draw_robot(axes, truth)
    distinct_count = np.unique(poses, axis=1).shape[1]
    counts = f"N = {len(weights):,}, distinct {distinct_count:,}, effective {1 / (weights @ weights):,.0f}"
    axes.set_title(f"{title}\n{counts}", fontsize=11, color=FOREGROUND_COLOR, parse_math=False)
    figure.legend(loc="lower center", ncols=3, frameon=False, fontsize=9, borderpad=0)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # type: ignore[no-untyped-call, unused-ignore]
    pixels = np.asarray(canvas.buffer_rgba())  # type: ignore[no-untyped-call, unused-ignore]
    return Image.fromarray(pixels).convert("RGB").quantize(PALETTE_SIZE, Image.Quantize.FASTOCTREE)


def _draw_robot(axes: Axes, pose: Pose) -> None:
    ring = {"markersize": 11, "markerfacecolor": "none", "markeredgewidth": 2, "color": TRUTH_COLOR}
    axes.plot(pose.x, pose.y, "o", zorder=4, label="true pose", **ring)  # type: ignore[arg-type, unused-ignore]
    tip = 22 * math.cos(pose.yaw), 22 * math.sin(pose.yaw)
    arrow = {"arrowstyle": "<-", "color": TRUTH_COLOR, "linewidth": 1.5}
    axes.annotate("", pose[:2], tip, textcoords="offset points", arrowprops=arrow, zorder=4)
