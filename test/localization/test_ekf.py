import math

import numpy as np
import pytest
from support.landmark_drives import (
    LANDMARKS,
    compute_distances,
    concatenate_observations,
    create_observation,
    drive_circle,
    observe_landmarks,
)

from mcl_py.evaluation.metrics import CHI2_95
from mcl_py.events import PoseFix, Scan
from mcl_py.geometry import Gaussian, Pose
from mcl_py.localization.ekf import Ekf
from mcl_py.maps.landmarks import LandmarkMap
from mcl_py.maps.world import create_landmark_world
from mcl_py.params import Params

WORLD = create_landmark_world(LANDMARKS)
PARAMS_WITH_START = Params(set_initial_pose=True, random_seed=1)


def get_position_variance(ekf):
    return np.trace(ekf.get_belief().covariance[:2, :2])


def test_covariance_grows_in_prediction_and_shrinks_in_correction():
    ekf = Ekf(WORLD, PARAMS_WITH_START)
    pose = Pose()
    for _ in range(10):
        initial_variance = get_position_variance(ekf)
        pose = pose @ Pose(0.3, 0, 0.1)
        ekf.predict(Pose(0.3, 0, 0.1), 1)
        predicted_variance = get_position_variance(ekf)
        ekf.correct(observe_landmarks(pose))
        assert initial_variance < predicted_variance > get_position_variance(ekf)


@pytest.mark.parametrize(
    "sensor", [{}, {"ids": False}, {"ranges": False}, {"bearings": False}, {"mount": Pose(0.3, 0.2, 2)}]
)
def test_tracking_error_and_covariance_consistency(sensor):
    truth, beliefs = drive_circle(Ekf(WORLD, PARAMS_WITH_START), **sensor)
    errors = np.array([belief.pose for belief in beliefs])[:, :2] - truth[:, :2]
    squared_distances = [
        error @ np.linalg.solve(belief.covariance[:2, :2], error) for error, belief in zip(errors, beliefs, strict=True)
    ]
    assert np.hypot(*errors.T).mean() < 0.06 and np.mean(np.less(squared_distances, CHI2_95)) > 0.9
    assert {belief.status for belief in beliefs} == {"tracking"}


def test_odometry_is_calibrated_despite_wrong_landmark_id():
    truth, beliefs = drive_circle(
        Ekf(WORLD, PARAMS_WITH_START),
        scale=1.08,
        modify_reading=lambda index, reading: concatenate_observations(reading, create_observation(2, 1.0, 0.3)),
    )
    assert compute_distances([belief.pose for belief in beliefs], truth)[20:].max() < 0.15
    assert beliefs[-1].calibration.distance_scale == pytest.approx(1 / 1.08, abs=0.025)


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize("params", [PARAMS_WITH_START, Params(random_seed=1)], ids=["wrong start", "no start"])
def test_global_localization_never_tracks_wrong_pose(params, ids):
    truth, beliefs = drive_circle(Ekf(WORLD, params), start=Pose(2.5, 4, 2.0), steps=60, ids=ids)
    errors = compute_distances([belief.pose for belief in beliefs], truth)
    tracking = np.array([belief.status == "tracking" for belief in beliefs])
    assert tracking[-20:].all() and errors[tracking].max() < 0.5 and errors[-1] < 0.1


def test_single_landmark_does_not_initialize():
    ekf = Ekf(WORLD, Params(random_seed=1))
    assert ekf.get_belief().status == "lost"
    for _ in range(100):
        ekf.predict(Pose(), 0.1)
        ekf.correct(create_observation(1, 3, 0))
    assert (
        ekf.get_belief().status == "ambiguous" and ekf.get_belief().confirmed is None and get_position_variance(ekf) > 4
    )


def test_repeated_readings_do_not_collapse_covariance():
    ekf = Ekf(WORLD, PARAMS_WITH_START)
    for _ in range(3000):
        ekf.predict(Pose(), 0.1)
        ekf.correct(observe_landmarks(Pose()))
    assert 0.03 < math.sqrt(get_position_variance(ekf)) < 0.15


def test_pose_fix_initializes_and_outlier_is_rejected():
    ekf = Ekf(WORLD, Params())
    for x in (1, 1, 1, 1, 21, 1):
        ekf.predict(Pose(), 1)
        ekf.correct(PoseFix(0, Gaussian.from_std(Pose(x, 2, 0.5), 0.1, 0.05)))
    assert ekf.get_belief().pose == pytest.approx((1, 2, 0.5)) and ekf.get_belief().status == "tracking"


def test_new_map_keeps_pose_and_scan_logs_warning(caplog):
    ekf = Ekf(WORLD, PARAMS_WITH_START)
    new_landmarks = LandmarkMap(LANDMARKS.ids + 10, LANDMARKS.positions[::-1] * 1.5)
    ekf.set_map(create_landmark_world(new_landmarks))
    ekf.correct(observe_landmarks(Pose(0.1, 0, 0), new_landmarks))
    ekf.correct(Scan(0, np.ones(10), 0, 0.1, 5))
    assert ekf.get_belief().pose.x == pytest.approx(0.1, abs=0.03) and "cannot use lidar" in caplog.text
