"""Augmented Monte Carlo localization with KLD-sampling (Probabilistic Robotics, tables 8.3 and 8.4)."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from mcl_py.events import ORIGIN, Hypothesis
from mcl_py.filters.particle_set import ParticleSet, compose_poses
from mcl_py.filters.recovery import RandomParticleRecovery
from mcl_py.filters.resampling import compute_kld_count, resample_systematic
from mcl_py.geometry import Array, Gaussian, Pose, sample_gaussian, wrap_angle
from mcl_py.maps.grid import Grid
from mcl_py.maps.region import Region
from mcl_py.models.motion import create_motion_model
from mcl_py.params import Params

BIN_SIZE_M = 0.5  # of the histogram for clustering and KLD-sampling, at map scale 1
MAX_CLUSTER_COUNT = 4
TRUSTED_HEADING_TOLERANCE_RAD = 1e-3


class ParticleFilter:
    """A particle filter for any sensor model. If a trusted `heading` is given, all particles share it."""

    particles: ParticleSet

    def __init__(
        self, grid: Grid, params: Params, rng: np.random.Generator, poses: Array, heading: float | None
    ) -> None:
        self._rng = rng
        self._heading = heading
        self._recovery = RandomParticleRecovery()
        self._updates_since_resampling = 0
        self._pending_motion = ORIGIN  # since the last update
        self.configure(grid, params)
        self.replace_particles(ParticleSet(poses))

    def configure(self, grid: Grid, params: Params) -> None:
        self.grid = grid
        self.params = params
        self.motion = create_motion_model(params, grid.scale)

    def predict(self, step: Pose) -> None:
        """Accumulate an odometry `step`. The next `update` samples the total, which is cheaper and equivalent."""
        self._pending_motion = self._pending_motion @ step
        if self._heading is not None:
            self._heading = wrap_angle(self._heading + step.yaw)

    def update(self, log_likelihood: Callable[[Array], Array], measurement_count: float, novelty: float = 1.0) -> float:
        """Predict, weigh and resample for one reading. Return its mean likelihood per independent measurement.

        `log_likelihood` maps (3, N) poses to (N,) values, each a sum over `measurement_count` measurements.
        `novelty` is the exponent on the likelihood.
        """
        self._predict_particles()
        log_likelihoods = self._weigh_particles(log_likelihood, novelty)
        mean_likelihood = self._update_recovery(log_likelihoods, measurement_count)
        bin_count = self._update_clusters(self.particles)
        if self._needs_resampling():
            self._resample_particles(bin_count)
        return mean_likelihood

    def _predict_particles(self) -> None:
        """Sample the motion model, and redraw from the free space the particles that have left the map."""
        poses = self.particles.poses
        self.motion.sample_motion(poses, self._pending_motion, self._rng)
        self._pending_motion = ORIGIN
        outside = self.grid.find_outside_poses(poses)
        if len(outside):
            poses[:, outside] = self.grid.sample_free(len(outside), self._rng)
        self._apply_trusted_heading(poses)

    def _weigh_particles(self, log_likelihood: Callable[[Array], Array], novelty: float) -> Array:
        log_likelihoods = log_likelihood(self.particles.poses)
        self.particles.weigh_particles(log_likelihoods, novelty)
        self._updates_since_resampling += 1
        return log_likelihoods

    def _update_recovery(self, log_likelihoods: Array, measurement_count: float) -> float:
        # The mean uses the posterior weights. Otherwise random particles would lower it, and cause yet more of them.
        mean_likelihood = self.particles.compute_mean_likelihood(log_likelihoods, 1 / measurement_count)
        self._recovery.update_averages(
            mean_likelihood, self.params.recovery_alpha_fast, self.params.recovery_alpha_slow
        )
        return mean_likelihood

    def _update_clusters(self, particles: ParticleSet) -> float:
        """Store the heaviest clusters, and return the number of occupied histogram bins."""
        self._clusters, bin_count = particles.find_clusters(BIN_SIZE_M * self.grid.scale, MAX_CLUSTER_COUNT)
        return bin_count

    def _needs_resampling(self) -> bool:
        is_due = self._updates_since_resampling >= self.params.resample_interval
        return (
            (is_due and self.particles.needs_resampling(self.params.resample_threshold))
            # If all particles fit equally badly, the weights stay uniform, and recovery must not wait for them.
            or self._recovery.random_fraction > 0
            or len(self.particles) > self.params.max_particles
        )

    def _resample_particles(self, bin_count: float) -> None:
        """Resample to the KLD count, of which up to half are random particles for recovery."""
        params = self.params
        kld_count = compute_kld_count(bin_count, params.pf_err, params.pf_z)
        count = min(max(kld_count, params.min_particles), params.max_particles)
        random_count = min(int(self._recovery.random_fraction * count), count // 2)
        self.particles, _ = self.particles.resample_particles(self._rng, count - random_count)
        if random_count:
            random_poses = self.grid.sample_free(random_count, self._rng)
            self.particles = ParticleSet(np.hstack([self.particles.poses, random_poses]))
            self._apply_trusted_heading(self.particles.poses)
        self._updates_since_resampling = 0

    def _apply_trusted_heading(self, poses: Array) -> None:
        if self._heading is not None:
            poses[2] = self._heading

    def get_hypotheses(self) -> list[Hypothesis]:
        """Return the heaviest clusters, advanced by the motion since the last update."""
        return [cluster._replace(pose=cluster.pose @ self._pending_motion) for cluster in self._clusters]

    def get_current_particles(self) -> tuple[Array, Array]:
        """Return the (3, N) poses, advanced by the motion since the last update, and the (N,) weights."""
        return compose_poses(self.particles.poses, self._pending_motion), self.particles.weights

    def constrain_region(self, region: Region) -> Region:
        """Return `region` restricted to the trusted heading, if there is one."""
        if self._heading is None:
            return region
        return Region(region.center._replace(yaw=self._heading), region.radius, TRUSTED_HEADING_TOLERANCE_RAD)

    def replace_particles(self, source: ParticleSet) -> None:
        """Resample `max_particles` particles from `source`, whose poses are those of the current time."""
        self._apply_trusted_heading(source.poses)
        self._update_clusters(source)
        self.particles, _ = source.resample_particles(self._rng, self.params.max_particles)
        self._pending_motion = ORIGIN

    def inject_particles(self, hypotheses: Sequence[Hypothesis], fraction: float) -> None:
        """Replace a random `fraction` of the particles with samples of `hypotheses`, in proportion to their weights."""
        particles = self.particles
        indices = self._rng.permutation(len(particles))[: math.ceil(fraction * len(particles))]
        sources = resample_systematic(np.array([each.weight for each in hypotheses]), len(indices), self._rng)
        inverse_motion = self._pending_motion.inverse()  # the particles are still at the time of the last update
        samples = [
            sample_gaussian(Gaussian(pose @ inverse_motion, covariance), count, self._rng)
            for (pose, covariance, _), count in zip(hypotheses, np.bincount(sources).tolist(), strict=False)
        ]
        particles.poses[:, indices] = np.hstack(samples)
        particles.log_weights[indices] = -np.log(len(particles) * particles.weights.max())  # the mean weight
        particles.weigh_particles(np.zeros(len(particles)))  # normalizes
        if self._heading is not None:
            self._heading = hypotheses[0].pose.yaw
