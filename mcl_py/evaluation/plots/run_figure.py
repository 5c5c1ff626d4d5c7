"""The figure of a run: its path on the map, beside its error, standard deviation, quality and status over time."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from mcl_py.evaluation.plots.map_view import (
    FOREGROUND_COLOR,
    QUALITY_COLORMAP,
    STATUS_COLORS,
    UNKNOWN_COLOR,
    Bounds,
    compute_known_bounds,
    draw_grid,
    draw_map_review,
    draw_run,
    has_quality,
)
from mcl_py.evaluation.run import Run, Trajectory
from mcl_py.events import SECOND
from mcl_py.files import escape_surrogates, write_atomically
from mcl_py.geometry import Array
from mcl_py.maps.grid import Grid

if TYPE_CHECKING:
    from mcl_py.evaluation.incidents import Incident
    from mcl_py.evaluation.map_review import MapReview

FIGURE_SIZE_IN = 14, 7.4
MAP_ASPECT_RATIO = 1.25
MIN_VIEW_MARGIN_M = 4.0
MIN_LOG_SCALE_CM = 0.1
MAX_NUMBERED_INCIDENTS = 20
LINE_COLOR = STATUS_COLORS["tracking"]
REFERENCE_LINE_COLOR = "#4fb372"
NOTE_COLOR = "#5b6573"
_STYLE = {"axes.edgecolor": "#9aa3af", "font.size": 9.5, "axes.titlesize": 10, "axes.titlelocation": "left"}
_COMPACT_LEGEND = {"columnspacing": 1.0, "handlelength": 1.4, "handletextpad": 0.5, "frameon": False}
_BADGE = {"boxstyle": "circle,pad=0.2", "facecolor": FOREGROUND_COLOR, "edgecolor": "white"}


class Annotations(NamedTuple):
    """The results of a replay's evaluation that the figure shows."""

    start_stamp: int
    incidents: Sequence["Incident"] = ()
    map_review: "MapReview | None" = None
    reference_quality: Array | None = None


def save_picture(
    path: Path, grid: Grid, run: Run, reference: Trajectory | None = None, title: str = "", *, overwrite: bool = False
) -> None:
    """Write the figure of `create_run_figure` atomically."""
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        create_run_figure(grid, run, reference, title).savefig(temporary_path)


def create_run_figure(
    grid: Grid, run: Run, reference: Trajectory | None = None, title: str = "", annotations: Annotations | None = None
) -> Figure:
    """Return the figure. Its first axes are the map, and the next ones the time series."""
    annotations = annotations or Annotations(run.stamps[0] if len(run.stamps) else 0)
    with mpl.rc_context(_STYLE):  # type: ignore[arg-type, unused-ignore]
        figure = Figure(figsize=FIGURE_SIZE_IN, dpi=110)
        title = escape_surrogates(title)
        figure.text(0.058, 0.955, title, fontsize=14, fontweight="bold", color=FOREGROUND_COLOR, parse_math=False)
        width, height = FIGURE_SIZE_IN
        map_axes = figure.add_axes((0.058, 0.14, 0.79 * height * MAP_ASPECT_RATIO / width, 0.79))
        draw_grid(map_axes, grid, _compute_view(grid, run, reference))
        draw_run(map_axes, run, reference)
        if annotations.map_review:
            draw_map_review(map_axes, annotations.map_review)
        if len(run.stamps):
            map_axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.07), ncols=5, **_COMPACT_LEGEND)
            panels = _draw_panels(figure, run, reference, annotations)
            _mark_incidents(map_axes, panels, annotations.incidents)
    return figure


def _draw_panels(figure: Figure, run: Run, reference: Trajectory | None, annotations: Annotations) -> list[Axes]:
    """Draw one time series for each quantity that `run` has, and return their axes."""
    draw_functions: list[Callable[[Axes, Array], None]] = []
    if reference is not None and np.isfinite(errors := np.hypot(*run.compute_errors(reference)[:, :2].T)).any():
        draw_functions.append(partial(_draw_lengths, title="Distance from the reference", lengths=errors))
    if (position_stds := run.compute_position_std()) is not None:
        draw_functions.append(partial(_draw_lengths, title="Standard deviation of the position", lengths=position_stds))
    if has_quality(run):
        draw_functions.append(partial(_draw_quality, run=run, reference_quality=annotations.reference_quality))
    elif run.fit is not None:
        draw_functions.append(partial(_draw_fit, fit=run.fit))
    heights = [1.0] * len(draw_functions)
    if run.status is not None:
        draw_functions.append(partial(_draw_status, status=run.status))
        heights.append(0.22)
    if not draw_functions:
        return []
    layout = {"left": 0.645, "right": 0.98, "bottom": 0.14, "top": 0.9, "hspace": 0.32}
    panels = figure.subplots(
        len(draw_functions), sharex=True, squeeze=False, height_ratios=heights, gridspec_kw=layout
    )[:, 0]
    times = (run.stamps - annotations.start_stamp) / SECOND
    for axes, draw_panel in zip(panels, draw_functions, strict=True):
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color=UNKNOWN_COLOR)
        draw_panel(axes, times)
    panels[-1].set(xlabel="time (s)", xlim=(times.min(), max(times.max(), times.min() + 0.1)))
    return list(panels)


