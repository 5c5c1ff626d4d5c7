"""Parameters of lidar SLAM."""

from dataclasses import dataclass

from mcl_py.params.schema import Parameters, declare_param


@dataclass(frozen=True)
class GridSlamParams(Parameters):
    """Grid SLAM"""

    grid_resolution: float = declare_param(0.05, "Cell size of the output map", "m", low=0.005, high=1)
    grid_range: float = declare_param(
        25.0, "Longer rays only mark free space, up to this range", "m", low=0.1, high=200
    )
