"""How the rays of a scan agree with an occupancy grid."""

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel
from mcl_py.kernels.grid import FREE, OCCUPIED, STEPS_PER_CELL, march_ray, transform_to_grid
from mcl_py.kernels.lidar import transform_ray_to_grid

HIT, SHORT, UNKNOWN, TRANSMITTED, CONFLICTING = range(5)  # see `models.lidar.ScanFit`

_WALL_CLEARANCE = 1.5  # cells; a ray that is nearer to a wall is grazing it
_ANGULAR_TOLERANCE_RAD = 0.005
_UNKNOWN_CONFLICT_WEIGHT = 0.4  # a ray through a wall into unknown space may have found an opened door


@compile_kernel("f8[:, ::1](i1[:, ::1], u1[:, ::1], f8[::1], f8[:, ::1], f8[:, ::1], UniTuple(f8, 3))")
def classify_rays(
    cells: Array, field: Array, frame: Array, rays: Array, poses: Array, lengths: tuple[float, float, float]
) -> Array:
    """Return the (K, 5) fractions of the rays in each class, for (K, 3) poses.

    `lengths` are in metres: a ray ends on a wall if it ends within a tolerance of one, or up to a penetration inside
    it, and the rays were chosen by `kernels.lidar.select_rays` with a full-weight range.
    """
    tolerance, penetration, full_weight_range = lengths
    resolution = frame[3]
    height, width = cells.shape
    fractions = np.zeros((len(poses), CONFLICTING + 1))
    for n in range(len(poses)):
        base = transform_to_grid(frame, poses[n, 0], poses[n, 1], poses[n, 2])
        for k in range(len(rays)):
            x, y, dx, dy, length = transform_ray_to_grid(rays, k, base, resolution)
            ray_class = UNKNOWN
            if 0 <= x < width and 0 <= y < height:
                cell = cells[np.uint64(y), np.uint64(x)]
                limit = (penetration if cell == OCCUPIED else tolerance) / resolution + _ANGULAR_TOLERANCE_RAD * length
                if field[np.uint64(y), np.uint64(x)] <= limit * STEPS_PER_CELL:
                    ray_class = HIT
                elif cell == FREE:
                    ray_class = SHORT
            # A grazing ray touches the wall's cells long before it ends, so step back to where it left the open space.
            open_length = length - penetration / resolution
            while open_length > 0:
                column = int(x + (open_length - length) * dx)
                row = int(y + (open_length - length) * dy)
                if not (0 <= column < width and 0 <= row < height):
                    break
                if cells[row, column] != OCCUPIED and field[row, column] > _WALL_CLEARANCE * STEPS_PER_CELL:
                    break
                open_length -= 2.0
            crossing = march_ray(field, x - length * dx, y - length * dy, dx, dy, open_length)
            # A wall counts by the length that is missing, so that one open door next to the lidar is one small error.
            through = (
                min(crossing / min(length, full_weight_range / resolution), 1.0) if crossing < open_length else 0.0
            )
            through *= _UNKNOWN_CONFLICT_WEIGHT if ray_class == UNKNOWN else 1.0
            fractions[n, TRANSMITTED if ray_class == HIT else CONFLICTING] += through / len(rays)
            fractions[n, ray_class] += (1 - through) / len(rays)
    return fractions
