"""One candidate for the robot's pose, and the evidence for and against it."""

import math
from operator import attrgetter

import numpy as np

from mcl_py.events import MAX_SENSORS, ORIGIN, Hypothesis
from mcl_py.filters.gaussian_sum_filter import MODE_RADIUS_RAD, GaussianSumFilter, MixtureSummary
from mcl_py.geometry import Gaussian, wrap_angle
from mcl_py.kernels.gaussian_sum_range import SURPRISE_RATIO

# For landmarks and fixes, the odds that the track is wrong: after an inlier, and their factor at each outlier.
BASE_OUTLIER_ODDS = 1e-3
OUTLIER_ODDS_FACTOR = 10.0
MAX_OUTLIER_ODDS = 1e6
# A single landmark that is misidentified once is misidentified repeatedly. It can end `tracking`, but no more.
REPEATED_OUTLIER_ODDS_FACTOR = 1.3
MAX_REPEATED_OUTLIER_ODDS = 0.3
MIN_FIT = 1e-4
MIN_TRACK_WEIGHT = 1e-3  # relative to the heaviest
_BIAS_COVARIANCE = Gaussian.from_std(ORIGIN, 0.007, 0.002).covariance  # of mounts and scales, which do not average out


class Track:
    """A `GaussianSumFilter`, with a log weight relative to the other tracks."""

    def __init__(self, gaussian_sum: GaussianSumFilter, weight: float, mode_radius: float) -> None:
        self.filter = gaussian_sum
        self.log_weight = math.log(weight)
        self.summary: MixtureSummary = gaussian_sum.summarize_mixture(math.inf, _BIAS_COVARIANCE)
        self.support = 0.0  # the probability that the summary's pose is right, given that no other track is
        self.kidnap_probability = 0.0  # that the robot is no longer on this track
        # By sensor, so that one sensor's inliers do not reset another's odds.
        self._outlier_odds: dict[str, float] = {}
        self.update_summary(mode_radius)

    def record_fit(self, fit: float) -> None:
        """Lower the weight if the reading is surprising. Small differences in fit are the map's and sensors' errors."""
        if fit < SURPRISE_RATIO:
            self.log_weight += math.log(max(fit, MIN_FIT) / SURPRISE_RATIO)

    def record_inlier(self, sensor: str) -> None:
        self._outlier_odds.pop(sensor, None)

    def record_outlier(self, sensor: str, is_repeated: bool) -> None:
        odds = self._outlier_odds.get(sensor, BASE_OUTLIER_ODDS)
        if is_repeated:
            odds = max(odds, min(REPEATED_OUTLIER_ODDS_FACTOR * odds, MAX_REPEATED_OUTLIER_ODDS))
        else:
            odds = min(OUTLIER_ODDS_FACTOR * odds, MAX_OUTLIER_ODDS)
        if len(self._outlier_odds) >= MAX_SENSORS:
            self._outlier_odds.clear()
        self._outlier_odds[sensor] = odds

    def create_hypothesis(self) -> Hypothesis:
        weight = math.exp(self.log_weight) * (1 - self.summary.unlocalized_weight)
        return Hypothesis(self.summary.pose, self.summary.covariance, weight)

    def update_summary(self, mode_radius: float) -> None:
        """Recompute `summary`, `support` and `kidnap_probability` from the filter."""
        self.summary = summary = self.filter.summarize_mixture(mode_radius, _BIAS_COVARIANCE, self.summary.pose)
        inlier_probability = 1 / (1 + max(self._outlier_odds.values())) if self._outlier_odds else 1.0
        self.kidnap_probability = 1 - (1 - summary.lifted_weight - summary.unlocalized_weight) * inlier_probability
        self.support = summary.mode_weight * inlier_probability


def reduce_tracks(tracks: list[Track], merge_radius: float) -> list[Track]:
    """Return the tracks heaviest first and normalized, with light ones pruned and coincident ones merged."""
    tracks = sorted(tracks, key=attrgetter("log_weight"), reverse=True)
    min_log_weight = tracks[0].log_weight + math.log(MIN_TRACK_WEIGHT)
    kept: list[Track] = []
    for track in tracks:
        if track.log_weight < min_log_weight:
            break
        pose = track.summary.pose
        for other in kept:
            x, y, yaw = other.summary.pose
            if math.hypot(pose.x - x, pose.y - y) < merge_radius and abs(wrap_angle(pose.yaw - yaw)) < MODE_RADIUS_RAD:
                other.log_weight = float(np.logaddexp(other.log_weight, track.log_weight))
                break
        else:
            kept.append(track)
    max_log_weight = kept[0].log_weight
    log_total = max_log_weight + math.log(sum(math.exp(track.log_weight - max_log_weight) for track in kept))
    for track in kept:
        track.log_weight -= log_total
    return kept
