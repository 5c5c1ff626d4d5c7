"""The likelihood of a scan: a model of where its rays end, times a model of the walls that they pass through.

A log-likelihood is 0 if every ray ends on a wall, and -INDEPENDENT_RAY_COUNT if every ray ends in mapped free space.
"""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from mcl_py.events import Scan, round_to_float32
from mcl_py.geometry import Array
from mcl_py.kernels import to_float_tuple
from mcl_py.kernels.grid import STEPS_PER_CELL
from mcl_py.kernels.lidar import (
    RANGE,
    compute_beam_log_likelihood,
    create_cost_table,
    create_rays,
    select_rays,
    sum_endpoint_costs,
)
from mcl_py.kernels.ray_classes import classify_rays
from mcl_py.maps.grid import Grid
from mcl_py.models.base import SensorModel
from mcl_py.params.filter import LaserParams

INDEPENDENT_RAY_COUNT = 20  # that a scan is worth: one error of the map affects many neighboring rays
MIN_RAY_COUNT = 8  # a scan with fewer returns is not used
MAX_RAY_COUNT = 720  # that are used of one scan
DEFAULT_SIGMA_HIT_M = 0.1  # at map scale 1
NO_RETURN_FRACTION = 0.985  # of range_max, from which a range is a driver's encoding of no return, perhaps with noise
FULL_WEIGHT_RANGE_M = 3.0  # at map scale 1
MAX_WALL_PENETRATION_M = 0.3  # at map scale 1: the real surface may lie this far inside a drawn wall

# Costs of a ray, where one that ends in free space costs 1.
NEUTRAL_COST = 0.55  # of the average ray from a wrong pose that looks right, and so of a ray into unknown space
TRANSMITTED_COST = 0.2
CONFLICTING_COST = 7.0

_CLUTTER_RANGE_M = 10.0  # over which z_rand is spread; fixed, so that one table serves every lidar
MAX_RANGE_M = 1000.0  # for drivers that give range_max as infinity
_FIELD_BATCH_SIZE = 125_000  # particles; a thread pays only if it has several milliseconds of work
_BEAM_BATCH_SIZE = 12_500
_VISIBILITY_RAY_COUNT = 90


def extract_rays(scan: Scan, params: LaserParams, max_count: int, include_no_return: bool = False) -> Array:
    """Return up to `max_count` rays (see `kernels.lidar`), corrected for the mount and the motion during the sweep."""
    range_min = max(scan.range_min, params.laser_min_range, 0.0)
    return create_rays(
        np.array(scan.ranges, np.float32),
        to_float_tuple((scan.angle_min, scan.angle_increment, range_min, _get_range_max(scan, params))),
        to_float_tuple(scan.mount),
        to_float_tuple(scan.sweep),
        max_count,
        include_no_return,
    )


def _get_range_max(scan: Scan, params: LaserParams) -> float:
    limit = params.laser_max_range if params.laser_max_range > 0 else MAX_RANGE_M
    return round_to_float32(min(NO_RETURN_FRACTION * scan.range_max, limit))


def _get_sigma_hit(grid: Grid, params: LaserParams) -> float:
    return max(params.sigma_hit or DEFAULT_SIGMA_HIT_M * grid.scale, grid.resolution / 2)


def _get_max_penetration(grid: Grid) -> float:
    return max(MAX_WALL_PENETRATION_M * grid.scale, 3 * grid.resolution)


def _score_in_batches(score: Callable[[Array], Array], poses: Array, batch_size: int) -> Array:
    """Score a large set on all cores. The batches do not depend on the core count, so neither does the result."""
    if poses.shape[1] <= batch_size:
        return score(np.ascontiguousarray(poses, float))
    batches = np.array_split(poses, math.ceil(poses.shape[1] / batch_size), axis=1)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.concatenate(list(pool.map(lambda batch: score(np.ascontiguousarray(batch, float)), batches)))


class LikelihoodField:
    """Scores the distance from each ray's end to the nearest wall (Probabilistic Robotics, table 6.3)."""

    def __init__(self, grid: Grid, params: LaserParams) -> None:
        self._grid = grid
        self._params = params
        distances = np.arange(256) * grid.resolution / STEPS_PER_CELL
        capped = np.minimum(distances, params.laser_likelihood_max_dist)
        clutter = max(params.z_rand / params.z_hit / _CLUTTER_RANGE_M, 1e-4)
        free = -np.log((np.exp(-0.5 * (capped / _get_sigma_hit(grid, params)) ** 2) + clutter) / (1 + clutter))
        free /= -math.log(clutter / (1 + clutter))
        unknown = np.minimum(free, NEUTRAL_COST)
        occupied = np.where(distances <= _get_max_penetration(grid), 0.0, NEUTRAL_COST)
        costs = np.rint(255 * np.array([free, unknown, occupied])).astype(np.uint8)
        self._costs = create_cost_table(grid.cells, grid.field, costs)

    def log_likelihood(self, poses: Array, reading: Scan) -> Array:
        rays = extract_rays(reading, self._params, MAX_RAY_COUNT)
        if not len(rays):
            return np.zeros(poses.shape[1])
        rays = select_rays(rays, self._params.max_beams, FULL_WEIGHT_RANGE_M * self._grid.scale)
        factor = -min(INDEPENDENT_RAY_COUNT / len(rays), 1.0) / 255
        return _score_in_batches(
            lambda batch: sum_endpoint_costs(self._costs, self._grid.frame, batch, rays, factor),
            poses,
            _FIELD_BATCH_SIZE,
        )


