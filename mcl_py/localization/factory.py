"""Construction of the localizer that the parameters select."""

from mcl_py.filters.estimator import Localizer
from mcl_py.maps.grid import Grid
from mcl_py.params import Params


def localizer(grid: Grid, params: Params) -> Localizer:
    """Return the localizer for `params.method`. The imports are local, so that only its kernels are loaded."""
    if params.method == "ekf":
        from mcl_py.localization.ekf import Ekf

        return Ekf(grid, params)
    if params.method == "plain":
        from mcl_py.localization.textbook import TextbookFilter

        return TextbookFilter(grid, params)
    from mcl_py.localization.mcl import Mcl

    return Mcl(grid, params)
