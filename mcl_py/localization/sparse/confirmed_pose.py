"""The pose that a robot may act on: the last given or tracked one, advanced by dead reckoning."""

import logging
import math

from mcl_py.geometry import Gaussian, Pose, wrap_angle
from mcl_py.localization.sparse.measurement_window import OdometrySnapshot

log = logging.getLogger(__name__)

DRIFT_STD_PER_M = 0.03  # of dead reckoning, in meters and radians
MAX_HEADING_DRIFT_RAD = 0.085  # up to twice this while the estimated heading is uncertain


class ConfirmedPose:
    """The last given or tracked estimate, if there is one, and the odometry at its time."""

    def __init__(self) -> None:
        self.estimate: Gaussian | None = None
        self.snapshot = OdometrySnapshot()
        self.kidnap_rotation = 0.0  # a heading step since then: a rotation after a kidnap, or else a gyro reset

    def set_estimate(self, estimate: Gaussian, now: OdometrySnapshot) -> None:
        self.estimate = estimate
        self.snapshot = now
        self.kidnap_rotation = 0.0

    def predict_pose(self, now: OdometrySnapshot, rotation: float = 0.0) -> Gaussian | None:
        """Return `estimate`, advanced to `now` by dead reckoning and then turned by `rotation`."""
        if not self.estimate:
            return None
        pose, covariance = self.estimate
        step = self.snapshot.odometry.to(now.odometry)
        drift_variance = (DRIFT_STD_PER_M * (now.path_length - self.snapshot.path_length)) ** 2
        position_variance = drift_variance + covariance.item(2, 2) * step.length**2
        covariance = covariance.copy()
        covariance[0, 0] += position_variance
        covariance[1, 1] += position_variance
        covariance[2, 2] += drift_variance
        return Gaussian(pose @ step @ Pose(yaw=rotation), covariance)

    def predict_kidnap_origin(self, now: OdometrySnapshot) -> Gaussian | None:
        """Return the pose from which a kidnap or a lift displaces the robot: `predict_pose` with `kidnap_rotation`."""
        return self.predict_pose(now, self.kidnap_rotation)


class TrustedHeading:
    """The heading from `heading_source`. It is reported as it is, until the readings refute it.

    The tracks still estimate its error, which would otherwise bias x and y.
    """

    def __init__(self, yaw: float) -> None:
        self.yaw = yaw

    def verify_heading(self, estimate: Gaussian) -> None:
        """Adopt the heading of a confirmed `estimate` if it refutes this one."""
        if abs(drift := wrap_angle(self.yaw - estimate.pose.yaw)) > _compute_max_drift(estimate):
            log.warning("the heading from heading_source is %.0f° off the map; it is corrected", math.degrees(drift))
            self.yaw = estimate.pose.yaw

    def apply_heading(self, estimate: Gaussian) -> Gaussian:
        """Return `estimate` with this heading and its error's variance, unless the two disagree."""
        pose, covariance = estimate
        drift = wrap_angle(self.yaw - pose.yaw)
        if abs(drift) > _compute_max_drift(estimate):
            return estimate
        covariance = covariance.copy()
        covariance[2, 2] += drift**2
        return Gaussian(Pose(pose.x, pose.y, self.yaw), covariance)


def _compute_max_drift(estimate: Gaussian) -> float:
    return MAX_HEADING_DRIFT_RAD + min(2 * math.sqrt(estimate.covariance.item(2, 2)), MAX_HEADING_DRIFT_RAD)
