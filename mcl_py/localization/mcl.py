"""Monte Carlo localisation with any mix of sensors."""

import logging
import math
from dataclasses import replace

import numpy as np

from mcl_py.events import ORIGIN, Belief, HeadingStep, Landmarks, PoseFix, Range, Reading, Scan
from mcl_py.filters.gaussian_state import GaussianState
from mcl_py.filters.particle_filter import ParticleFilter
from mcl_py.geometry import Array, Gaussian, Pose, apply_covariance_floor, sample_gaussian
from mcl_py.localization.lidar.tracker import LidarTracker
from mcl_py.localization.sparse.tracker import SparseTracker
from mcl_py.maps.grid import Grid
from mcl_py.maps.region import UNBOUNDED_REGION, Region
from mcl_py.matching.lidar_calibrator import LidarCalibrators
from mcl_py.matching.lidar_odometry import LidarOdometry
from mcl_py.matching.scan_matcher import COARSE_POSITION_STD_M, COARSE_YAW_STD_RAD
from mcl_py.models.custom import ModelOwner
from mcl_py.models.landmark import LandmarkModel
from mcl_py.models.lidar import DEFAULT_SIGMA_HIT_M, create_lidar_model
from mcl_py.models.pose_fix import PoseFixModel
from mcl_py.models.range_sensor import RangeSensorModel
from mcl_py.params import Params
from mcl_py.params.derived import resolve_defaults, resolve_seed

log = logging.getLogger(__name__)

LIDAR_TIMEOUT_S = 3.0  # without a scan, after which the other sensors take over
MAX_START_STD_M = 3.0  # a less certain start only narrows the search
START_RADIUS_M = 0.1  # within this distance of a given start, its own covariance still holds
REGION_STD_COUNT = 3.0
KNOWN_HEADING_TOLERANCE_RAD = 0.1


