"""FastSLAM 1.0, FastSLAM 2.0 and EKF-SLAM, including checks for bugs that are common in implementations of them."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.landmark_drives import (
    LANDMARKS,
    compute_distances,
    concatenate_observations,
    create_observation,
    drive_circle,
    observe_landmarks,
)

from mcl_py.events import NO_ID, Landmarks, Scan
from mcl_py.filters.resampling import resample_systematic
from mcl_py.geometry import Pose, wrap_angle
from mcl_py.localization.ekf import Ekf
from mcl_py.maps.landmarks import LandmarkMap
from mcl_py.maps.load import load_map
from mcl_py.maps.world import create_landmark_world
from mcl_py.models.motion import create_motion_model
from mcl_py.params import Params
from mcl_py.runtime.pipeline import Pipeline
from mcl_py.sim.scenario import load_scenario
from mcl_py.sim.simulator import Simulator
from mcl_py.slam import ekf as ekf_slam
from mcl_py.slam import particle_maps
from mcl_py.slam.ancestry_tree import AncestryTree
from mcl_py.slam.factory import slam_estimator

FASTSLAM_METHODS = pytest.mark.parametrize("method", ["fastslam1", "fastslam2"])
ALL_METHODS = pytest.mark.parametrize("method", ["fastslam1", "fastslam2", "ekf"])
EMPTY_READING = observe_landmarks(Pose(), max_range=0)
WORLD = create_landmark_world(LANDMARKS)


def create_slam(method, **overrides):
    return slam_estimator(Params(**{"slam_method": method, "random_seed": 1, "fastslam_particles": 100, **overrides}))


def compute_landmark_errors(estimated_map):
    """Return the distance from belief true landmark to the nearest one in `estimated_map`."""
    return np.linalg.norm(LANDMARKS.positions[:, None] - estimated_map.positions, axis=2).min(axis=1)


@ALL_METHODS
@pytest.mark.parametrize("ids", [True, False])
def test_loop_is_mapped_and_tracked(method, ids):
    slam = create_slam(method)
    truth, beliefs = drive_circle(slam, ids=ids, max_range=6, mount=Pose(0.2, 0.1, 1.0))
    estimated_map = slam.map()
    assert sorted(estimated_map.ids) == list(range(6)) and compute_landmark_errors(estimated_map).max() < 0.4
    assert (np.linalg.eigvalsh(estimated_map.covariances) > 0).all()
    assert compute_distances(slam.path(), truth).mean() < 0.2 and beliefs[-1].status == "tracking"


@ALL_METHODS
def test_spurious_landmarks_are_removed(method):
    slam = create_slam(method)
    rng = np.random.default_rng(0)
    drive_circle(
        slam,
        ids=False,
        modify_reading=lambda k, reading: concatenate_observations(
            reading, create_observation(NO_ID, rng.uniform(15, 300), rng.uniform(-3, 3))
        ),
    )
    assert len(slam.map()) == 6
    assert len(slam._records if method == "ekf" else slam._maps.landmarks) <= 128  # removed slots are reused


@ALL_METHODS
def test_misread_id_does_not_distort_the_map_even_as_the_first_observation(method):
    slam = create_slam(method)
    drive_circle(
        slam, steps=60, modify_reading=lambda k, reading: create_observation(3, 1.0, -1.0) if k % 30 == 0 else reading
    )
    estimated_map = slam.map()
    actual = estimated_map.positions[estimated_map.get_rows(LANDMARKS.ids)]
    expected = LANDMARKS.positions
    assert np.hypot(*(actual - actual[3]).T) == pytest.approx(np.hypot(*(expected - expected[3]).T), abs=0.15)


@ALL_METHODS
def test_path_has_one_pose_per_reading_including_unusable_ones(method):
    slam = create_slam(method, set_initial_pose=True, initial_x=5.0)
    assert slam.path().shape == (0, 3) and len(slam.map()) == 0
    for reading in (
        Scan(0, np.ones(9), 0, 0.1, 5),
        EMPTY_READING,
        create_observation(1, math.nan, 0.2),
        create_observation(NO_ID, 2, math.nan),
    ):
        slam.predict(Pose(0.5, 0, 0), 1)
        slam.correct(reading)
    assert slam.path()[:, 0] == pytest.approx([5.5, 6, 6.5, 7], abs=0.3) and len(slam.map()) == 0


@ALL_METHODS
def test_kidnapping_ends_the_tracking_status(method):
    slam = create_slam(method)
    drive_circle(slam, steps=50)
    _, beliefs = drive_circle(slam, steps=8, start=Pose(-3, 2, 0))
    assert beliefs[-1].status != "tracking"


@ALL_METHODS
def test_full_map_warns_once_and_continues(method, monkeypatch, caplog):
    monkeypatch.setattr(ekf_slam, "MAX_LANDMARKS", 4)
    monkeypatch.setattr(particle_maps, "MAX_FILTERS", 400)
    drive_circle(slam := create_slam(method), steps=5)
    assert len(slam.map()) == 4 and caplog.text.count("the map is full") == 1


@ALL_METHODS
def test_same_seed_gives_the_same_path(method):
    first = create_slam(method)
    second = create_slam(method)
    drive_circle(first, steps=30)
    drive_circle(second, steps=30)
    assert (first.path() == second.path()).all()


@ALL_METHODS
def test_path_error_is_under_a_fifth_of_dead_reckoning_error(method):
    slam_error = 0.0
    odometry_error = 0.0
    for seed in range(20 if method == "fastslam1" else 4):
        scenario = load_scenario("fastslam").updated({"seed": seed, "known_start": False})
        sim = Simulator(load_map("fastslam"), scenario)
        overrides = {"slam_method": method, "fastslam_particles": 100, "random_seed": seed}
        slam = slam_estimator(scenario.create_filter_params(sim.truth).updated(overrides))
        pipeline = Pipeline(slam, slam.params)
        rows = [
            (sim.get_true_pose(estimate.stamp), estimate.odom_from_base)
            for _ in range(500)
            for event in sim.step()
            for estimate in pipeline.push(event)
        ]
        truth, odometry = np.array(rows).transpose(1, 0, 2)
        slam_error += compute_distances(slam.path(), truth).mean()
        odometry_error += compute_distances(odometry, truth).mean()
    assert slam_error < odometry_error / 5


@FASTSLAM_METHODS
def test_particle_weight_matches_the_worked_example(method):
    noise = {"landmark_range_std": 3, "landmark_range_share": 0, "landmark_bearing_std": math.radians(10)}
    slam = create_slam(method, update_min_d=0, **noise)
    reading = concatenate_observations(create_observation(0, 10.2, -0.2), create_observation(1, 18, 0.6))
    slam.correct(reading)
    assert (slam.log_likelihoods == 0).all()
    slam.correct(reading)
    assert np.exp(slam.log_likelihoods) == pytest.approx(0.0230985, rel=1e-5)


@FASTSLAM_METHODS
def test_each_map_follows_its_own_particle_through_resampling(method):
    """A landmark that is observed once stays consistent with its particle's path after any number of resamplings."""
    slam = create_slam(method, resample_threshold=1.0)
    count = 150
    drive_circle(
        slam,
        steps=count,
        modify_reading=lambda k, reading: concatenate_observations(reading, create_observation(100 + k, 2, 0)),
    )
    for particle in (0, 37, 99):
        path = slam._ancestry.get_path(particle)
        estimated_map = slam.map(particle)
        expected = path[:, :2] + 2 * np.column_stack([np.cos(path[:, 2]), np.sin(path[:, 2])])
        assert estimated_map.positions[estimated_map.get_rows(100 + np.arange(count))] == pytest.approx(expected)
        assert path[-1] == pytest.approx(slam.cloud()[0][:, particle], abs=1e-6)
    assert len({slam.map(particle).positions[0, 0] for particle in range(100)}) == 100  # no shared filters


