import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcl_py.filters.gaussian_state import GaussianState
from mcl_py.filters.mixture import MAX_LOG_ODDS, MAX_MODE_COUNT, Component, MixtureParticleFilter
from mcl_py.filters.particle_set import ParticleSet
from mcl_py.geometry import Gaussian, Pose, compute_pose_difference
from mcl_py.kernels.moment_matching import match_moments
from mcl_py.params import Params


def create_mixture(*log_weights):
    mixture = MixtureParticleFilter(Params(), 1.0, np.random.default_rng(1))
    for index, log_weight in enumerate(log_weights):
        state = GaussianState.create_prior(False).reset_pose(Gaussian.from_std(Pose(2.0 * index), 0.1, 0.05))
        mixture.add_mode(state, log_weight)
    return mixture


@given(st.integers(0, 1000), st.floats(-3.14, 3.14))
def test_moment_matching_gives_the_requested_mean_and_covariance(seed, yaw):
    rng = np.random.default_rng(seed)
    particles = ParticleSet(rng.normal(0, 0.2, (3, 200)))
    particles.weigh_particles(rng.normal(0, 1, 200))
    covariance_factor = rng.normal(0, 0.05, (3, 4))
    particles.poses = match_moments(
        particles.poses, particles.weights, np.array([4.0, -2.0, yaw]), covariance_factor @ covariance_factor.T
    )
    pose, covariance = particles.compute_mean()
    assert compute_pose_difference(pose, Pose(4.0, -2.0, yaw)) == pytest.approx(np.zeros(3), abs=0.005)
    assert covariance == pytest.approx(covariance_factor @ covariance_factor.T, abs=1e-4)


def test_evidence_from_a_repeated_view_replaces_the_previous_evidence():
    component = Component(1.0)
    component.add_evidence("front", -4.0, 0.5)
    component.add_evidence("rear", -1.0, 1.0)
    for log_likelihood in (-6.0, -3.0, -2.0):
        component.add_evidence("front", log_likelihood, 0.0)
    assert component.log_weight == pytest.approx(1.0 - 1.0 - 0.5 * 2.0)


def test_pruning_keeps_the_highest_weights_and_the_confirmed_mode():
    mixture = create_mixture(-100.0, *np.linspace(0, 5, 20))
    mixture.confirmed = mixture.modes[0]
    mixture.merge_and_prune()
    assert len(mixture.modes) == MAX_MODE_COUNT
    assert mixture.modes[0].log_weight == 5 and mixture.modes[-1] is mixture.confirmed
    assert mixture.confirmed.log_weight == 5 - MAX_LOG_ODDS


def test_coincident_modes_merge_with_the_maximum_weight():
    mixture = create_mixture(2.0, 3.0)
    mixture.modes[1].state = mixture.modes[0].state
    mixture.merge_and_prune()
    assert [mode.log_weight for mode in mixture.modes] == [3.0]


def test_each_mode_is_resampled_by_its_own_effective_sample_size():
    mixture = create_mixture(0.0, -10.0)
    dominant_mode, minor_mode = mixture.modes
    original_particles = dominant_mode.particles
    dominant_mode.weigh_particles(np.zeros(500), 1.0)
    minor_mode.weigh_particles(-1e3 * (minor_mode.particles.poses[0] - 2.1) ** 2, 1.0)
    mixture.resample_modes()
    assert dominant_mode.particles is original_particles
    assert minor_mode.particles.compute_effective_size() == pytest.approx(500)
    assert minor_mode.particles.poses[0].mean() == pytest.approx(2.1, abs=0.02)
