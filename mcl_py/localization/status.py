"""The rule that decides between the statuses `tracking`, `ambiguous` and `lost`, for every estimator."""

import math
from dataclasses import dataclass

from mcl_py.events import Status
from mcl_py.geometry import Array

MAX_TRACKING_STD_M = 0.4  # root of the summed x and y variances, at map scale 1
INLIER_RATIO_DECAY = 0.8  # per reading


@dataclass(frozen=True)
class StatusThresholds:
    """The limits of `compute_status`. The defaults suit supports that are probabilities."""

    enter_tracking: float = 0.99  # minimum `best_support` to become `tracking`
    keep_tracking: float = 0.9  # minimum `best_support` to remain `tracking`
    lost_below: float = 0.5  # an `any_support` below this is `lost`
    max_position_std_m: float = MAX_TRACKING_STD_M  # at map scale 1
    max_yaw_std_rad: float = math.inf


# For a support from `InlierRatioFilter`. That average is already smoothed, so it needs no hysteresis.
INLIER_RATIO_THRESHOLDS = StatusThresholds(
    enter_tracking=0.45, keep_tracking=0.45, lost_below=0.2, max_position_std_m=math.inf
)


def compute_status(
    best_support: float,
    any_support: float,
    covariance: Array,
    thresholds: StatusThresholds,
    *,
    previous: Status = "ambiguous",
    scale: float = 1.0,
) -> Status:
    """Return `lost` if no hypothesis fits, `tracking` if the best is supported and precise, or else `ambiguous`.

    `best_support` is the probability, or another measure in [0, 1], that the best hypothesis is right, and
    `any_support` that any hypothesis is. `covariance` is the (3, 3) covariance of the best hypothesis. The `previous`
    status selects the threshold, which gives hysteresis. `scale` is the map's. A NaN never gives `tracking`.
    """
    if not any_support >= thresholds.lost_below:
        return "lost"
    min_support = thresholds.keep_tracking if previous == "tracking" else thresholds.enter_tracking
    uncertain = is_uncertain(covariance, scale, thresholds.max_yaw_std_rad, thresholds.max_position_std_m)
    return "tracking" if best_support >= min_support and not uncertain else "ambiguous"


def is_uncertain(
    covariance: Array, scale: float, max_yaw_std: float = math.inf, max_position_std: float = MAX_TRACKING_STD_M
) -> bool:
    """Return whether a (3, 3) pose covariance is too large for `tracking` on a map of this `scale`."""
    x_variance, y_variance, yaw_variance = covariance.diagonal().tolist()
    return not (x_variance + y_variance <= (max_position_std * scale) ** 2 and yaw_variance <= max_yaw_std**2)


class InlierRatioFilter:
    """An exponential moving average of the inlier ratio of each reading: the support of a single hypothesis."""

    def __init__(self, initial_ratio: float = 1.0) -> None:
        """`initial_ratio` is the support of the start pose, and has the weight of one reading."""
        self.last_ratio = initial_ratio
        self._ratio_sum = initial_ratio
        self._weight_sum = 1.0

    def add_ratio(self, ratio: float) -> None:
        self.last_ratio = ratio
        self._ratio_sum = INLIER_RATIO_DECAY * self._ratio_sum + ratio
        self._weight_sum = INLIER_RATIO_DECAY * self._weight_sum + 1

    @property
    def mean_ratio(self) -> float:
        return self._ratio_sum / self._weight_sum
