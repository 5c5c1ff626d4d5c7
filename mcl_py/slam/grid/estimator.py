"""Pose-graph SLAM with a lidar (Lu and Milios, 1997; Gutmann and Konolige, 1999)."""

from array import array
from dataclasses import replace

import numpy as np

from mcl_py.events import ORIGIN, Belief, Hypothesis, Reading, Scan, Status
from mcl_py.geometry import Array, Gaussian, Pose
from mcl_py.localization.mcl import Mcl
from mcl_py.maps.grid import Grid
from mcl_py.matching.lidar_calibrator import LidarCalibrators
from mcl_py.matching.lidar_odometry import LidarOdometry
from mcl_py.matching.preprocessing import compute_surfel_spacing
from mcl_py.params import Params
from mcl_py.params.derived import resolve_seed
from mcl_py.slam.base import SlamEstimator
from mcl_py.slam.grid.back_end import BackEnd
from mcl_py.slam.grid.front_end import NO_MOTION, FrontEnd, KeyframeEvent
from mcl_py.slam.grid.optimizer import TaskRunner
from mcl_py.slam.grid.pose_graph import UNKNOWN_POSE_COVARIANCE, compose_gaussians
from mcl_py.slam.grid.revisit_matcher import MATCH_ERROR
from mcl_py.slam.grid.snapshot import Snapshot

FULL_SCALE_RESOLUTION_M = 0.05  # a finer `grid_resolution` indicates a small arena
SCAN_TIMEOUT_S = 1.0  # without a usable scan, after which the status is lost
MAX_TRACKING_STD_M = 0.2  # of the error that dead reckoning has left in the position
MAX_TRACKING_DRIFT = 0.01  # the same, per metre from the start, if that is more
MIN_PRIOR_MAP_FIT = 0.6  # of a scan, for the localizer's pose to become an edge