class BeamModel:
    """Scores each range as a hit, an early return, no return or clutter (Probabilistic Robotics, table 6.1)."""

    def __init__(self, grid: Grid, params: LaserParams) -> None:
        self._grid = grid
        self._params = params
        self._sigma = _get_sigma_hit(grid, params)
        self._hit_densities = np.exp(-0.5 * np.linspace(0, 4, 64) ** 2)

    def log_likelihood(self, poses: Array, reading: Scan) -> Array:
        params = self._params
        grid = self._grid
        range_max = _get_range_max(reading, params)
        rays = extract_rays(reading, params, params.max_beams, include_no_return=True)
        if not len(rays):
            return np.zeros(poses.shape[1])
        ranges = rays[:, RANGE]
        uniform = np.maximum(np.where(ranges < range_max, params.z_rand / _CLUTTER_RANGE_M, params.z_max), 1e-4)
        short = params.z_short * params.lambda_short * np.exp(-params.lambda_short * ranges)
        other_densities = np.column_stack([uniform, uniform + short]) / params.z_hit
        terms = range_max, self._sigma, self._hit_densities, other_densities
        mean = _score_in_batches(
            lambda batch: compute_beam_log_likelihood(grid.field, grid.frame, batch, rays, *terms),
            poses,
            _BEAM_BATCH_SIZE,
        )
        best = np.log1p(other_densities[:, 0]).mean()
        worst = np.log(other_densities[:, 0]).mean()
        return np.asarray((mean - best) / (best - worst) * min(len(rays), INDEPENDENT_RAY_COUNT))


def create_lidar_model(grid: Grid, params: LaserParams) -> SensorModel[Scan]:
    return BeamModel(grid, params) if params.laser_model_type == "beam" else LikelihoodField(grid, params)


class ScanFit(NamedTuple):
    """The fractions of a scan's rays, by what the map has along them."""

    hit: float = 0.0  # ends on a wall
    short: float = 0.0  # ends in free space: a person, or something that was added
    unknown: float = 1.0  # ends where the map has no information
    transmitted: float = 0.0  # passes through a wall and ends on another: glass, or something that was removed
    conflicting: float = 0.0  # passes through a wall and ends on none, which no single change of the building explains

    @property
    def cost(self) -> float:
        """The mean cost of a ray: the negative log-likelihood, over INDEPENDENT_RAY_COUNT."""
        endpoint_cost = self.short + NEUTRAL_COST * self.unknown + self.conflicting
        return endpoint_cost - self.visibility_log_likelihood / INDEPENDENT_RAY_COUNT

    @property
    def visibility_log_likelihood(self) -> float:
        """The factor of the likelihood that a model of the rays' ends cannot see."""
        cost = TRANSMITTED_COST * self.transmitted + (CONFLICTING_COST - 1) * self.conflicting
        return -INDEPENDENT_RAY_COUNT * cost


UNSEEN_FIT = ScanFit()  # of a pose that no scan has been compared with


class VisibilityModel:
    """Casts a scan's rays through the map. It varies slowly with the pose, so one pose serves a whole cluster."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        tolerance = max(DEFAULT_SIGMA_HIT_M * grid.scale, 1.5 * grid.resolution)
        self._lengths = tolerance, _get_max_penetration(grid), FULL_WEIGHT_RANGE_M * grid.scale

    def select_rays(self, rays: Array, max_count: int) -> Array:
        return select_rays(rays, max_count, FULL_WEIGHT_RANGE_M * self._grid.scale)

    def compute_fit(self, rays: Array, pose: Array) -> ScanFit:
        """Return the fit of a scan's ray table at a (3,) pose."""
        return ScanFit(*self._classify_rays(self.select_rays(rays, _VISIBILITY_RAY_COUNT), pose[None])[0].tolist())

    def compute_scores(self, rays: Array, poses: Array) -> Array:
        """Return the negative `ScanFit.cost` of already selected rays at (K, 3) poses."""
        return -np.asarray(ScanFit(*self._classify_rays(rays, poses).T).cost)

    def _classify_rays(self, rays: Array, poses: Array) -> Array:
        grid = self._grid
        return classify_rays(grid.cells, grid.field, grid.frame, rays, poses, self._lengths)
