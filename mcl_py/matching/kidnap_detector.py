"""The probability that the robot was carried away between two scans of one lidar."""

import math

from mcl_py.geometry import Pose
from mcl_py.kernels import to_float_tuple
from mcl_py.kernels.visibility import compute_conflict_fractions
from mcl_py.matching.preprocessing import PreprocessedScan

KIDNAP_PRIOR = 1e-3  # per scan
BREAK_PROBABILITY = 0.1  # of a kidnap, from which the path no longer counts as unbroken
FREE_SPACE_MARGIN = 1.5  # surfel spacings
INITIAL_CONFLICT = 0.03
MIN_CONFLICT_STD = 0.008
MIN_SMOOTHING_GAIN = 0.05  # per scan
TAIL_DEGREES_OF_FREEDOM = 6.0


class KidnapDetector:
    """Compares each scan with the previous one. Neither should lie in the other's free space.

    People cause some conflict in every pair of scans, so it is judged against its recent mean and deviation: it has a
    Student distribution while the robot drives, and a uniform one after a kidnap.
    """

    def __init__(self, spacing: float) -> None:
        self._margin = FREE_SPACE_MARGIN * spacing
        self._previous: tuple[PreprocessedScan, Pose] | None = None
        self._gain = 0.5
        self._mean = INITIAL_CONFLICT
        self._deviation = INITIAL_CONFLICT

    def compute_conflict(self, scan: PreprocessedScan, pose: Pose, overlap: float) -> float:
        """Return the conflicting fraction of the surfaces that both scans cover, if `scan` was taken at `pose`."""
        if self._previous is None:
            return 0.0
        previous, previous_pose = self._previous
        step = to_float_tuple(previous_pose.to(pose))
        appeared, vanished = compute_conflict_fractions(
            previous.range_image, previous.surfels, scan.range_image, scan.surfels, step, self._margin
        )
        # An object that only appears or only vanishes is no evidence of a kidnap while the scan's overlap is high.
        conflict = 2 * math.sqrt(appeared * vanished) + (appeared + vanished) * (1 - overlap) ** 2
        return conflict / (conflict + overlap + 1e-9)

    def is_unusual(self, conflict: float, overlap: float) -> bool:
        """Return whether a match is so much worse than the recent ones that it may be wrong."""
        return conflict > min(self._mean + 3 * self._deviation + 0.03, 0.25) or overlap < 0.4

    def compute_probability(self, conflict: float) -> float:
        std = self._deviation + MIN_CONFLICT_STD
        excess = max(conflict - self._mean, 0.0) / std
        tail = math.pow(1 + excess**2 / TAIL_DEGREES_OF_FREEDOM, -(TAIL_DEGREES_OF_FREEDOM + 1) / 2)
        density = tail / (math.sqrt(math.tau) * std)
        return KIDNAP_PRIOR * conflict / (KIDNAP_PRIOR * conflict + density)

    def add_scan(self, scan: PreprocessedScan, pose: Pose, conflict: float) -> None:
        self._previous = scan, pose
        self.add_conflict(conflict)

    def add_conflict(self, conflict: float) -> None:
        """Update the running mean and mean absolute deviation of the conflict."""
        limit = 3 * (self._deviation + MIN_CONFLICT_STD)  # so that one kidnap does not inflate the statistics
        error = math.copysign(min(abs(conflict - self._mean), limit), conflict - self._mean)
        self._gain = max(self._gain / (1 + self._gain), MIN_SMOOTHING_GAIN)  # 1/3, 1/4, ...: a plain mean at first
        self._mean += self._gain * error
        self._deviation += self._gain * (abs(error) - self._deviation)
