"""The landmark measurement model, and landmark map files."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.landmark_drives import LANDMARKS, concatenate_observations, create_observation, observe_landmarks

from mcl_py.errors import MapError, OutputError
from mcl_py.events import NO_ID
from mcl_py.geometry import Pose
from mcl_py.maps.landmark_file import load_landmarks, save_landmarks
from mcl_py.maps.landmarks import NO_LANDMARKS, LandmarkMap
from mcl_py.models.landmark import LandmarkModel
from mcl_py.params import Params

MODEL = LandmarkModel(LANDMARKS, Params())
TRUE_POSE = Pose(1, 2, 3.0)
MOUNT = Pose(0.3, -0.2, 1.0)
POSES = st.builds(Pose, st.floats(-20, 20), st.floats(-1, 0.4), st.floats(-math.pi, math.pi))


def compute_log_likelihoods(reading, *poses, model=MODEL):
    return model.log_likelihood(np.array(poses).T, reading)


def test_range_and_bearing_match_the_worked_example():
    pose = Pose(2, 3, math.radians(30)) @ Pose(0.5, 0.0, math.radians(10))
    low_noise_params = Params(landmark_range_std=1e-3, landmark_range_share=0, landmark_bearing_std=1e-3)
    model = LandmarkModel(LandmarkMap(np.array([1]), np.array([[5.0, 7.0]])), low_noise_params)
    assert compute_log_likelihoods(create_observation(1, 4.5444, math.radians(15.61)), pose, model=model)[0] > -0.01


@given(POSES, st.booleans())
def test_exact_observations_have_zero_log_likelihood(pose, ids):
    assert compute_log_likelihoods(observe_landmarks(pose, mount=MOUNT, ids=ids), pose)[0] == pytest.approx(0, abs=1e-9)


def test_range_only_ignores_yaw_and_bearing_only_ignores_distance():
    assert compute_log_likelihoods(observe_landmarks(TRUE_POSE, bearings=False), Pose(1, 2, 0))[0] == pytest.approx(
        0, abs=1e-9
    )
    along_ray, across_ray = compute_log_likelihoods(
        create_observation(0, math.nan, -math.pi / 2), Pose(0, 9, 0), Pose(3, 9, 0)
    )
    assert along_ray == pytest.approx(0, abs=1e-9) and across_ray < -5


def test_one_outlier_does_not_change_the_most_likely_pose():
    reading = concatenate_observations(observe_landmarks(TRUE_POSE), create_observation(1, 30, 0))
    assert compute_log_likelihoods(reading, TRUE_POSE, Pose(-26, 0.5, 0), Pose(0.5, 2, 3.0)).argmax() == 0


def test_unusable_observations_give_no_likelihood_and_no_samples():
    rng = np.random.default_rng(0)
    for reading in (create_observation(99, 1, 0), create_observation(1, math.nan, math.nan)):
        assert compute_log_likelihoods(reading, TRUE_POSE)[0] == 0 and MODEL.sample_poses(reading, 5, rng) is None
    assert LandmarkModel(NO_LANDMARKS, Params()).sample_poses(create_observation(NO_ID, 1, 0), 5, rng) is None


def test_sampled_poses_are_consistent_with_the_observations():
    rng = np.random.default_rng(0)
    pair_samples = MODEL.sample_poses(observe_landmarks(TRUE_POSE, mount=MOUNT), 500, rng)
    assert np.median(pair_samples[:2], axis=1) == pytest.approx(TRUE_POSE[:2], abs=0.05)
    for reading in (
        create_observation(2, 3, 0.4),
        create_observation(2, 3, math.nan),
        create_observation(2, math.nan, 0.4),
        create_observation(NO_ID, 3, 0.4),
    ):
        samples = MODEL.sample_poses(reading, 500, rng)
        assert MODEL.log_likelihood(samples, reading).mean() > -1.5 and samples[0].std() > 1


@given(st.dictionaries(st.integers(0, 2**40), st.tuples(st.floats(-1e6, 1e6), st.floats(-1e6, 1e6)), min_size=1))
def test_landmark_map_round_trips_through_csv(tmp_path_factory, position_by_id):
    ids = np.array(sorted(position_by_id))
    saved = LandmarkMap(
        ids, np.array([position_by_id[landmark_id] for landmark_id in ids]), np.tile(np.eye(2), (len(ids), 1, 1))
    )
    save_landmarks(saved, path := tmp_path_factory.mktemp("landmarks") / "landmarks.csv")
    loaded = load_landmarks(path)
    assert loaded.ids.tolist() == ids.tolist() and loaded.positions == pytest.approx(saved.positions, abs=1e-6)
    with pytest.raises(OutputError):
        save_landmarks(saved, path)


@pytest.mark.parametrize(
    "text",
    [
        "id,x,y\n7,1.5,-2\n",
        "\ufeffOur tags\r\n\r\nID;X;Y;Note\r\n7;1,5;-2;door\r\n;;;more to come\r\n",
        "y (cm)\tx (cm)\tTag ID\n-200\t150\t7.0\n",
    ],
)
def test_spreadsheet_csv_variants_load_identically(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    loaded = load_landmarks(tmp_path / "a.csv")
    assert loaded.ids.tolist() == [7] and loaded.positions.tolist() == [[1.5, -2]]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("", "no landmarks"),
        ("1,2,3\n1,4,5", "second position"),
        ("1.5,2,3", "whole"),
        ("1,,3", "lacks x"),
        ("a,1,2", "line 2"),
    ],
)
def test_invalid_file_error_names_the_cause(tmp_path, rows, cause):
    (tmp_path / "a.csv").write_text(f"id,x,y\n{rows}\n")
    with pytest.raises(MapError, match=cause):
        load_landmarks(tmp_path / "a.csv")
