"""The choice between poses that fit the readings equally, after a lift on a symmetric map."""

import math
from collections.abc import Sequence

from mcl_py.geometry import Pose, wrap_angle
from mcl_py.localization.sparse.track import Track

MIN_ODDS = 100.0  # so that under 1 % of the kidnaps to a random pose are misclassified as a lift
MAX_PATH_M = 3.0  # since the confirmed pose; after it, dead reckoning can drift onto any pose
YAW_STD_RAD = 0.025  # of a lift whose rotation is zero, or measured by a gyro in the odometry
YAW_MARGIN_STD_COUNT = 2.0
MIN_ALTERNATIVE_COUNT = 3  # a square map has that many, even if the search has missed some
MIN_WEIGHT_RATIO = 0.1  # to the heaviest track


def find_lifted_track(tracks: Sequence[Track], expected: Pose, lift_std: float, free_area: float) -> Track | None:
    """Return the track that a lift from the `expected` pose explains far better than a kidnap explains the others.

    Both events are equally probable. A lift is a Gaussian step of `lift_std` meters, and a kidnap is uniform over
    `free_area` square meters and all yaws. `tracks` are sorted by descending weight.
    """
    alternative_density = max(len(tracks) - 1, MIN_ALTERNATIVE_COUNT) / (free_area * math.tau)
    peak_density = 1 / (math.tau**1.5 * lift_std**2 * YAW_STD_RAD)
    max_squared_distance = 2 * math.log(peak_density / (MIN_ODDS * alternative_density))
    for track in tracks:
        if track.log_weight < tracks[0].log_weight + math.log(MIN_WEIGHT_RATIO):
            break
        pose, covariance = track.summary[:2]
        distance = math.hypot(pose.x - expected.x, pose.y - expected.y)
        rotation = abs(wrap_angle(pose.yaw - expected.yaw)) + YAW_MARGIN_STD_COUNT * math.sqrt(covariance.item(2, 2))
        if (distance / lift_std) ** 2 + (rotation / YAW_STD_RAD) ** 2 < max_squared_distance:
            return track
    return None
