"""Parameters of distance sensors and of the gyro."""

import re
from dataclasses import dataclass
from functools import cached_property

from mcl_py.params.schema import Parameters, declare_param


@dataclass(frozen=True)
class RangeSensorParams(Parameters):
    """Distance sensors and the gyro"""

    range_std: float = declare_param(0.02, "Deviation of a distance sensor's reading, close up", "m", low=0, high=1e3)
    range_std_share: float = declare_param(
        0.025, "Its deviation per metre of range; the two add as variances", low=0, high=10
    )
    range_scales: str = declare_param("", "True distance per reported distance, by frame: `left=0.98, right=0.985`")
    heading_source: str = declare_param(
        "filter",
        "`odometry` or `imu`: trust that heading, and estimate only x and y",
        choices=("filter", "odometry", "imu"),
    )
    heading_offset: float = declare_param(
        0.0, "The map's heading when the trusted one reads 0. A start pose overrides it", "rad", low=-360, high=360
    )
    odometry_blend: float = declare_param(
        0.0, "Share of the way to each estimate that the node's `blended_pose` moves in x and y. 0: off", low=0, high=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.scale_by_sensor

    @cached_property
    def scale_by_sensor(self) -> dict[str, float]:
        """`range_scales`, by sensor."""
        entry = r"([^\s,;=:]+)\s*[=:]\s*(\d*\.?\d+)"
        scales = {name: float(scale) for name, scale in re.findall(entry, self.range_scales)}
        if re.sub(entry, "", self.range_scales).strip(" ,;\t\n") or not all(0.1 <= s <= 10 for s in scales.values()):
            raise self.get_specs()["range_scales"].create_error(
                self.range_scales, "a list such as 'left=0.98, right=0.985'"
            )
        return scales
