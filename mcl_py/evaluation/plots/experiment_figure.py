"""The figure of an experiment: the final error of each run, and the number of good runs."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from mcl_py.evaluation.plots.legend import add_legend_below
from mcl_py.evaluation.plots.map_view import FOREGROUND_COLOR
from mcl_py.geometry import Array

MIN_PLOTTED_CM = 0.05  # the lower end of the logarithmic scale


def create_sweep_figure(
    title: str, axis_name: str, values: Sequence[str], series: Mapping[str, Array], tolerance: float
) -> Figure:
    """Each series is (values, seeds, 3): a run's final error and spread in meters, and 1 if the run is good."""
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    figure.suptitle(title, color=FOREGROUND_COLOR, fontweight="bold", parse_math=False)
    error_axes, count_axes = figure.subplots(1, 2, width_ratios=(3, 2))
    width = 0.7 / len(series)
    for index, (label, runs) in enumerate(series.items()):
        errors, position_stds = np.maximum(100 * runs[..., :2], MIN_PLOTTED_CM).transpose(2, 0, 1)
        positions = np.arange(len(values)) + width * (index - (len(series) - 1) / 2)
        color = f"C{index % 10}"
        offsets = np.linspace(-0.3, 0.3, errors.shape[1]) * width
        error_axes.scatter(positions[:, None] + offsets, errors, 9, color, alpha=0.5, linewidths=0)
        left = positions - 0.45 * width
        right = positions + 0.45 * width
        error_axes.hlines(np.median(errors, axis=1), left, right, color, label=_escape_math(label))
        std_label = "" if index else "median spread"
        error_axes.plot(positions, np.median(position_stds, axis=1), "x", color=FOREGROUND_COLOR, label=std_label)
        within_counts = (runs[..., 0] <= tolerance).sum(axis=1)
        count_axes.bar_label(count_axes.bar(positions, within_counts, 0.9 * width, color=color, alpha=0.35))
        count_axes.bar(positions, runs[..., 2].sum(axis=1), 0.9 * width, color=color)
    seed_count = errors.shape[1]
    error_axes.axhline(100 * tolerance, color=FOREGROUND_COLOR, linewidth=0.6, linestyle=":")
    error_axes.set(yscale="log", title="Final error of each run, and the median (cm)")
    error_axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    count_title = f"Runs of {seed_count} that end within {100 * tolerance:g} cm\n(pale: with false tracking)"
    count_axes.set(ylim=(0, 1.1 * seed_count), title=count_title)
    count_axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    for axes in (error_axes, count_axes):
        axes.set_xticks(range(len(values)), list(map(_escape_math, values)))
        axes.set_xlabel(axis_name)
        axes.spines[["top", "right"]].set_visible(False)
    add_legend_below(figure)
    return figure


def _escape_math(label: str) -> str:
    """Return `label` with its dollar signs escaped, between which matplotlib would parse a formula."""
    return label.replace("$", r"\$")
