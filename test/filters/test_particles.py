import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support.lidar_robot import ROOM, draw_map

from mcl_py.errors import MessageError
from mcl_py.filters.motion_gate import MotionGate
from mcl_py.filters.particle_filter import ParticleFilter
from mcl_py.filters.particle_set import ParticleSet
from mcl_py.filters.recovery import RandomParticleRecovery
from mcl_py.filters.resampling import compute_kld_count
from mcl_py.geometry import Gaussian, Pose, apply_covariance_floor, sample_gaussian
from mcl_py.kernels.particles import select_systematic
from mcl_py.params import Params

GRID = draw_map(ROOM, [(3, 3)])
weight_lists = st.lists(st.just(0.0) | st.floats(1e-9, 1), min_size=1, max_size=40).filter(any)


def sample_cluster(x, y, yaw, count, std=0.05):
    return sample_gaussian(Gaussian.from_std(Pose(x, y, yaw), std, std), count, np.random.default_rng(count))


@given(weight_lists, st.integers(1, 200), st.floats(0, 1, exclude_max=True))
def test_systematic_resampling_gives_each_parent_its_expected_count_within_one(weights, count, offset):
    weights = np.array(weights)
    parents = select_systematic(weights, count, offset)
    children = np.bincount(parents, minlength=len(weights))
    assert len(parents) == count and (np.diff(parents) >= 0).all()
    assert (abs(children - count * weights / weights.sum()) < 1 + 1e-6).all()
    assert not children[weights == 0].any()


def test_resampled_particles_are_equally_weighted_copies_of_their_parents():
    particles = ParticleSet(np.arange(9.0).reshape(3, 3))
    particles.weigh_particles(np.array([0, -np.inf, math.log(3)]))
    children, parents = particles.resample_particles(np.random.default_rng(0), 8)
    assert parents.tolist() == [0] * 2 + [2] * 6
    assert (children.poses == particles.poses[:, parents]).all() and (children.weights == 1 / 8).all()


def test_effective_sample_size_excludes_negligible_weights():
    particles = ParticleSet(np.zeros((3, 6)))
    particles.weigh_particles(np.array([0, 0, 0, 0, -np.inf, -1000]))
    assert particles.compute_effective_size() == 4


@pytest.mark.parametrize("bin_count", [5, 50, 500])
def test_kld_count_equals_chi_squared_quantile(bin_count):
    assert compute_kld_count(bin_count, 0.05, stats.norm.ppf(0.99)) == pytest.approx(
        stats.chi2.ppf(0.99, bin_count - 1) / 0.1, rel=0.01
    )


def test_weights_do_not_underflow():
    particles = ParticleSet(np.zeros((3, 2)))
    particles.weigh_particles(np.array([-5000, -5000 - math.log(3)]))
    assert particles.weights == pytest.approx([0.75, 0.25])


def test_heaviest_cluster_is_first_and_has_circular_mean():
    particles = ParticleSet(np.hstack([sample_cluster(5, 5, 0, 600), sample_cluster(-1, 0, math.pi, 400)]))
    particles.weigh_particles(np.where(particles.poses[0] < 2, math.log(6), 0.0))
    (first, second), _ = particles.find_clusters(0.5, 3)
    assert (first.weight, second.weight) == pytest.approx((0.8, 0.2))
    assert Pose(-1, 0, math.pi).to(first.pose) == pytest.approx((0, 0, 0), abs=0.01)
    assert first.covariance == pytest.approx(0.0025 * np.eye(3), abs=5e-4)


def test_covariance_includes_cross_terms():
    covariance = np.array([[4.0, 1.0, 1.0], [1.0, 2.0, -0.5], [1.0, -0.5, 1.0]]) / 100
    particles = ParticleSet(
        sample_gaussian(Gaussian(Pose(5e5, 4e6, 3.1), covariance), 50_000, np.random.default_rng(1))
    )
    assert particles.compute_mean().covariance == pytest.approx(covariance, abs=1e-3)