class GridSlam(SlamEstimator):
    """A `SlamEstimator` for lidars. It continues `prior_map`, if given, in that map's frame.

    With `run_task`, the graph is optimized in another thread, and `correct` never waits for it. Otherwise it is
    optimized within `correct`, and the same input always gives the same output.
    """

    def __init__(self, params: Params, prior_map: Grid | None = None, run_task: TaskRunner | None = None) -> None:
        self.params = replace(params, random_seed=resolve_seed(params))
        self.lidar_calibrators = LidarCalibrators()
        self._prior_map = prior_map
        self._run_task = run_task
        self._localizer = Mcl(prior_map, self.params) if prior_map else None
        self._restart_mapping(params.start)

    @property
    def lidar_odometry(self) -> LidarOdometry:
        return self._front_end.odometry

    def configure(self, params: Params) -> None:
        self.params = replace(params, random_seed=self.params.random_seed)
        self._front_end.configure(self.params)
        if self._localizer:
            self._localizer.configure(self.params)

    def reset(self, start: Gaussian | None) -> None:
        if self._localizer:
            self._localizer.reset(start)
        self._restart_mapping(start)

    def predict(self, step: Pose, seconds: float) -> None:
        self._front_end.predict(step, seconds)
        if self._localizer:
            self._localizer.predict(step, seconds)

    def correct(self, reading: Reading) -> None:
        if isinstance(reading, Scan):
            map_pose = self._localize_on_prior_map(reading)
            if event := self._front_end.correct(reading):
                self._add_keyframe(event, map_pose)
            self._back_end.optimizer.update_poses()
        self._relative_path.extend((self._back_end.anchor, *self._get_pose_in_anchor()))

    def get_belief(self) -> Belief:
        """The covariance is relative to the start, or to `prior_map`."""
        back_end = self._back_end
        status = self._compute_status()
        if self._localizer and self._is_detached():
            return replace(self._localizer.get_belief(), status="lost")
        anchor = Gaussian(back_end.graph.get_pose(back_end.anchor), back_end.map_link.covariance)
        motion = Gaussian(self._get_pose_in_anchor(), self._front_end.motion.covariance)
        gaussian = compose_gaussians(anchor, motion)
        fit = 0.0 if status == "lost" else self._front_end.overlap
        hypotheses = (Hypothesis(*gaussian, 1.0),)
        return Belief(*gaussian, status, fit, hypotheses, gaussian, self._front_end.odometry.calibration)

    def cloud(self) -> tuple[Array, Array]:
        return np.array(self.get_belief().pose)[:, None], np.ones(1)

    def path(self) -> Array:
        return self.create_snapshot().path()

    def map(self) -> Grid:
        return self.create_snapshot().map()

    def create_snapshot(self) -> Snapshot:
        back_end = self._back_end
        return Snapshot(
            self.params,
            back_end.store.spacing,
            self._prior_map,
            back_end.graph.poses.copy(),
            back_end.graph.edges.copy(),
            back_end.optimizer.optimized_edge_count,
            dict(back_end.store.keyframes),
            np.array(self._relative_path).reshape(-1, 4),
        )

    def _restart_mapping(self, start: Gaussian | None) -> None:
        scale = self._prior_map.scale if self._prior_map else self.params.grid_resolution / FULL_SCALE_RESOLUTION_M
        spacing = compute_surfel_spacing(min(scale, 1.0))
        start_pose = start.pose if start else ORIGIN
        self._front_end = FrontEnd(self.params, spacing)
        self._back_end = BackEnd(ORIGIN if self._prior_map else start_pose, self.params, spacing, self._run_task)
        self._relative_path = array("d")  # see `Snapshot`
        self._has_map_edge = False
        if self._prior_map:
            self._front_end.restart_motion(Gaussian(start_pose, UNKNOWN_POSE_COVARIANCE))

    def _localize_on_prior_map(self, scan: Scan) -> Gaussian | None:
        """Return the pose on `prior_map`, if `scan` determines it, or if it is the first that the localizer trusts."""
        if not self._localizer:
            return None
        self._localizer.correct(scan)
        belief = self._localizer.get_belief()
        if belief.status != "tracking" or (self._has_map_edge and belief.fit < MIN_PRIOR_MAP_FIT):
            return None
        if self._is_detached():
            self._front_end.request_keyframe()
        return Gaussian(belief.pose, belief.covariance + MATCH_ERROR)

    def _add_keyframe(self, event: KeyframeEvent, map_pose: Gaussian | None) -> None:
        front_end = self._front_end
        back_end = self._back_end
        if not (back_end.store.keyframes or self._prior_map):  # the first scan defines the map frame
            front_end.restart_motion(Gaussian(front_end.motion.pose, NO_MOTION.covariance))
        front_end.restart_motion(back_end.add_keyframe(event, front_end.motion, front_end.is_dead_reckoned))
        is_new_node = front_end.motion is NO_MOTION
        if map_pose and (is_new_node or self._is_detached()):
            back_end.add_map_edge(Gaussian(map_pose.pose @ front_end.motion.pose.inverse(), map_pose.covariance))
            self._has_map_edge = True

    def _get_pose_in_anchor(self) -> Pose:
        pose = self._front_end.motion.pose
        pending_step = self._front_end.odometry.pending_step
        return pose if pending_step is ORIGIN else pose @ pending_step

    def _is_detached(self) -> bool:
        return not self._back_end.store.keyframes or self._back_end.map_link.is_detached

    def _compute_status(self) -> Status:
        front_end = self._front_end
        link = self._back_end.map_link
        if front_end.seconds_since_scan > SCAN_TIMEOUT_S or self._is_detached():
            return "lost"
        variance = link.dead_reckoned_variance
        if front_end.is_dead_reckoned:
            variance += front_end.motion.covariance[:2, :2].trace()
        max_std = MAX_TRACKING_STD_M if self._prior_map else max(MAX_TRACKING_STD_M, MAX_TRACKING_DRIFT * link.distance)
        is_uncertain = variance > max_std**2 or link.may_be_kidnapped or self._back_end.optimizer.is_outdated
        return "ambiguous" if is_uncertain else "tracking"
