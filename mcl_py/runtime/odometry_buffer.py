"""A buffer of recent odometry that removes resets and jumps, and optionally takes its heading from a gyro."""

import bisect
import logging
import math
from collections import deque
from typing import NamedTuple

from mcl_py.events import MAX_STALL_DURATION_S, MIN_STALL_SPEED, ORIGIN, SECOND, Heading, HeadingStep, Odometry
from mcl_py.geometry import Pose, wrap_angle
from mcl_py.params import Params

log = logging.getLogger(__name__)

HISTORY_NS = 30 * SECOND
MAX_GAP_NS = 5 * SECOND  # between two samples that are interpolated
MAX_GAP_MOTION = 0.5  # metres plus radians, up to which a longer gap is interpolated too
MAX_SAMPLES = 100_000
MAX_PENDING_HEADINGS = 1000
MAX_LISTED_JUMPS = 1000
STAMP_TOLERANCE_S = 0.1  # stamps cluster when a driver reads its port in bursts
MAX_STALL_SPEED_RATIO = 1.5  # of the speed during a stall of the driver, to that before it
MAX_STALL_ACCELERATION = 0.5  # m/s², in addition
RESET_TOLERANCE = 0.02  # metres and radians that a robot may have moved by its first message after a reset
MIN_RESET_STEP = 10 * RESET_TOLERANCE  # metres or radians; a smaller step onto the origin is ordinary motion
MAX_SLIP_TURN_RATE = 5.0  # rad/s by which the wheels may differ from the gyro; a faster change is a `HeadingStep`
MIN_HEADING_STEP_RAD = 0.05
GYRO_RESET_TOLERANCE_RAD = 0.01  # from zero, beyond the rotation since the previous heading


class _Sample(NamedTuple):
    reported_pose: Pose
    continuous_from_odom: Pose
    follows_jump: bool = False


