"""The logged and the estimated path of a VEX run, and LemLib's drift, in inches and degrees."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MultipleLocator

from mcl_py.evaluation.plots.legend import add_legend_below
from mcl_py.evaluation.plots.map_view import FOREGROUND_COLOR, draw_grid, draw_run
from mcl_py.evaluation.run import Run
from mcl_py.events import SECOND
from mcl_py.geometry import Array
from mcl_py.maps.grid import Grid
from mcl_py.sources.logs.vex_robot import INCH

LOGGED_COLOR = "#d55e00"
TICK_SPACING_IN = 24


def create_vex_figure(grid: Grid, run: Run, logged_poses: Array, drifts: Array) -> Figure:
    """`logged_poses` is (N, 3) in meters and radians; `drifts` is (N, 3) in inches and degrees."""
    figure = Figure(figsize=(11.5, 5.8), dpi=90, layout="constrained")
    panels = figure.subplot_mosaic([["field", "position"], ["field", "heading"]])
    field_axes = panels["field"]
    draw_grid(field_axes, grid)
    field_axes.plot(*logged_poses[:, :2].T, color=LOGGED_COLOR, linewidth=1, label="logged by LemLib")
    draw_run(field_axes, Run(run.stamps, run.poses, status=run.status))
    for axis in (field_axes.xaxis, field_axes.yaxis):
        axis.set_major_locator(MultipleLocator(TICK_SPACING_IN * INCH))
        axis.set_major_formatter(FuncFormatter(lambda meters, _: str(round(meters / INCH))))
    field_axes.set(xlabel="x (in)", ylabel="y (in)", title="The logged path and the estimate")
    add_legend_below(figure)

    seconds = run.stamps / SECOND
    drift_x, drift_y, drift_heading = np.where(np.asarray(run.status == "tracking")[:, None], drifts, np.nan).T
    position_axes = panels["position"]
    heading_axes = panels["heading"]
    position_axes.plot(seconds, np.hypot(drift_x, drift_y), color=FOREGROUND_COLOR, linewidth=1.5, label="distance")
    position_axes.plot(seconds, drift_x, color="#56b4e9", linewidth=1, label="x")
    position_axes.plot(seconds, drift_y, color="#cc79a7", linewidth=1, label="y")
    position_axes.set(title="LemLib's drift: logged minus estimated, while tracking", ylabel="in")
    position_axes.legend(ncols=3, frameon=False)
    heading_axes.plot(seconds, drift_heading, color=FOREGROUND_COLOR, linewidth=1)
    heading_axes.set(xlabel="time in the log (s)", ylabel="heading (°)")
    heading_axes.sharex(position_axes)
    for axes in (position_axes, heading_axes):
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#e6e9ee")
    return figure
