"""The interface of the SLAM methods, and the base class of those that use particles."""

from typing import NamedTuple, Protocol

import numpy as np

from mcl_py.filters.estimator import Estimator
from mcl_py.geometry import Array
from mcl_py.maps.grid import Grid
from mcl_py.maps.landmarks import LandmarkMap
from mcl_py.params import Params
from mcl_py.params.derived import resolve_defaults


class SlamResult(Protocol):
    def path(self) -> Array:
        """Return the current best path, (T, 3) in the map frame: one pose per call of `correct`, skipped or not."""

    def map(self) -> LandmarkMap | Grid:
        """Return a snapshot of the current best map. Landmarks include their covariances."""


class SlamEstimator(Estimator, SlamResult, Protocol):
    """An estimator that builds a map. It starts at `params.start`, or at the origin; `reset` clears map and path."""

    def create_snapshot(self) -> SlamResult:
        """Return the current path and map in a form that later readings do not change, and any thread may read."""
        return _StoredResult(self.path(), self.map())


class _StoredResult(NamedTuple):
    stored_path: Array
    stored_map: LandmarkMap | Grid

    def path(self) -> Array:
        return self.stored_path

    def map(self) -> LandmarkMap | Grid:
        return self.stored_map


class ParticleSlam(SlamEstimator):
    """Base class of the particle methods. The random generator is seeded once, not by `configure` or `reset`."""

    def __init__(self, params: Params) -> None:
        self.params = resolve_defaults(params)
        self._rng = np.random.default_rng(self.params.random_seed)
        self.configure(params)
        self.reset(params.start)
