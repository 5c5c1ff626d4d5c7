"""Aligning a scan with an occupancy grid, and measuring how well it then fits."""

import itertools
import math

import numpy as np

from mcl_py.events import ORIGIN
from mcl_py.filters.gaussian_state import POSE, GaussianState
from mcl_py.geometry import Array, Gaussian
from mcl_py.kernels.field_alignment import align_with_field
from mcl_py.kernels.lattice_search import select_distinct_poses
from mcl_py.kernels.matrices import replace_marginal
from mcl_py.kernels.motion import WALL_DEPTH
from mcl_py.kernels.wall_alignment import align_with_walls, measure_wall_thickness
from mcl_py.maps.grid import Grid
from mcl_py.matching.preprocessing import PreprocessedScan
from mcl_py.models.lidar import NEUTRAL_COST, ScanFit, VisibilityModel

COARSE_POSITION_STD_M = 0.25  # of a clicked pose or a search result, at map scale 1
COARSE_YAW_STD_RAD = 0.15
SCAN_ERROR_CELLS = 0.11  # the standard deviation of a whole scan as a measurement, as the map's errors correlate
MAP_ERROR_CELLS = 0.1  # the part of the map's error that no number of scans averages away
MAP_ERROR_RAD = 0.001
BETTER_ALIGNMENT_COST = 0.2  # by which another alignment must fit better to replace the one next to it
COARSE_RAY_COUNT = 48
DISTINCT_ANGLE_RAD = 0.1

_START_OFFSETS = np.array(list(itertools.product((-1, 0, 1), (-1, 0, 1), (-2, -1, 0, 1, 2))))  # standard deviations
_START_COUNT = 4
_ALIGNED = slice(0, WALL_DEPTH + 1)


class ScanMatcher:
    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.visibility = VisibilityModel(grid)
        position_std = COARSE_POSITION_STD_M * grid.scale
        self._coarse_std = np.array([position_std, position_std, COARSE_YAW_STD_RAD])
        self.coarse_covariance = np.diag(self._coarse_std**2)
        self._wall_thickness = measure_wall_thickness(grid.cells)
        map_error = MAP_ERROR_CELLS * grid.resolution * math.sqrt(max(self._wall_thickness / 2, 1.0))
        self.map_covariance = Gaussian.from_std(ORIGIN, map_error, MAP_ERROR_RAD).covariance

    def refine_state(
        self, scan: PreprocessedScan, prior: GaussianState, novelty: float, start: Array | None = None
    ) -> tuple[GaussianState, ScanFit]:
        """Return the posterior after a scan that is worth `novelty` independent ones, and the scan's fit there.

        The iteration begins at the (3,) pose `start`, or else at the prior's mean.
        """
        grid = self.grid
        aligned = align_with_walls(
            grid.cells,
            grid.frame,
            self._wall_thickness,
            scan.surfels,
            novelty / (SCAN_ERROR_CELLS * grid.resolution) ** 2,
            *prior.copy_block(_ALIGNED),
            prior.mean if start is None else start,
        )
        posterior = GaussianState(*replace_marginal(*prior, *aligned))
        return posterior, self.visibility.compute_fit(scan.rays, posterior.mean[POSE])

    def find_best_start(self, scan: PreprocessedScan, prior: GaussianState) -> Array:
        """Return the (3,) pose from which to refine a coarse `prior`: its mean, unless another fits much better."""
        mean = prior.mean[POSE]
        starts = self.align_coarsely(scan, mean + _START_OFFSETS * self._coarse_std, _START_COUNT, COARSE_YAW_STD_RAD)
        costs = [self.refine_state(scan, prior, 1.0, start)[1].cost for start in (mean, *starts)]
        best = int(np.argmin(costs))
        return mean if costs[best] > min(costs[0] - BETTER_ALIGNMENT_COST, NEUTRAL_COST) else starts[best - 1]

    def align_coarsely(self, scan: PreprocessedScan, starts: Array, max_count: int, yaw_std: float) -> Array:
        """Return up to `max_count` distinct poses, best first, that the (K, 3) coarse `starts` converge to."""
        position_std = COARSE_POSITION_STD_M * self.grid.scale
        information = np.diag([position_std**-2, position_std**-2, yaw_std**-2])
        rays = self.visibility.select_rays(scan.rays, COARSE_RAY_COUNT)
        poses = np.array(starts, float, order="C")
        align_with_field(self.grid.field, self.grid.frame, rays, poses, information, 1.5 * position_std)
        poses = poses[np.argsort(-self.visibility.compute_scores(rays, poses), kind="stable")]
        return poses[select_distinct_poses(poses, position_std, DISTINCT_ANGLE_RAD, max_count)]
