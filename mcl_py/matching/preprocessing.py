"""A scan in the form that the scan matchers take."""

from typing import NamedTuple

from mcl_py.events import Scan
from mcl_py.geometry import Array
from mcl_py.kernels.surfels import extract_surfels
from mcl_py.kernels.visibility import create_range_image
from mcl_py.models.lidar import MAX_RAY_COUNT, MIN_RAY_COUNT, extract_rays
from mcl_py.params.filter import LaserParams

SURFEL_SPACING_M = 0.15  # in a building
MIN_SPACING_SCALE = 0.3  # of the spacing in a small arena; below it, range noise would hide the normals


class PreprocessedScan(NamedTuple):
    """All is in the base frame at the scan's stamp, corrected for the motion during the sweep."""

    sensor: str
    rays: Array  # see `kernels.lidar`
    surfels: Array  # see `kernels.surfels`
    range_image: Array  # see `kernels.visibility`
    has_wheels: bool = True  # if False, the odometry steps are only a prediction


def compute_surfel_spacing(scale: float) -> float:
    """Return the spacing in metres for a map of this `Grid.scale`."""
    return SURFEL_SPACING_M * max(scale, MIN_SPACING_SCALE)


def preprocess_scan(scan: Scan, params: LaserParams, spacing: float) -> PreprocessedScan | None:
    """Return None for a scan with too few returns to constrain a pose."""
    rays = extract_rays(scan, params, MAX_RAY_COUNT)
    if len(rays) < MIN_RAY_COUNT:
        return None
    return PreprocessedScan(
        scan.sensor, rays, extract_surfels(rays, spacing), create_range_image(rays), scan.has_wheels
    )