class Mcl(ModelOwner):
    """A `Localizer`. It starts at `params.start`, or searches the map if that is None.

    Readings go to a `LidarTracker` while scans arrive, and to a `SparseTracker` otherwise.
    """

    _tracker: LidarTracker | SparseTracker
    _region: Region

    def __init__(self, grid: Grid, params: Params) -> None:
        grid.require_free_cell()
        super().__init__()
        self.lidar_calibrators = LidarCalibrators()
        self._grid = grid
        self._seed = resolve_seed(params)
        self._rng = np.random.default_rng(self._seed)
        self._has_warned = False
        self._time_since_scan_s = math.inf
        self._apply_params(params)
        prior = GaussianState.create_prior(params.learn_odometry)
        self._create_tracker(params.start, _create_start_region(params), prior, has_lidar=True)

    @property
    def lidar_odometry(self) -> LidarOdometry | None:
        return self._tracker.lidar_odometry if isinstance(self._tracker, LidarTracker) else None

    def configure(self, params: Params) -> None:
        self._apply_params(params)
        if isinstance(self._tracker, LidarTracker):
            self._tracker.configure(self._grid, self.params)
        else:
            self._particles.configure(self._grid, self.params)
        self._apply_custom_motion_model()

    def set_map(self, grid: Grid) -> None:
        """Change maps. The pose is kept, and is searched for anew if the next readings do not fit it."""
        grid.require_free_cell()
        self._grid = grid
        self.configure(self._given_params)
        self.request_update()
        if isinstance(self._tracker, LidarTracker):
            self._tracker.verify_pose_on_new_map()

    def reset(self, start: Gaussian | None) -> None:
        region = UNBOUNDED_REGION
        if start is None and self.params.heading_source != "filter":
            region = Region(self.get_belief().pose, math.inf, KNOWN_HEADING_TOLERANCE_RAD)
        self._create_tracker(start, region, self._tracker.calibrated_state, isinstance(self._tracker, LidarTracker))

    def request_update(self) -> None:
        """Let the next reading of each sensor count, although the robot has not moved."""
        self._tracker.request_update()

    def predict(self, step: Pose, seconds: float) -> None:
        if self.motion_model:
            step = self.motion_model.compute_mean(step)
        self._region = self._region.expand_by(step)
        self._time_since_scan_s += seconds
        self._tracker.predict(step, seconds)

    def correct(self, reading: Reading) -> Reading | None:
        model = self._get_sensor_model(reading)
        if self._has_only_landmarks and isinstance(reading, Scan | Range):  # these would contradict every pose
            if not self._has_warned:
                log.warning("the map has landmarks but no walls, so lidars and range sensors are ignored")
            self._has_warned = True
            return None
        if isinstance(reading, Scan):
            self._time_since_scan_s = 0.0
        self._select_tracker(has_lidar=self._time_since_scan_s <= LIDAR_TIMEOUT_S)
        if isinstance(self._tracker, LidarTracker):
            return self._tracker.correct(reading, model)
        self._tracker.correct(reading, model)
        return None

    def get_belief(self) -> Belief:
        return self._tracker.get_belief()

    def cloud(self) -> tuple[Array, Array]:
        return self._tracker.get_particles()

    def report_heading_step(self, step: HeadingStep) -> None:
        """Question the pose after a step in the gyro's heading. A lidar shows its cause without this."""
        if isinstance(self._tracker, SparseTracker):
            self._tracker.report_heading_step(step)

    def _update_motion_model(self) -> None:
        self.configure(self._given_params)

    def _apply_custom_motion_model(self) -> None:
        """Replace the model that the tracker has created from the parameters."""
        if self.motion_model and isinstance(self._tracker, LidarTracker):
            self._tracker.set_motion_model(self.motion_model)
        elif self.motion_model:
            self._particles.motion = self.motion_model

    def _apply_params(self, params: Params) -> None:
        grid = self._grid
        self._given_params = params
        sigma_hit = params.sigma_hit or DEFAULT_SIGMA_HIT_M * grid.scale
        self.params = resolve_defaults(replace(params, random_seed=self._seed, sigma_hit=sigma_hit), grid.scale)
        self._built_in_models |= {
            Scan: create_lidar_model(grid, self.params),
            Range: RangeSensorModel(grid, self.params),
            Landmarks: LandmarkModel(grid.landmarks, self.params),
            PoseFix: PoseFixModel(),
        }
        self._has_only_landmarks = len(grid.landmarks) > 0 and not grid.has_walls

    def _select_tracker(self, has_lidar: bool) -> None:
        """Hand the confirmed pose over to the other tracker if the lidar has appeared or fallen silent."""
        if has_lidar == isinstance(self._tracker, LidarTracker):
            return
        start = self.get_belief().confirmed
        given = self._given_start
        if start and given and not has_lidar and given.pose.to(start.pose).length < START_RADIUS_M:
            start = Gaussian(start.pose, given.covariance)
        self._create_tracker(start, self._region, self._tracker.calibrated_state, has_lidar)

    def _create_tracker(
        self, start: Gaussian | None, region: Region, calibrated_state: GaussianState, has_lidar: bool
    ) -> None:
        grid = self._grid
        params = self.params
        self._given_start = start
        if start:
            coarse = Gaussian.from_std(ORIGIN, COARSE_POSITION_STD_M * grid.scale, COARSE_YAW_STD_RAD)
            start = Gaussian(start.pose, apply_covariance_floor(start.covariance, coarse.covariance))
            x_std, y_std, yaw_std = np.sqrt(start.covariance.diagonal()).tolist()
            if max(x_std, y_std) > MAX_START_STD_M:
                region = Region(start.pose, REGION_STD_COUNT * max(x_std, y_std), REGION_STD_COUNT * yaw_std)
                start = None
        self._region = region
        if has_lidar:
            self._tracker = LidarTracker(grid, params, self._rng, start, region, calibrated_state)
            self._apply_custom_motion_model()
            return
        count = params.max_particles
        poses = sample_gaussian(start, count, self._rng) if start else region.sample_poses(grid, count, self._rng)
        heading = (start.pose if start else region.center).yaw if params.heading_source != "filter" else None
        self._particles = ParticleFilter(grid, params, self._rng, poses, heading)
        self._tracker = SparseTracker(self._particles, self._rng, start and self._given_start, region, calibrated_state)
        self._apply_custom_motion_model()


def _create_start_region(params: Params) -> Region:
    if not (params.start_radius or params.start_yaw_tolerance):
        return UNBOUNDED_REGION
    center = Pose(params.start_x, params.start_y, params.start_yaw)
    return Region(center, params.start_radius or math.inf, params.start_yaw_tolerance or math.inf)
