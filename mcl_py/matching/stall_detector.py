"""Wheel odometry that stalls: its driver repeats one pose under new stamps, and may then catch up in one step."""

from mcl_py.events import MAX_STALL_DURATION_S, MIN_STALL_SPEED, ORIGIN
from mcl_py.geometry import Pose

ROUNDING_ERROR = 1e-9  # meters and radians


class StallDetector:
    """No robot stops within one scan, so wheels that report this have stalled unless the scans confirm the stop."""

    def __init__(self) -> None:
        self.is_stalled = False
        self._unverified_step: Pose | None = None  # the motion since the stall began, while no scan has measured it
        self._duration_s = 0.0

    def suspects_stall(self, wheel_step: Pose, velocity: Pose) -> bool:
        return sum(map(abs, wheel_step)) < ROUNDING_ERROR and velocity.length > MIN_STALL_SPEED

    def record_stalled_step(self, step: Pose, seconds: float, is_constrained: bool) -> None:
        """Note a step that was predicted from the last velocity, and then matched."""
        if not self.is_stalled:
            self.is_stalled = True
            self._unverified_step = ORIGIN
            self._duration_s = 0.0
        self._duration_s += seconds
        self._unverified_step = (
            None if is_constrained or self._unverified_step is None else self._unverified_step @ step
        )

    @property
    def has_timed_out(self) -> bool:
        """Whether the robot has more likely stopped where the scans cannot tell."""
        return self.is_stalled and self._unverified_step is not None and self._duration_s > MAX_STALL_DURATION_S

    def end_stall(self, wheel_step: Pose) -> Pose | None:
        """Return the step that restores the wheels' account of the stall, or None if the scans have measured it."""
        self.is_stalled = False
        return None if self._unverified_step is None else self._unverified_step.to(wheel_step)
