"""The replay observer that collects the frames of an animation."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mcl_py.evaluation.playback import ReplayObserver
from mcl_py.evaluation.reading_geometry import project_reading
from mcl_py.events import CLOCK_JUMP_NS, SECOND, Estimate, Event, Reading
from mcl_py.filters.estimator import Estimator
from mcl_py.filters.resampling import sample_cloud
from mcl_py.geometry import Array, Pose
from mcl_py.maps.grid import Grid

MAX_FRAMES = 300
MAX_POINTS = 2000  # particles, and end points, in a frame
MIN_FRAME_INTERVAL_S = 0.2
MAX_READING_AGE_NS = SECOND // 4  # for which a sensor's last reading is drawn


class Frame(NamedTuple):
    """The state at one estimate, in the map frame."""

    estimate: Estimate
    estimate_index: int
    particles: Array  # (2, N)
    end_points: Array  # (2, N) of the recent readings, at their estimated poses
    beams: list[Array]  # each (2, M)
    obstacles: Array  # (N, 3): x, y and radius of the discs that the map does not contain


class AnimationRecorder(ReplayObserver):
    """Keeps about MAX_FRAMES evenly spaced frames, and those at which the status changes.

    If the replay is longer than `expected_duration_s`, the interval between frames is doubled as often as necessary.
    """

    reads_estimator = True

    def __init__(
        self, expected_duration_s: float = 0.0, get_obstacles: Callable[[], Array] = lambda: np.empty((0, 3))
    ) -> None:
        self.frames: list[Frame] = []
        self._get_obstacles = get_obstacles
        self._interval_ns = round(max(MIN_FRAME_INTERVAL_S, expected_duration_s / MAX_FRAMES) * SECOND)
        self._estimate_count = 0
        self._last_readings: dict[str, tuple[Reading, Pose]] = {}  # by sensor, with the resulting pose

    def start_replay(self, estimator: Estimator, grid: Grid | None) -> None:
        self._estimator = estimator

    def observe_batch(self, events: Sequence[Event], estimates: Sequence[Estimate]) -> None:
        for estimate in estimates:
            assert estimate.reading
            self._last_readings[estimate.reading.sensor] = estimate.reading, estimate.pose
            if self._is_frame_due(estimate):
                self._add_frame(estimate)
            self._estimate_count += 1

    def _is_frame_due(self, estimate: Estimate) -> bool:
        if not self.frames:
            return True
        previous = self.frames[-1].estimate
        has_status_changed = estimate.status != previous.status and len(self.frames) < MAX_FRAMES
        return has_status_changed or not -CLOCK_JUMP_NS < estimate.stamp - previous.stamp < self._interval_ns

    def _add_frame(self, estimate: Estimate) -> None:
        if len(self.frames) >= 1.25 * MAX_FRAMES:  # the margin is for the frames at status changes
            del self.frames[1::2]
            self._interval_ns *= 2
        projections = [
            project_reading(reading, pose)
            for reading, pose in self._last_readings.values()
            if reading.stamp >= estimate.stamp - MAX_READING_AGE_NS
        ]
        particles = sample_cloud(*self._estimator.cloud(), MAX_POINTS)[:2]
        end_points = _subsample_points(np.hstack([points for points, _ in projections]))
        beams = [line for _, lines in projections for line in lines]
        self.frames.append(Frame(estimate, self._estimate_count, particles, end_points, beams, self._get_obstacles()))


def _subsample_points(points: Array) -> Array:
    """Return a copy of at most MAX_POINTS of the (2, N) `points`."""
    return points[:, :: math.ceil(points.shape[1] / MAX_POINTS) or 1].copy()
