import math

import numpy as np
from support.lidar_robot import ANGLES, cast_rays, create_box, draw_map

from mcl_py.events import Scan
from mcl_py.filters.mixture import create_mode_state
from mcl_py.geometry import Gaussian, Pose
from mcl_py.matching.preprocessing import SURFEL_SPACING_M, preprocess_scan
from mcl_py.matching.scan_matcher import ScanMatcher
from mcl_py.params import Params

CORRIDOR = create_box(-20, -1.5, 40, 3)
PILLAR = create_box(8, -0.3, 0.6, 0.6)


def refine_along_corridor(pillar_ray_count):
    """Return the standard deviation along the corridor after one scan, from a prior of 0.3 m."""
    ranges = cast_rays(CORRIDOR + PILLAR, 0j, ANGLES)
    pillar_indices = np.flatnonzero(ranges < cast_rays(CORRIDOR, 0j, ANGLES))
    ranges[ranges > 4] = math.inf
    indices = pillar_indices[:pillar_ray_count]
    ranges[indices] = 8 / np.cos(ANGLES[indices])
    scan = preprocess_scan(Scan(0, ranges, -math.pi, math.tau / 360, 12.0), Params(), SURFEL_SPACING_M)
    prior = create_mode_state(Gaussian(Pose(), np.diag([0.3**2, 0.01**2, 0.002**2])))
    state, _ = ScanMatcher(draw_map(CORRIDOR + PILLAR, [(0, 0)])).refine_state(scan, prior, 1.0)
    return math.sqrt(state.covariance[0, 0])


def test_one_point_does_not_constrain_an_uncertain_direction():
    assert refine_along_corridor(1) > 0.25


def test_a_surface_constrains_an_uncertain_direction():
    assert refine_along_corridor(5) < 0.05


def test_backs_of_mapped_walls_correct_a_coarse_pose_in_an_unmapped_room():
    mapped_rooms = create_box(-6, -2, 4, 4) + create_box(2, -2, 4, 4)
    ranges = cast_rays(create_box(-1.95, -2, 3.9, 4), 0j, ANGLES)
    scan = preprocess_scan(Scan(0, ranges, -math.pi, math.tau / 360, 12.0), Params(), SURFEL_SPACING_M)
    prior = create_mode_state(Gaussian.from_std(Pose(0.2, 0.0, 0.0), 0.25, 0.02))
    state, _ = ScanMatcher(draw_map(mapped_rooms, [(-4, 0), (4, 0)])).refine_state(scan, prior, 1.0)
    assert abs(state.pose.x) < 0.05 and 0.02 < math.sqrt(state.covariance[0, 0]) < 0.15
