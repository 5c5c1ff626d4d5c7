"""The figure of a SLAM run: the estimated map, and the paths on it."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mcl_py.evaluation.metrics import CHI2_95
from mcl_py.evaluation.plots.legend import add_legend_below
from mcl_py.evaluation.plots.map_view import (
    ALTERNATIVE_COLOR,
    FOREGROUND_COLOR,
    REFERENCE_COLOR,
    STATUS_COLORS,
    TAG_COLOR,
    draw_grid,
    draw_tags,
)
from mcl_py.files import escape_surrogates, write_atomically
from mcl_py.geometry import Array
from mcl_py.maps.grid import Grid
from mcl_py.maps.landmarks import LandmarkMap

MAX_DRAWN_PARTICLES = 2000


def save_slam_picture(file: Path, built_map: Grid | LandmarkMap, path: Array, title: str, **overlays: Any) -> None:
    """Write the figure atomically. `overlays` are the keyword arguments of `draw_slam`."""
    figure = Figure(figsize=(9, 8), layout="constrained")
    axes = figure.subplots()
    draw_slam(axes, built_map, path, **overlays)
    axes.set_title(
        escape_surrogates(title), loc="left", fontsize=14, fontweight="bold", color=FOREGROUND_COLOR, parse_math=False
    )
    add_legend_below(figure)
    with write_atomically(file) as temporary_path:
        figure.savefig(temporary_path, dpi=100)


def draw_slam(
    axes: Axes,
    built_map: Grid | LandmarkMap,
    path: Array,
    *,
    true_path: Array | None = None,
    odometry_path: Array | None = None,
    particles: Array | None = None,
    true_landmarks: Array | None = None,
) -> None:
    """Draw the map and the path. The rows of each array start with x and y in the map frame."""
    if true_path is not None:
        axes.plot(*true_path[:, :2].T, color=REFERENCE_COLOR, linewidth=4.5, label="reference")
    axes.plot(*path[:, :2].T, color=STATUS_COLORS["tracking"], linewidth=1.3, label="estimate", zorder=3)
    if isinstance(built_map, Grid):
        draw_grid(axes, built_map)
    else:
        _draw_landmarks(axes, built_map)
        if true_landmarks is not None:
            axes.plot(*true_landmarks.T, "+", color=FOREGROUND_COLOR, markersize=13, label="true landmarks", zorder=1)
        axes.set(xlabel="x (m)", ylabel="y (m)")
        axes.set_aspect("equal", adjustable="datalim")
    if odometry_path is not None:  # it may drift far, so it does not affect the axis limits
        style: dict[str, Any] = {"color": STATUS_COLORS["lost"], "linewidth": 1, "linestyle": "--", "alpha": 0.6}
        axes.add_artist(Line2D(odometry_path[:, 0], odometry_path[:, 1], label="dead reckoning", **style))
    axes.plot(*path[0, :2], "o", color="white", markeredgecolor=FOREGROUND_COLOR, markersize=7, label="start", zorder=4)
    if particles is not None:
        positions = particles[:: math.ceil(len(particles) / MAX_DRAWN_PARTICLES), :2]
        axes.plot(*positions.T, ".", color=ALTERNATIVE_COLOR, markersize=3, label="particles", zorder=5)


def _draw_landmarks(axes: Axes, landmarks: LandmarkMap) -> None:
    """Draw the landmarks with their 95 % confidence ellipses."""
    draw_tags(axes, landmarks)
    if landmarks.covariances is not None and len(landmarks):
        variances, eigenvectors = np.linalg.eigh(landmarks.covariances)
        widths, heights = 2 * np.sqrt(CHI2_95 * variances.clip(0)).T
        angles = np.degrees(np.arctan2(eigenvectors[:, 1, 0], eigenvectors[:, 0, 0]))
        placement: dict[str, Any] = {"units": "xy", "offsets": landmarks.positions, "offset_transform": axes.transData}
        axes.add_collection(EllipseCollection(widths, heights, angles, color=TAG_COLOR, alpha=0.2, **placement), False)
