"""The residuals of each range sensor, before and after its calibration."""

import numpy as np
from matplotlib.figure import Figure

from mcl_py.evaluation.calibration.estimation import DriveCalibration
from mcl_py.evaluation.plots.legend import add_legend_below
from mcl_py.evaluation.plots.map_view import FOREGROUND_COLOR, STATUS_COLORS
from mcl_py.files import escape_surrogates

MAX_RESIDUAL_MM = 450  # larger residuals are drawn at this limit
GIVEN_COLOR = STATUS_COLORS["ambiguous"]
INLIER_COLOR = STATUS_COLORS["tracking"]
UNUSED_COLOR = "#9aa3af"


def create_calibration_figure(calibration: DriveCalibration) -> Figure:
    """Return one row per sensor: its residuals against the expected range, and against time."""
    row_count = len(calibration.sensors)
    figure = Figure(figsize=(11, 1.1 + 1.7 * row_count), dpi=90, layout="constrained")
    figure.suptitle("Reading minus the distance on the map (mm)", color=FOREGROUND_COLOR, fontweight="bold")
    rows = figure.subplots(row_count, 2, sharex="col", sharey=True, squeeze=False, width_ratios=(2, 3))
    for row_index, (sensor, (range_axes, time_axes)) in enumerate(zip(calibration.sensors, rows, strict=True)):
        is_inlier = sensor.residuals.inlier_probabilities > 0.5
        series = (
            ("as given", GIVEN_COLOR, sensor.given_residuals, np.ones_like(is_inlier)),
            ("calibrated, not used (obstacle, corner, range limit)", UNUSED_COLOR, sensor.residuals, ~is_inlier),
            ("calibrated", INLIER_COLOR, sensor.residuals, is_inlier),
        )
        for label, color, (measured, expected, _), selection in series:
            residuals_mm = (1000 * (measured - expected)).clip(-MAX_RESIDUAL_MM, MAX_RESIDUAL_MM)[selection]
            style = {"color": color, "markersize": 2}
            range_axes.plot(1000 * expected[selection], residuals_mm, ".", **style)
            time_axes.plot(sensor.times[selection], residuals_mm, ".", **style)
            time_axes.plot([], [], "o", color=color, label="" if row_index else label)
        range_axes.set_ylabel(escape_surrogates(sensor.name), parse_math=False, fontweight="bold")
        for axes in (range_axes, time_axes):
            axes.axhline(0, color=FOREGROUND_COLOR, linewidth=0.6)
            axes.spines[["top", "right"]].set_visible(False)
    rows[-1, 0].set(xlabel="distance on the map (mm)", ylim=(-1.05 * MAX_RESIDUAL_MM, 1.05 * MAX_RESIDUAL_MM))
    rows[-1, 1].set(xlabel="time (s)")
    add_legend_below(figure)
    return figure
