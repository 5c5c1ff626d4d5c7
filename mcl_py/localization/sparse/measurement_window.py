"""The recent readings that a pose search must explain."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np

from mcl_py.events import ORIGIN, Reading
from mcl_py.filters.particle_set import compose_poses
from mcl_py.geometry import Array, Pose
from mcl_py.models.base import SensorModel

MAX_ENTRY_COUNT = 24
ROTATION_RADIUS_M = 1 / 3  # converts a rotation into an equivalent path length


class OdometrySnapshot(NamedTuple):
    """The time, the calibrated odometry and the path length since the tracker was created."""

    time_s: float = 0.0
    odometry: Pose = ORIGIN
    path_length: float = 0.0

    def advance_by(self, step: Pose, seconds: float) -> "OdometrySnapshot":
        path_length = self.path_length + step.length + ROTATION_RADIUS_M * abs(step.yaw)
        return OdometrySnapshot(self.time_s + seconds, self.odometry @ step, path_length)


class _Entry(NamedTuple):
    reading: Reading
    model: SensorModel[Any]
    snapshot: OdometrySnapshot


class MeasurementWindow:
    """Each sensor's newest reading from each recent viewpoint."""

    def __init__(self) -> None:
        self._entries: deque[_Entry] = deque(maxlen=MAX_ENTRY_COUNT)

    def add_reading(self, reading: Reading, model: SensorModel[Any], is_new_view: bool, now: OdometrySnapshot) -> None:
        """Append `reading`. Unless `is_new_view`, it replaces its sensor's previous reading."""
        entries = self._entries
        if not is_new_view:
            for index in range(len(entries) - 1, -1, -1):
                if entries[index].reading.sensor == reading.sensor:
                    del entries[index]
                    break
        entries.append(_Entry(reading, model, now))

    def clear_readings(self) -> None:
        self._entries.clear()

    def compute_log_likelihood(self, poses: Array, now: OdometrySnapshot) -> Array:
        """Return the (N,) log-likelihoods of (3, N) current poses. Odometry drifts, so older readings count less."""
        total = np.zeros(poses.shape[1])
        for reading, model, snapshot in self._entries:
            past_poses = compose_poses(poses, now.odometry.to(snapshot.odometry))
            total += model.log_likelihood(past_poses, reading) / (1 + (now.path_length - snapshot.path_length) ** 2)
        return total

    def sample_proposals(self, count: int, rng: np.random.Generator) -> Array | None:
        """Return (3, `count`) poses that agree with the newest reading, or None if its model cannot draw them."""
        reading, model, _ = self._entries[-1]
        sample_poses = getattr(model, "sample_poses", None)
        return sample_poses(reading, count, rng) if sample_poses else None
