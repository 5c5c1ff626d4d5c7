"""Whether the tracks follow from the confirmed pose by a push, by a lift, or only by a kidnap."""

import math
from collections.abc import Sequence

from mcl_py.filters.gaussian_sum_filter import MODE_RADIUS_RAD
from mcl_py.localization.sparse.confirmed_pose import ConfirmedPose
from mcl_py.localization.sparse.lift_prior import MAX_PATH_M, find_lifted_track
from mcl_py.localization.sparse.measurement_window import OdometrySnapshot
from mcl_py.localization.sparse.track import Track
from mcl_py.localization.sparse.tracking_profile import TrackingProfile

NEGLIGIBLE_LIFT_RADII = 1.5  # times the mode's radius; a shorter step is indistinguishable from a push
# The largest correction of dead reckoning that is classified as a push, in addition to two standard deviations.
MAX_PUSH_M = 0.6
MAX_PUSH_RAD = 0.12


class LiftMonitor:
    """Compares tracks with dead reckoning from `confirmed`, which the tracker updates. It modifies no track."""

    def __init__(self, confirmed: ConfirmedPose, is_heading_trusted: bool) -> None:
        self._confirmed = confirmed
        self._is_heading_trusted = is_heading_trusted

    def is_lift_negligible(self, track: Track, now: OdometrySnapshot, profile: TrackingProfile) -> bool:
        """Return whether `track` explains the readings by a lift that ends where dead reckoning does.

        An obstacle that violates the occlusion model causes this. A search would add the map's symmetric poses.
        """
        if track.support < profile.thresholds.enter_tracking:
            return False
        if not (origin := self._confirmed.predict_kidnap_origin(now)):
            return False
        pose, covariance = track.summary[:2]
        offset = origin.pose.to(pose)
        max_distance = offset.length + math.sqrt(covariance[0, 0] + covariance[1, 1])
        return max_distance < NEGLIGIBLE_LIFT_RADII * profile.mode_radius and abs(offset.yaw) < MODE_RADIUS_RAD

    def select_lifted_track(
        self, tracks: Sequence[Track], now: OdometrySnapshot, profile: TrackingProfile, free_area: float
    ) -> Track | None:
        """Return which of several `tracks` follows from the confirmed pose by a lift, if that is nearly certain."""
        if self._is_heading_trusted:  # an unchanged yaw is then no evidence
            return None
        if now.path_length - self._confirmed.snapshot.path_length > MAX_PATH_M:
            return None
        if not (origin := self._confirmed.predict_kidnap_origin(now)):
            return None
        track = find_lifted_track(tracks, origin.pose, profile.disturbances.lift_std, free_area)
        return track if track and track.support >= profile.thresholds.enter_tracking else None

    def has_track_jumped(self, track: Track, now: OdometrySnapshot) -> bool:
        """Return whether `track` is farther from dead reckoning than drift and a push explain."""
        if not (predicted := self._confirmed.predict_pose(now)):
            return False
        offset = predicted.pose.to(track.summary.pose)
        x_variance, y_variance, yaw_variance = predicted.covariance.diagonal().tolist()
        max_distance = MAX_PUSH_M + 2 * math.sqrt(x_variance + y_variance)
        return offset.length > max_distance or abs(offset.yaw) > MAX_PUSH_RAD + 2 * math.sqrt(yaw_variance)