@given(st.integers(0, 10**6), st.integers(1, 150), st.integers(1, 12))
def test_ancestry_tree_matches_copying_at_every_resampling(seed, generations, count):
    rng = np.random.default_rng(seed)
    ancestry = AncestryTree(count)
    paths = np.empty((0, 3, count))
    ancestors = np.arange(count)[None]
    for _ in range(generations):
        ancestry.record_poses(poses := rng.uniform(-3, 3, (3, count)))
        ancestry.add_generation(parents := np.sort(rng.integers(count, size=count)))
        paths = np.concatenate([paths, poses[None]])[:, :, parents]
        ancestors = np.vstack([ancestors[:, parents], np.arange(count)])
    assert np.allclose(ancestry.get_path(count - 1), paths[:, :, -1])
    assert ancestry.get_lineage(0).tolist() == ancestors[:, 0].tolist()
    assert all((ancestry.get_ancestors(k) == ancestors[k]).all() for k in range(0, generations + 1, 7))


@FASTSLAM_METHODS
def test_particle_covariance_matches_the_motion_model(method):
    slam = create_slam(method, fastslam_particles=20_000)
    step = Pose(1, 0, 0.3)
    slam.predict(step, 1)
    slam.correct(EMPTY_READING)
    expected = slam.params.odometry_noise_share * create_motion_model(slam.params).compute_covariance(step)
    assert np.cov(slam.cloud()[0]) == pytest.approx(expected, rel=0.1, abs=3e-4)


@FASTSLAM_METHODS
def test_mean_yaw_is_a_circular_mean(method):
    slam = create_slam(method, set_initial_pose=True, initial_yaw=math.pi)
    slam.predict(Pose(1, 0, 0), 1)
    slam.correct(EMPTY_READING)
    assert np.ptp(slam.cloud()[0][2]) > 6 and abs(wrap_angle(slam.get_belief().pose.yaw - math.pi)) < 0.03


