"""Finding a pose from landmarks, for a filter that can hold only one."""

import numpy as np

from mcl_py.events import Landmarks
from mcl_py.filters.particle_set import ParticleSet
from mcl_py.filters.resampling import resample_systematic
from mcl_py.geometry import Gaussian, Pose
from mcl_py.models.landmark import LandmarkModel
from mcl_py.models.motion import MotionModel

PARTICLES = 4000
FEWEST_READINGS = 3  # that must agree before a pose is offered
MISFIT = -4.0  # log-likelihood per sighting; if no particle does better, none is at the robot
JITTER = 0.02  # metres and radians


class LandmarkInitializer:
    """A small particle filter that starts from the poses which agree with a sighting."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.cloud: ParticleSet | None = None
        self._rng, self._readings = rng, 0

    def predict(self, step: Pose, motion: MotionModel) -> None:
        if self.cloud:
            motion.sample_motion(self.cloud.poses, step, self._rng)

    def correct(self, reading: Landmarks, model: LandmarkModel, novelty: float) -> Gaussian | None:
        """Take in a reading that has usable sightings. Gives the cloud's mean once several readings have agreed."""
        cloud, enough = self.cloud, MISFIT * len(model.select_observations(reading)[0])
        if cloud is None or (scores := model.log_likelihood(cloud.poses, reading)).max() < enough:
            poses = model.sample_poses(reading, PARTICLES, self._rng)
            assert poses is not None
            cloud, scores, novelty, self._readings = ParticleSet(poses), model.log_likelihood(poses, reading), 1.0, 0
        cloud.weigh_particles(scores, novelty)
        self._readings += bool(scores @ cloud.weights >= enough)
        found = cloud.compute_mean()
        if cloud.compute_effective_size() < len(cloud) / 2:
            poses = cloud.poses[:, resample_systematic(cloud.weights, len(cloud), self._rng)]
            cloud = ParticleSet(poses + JITTER * self._rng.standard_normal(poses.shape))
        self.cloud = cloud
        return found if self._readings >= FEWEST_READINGS else None