class OdometryBuffer:
    """Interpolates odometry at any recent stamp, both as reported and in a continuous frame that has no jumps."""

    def __init__(self, params: Params) -> None:
        self.params = params
        self.heading_bias: float | None = None  # the gyro's yaw minus the continuous yaw; constant between gyro resets
        self.jumps: deque[tuple[int, float]] = deque(maxlen=MAX_LISTED_JUMPS)  # the stamp and the distance of each
        self.heading_steps: deque[HeadingStep] = deque(maxlen=MAX_PENDING_HEADINGS)  # for the caller to consume
        self._previous_heading_stamp = 0
        self._stamps: list[int] = []
        self._samples: list[_Sample] = []
        self._headings: deque[Heading] = deque(maxlen=MAX_PENDING_HEADINGS)

    def add_odometry(self, odometry: Odometry) -> None:
        """Append a sample, unless it is out of order."""
        if self._stamps and odometry.stamp <= self._stamps[-1]:
            return
        self._samples.append(self._create_sample(odometry))
        self._stamps.append(odometry.stamp)
        if self._headings:
            self._apply_gyro_heading()
        # Deleting half of the buffer at once makes the amortized cost per sample constant.
        middle_index = len(self._stamps) // 2
        if middle_index > MAX_SAMPLES or self._stamps[middle_index] < odometry.stamp - HISTORY_NS:
            del self._stamps[: middle_index - 1]
            del self._samples[: middle_index - 1]

    def add_heading(self, heading: Heading) -> None:
        """Queue a gyro heading until odometry passes its stamp. It is ignored unless `heading_source` is "imu"."""
        if self.params.heading_source == "imu":
            self._headings.append(heading)

    def rewind_clock(self, stamp: int) -> None:
        """Handle a clock reset to `stamp`: keep only the newest sample, restamped to just before it."""
        self._stamps = [stamp - 1]
        self._samples = self._samples[-1:]
        self._headings.clear()
        self.heading_steps.clear()

    @property
    def newest_stamp(self) -> int:
        return self._stamps[-1]

    def has_reached(self, stamp: int) -> bool:
        return bool(self._stamps) and stamp <= self._stamps[-1]

    def has_started_by(self, stamp: int) -> bool:
        return stamp >= self._stamps[0] - STAMP_TOLERANCE_S * SECOND

    def is_in_gap(self, stamp: int) -> bool:
        """Return whether the robot moved during a long gap around `stamp`, which makes interpolation unreliable."""
        index = bisect.bisect_left(self._stamps, stamp)
        if not 0 < index < len(self._stamps) or self._stamps[index] - self._stamps[index - 1] <= MAX_GAP_NS:
            return False
        step = self._samples[index - 1].reported_pose.to(self._samples[index].reported_pose)
        offset_ns = min(stamp - self._stamps[index - 1], self._stamps[index] - stamp)
        return offset_ns > STAMP_TOLERANCE_S * SECOND and step.length + abs(step.yaw) > MAX_GAP_MOTION

    def clamp_stamp(self, stamp: int) -> int:
        """Return `stamp` if the buffer covers it, and otherwise the newest stamp."""
        return stamp if self._stamps[0] <= stamp <= self._stamps[-1] else self._stamps[-1]

    def get_reported_pose(self, stamp: int) -> Pose:
        """Return the base's pose at `stamp` in the odometry frame."""
        return self._interpolate_pose(stamp)[0]

    def get_continuous_pose(self, stamp: int) -> Pose:
        """Return the base's pose at `stamp` in the continuous frame."""
        return self.get_poses(stamp)[1]

    def get_poses(self, stamp: int) -> tuple[Pose, Pose]:
        """Return the reported and the continuous pose at `stamp`, from one interpolation."""
        pose, continuous_from_odom = self._interpolate_pose(stamp)
        return pose, pose if continuous_from_odom is ORIGIN else continuous_from_odom @ pose

    def get_continuous_track(self, start_stamp: int, end_stamp: int) -> tuple[list[int], list[Pose]]:
        """Return the stamps and the continuous poses of the samples that cover the interval, as far as they exist."""
        first = max(bisect.bisect_right(self._stamps, start_stamp) - 1, 0)
        last = bisect.bisect_left(self._stamps, end_stamp) + 1
        poses = [pose if frame is ORIGIN else frame @ pose for pose, frame, _ in self._samples[first:last]]
        return self._stamps[first:last], poses

    def _interpolate_pose(self, stamp: int) -> tuple[Pose, Pose]:
        """Return the reported pose and `continuous_from_odom` at `stamp`. Never extrapolates or crosses a jump."""
        index = min(bisect.bisect_left(self._stamps, stamp), len(self._stamps) - 1)
        next_pose, continuous_from_odom, follows_jump = self._samples[index]
        if index == 0 or follows_jump or self._stamps[index] <= stamp:
            return next_pose, continuous_from_odom
        fraction = (stamp - self._stamps[index - 1]) / (self._stamps[index] - self._stamps[index - 1])
        return self._samples[index - 1].reported_pose.interpolate_to(next_pose, fraction), continuous_from_odom

    def _create_sample(self, odometry: Odometry) -> _Sample:
        """Return the next sample. After a jump, its transform maps the new pose onto the previous continuous pose."""
        if not self._stamps:
            return _Sample(odometry.pose, ORIGIN)
        previous_pose, continuous_from_odom, _ = self._samples[-1]
        elapsed_s = (odometry.stamp - self._stamps[-1]) / SECOND
        if len(self._samples) > 1 and self._samples[-2].reported_pose == previous_pose and self._ends_stall(odometry):
            return _Sample(odometry.pose, continuous_from_odom, follows_jump=True)  # so that no reading gets a part
        if not self._is_jump(previous_pose, odometry.pose, elapsed_s):
            return _Sample(odometry.pose, continuous_from_odom)
        distance = previous_pose.to(odometry.pose).length
        self.jumps.append((odometry.stamp, distance))
        log.warning("odometry jumped %.2f m in %.3f s; the pose on the map is kept", distance, elapsed_s)
        return _Sample(odometry.pose, continuous_from_odom @ previous_pose @ odometry.pose.inverse(), follows_jump=True)

    def _ends_stall(self, odometry: Odometry) -> bool:
        """Return whether a large step only catches up with the motion while the driver repeated its last pose."""
        stalled_pose = self._samples[-1].reported_pose
        if stalled_pose.to(odometry.pose).length < MIN_RESET_STEP:
            return False
        first = len(self._samples) - 1
        while first > 0 and self._samples[first - 1].reported_pose == stalled_pose:
            first -= 1
        duration_s = (odometry.stamp - self._stamps[first]) / SECOND
        if first in (0, len(self._samples) - 1) or duration_s > MAX_STALL_DURATION_S:
            return False
        speed = self._samples[first - 1].reported_pose.to(stalled_pose).length * SECOND
        speed /= self._stamps[first] - self._stamps[first - 1]
        max_distance = (MAX_STALL_SPEED_RATIO * speed + MAX_STALL_ACCELERATION * duration_s / 2) * duration_s
        is_reset = odometry.pose.length < RESET_TOLERANCE
        return speed > MIN_STALL_SPEED and stalled_pose.to(odometry.pose).length < max_distance and not is_reset

    def _is_jump(self, previous_pose: Pose, pose: Pose, elapsed_s: float) -> bool:
        distance = math.hypot(pose.x - previous_pose.x, pose.y - previous_pose.y)
        rotation = abs(wrap_angle(pose.yaw - previous_pose.yaw))
        max_elapsed_s = elapsed_s + STAMP_TOLERANCE_S
        if distance > self.params.max_speed * max_elapsed_s or rotation > self.params.max_turn_rate * max_elapsed_s:
            return True
        # At a low message rate or near the origin a reset passes the speed test, so detect a step onto zero too.
        is_large = distance > MIN_RESET_STEP or rotation > MIN_RESET_STEP
        return is_large and max(pose.length, abs(pose.yaw)) < RESET_TOLERANCE

    def _apply_gyro_heading(self) -> None:
        """Rotate the continuous frame about the newest pose, to cancel the wheels' yaw drift relative to the gyro."""
        heading = None
        while self._headings and self._headings[0].stamp < self._stamps[-1]:
            heading = self._headings.popleft()
        if heading is None:
            return
        bias = heading.yaw - self.get_continuous_pose(heading.stamp).yaw
        previous_stamp = min(self._previous_heading_stamp, heading.stamp)
        self._previous_heading_stamp = heading.stamp
        if self.heading_bias is None:
            self.heading_bias = bias
            return
        drift = wrap_angle(bias - self.heading_bias)
        max_drift = self.params.max_turn_rate * STAMP_TOLERANCE_S
        max_slip = MIN_HEADING_STEP_RAD + MAX_SLIP_TURN_RATE * (heading.stamp - previous_stamp) / SECOND
        if abs(drift) <= min(max_slip, max_drift):
            self._rotate_frame(drift)
            return
        wheel_rotation = self.get_continuous_pose(previous_stamp).to(self.get_continuous_pose(heading.stamp)).yaw
        is_onto_zero = abs(wrap_angle(heading.yaw)) < GYRO_RESET_TOLERANCE_RAD + abs(wheel_rotation)
        is_applied = not is_onto_zero and abs(drift) <= max_drift
        self.heading_steps.append(HeadingStep(self._stamps[-2:][0], drift, is_applied, is_onto_zero))
        if is_applied:
            self._rotate_frame(drift)
        else:
            self.heading_bias = bias

    def _rotate_frame(self, angle: float) -> None:
        pose, continuous_from_odom, follows_jump = self._samples[-1]
        self._samples[-1] = _Sample(pose, continuous_from_odom @ pose @ Pose(yaw=angle) @ pose.inverse(), follows_jump)