@ALL_METHODS
def test_landmark_at_the_origin_counts_as_initialized(method):
    slam = create_slam(method, set_initial_pose=True, initial_x=-2.0)
    landmarks = LandmarkMap(np.array([0]), np.zeros((1, 2)))
    slam.correct(observe_landmarks(Pose(-2, 0, 0), landmarks))
    first = slam.map().covariances.copy()
    slam.configure(slam.params.updated({"update_min_d": 0}))
    slam.correct(observe_landmarks(Pose(-2, 0, 0), landmarks))
    assert slam.map().covariances == pytest.approx(first / 2)


@given(st.integers(0, 10**6))
def test_systematic_resampling_counts_are_within_one_of_expected(seed):
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.ones(30))
    assert (abs(np.bincount(resample_systematic(weights, 100, rng), minlength=30) - 100 * weights) < 1).all()


def test_fastslam2_samples_from_its_proposal():
    """The particles have the posterior variance, which is neither zero nor the motion model's."""
    noise = {"landmark_range_std": 0.01, "landmark_range_share": 0, "landmark_bearing_std": 0.002}
    slam = create_slam("fastslam2", fastslam_particles=5000, **noise)
    landmarks = LandmarkMap(np.array([0]), np.array([[5.0, 0]]))
    slam.correct(observe_landmarks(Pose(), landmarks))
    slam.predict(Pose(1, 0, 0), 1)
    slam.correct(observe_landmarks(Pose(1.05, 0, 0), landmarks))
    x = slam.cloud()[0][0]
    variance = 1 / (1 / 0.0025 + 1 / (2 * 0.01**2))
    assert x.mean() == pytest.approx(1 + 0.05 * variance / (2 * 0.01**2), abs=0.001)
    assert x.std() == pytest.approx(math.sqrt(variance), rel=0.05)


def test_ekf_slam_propagates_yaw_variance_into_lateral_variance():
    """A transposed motion Jacobian would fail this. The robot-landmark cross-covariance must be propagated too."""
    slam = create_slam("ekf", learn_odometry=False, alpha2=0, alpha3=0, alpha4=0)
    slam.predict(Pose(yaw=1.0), 0)
    slam.predict(Pose(yaw=-1.0), 0)
    yaw_variance = slam.get_belief().covariance[2, 2]
    slam.correct(create_observation(0, 3, 0))
    slam.predict(Pose(2, 0, 0), 0)
    assert slam.get_belief().covariance == pytest.approx(yaw_variance * np.outer([0, 2, 1], [0, 2, 1]), abs=1e-5)
    assert slam._state.covariance[1, -1] == pytest.approx(yaw_variance * 2 * 3, rel=1e-3)


def test_ekf_slam_keeps_global_yaw_unobservable():
    slam = create_slam("ekf")
    slam.predict(Pose(yaw=2.0), 0)
    initial_yaw_variance = slam.get_belief().covariance[2, 2]
    _, beliefs = drive_circle(slam, start=Pose(yaw=2.0))
    assert min(belief.covariance[2, 2] for belief in beliefs) > 0.6 * initial_yaw_variance


def test_ekf_slam_smoothed_path_has_less_error_than_the_filtered_path():
    slam = create_slam("ekf")
    truth, beliefs = drive_circle(
        slam, scale=1.1, steps=140, modify_reading=lambda k, reading: EMPTY_READING if 5 < k < 60 else reading
    )
    assert (
        compute_distances(slam.path(), truth).max()
        < compute_distances([belief.pose for belief in beliefs], truth).max() * 0.75
    )


DEGENERATE_OBSERVATIONS = st.tuples(
    st.integers(-1, 3), st.sampled_from([0, 1e-9, 2, 5, 1e4, math.nan]), st.sampled_from([0, 1, -math.pi, 50, math.nan])
)


@pytest.mark.parametrize("method", ["fastslam1", "fastslam2", "ekf", "localizer"])
@given(st.lists(st.tuples(st.sampled_from([0, 2, 100]), st.lists(DEGENERATE_OBSERVATIONS, max_size=4)), max_size=8))
def test_degenerate_observations_give_finite_results(method, readings):
    slam = Ekf(WORLD, Params(set_initial_pose=True, random_seed=1)) if method == "localizer" else create_slam(method)
    for distance, rows in readings:
        ids, ranges, bearings = np.array(rows, float).reshape(-1, 3).T
        slam.predict(Pose(distance, 0, 0), 0.1)
        slam.correct(Landmarks(0, ids.astype(np.int64), ranges, bearings))
        assert np.isfinite(slam.get_belief().pose).all() and np.isfinite(slam.get_belief().covariance).all()
        assert np.isfinite(slam.cloud()[0]).all()
    if method != "localizer":
        assert np.isfinite(slam.path()).all() and np.isfinite(slam.map().positions).all()