@given(st.lists(st.floats(-1e3, 1e3), min_size=9, max_size=9))
def test_covariance_floor_holds_for_any_matrix(entries):
    floor = np.diag([0.04, 0.04, 0.01])
    assert np.linalg.eigvalsh(apply_covariance_floor(np.reshape(entries, (3, 3)), floor) - floor).min() > -1e-6


def test_recovery_adds_random_particles_only_after_likelihood_drop():
    recovery = RandomParticleRecovery()
    fractions = []
    for likelihood in [0.8] * 20 + [0.1] * 20:
        recovery.update_averages(likelihood, 0.1, 0.001)
        fractions.append(recovery.random_fraction)
    assert fractions[19] == 0 and fractions[-1] == pytest.approx(0.76, abs=0.01)


def test_motion_gate_is_separate_for_each_sensor():
    gate = MotionGate()
    readings = [("a", 0), ("b", 0.1), ("a", 0.2), ("a", 0.3), ("b", 0.3), ("b", 0.4)]
    accepted = [gate.accept_reading(sensor, Pose(x), 0.25, 0.2) for sensor, x in readings]
    assert accepted == [True, True, False, True, False, True]


def create_filter(poses, **params):
    return ParticleFilter(GRID, Params(**params), np.random.default_rng(1), poses, None)


@pytest.mark.parametrize(("inlier_fraction", "resampled"), [(0.6, False), (0.4, True)])
def test_resampling_starts_below_half_effective_sample_size(inlier_fraction, resampled):
    particle_filter = create_filter(sample_cluster(3, 3, 0, 2000))
    particle_filter.update(lambda poses: np.where(np.arange(2000) < inlier_fraction * 2000, 0.0, -50.0), 1)
    assert (np.ptp(particle_filter.particles.weights) == 0) == resampled


def test_particle_count_grows_with_standard_deviation():
    counts = []
    for std in (0.02, 0.25, 1.0):
        particle_filter = create_filter(sample_cluster(6, 4, 0, 5000, std), min_particles=100, max_particles=5000)
        particle_filter.update(lambda poses: np.where(np.arange(5000) % 3, -50.0, 0.0), 1)
        counts.append(len(particle_filter.particles))
    assert counts[0] < 150 < counts[1] < 3000 and counts[2] == 5000


def test_particles_outside_map_are_redrawn_in_free_space():
    particle_filter = create_filter(sample_cluster(3, 3, math.pi, 2000))
    particle_filter.predict(Pose(30, 0, 0))
    particle_filter.update(lambda poses: np.zeros(2000), 1)
    x, y, _ = particle_filter.particles.poses
    assert GRID.contains_points(x, y).all() and np.mean(GRID.get_clearance(x, y) > 0) > 0.95


@given(st.lists(st.floats(-600, 0), min_size=1, max_size=40), st.floats(0.01, 1))
def test_weights_are_normalized_powers_of_likelihoods(log_likelihoods, exponent):
    particles = ParticleSet(np.zeros((3, len(log_likelihoods))))
    likelihoods = np.exp(exponent * np.array(log_likelihoods))
    assert particles.compute_mean_likelihood(log_likelihoods, exponent) == pytest.approx(
        likelihoods.mean(), rel=1e-10, abs=0
    )
    particles.weigh_particles(log_likelihoods, exponent)
    assert particles.weights == pytest.approx(likelihoods / likelihoods.sum(), rel=1e-10, abs=0)


def test_wrong_likelihood_count_is_rejected():
    with pytest.raises(MessageError, match="one for each pose"):
        ParticleSet(np.zeros((3, 5))).weigh_particles(np.zeros(4))


@pytest.mark.parametrize(
    ("log_likelihoods", "weights"),
    [([-np.inf, -np.inf], [0.5, 0.5]), ([np.nan, -3.0], [0, 1]), ([np.inf, 0.0], [1, 0])],
)
def test_non_finite_likelihoods_give_normalized_weights(log_likelihoods, weights):
    particles = ParticleSet(np.zeros((3, 2)))
    particles.weigh_particles(np.array(log_likelihoods))
    assert particles.weights == pytest.approx(weights)
