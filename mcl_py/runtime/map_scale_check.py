"""Detects a map whose `resolution` is wrong, by searching the map with scaled scans."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from mcl_py.events import Scan
from mcl_py.maps.grid import Grid
from mcl_py.matching.global_search import GlobalSearch
from mcl_py.matching.preprocessing import compute_surfel_spacing, preprocess_scan
from mcl_py.models.lidar import VisibilityModel
from mcl_py.params import Params

MAX_CELL_COUNT = 20_000_000  # of a map that is searched
POOR_FIT = 0.75
FIT_SMOOTHING_GAIN = 0.05  # per scan
COARSE_FACTORS = (1.0, 0.9, 1.1, 0.8, 1.25, 0.5, 2.0)
REFINEMENT_STEPS = (0.04, 0.02, 0.01)  # relative to the best factor so far
MAX_TRIAL_COUNT = 5
MIN_AGREEING_COUNT = 3  # of trials
MAX_FACTOR_SPREAD = 0.04
MIN_SCALE_ERROR = 0.04
MIN_SCALED_FIT = 0.8
MIN_FIT_GAIN = 0.15  # over the best pose of the unscaled scan


class MapScaleCheck:
    """Starts when the fit stays poor. A trial searches the map once for each factor, at one search per scan."""

    def __init__(self, params: Params, grid: Grid) -> None:
        self.fault: str | None = None  # the cause and the remedy
        self._params = params
        self._grid = grid
        self._smoothed_fit = 1.0
        self._remaining_trial_count = MAX_TRIAL_COUNT if grid.cells.size <= MAX_CELL_COUNT else 0
        self._trial: Iterator[bool] = iter(())
        self._factors: list[float] = []  # with which a trial's scan fitted much better

    def add_scan(self, scan: Scan, fit: float) -> None:
        """`fit` is that of the localizer's estimate for `scan`."""
        self._smoothed_fit += FIT_SMOOTHING_GAIN * (fit - self._smoothed_fit)
        if self._smoothed_fit >= POOR_FIT or self.fault or next(self._trial, False):
            return
        if self._remaining_trial_count + len(self._factors) >= MIN_AGREEING_COUNT and self._remaining_trial_count:
            self._remaining_trial_count -= 1
            self._trial = self._run_trial(scan)

    @cached_property
    def _search(self) -> GlobalSearch:
        return GlobalSearch(self._grid, robot_radius=0.0)

    def _run_trial(self, scan: Scan) -> Iterator[bool]:
        """Find the factor with which `scan` fits best, and update `fault`. Yields after each search."""
        fits: dict[float, float] = {}
        for factor in COARSE_FACTORS:
            fits[factor] = self._compute_best_fit(scan, factor)
            yield True
        best = max(fits, key=fits.__getitem__)
        for step in REFINEMENT_STEPS if fits[1.0] + MIN_FIT_GAIN < 1 else ():
            for factor in (best * (1 - step), best * (1 + step)):
                fits[factor] = self._compute_best_fit(scan, factor)
                yield True
            best = max(fits, key=fits.__getitem__)
        if abs(best - 1) >= MIN_SCALE_ERROR and fits[best] >= max(MIN_SCALED_FIT, fits[1.0] + MIN_FIT_GAIN):
            self._factors.append(best)
            agreeing = [factor for factor in self._factors if abs(factor / best - 1) <= MAX_FACTOR_SPREAD]
            if len(agreeing) >= MIN_AGREEING_COUNT:
                resolution = self._grid.resolution
                self.fault = (
                    f"the scans of '{scan.sensor}' fit the map only if its resolution is about"
                    f" {resolution / statistics.fmean(agreeing):.2g}, not {resolution:g}; correct the map's resolution"
                )

    def _compute_best_fit(self, scan: Scan, factor: float) -> float:
        """Return the fraction of the rays that end on a wall at the best pose, with all ranges times `factor`."""
        ranges = np.asarray(scan.ranges) * factor
        scaled = replace(scan, ranges=ranges, range_min=scan.range_min * factor, range_max=scan.range_max * factor)
        preprocessed = preprocess_scan(scaled, self._params, compute_surfel_spacing(self._grid.scale))
        if preprocessed is None:
            return 0.0
        model = VisibilityModel(self._grid)
        partitions = range(self._search.partition_count)
        poses = [pose for index in partitions for pose in self._search.find_candidates(preprocessed, index, 1)]
        return max((model.compute_fit(preprocessed.rays, pose).hit for pose in poses), default=0.0)
