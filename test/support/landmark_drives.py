"""Synthetic drives among landmarks. The geometry is computed here, so that it shares no code with the estimators."""

import math

import numpy as np

from mcl_py.events import NO_ID, ORIGIN, Landmarks
from mcl_py.geometry import Pose
from mcl_py.maps.landmarks import LandmarkMap

LANDMARKS = LandmarkMap(np.arange(6), np.array([[0, -2], [4, 0.5], [4.5, 5], [0.5, 8], [-4, 6.5], [-5, 1.0]]))
RANGE_STD_M = 0.05
BEARING_STD_RAD = 0.02
STEP = Pose(0.15, 0, 0.05)
STEP_DURATION_S = 0.2
ODOMETRY_STD = 0.01  # metres and radians per step


def observe_landmarks(
    pose, landmarks=LANDMARKS, rng=None, *, mount=ORIGIN, ids=True, ranges=True, bearings=True, max_range=math.inf
):
    """Return the reading at `pose`, with noise if `rng` is given. `ids`, `ranges` and `bearings` select its fields."""
    sensor = pose @ mount
    offsets = (landmarks.positions @ [1, 1j] - complex(sensor.x, sensor.y)) * np.exp(-1j * sensor.yaw)
    is_visible = abs(offsets) < max_range
    distances = abs(offsets[is_visible])
    angles = np.angle(offsets[is_visible])
    if rng:
        distances = rng.normal(distances, RANGE_STD_M)
        angles = rng.normal(angles, BEARING_STD_RAD)
    landmark_ids = landmarks.ids[is_visible] if ids else np.full(len(distances), NO_ID)
    return Landmarks(
        0, landmark_ids, distances if ranges else distances * np.nan, angles if bearings else angles * np.nan, mount
    )


def drive_circle(
    estimator, seed=0, steps=200, start=ORIGIN, scale=1.0, modify_reading=lambda k, reading: reading, **sensor_options
):
    """Drive a circle of radius 3 m, with noisy odometry scaled by `scale`. Return the true poses and the beliefs."""
    rng = np.random.default_rng(seed)
    pose = start
    true_poses = []
    beliefs = []
    for k in range(steps):
        pose @= STEP
        odometry_step = Pose(rng.normal(STEP.x * scale, ODOMETRY_STD), 0, rng.normal(STEP.yaw, ODOMETRY_STD))
        estimator.predict(odometry_step, STEP_DURATION_S)
        estimator.correct(modify_reading(k, observe_landmarks(pose, rng=rng, **sensor_options)))
        true_poses.append(pose)
        beliefs.append(estimator.get_belief())
    return np.array(true_poses), beliefs


def compute_distances(poses, true_poses):
    """Return the (T,) position errors of `poses`."""
    return np.hypot(*(np.array(poses)[:, :2] - true_poses[:, :2]).T)


def concatenate_observations(first, second):
    """Return one reading with the observations of both, at the mount of `first`."""
    fields = (np.r_[getattr(first, name), getattr(second, name)] for name in ("ids", "ranges", "bearings"))
    return Landmarks(0, *fields, first.mount)


def create_observation(landmark_id, distance, bearing):
    """Return a reading with one observation."""
    return Landmarks(0, np.array([landmark_id]), np.array([distance], float), np.array([bearing], float))
