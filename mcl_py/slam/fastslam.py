"""FastSLAM with landmarks: each particle is a path, with one 2 x 2 Kalman filter per landmark.

Version 1.0 is by Montemerlo et al., 2002 (Probabilistic Robotics, table 13.1), and 2.0 by the same, 2003 (table 13.3).
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mcl_py.events import NO_ID, ORIGIN, Belief, Hypothesis, Landmarks, Reading
from mcl_py.filters.motion_gate import NoveltyTracker
from mcl_py.filters.particle_set import ParticleSet, compose_poses
from mcl_py.geometry import Array, Gaussian, Pose
from mcl_py.kernels import to_float_tuple
from mcl_py.kernels.fastslam import UNMATCHED, sample_proposal, update_landmarks
from mcl_py.kernels.landmark import RANGE_VARIANCE, UNMEASURED_VARIANCE
from mcl_py.kernels.landmark_bounds import find_candidates
from mcl_py.localization.status import INLIER_RATIO_THRESHOLDS, InlierRatioFilter, compute_status
from mcl_py.maps.landmarks import LandmarkMap
from mcl_py.models.base import SensorModel
from mcl_py.models.custom import ModelOwner
from mcl_py.models.landmark import tabulate_observations
from mcl_py.models.motion import create_motion_model
from mcl_py.params import Params
from mcl_py.params.derived import resolve_defaults
from mcl_py.slam.ancestry_tree import AncestryTree
from mcl_py.slam.base import ParticleSlam
from mcl_py.slam.odometry_calibrator import OdometryCalibrator
from mcl_py.slam.particle_maps import ParticleMaps

FASTSLAM1_PARTICLE_COUNT = 1500
FASTSLAM2_PARTICLE_COUNT = 500


class _Motion(NamedTuple):
    """The motion that the proposal distribution still has to sample."""

    step: tuple[float, float, float]
    covariance: Array  # (3, 3)
    normal_samples: Array  # (3, N) standard normal values; unused if `covariance` is zero


class _Observations(NamedTuple):
    """The K observations of one reading, with the map slots of the landmarks that they may belong to."""

    ids: Array
    mount: tuple[float, float, float]
    table: Array  # from `tabulate_observations`
    novelties: Array
    is_complete: Array  # has both range and bearing, which initialization and association need
    known_slots: Array  # the slot of each id, or UNMATCHED
    candidate_slots: Array  # for the observations without an id, concatenated
    candidate_ends: Array  # the end of each observation's range in `candidate_slots`


_NO_MOTION = _Motion(to_float_tuple(ORIGIN), np.zeros((3, 3)), np.zeros((3, 3)))


class FastSlam(ParticleSlam, ModelOwner):
    """A `SlamEstimator`. Version 1.0 samples poses from the motion model; 2.0 conditions on the observations too.

    A reading whose type is in `models` weighs the particles by their poses, and does not change their maps.
    """

    def __init__(self, params: Params) -> None:
        ModelOwner.__init__(self)
        ParticleSlam.__init__(self, params)

    def configure(self, params: Params) -> None:
        """Change parameters. A new `fastslam_particles` takes effect at the next `reset`."""
        self.params = resolve_defaults(replace(params, random_seed=self.params.random_seed))
        self._update_motion_model()

    def _update_motion_model(self) -> None:
        self._motion_model = self.motion_model or create_motion_model(self.params)

    def reset(self, start: Gaussian | None) -> None:
        default_count = FASTSLAM1_PARTICLE_COUNT if self.params.slam_method == "fastslam1" else FASTSLAM2_PARTICLE_COUNT
        count = self.params.fastslam_particles or default_count
        pose = start.pose if start else ORIGIN
        self._particles = ParticleSet(np.repeat(np.array(pose)[:, None], count, axis=1))
        self._ancestry = AncestryTree(count)
        self._maps = ParticleMaps(self._ancestry, count)
        self._novelty = NoveltyTracker()
        self._inlier_filter = InlierRatioFilter()
        self._calibrator = OdometryCalibrator(pose)
        self._pending_motion = ORIGIN  # since the last update
        self.log_likelihoods = np.zeros(count)  # of the last reading, for each particle

    def predict(self, step: Pose, seconds: float) -> None:
        step = self._motion_model.compute_mean(step)
        self._pending_motion = self._pending_motion @ step
        self._novelty.add_motion(step, seconds)

    def correct(self, reading: Reading) -> None:
        if isinstance(reading, Landmarks):
            self._update_filter(reading)
        if type(reading) in self.models:
            self._apply_custom_model(self.models[type(reading)], reading)
        self._ancestry.record_poses(self._particles.poses, self._pending_motion)

    def _update_filter(self, reading: Landmarks) -> None:
        """Run the FastSLAM update. Resampling comes first, so that the weights identify the best particle afterward."""
        odometry_step = self._pending_motion
        self._resample_particles()
        motion = self._predict_particles(uses_proposal=self.params.slam_method != "fastslam1")
        observations = self._find_correspondences(reading, motion)
        matched_slots = self._sample_and_weigh_particles(motion, observations)
        self._update_calibration(odometry_step)
        self._update_landmarks(observations, matched_slots)

    def _apply_custom_model(self, model: SensorModel[Any], reading: Reading) -> None:
        odometry_step = self._pending_motion
        self._resample_particles()
        self._predict_particles(uses_proposal=False)
        self.log_likelihoods = model.log_likelihood(self._particles.poses, reading)
        self._particles.weigh_particles(self.log_likelihoods)
        self._update_calibration(odometry_step)

    def _resample_particles(self) -> None:
        if self._particles.needs_resampling(self.params.resample_threshold):
            self._particles, parents = self._particles.resample_particles(self._rng)
            self._ancestry.add_generation(parents)

    def _predict_particles(self, uses_proposal: bool) -> _Motion:
        """Sample the pending motion (version 1.0), or return it for the proposal distribution to sample (2.0)."""
        poses = self._particles.poses = self._particles.poses.copy()  # the ancestry tree refers to the old array
        step = self._calibrator.calibration.correct_step(self._pending_motion)
        self._pending_motion = ORIGIN
        if not uses_proposal:
            self._motion_model.sample_motion(poses, step, self._rng, self.params.odometry_noise_share)
            return _NO_MOTION
        covariance = self.params.odometry_noise_share * self._motion_model.compute_covariance(step)
        return _Motion(to_float_tuple(step), covariance, self._rng.standard_normal(poses.shape))

    def _find_correspondences(self, reading: Landmarks, motion: _Motion) -> _Observations:
        """Look up or gate the landmarks of each observation, and bring their slots up to date with the resampling."""
        mount = to_float_tuple(reading.mount)
        table = tabulate_observations(reading, self.params)
        novelties = self._novelty.compute_observation_novelties(reading, self.params)
        is_complete = table[:, RANGE_VARIANCE:].max(axis=1) < UNMEASURED_VARIANCE
        known_slots = self._maps.get_slots(reading.ids)
        candidate_slots, candidate_ends = find_candidates(
            self._particles.poses,
            motion.step,
            motion.covariance,
            mount,
            table,
            is_complete & (reading.ids == NO_ID),
            self.params.association_gate,
            self._maps.bounds,
        )
        used_slots = {*known_slots.tolist(), *candidate_slots.tolist()} - {UNMATCHED}
        self._maps.synchronize_slots(np.array(list(used_slots), np.int64))
        return _Observations(
            reading.ids, mount, table, novelties, is_complete, known_slots, candidate_slots, candidate_ends
        )

    def _sample_and_weigh_particles(self, motion: _Motion, observations: _Observations) -> Array:
        """Sample the proposal distribution and weigh. Return the (K, N) slot of each observation in each particle."""
        self.log_likelihoods, matched_slots, inlier_counts = sample_proposal(
            self._particles.poses,
            *motion,
            observations.mount,
            observations.table,
            observations.novelties,
            observations.known_slots,
            observations.candidate_slots,
            observations.candidate_ends,
            self._maps.landmarks,
            self.params.association_gate**2,
        )
        self._particles.weigh_particles(self.log_likelihoods)
        best = self._find_best_particle()
        if matched_count := np.count_nonzero(matched_slots[:, best] != UNMATCHED):
            self._inlier_filter.add_ratio(inlier_counts[best] / matched_count)
        return matched_slots

    def _update_calibration(self, odometry_step: Pose) -> None:
        if self.params.learn_odometry:
            self._calibrator.update_calibration(
                odometry_step, self._particles, self._motion_model, self.params.odometry_noise_share
            )

    def _update_landmarks(self, observations: _Observations, matched_slots: Array) -> None:
        """Apply the EKF update to each matched landmark, and initialize a landmark where a particle matched none."""
        gate = self.params.association_gate
        new_slots = np.full(len(observations.ids), UNMATCHED)
        if UNMATCHED in observations.known_slots:
            is_new = observations.is_complete & (matched_slots.min(axis=1) == UNMATCHED)
            for index in np.flatnonzero(is_new).tolist():
                new_slots[index] = self._maps.add_landmark(int(observations.ids[index]))
        update_landmarks(
            self._particles.poses,
            observations.mount,
            observations.table,
            observations.novelties,
            matched_slots,
            new_slots,
            self._maps.landmarks,
            gate**2,
        )
        changed_slots = np.concatenate([observations.known_slots, observations.candidate_slots, new_slots])
        self._maps.finish_reading(changed_slots[changed_slots != UNMATCHED], gate)

    def _find_best_particle(self) -> int:
        return int(self._particles.weights.argmax())

    def get_belief(self) -> Belief:
        pose, covariance = self._particles.compute_mean()
        pose = pose @ self._pending_motion
        # The particles soon share a common ancestor, so their covariance alone underestimates the error.
        sensor_noise = Gaussian.from_std(ORIGIN, self.params.landmark_range_std, self.params.landmark_bearing_std / 2)
        covariance += sensor_noise.covariance
        support = self._inlier_filter.mean_ratio
        return Belief(
            pose=pose,
            covariance=covariance,
            status=compute_status(support, support, covariance, INLIER_RATIO_THRESHOLDS),
            fit=self._inlier_filter.last_ratio,
            hypotheses=(Hypothesis(pose, covariance, 1.0),),
            confirmed=Gaussian(pose, covariance),
            calibration=self._calibrator.calibration,
        )

    def cloud(self) -> tuple[Array, Array]:
        return compose_poses(self._particles.poses, self._pending_motion), self._particles.weights

    def path(self) -> Array:
        return self._ancestry.get_path(self._find_best_particle())

    def map(self, particle: int | None = None) -> LandmarkMap:
        """Return the map of the particle with this index; by default, of the one with the highest weight."""
        return self._maps.get_map(self._find_best_particle() if particle is None else particle)
