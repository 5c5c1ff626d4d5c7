"""Filling in the parameters that were left to chance or to the map."""

import logging
from dataclasses import replace

import numpy as np

from mcl_py.params.filter import NAV2_UPDATE_DISTANCE_M
from mcl_py.params.localizer import Params

log = logging.getLogger(__name__)


def resolve_seed(params: Params) -> int:
    """The given seed or a new one. It is logged, so that the run can be repeated."""
    seed = params.random_seed if params.random_seed >= 0 else int(np.random.default_rng().integers(2**31))
    log.info("random seed %d", seed)
    return seed


def resolve_defaults(params: Params, scale: float = 1.0) -> Params:
    """With the seed and the derived defaults filled in."""
    seed = params.random_seed if params.random_seed >= 0 else resolve_seed(params)
    distance = NAV2_UPDATE_DISTANCE_M * scale if params.update_min_d is None else params.update_min_d
    return replace(params, random_seed=seed, update_min_d=distance)
