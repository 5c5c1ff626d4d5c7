"""How the likelihoods of a reading change the weights of the modes and of the background.

A map is wrong in the same way in every scan of a place, so a difference of likelihood that its errors could explain is
no evidence, however often it is seen. The constants for scans are costs per ray (see `models.lidar`).
"""

import math
from typing import NamedTuple

from mcl_py.filters.mixture import MixtureParticleFilter
from mcl_py.geometry import Pose
from mcl_py.maps.grid import Grid
from mcl_py.models.lidar import INDEPENDENT_RAY_COUNT, NEUTRAL_COST, ScanFit

MAP_NOISE_COST = 0.06  # by which the fits of two identical rooms may differ

# In a building that only resembles the map, some pose fits fairly well for a few meters, but hardly ever very well. So
# a fit gains on the background slowly below NEUTRAL_COST, and quickly below GOOD_FIT_COST. Gains are nats per cost.
GOOD_FIT_COST = 0.1
FIT_TOLERANCE_COST = 0.03  # by which `ScanFit.cost`, which has a hard threshold, exceeds that of the default model
GOOD_FIT_GAIN = 150.0
FAIR_FIT_GAIN = 1.5
EXPLAINED_FIT_GAIN = 6.0  # in addition, for the confirmed mode, and as far as moving objects explain the cost
STATIC_OVERLAP = 0.97  # of a scan with the local map, if nothing moves

# Keeping a pose takes less evidence than accepting one: on an unbroken path, a changed building is the likelier cause.
MAX_CHANGED_MAP_COST = 0.9  # up to which the tracked mode loses nothing to the background
MAX_TRACKING_LOSS = 3.0  # nats per independent scan while `tracking`, so that one changed room does not end it
RIVAL_MARGIN_COST = 0.2  # by which a mode that fits perfectly must beat the tracked one
RIVAL_MARGIN_SLOPE = 3.0  # growth of that margin with the other mode's cost above MAP_NOISE_COST

OTHER_OUTLIER_LOG_LIKELIHOOD = -5.0  # below which another sensor's reading contradicts a pose


class ScanEvidence(NamedTuple):
    """Converts the likelihoods of one scan to log ratios against `baseline`, the heaviest mode's log-likelihood."""

    baseline: float | None  # None if there is no mode yet
    overlap: float  # of the scan with the local map
    is_tracked: bool  # that mode was given or confirmed, and its path has been unbroken since
    unknown_cost: float  # the part of the tracked mode's cost that is due to unmapped space, and favors no other mode
    is_tracking: bool  # the status

    def compute_log_ratio(self, log_likelihood: float) -> float:
        """Return a mode's log ratio, without the part that the map's errors could explain."""
        if self.baseline is None:
            return log_likelihood
        advantage = _to_cost(self.baseline) - _to_cost(log_likelihood)
        margin = max(min(MAP_NOISE_COST, 2 * MAP_NOISE_COST - abs(advantage)), 0.0)  # a clear difference counts fully
        if self.is_tracked and advantage > 0:
            margin = (
                self.unknown_cost
                + RIVAL_MARGIN_COST
                + RIVAL_MARGIN_SLOPE * max(_to_cost(log_likelihood) - MAP_NOISE_COST, 0.0)
            )
        return INDEPENDENT_RAY_COUNT * math.copysign(max(abs(advantage) - margin, 0.0), advantage)

    def compute_background_ratio(self, mixture: MixtureParticleFilter) -> float:
        """Return the background's log ratio. It follows from the tracked mode's fit, or else from the best one."""
        if self.baseline is not None and self.is_tracked:
            cost = _to_cost(self.baseline)
            loss = INDEPENDENT_RAY_COUNT * max(cost - MAX_CHANGED_MAP_COST, 0.0)
            return (min(loss, MAX_TRACKING_LOSS) if self.is_tracking else loss) - _compute_gain(cost, 1.0)
        best = max(mixture.modes, key=lambda mode: mode.log_likelihood, default=None)
        if best is None or _to_cost(best.log_likelihood) > NEUTRAL_COST:
            return self.compute_log_ratio(-NEUTRAL_COST * INDEPENDENT_RAY_COUNT)
        if best is mixture.confirmed:  # no search has selected this pose for fitting well
            return self.compute_log_ratio(best.log_likelihood) - _compute_gain(_to_cost(best.log_likelihood), 1.0)
        return self.compute_log_ratio(best.log_likelihood) - self.compute_max_gain(best.log_likelihood, best.fit)

    def compute_max_gain(self, log_likelihood: float, fit: ScanFit) -> float:
        """Return the most that a pose from a search can gain on the background with this scan."""
        cost = max(_to_cost(log_likelihood), fit.cost - FIT_TOLERANCE_COST)  # a wide sigma_hit must not confirm a map
        return _compute_gain(cost, min(max(STATIC_OVERLAP - self.overlap, 0.0) / max(cost, MAP_NOISE_COST), 1.0))


class OtherEvidence(NamedTuple):
    """The same for a reading that is not a scan. `baseline` is the highest log-likelihood of any mode."""

    baseline: float

    @property
    def is_inlier(self) -> bool:
        return self.baseline > OTHER_OUTLIER_LOG_LIKELIHOOD

    def compute_log_ratio(self, log_likelihood: float) -> float:
        advantage = log_likelihood - max(self.baseline, OTHER_OUTLIER_LOG_LIKELIHOOD)
        return math.copysign(max(abs(advantage) - MAP_NOISE_COST * INDEPENDENT_RAY_COUNT, 0.0), advantage)

    def compute_background_ratio(self, mixture: MixtureParticleFilter) -> float:
        """Return 0: such a reading can contradict every mode, but does not show that the scans are of this map."""
        return 0.0

    def compute_max_gain(self, log_likelihood: float, fit: ScanFit) -> float:
        return max(self.compute_log_ratio(log_likelihood), 0.0)


def is_inside_inverted_wall(grid: Grid, pose: Pose) -> bool:
    """Return whether `pose` is outside the free space of a map that `is_inverted`.

    Scans fit many such poses, and the search cannot propose the true one, so a good fit there is no evidence.
    """
    return grid.is_inverted and not grid.get_clearance(pose.x, pose.y)


def _to_cost(log_likelihood: float) -> float:
    return -log_likelihood / INDEPENDENT_RAY_COUNT


def _compute_gain(cost: float, explained_fraction: float) -> float:
    """Return the nats by which one independent scan with this cost favors a mode over the background."""
    fair_gain = FAIR_FIT_GAIN + explained_fraction * EXPLAINED_FIT_GAIN
    return fair_gain * max(NEUTRAL_COST - cost, 0.0) + GOOD_FIT_GAIN * max(GOOD_FIT_COST - cost, 0.0)