def _draw_lengths(axes: Axes, times: Array, title: str, lengths: Array) -> None:
    is_valid = np.isfinite(lengths)
    centimeters = 100 * lengths[is_valid]
    axes.plot(times[is_valid], centimeters, color=LINE_COLOR, linewidth=1)
    axes.set(title=title, ylabel="cm")
    axes.set_title(f"median {np.median(centimeters):.1f} cm", loc="right", color=NOTE_COLOR)
    if centimeters.max() < 20 * max(np.median(centimeters), MIN_LOG_SCALE_CM):
        axes.set_ylim(bottom=0)
        return
    axes.set_yscale("log")  # otherwise a brief loss of the pose would flatten the rest
    axes.set_ylim(max(0.7 * centimeters.min(), MIN_LOG_SCALE_CM), 1.5 * centimeters.max())
    axes.yaxis.set(major_locator=LogLocator(numticks=6), minor_locator=NullLocator())
    axes.yaxis.set_major_formatter("{x:g}")


def _draw_quality(axes: Axes, times: Array, run: Run, reference_quality: Array | None) -> None:
    assert run.quality is not None
    if reference_quality is not None:
        axes.plot(times, 100 * reference_quality, color=REFERENCE_LINE_COLOR, linewidth=1.5, label="reference")
    axes.plot(times, 100 * run.quality, color=LINE_COLOR, linewidth=1, label="estimate")
    if run.published_quality is not None and (abs(run.published_quality - run.quality) > 0.1).any():
        axes.plot(times, 100 * run.published_quality, ":", color=FOREGROUND_COLOR, linewidth=1, label="published")
    if len(axes.lines) > 1:
        axes.legend(loc="lower right", ncols=3, **_COMPACT_LEGEND)
    # The strip along the y axis is the key to the path's colors.
    strip = np.linspace(0, 1, 50)[:, None]
    axes.imshow(strip, QUALITY_COLORMAP, aspect="auto", origin="lower", extent=(0, 0.015, 0, 100)).set_transform(
        axes.get_yaxis_transform()
    )
    axes.set(title="Quality: agreement with the map", ylabel="%", ylim=(0, 103))
    axes.set_title(f"mean {100 * np.nanmean(run.quality):.1f} %", loc="right", color=NOTE_COLOR)


def _draw_fit(axes: Axes, times: Array, fit: Array) -> None:
    axes.plot(times, 100 * fit, color=LINE_COLOR, linewidth=1)
    axes.set(title="Fit: the fraction of each reading that the map explains", ylabel="%", ylim=(0, 103))


def _draw_status(axes: Axes, times: Array, status: Array) -> None:
    starts = np.flatnonzero(np.r_[True, status[1:] != status[:-1]])
    spans = np.column_stack([times[starts], np.diff(times[starts], append=times[-1])])
    for name, color in STATUS_COLORS.items():  # the edge line keeps a short interval visible
        axes.broken_barh(spans[status[starts] == name].tolist(), (0, 1), color=color, linewidth=1)
    axes.set(title="Status", yticks=[], ylim=(0, 1))
    axes.set_title(f"tracking {100 * np.mean(status == 'tracking'):.1f} %", loc="right", color=NOTE_COLOR)


def _mark_incidents(map_axes: Axes, panels: Sequence[Axes], incidents: Sequence["Incident"]) -> None:
    """Number the first incidents on the map and on the last panel, as the terminal does."""
    for number, incident in enumerate(incidents[:MAX_NUMBERED_INCIDENTS], 1):
        badge: dict[str, Any] = {
            "text": str(number),
            "color": "white",
            "fontsize": 8,
            "bbox": _BADGE,
            "ha": "center",
            "va": "center",
        }
        arrow_style = {"arrowstyle": "-", "color": FOREGROUND_COLOR, "linewidth": 0.8, "shrinkB": 0}
        offset = 18 * np.array([np.cos(number), np.sin(number)])  # separates incidents at one position
        map_axes.annotate(
            xy=(incident.x, incident.y), xytext=offset, textcoords="offset points", arrowprops=arrow_style, **badge
        )
        panels[-1].annotate(xy=(max(incident.time, panels[-1].get_xlim()[0]), 0.5), **badge)


def _compute_view(grid: Grid, run: Run, reference: Trajectory | None) -> Bounds:
    """Return bounds with MAP_ASPECT_RATIO around the drive. Poses of a global search are not part of the drive."""
    low, high = np.reshape(compute_known_bounds(grid, run.poses[:, :2]), (2, 2)).T
    if len(run.poses):
        is_tracking = np.asarray(run.status == "tracking")
        poses = run.poses[is_tracking] if is_tracking.any() else run.poses
        points = np.vstack([poses, *([] if reference is None else [reference.interpolate_poses(run.stamps)])])[:, :2]
        drive_low = np.nanmin(points, axis=0)
        drive_high = np.nanmax(points, axis=0)
        margin = max(MIN_VIEW_MARGIN_M, 0.12 * (drive_high - drive_low).max())
        low = np.minimum(np.maximum(low, drive_low - margin), drive_low)
        high = np.maximum(np.minimum(high, drive_high + margin), drive_high)
    x, y = (low + high) / 2
    width, height = high - low
    half_height = max(width / MAP_ASPECT_RATIO, height, grid.resolution) / 2
    return x - half_height * MAP_ASPECT_RATIO, x + half_height * MAP_ASPECT_RATIO, y - half_height, y + half_height
