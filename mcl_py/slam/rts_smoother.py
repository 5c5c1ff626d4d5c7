"""EKF-SLAM's path. The filter never revises a past pose, so the path is smoothed against the current map."""

from array import array

import numpy as np

from mcl_py.events import ORIGIN, Calibration
from mcl_py.geometry import Array, Pose
from mcl_py.kernels.rts_smoother import LANDMARK_KEY, MOTION_SIZE, OBSERVATION_SIZE, smooth_path
from mcl_py.maps.landmarks import LandmarkMap


class RtsSmoother:
    """Records the motions and observations that `kernels.rts_smoother.smooth_path` needs."""

    def __init__(self, start: Pose) -> None:
        self._start = start
        self._pending_step = ORIGIN
        self._pending_noise = np.zeros((3, 3))
        self._motions = array("d")
        self._observations = array("d")

    def add_motion(self, step: Pose, noise: Array) -> None:
        """Accumulate an odometry `step` and its (3, 3) covariance into the current reading's motion."""
        self._pending_step = self._pending_step @ step
        self._pending_noise = self._pending_noise + noise

    def add_observation(self, observation: Array, novelty: float, mount: Pose, landmark_key: int) -> None:
        """Record one row of an observation table as part of the current reading."""
        reading_index = len(self._motions) // MOTION_SIZE
        self._observations.extend([*observation.tolist(), novelty, *mount, reading_index, landmark_key])

    def finish_reading(self) -> None:
        """Add a pose to the path, and begin the next reading."""
        self._motions.extend([*self._pending_step, *self._pending_noise.ravel().tolist()])
        self._pending_step = ORIGIN
        self._pending_noise = np.zeros((3, 3))

    def smooth_path(self, landmarks: LandmarkMap, calibration: Calibration) -> Array:
        """Return (T, 3) poses, one per finished reading. Observations whose key is no id of `landmarks` are skipped."""
        motions = np.array(self._motions).reshape(-1, MOTION_SIZE)
        observations = np.array(self._observations).reshape(-1, OBSERVATION_SIZE)
        motions[:, :3] = np.column_stack(calibration.correct_step(Pose(*motions[:, :3].T)))
        rows = landmarks.get_rows(observations[:, LANDMARK_KEY].astype(np.int64))
        return smooth_path(np.array(self._start, float), motions, observations, rows, landmarks.positions)
