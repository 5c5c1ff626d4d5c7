"""Figures and animations. Nothing here uses pyplot, so no display is needed and no global state is modified."""

from mcl_py.evaluation.plots.map_view import STATUS_COLORS, draw_grid, draw_run
from mcl_py.evaluation.plots.run_figure import create_run_figure, save_picture

__all__ = ["STATUS_COLORS", "create_run_figure", "draw_grid", "draw_run", "save_picture"]
