import math

import numpy as np
import pytest

from mcl_py.localization.status import StatusThresholds, compute_status

THRESHOLDS = StatusThresholds(
    enter_tracking=0.99, keep_tracking=0.9, lost_below=0.5, max_position_std_m=0.4, max_yaw_std_rad=0.3
)
SMALL_COVARIANCE = 0.01 * np.eye(3)


@pytest.mark.parametrize(
    ("best_support", "any_support", "previous", "expected"),
    [
        (0.995, 1.0, "lost", "tracking"),
        (0.95, 1.0, "ambiguous", "ambiguous"),
        (0.95, 1.0, "tracking", "tracking"),
        (0.85, 1.0, "tracking", "ambiguous"),
        (0.4, 0.4, "tracking", "lost"),
        (math.nan, 1.0, "tracking", "ambiguous"),
        (1.0, math.nan, "tracking", "lost"),
    ],
)
def test_status_follows_support_with_hysteresis(best_support, any_support, previous, expected):
    assert compute_status(best_support, any_support, SMALL_COVARIANCE, THRESHOLDS, previous=previous) == expected


@pytest.mark.parametrize(
    ("variances", "scale"), [((0.1, 0.1, 0), 1), ((0.01, 0.01, 0), 0.2), ((0, 0, 0.1), 1), ((math.nan, 0, 0), 1)]
)
def test_large_or_invalid_covariance_is_ambiguous(variances, scale):
    assert compute_status(1.0, 1.0, np.diag(variances), THRESHOLDS, previous="tracking", scale=scale) == "ambiguous"
