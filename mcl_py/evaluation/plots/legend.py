"""A legend under a whole figure."""

from matplotlib.figure import Figure


def add_legend_below(figure: Figure) -> None:
    """Add the legend as `loc="outside lower center"` does, which Ubuntu 24.04's matplotlib 3.6 lacks."""
    legend = figure.legend(loc="lower center", ncols=4, frameon=False)
    height_fraction = legend.get_window_extent().y1 / figure.bbox.height
    figure.set_layout_engine("constrained", rect=(0, height_fraction, 1, 1 - height_fraction))
