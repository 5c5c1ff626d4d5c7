"""Parameters that connect the localiser to a robot: topics, frames and the map."""

import re
from dataclasses import dataclass

from mcl_py.errors import ParameterError
from mcl_py.params.schema import Parameters, declare_param

MEASURES = ("range_bearing", "range", "bearing")
FIX_TOPIC = "pose_fix"  # the topic on which the simulator publishes pose fixes
NONE = "none"  # as a topic name, disables that kind of sensor


@dataclass(frozen=True)
class TopicParams(Parameters):
    """Topics and frames"""

    map: str = declare_param("", "A map file or a built-in world. Empty: the node takes the map from `map_topic`")
    landmarks: str = declare_param("", "A file of landmarks (`id,x,y`), to use with the map or without one")
    map_topic: str = declare_param("map", "The `OccupancyGrid` topic")
    scan_topic: str | None = declare_param(
        None,
        "`LaserScan`, `MultiEchoLaserScan` or `PointCloud2` topics, separated by commas. Auto: `scan`, or by type",
    )
    cloud_min_height: float | None = declare_param(
        None, "Points of a cloud that are lower above the base frame are floor. Auto: 0.15", "m", low=-100, high=100
    )
    cloud_max_height: float | None = declare_param(
        None, "Higher points are ceiling. Auto: 1 above the sensor, but at most 1.8", "m", low=-100, high=100
    )
    odom_topic: str | None = declare_param(
        None, "The `Odometry` topic, used when TF lacks that edge. Auto: `odom` in the node, found by type in a replay"
    )
    odometry_source: str = declare_param(
        "auto",
        "`wheels`: TF or `odom_topic`. `lidar`: the scans alone. `auto`: the scans, until there is other odometry",
        choices=("auto", "wheels", "lidar"),
    )
    range_topics: str | None = declare_param(
        None, "`Range` topics, separated by commas, or `none`. Auto: all that are found by type"
    )
    imu_topic: str | None = declare_param(
        None, "The `Imu` topic for tilt and `heading_source`, or `none`. Auto: `imu` in the node, by type in a replay"
    )
    landmark_topic: str | None = declare_param(
        None, "The `MarkerArray` topic of observations, or `none`. Auto: `landmarks` in the node, by type in a replay"
    )
    landmark_measures: str = declare_param(
        MEASURES[0], "Which parts of an observation's position are measured", choices=MEASURES
    )
    tag_frames: str | None = declare_param(
        None, "TF frames that are observations, as `dock=3, door=7`, or `none`. Auto: such as `tag36h11:3` and `tag_3`"
    )
    pose_fix_topic: str = declare_param(
        "", "A `PoseWithCovarianceStamped` topic of external fixes to fuse. Empty: none"
    )
    global_frame_id: str = declare_param("map", "The frame of the map and of all outputs")
    odom_frame_id: str = declare_param("odom", "The odometry frame")
    base_frame_id: str | None = declare_param(None, "The frame that is localised. Auto: odometry's child frame")
    tf_broadcast: bool = declare_param(True, "Whether the node sends map→odom")
    transform_tolerance: float = declare_param(1.0, "How far map→odom is post-dated", "s", low=0, high=3600)

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.tag_ids  # validates tag_frames

    @property
    def scan_topic_names(self) -> list[str] | None:
        """The configured scan topics, or None for automatic selection."""
        names = [name.strip() for name in (self.scan_topic or "").split(",") if name.strip()]
        return [name for name in dict.fromkeys(names) if name.lower() != NONE] if names else None

    @property
    def range_topic_names(self) -> list[str] | None:
        """The configured range topics, or None for automatic selection."""
        return None if self.range_topics is None else _split_list(self.range_topics)

    @property
    def tag_ids(self) -> dict[str, int] | None:
        """The tag id of each configured frame, or None for apriltag_ros's default frame names."""
        if self.tag_frames is None:
            return None
        entries = _split_list(re.sub(r" ?= ?", "=", " ".join(self.tag_frames.split())))
        pairs = [entry.rpartition("=") for entry in entries]
        if not all(frame and re.fullmatch("[0-9]{1,9}", tag_id) for frame, _, tag_id in pairs):
            raise ParameterError(f"parameter tag_frames cannot be {self.tag_frames!r}; write it as 'dock=3, door=7'")
        return {frame.lstrip("/"): int(tag_id) for frame, _, tag_id in pairs}


def _split_list(text: str) -> list[str]:
    """Return the items of a list that was written as text, without `none`."""
    return [item for item in re.findall(r"[^\s,;\[\]'\"]+", text) if item.lower() != NONE]
