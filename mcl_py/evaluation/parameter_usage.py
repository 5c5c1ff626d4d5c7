"""Which parameters an offline run uses, so that a command can report the ones that were set in vain."""

import difflib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from mcl_py.params import Parameters, Params
from mcl_py.params.filter import LaserParams, SearchParams
from mcl_py.params.grid_slam import GridSlamParams
from mcl_py.params.node import NodeParams
from mcl_py.params.simulator import SimParams
from mcl_py.params.unused import UnusedParams

READING_TYPES = frozenset({"Scan", "Range", "Landmarks", "PoseFix"})  # the names of the classes in `events`
LOCALIZERS = frozenset({"mcl", "plain", "ekf"})
FASTSLAM = frozenset({"fastslam1", "fastslam2"})
EKF_SLAM = "ekf_slam"

# In each group, the parameters play the same role for different sensors or methods.
EQUIVALENT_NAMES = (
    ("sigma_hit", "range_std", "landmark_range_std"),
    ("range_std_share", "landmark_range_share"),
    ("max_particles", "fastslam_particles", "min_particles"),
    ("method", "slam_method"),
    ("plain.motion_std", "alpha3", "alpha1", "alpha2", "alpha4", "alpha5"),
    ("plain.rate", "update_min_d", "update_min_a"),
    ("plain.rescatter_below", "recovery_alpha_slow", "recovery_alpha_fast"),
    ("lidar_noise", "cone_noise", "camera_range_noise", "gps_noise"),
    ("lidar_rate", "cone_rate"),
    ("lidar_fov", "cone_fov", "camera_fov"),
    ("lidar_range_max", "cone_range_max", "camera_range_max", "laser_max_range"),
)


@dataclass(frozen=True)
class RunProfile:
    """What decides the use of a parameter. By default, every type of reading is assumed to be present."""

    params: Params
    source: Literal["simulator", "bag", "log"]
    reading_types: frozenset[str] = READING_TYPES
    is_slam: bool = False

    @classmethod
    def from_scenario(cls, scenario: Params, is_slam: bool = False) -> "RunProfile":
        assert isinstance(scenario, SimParams)
        is_present = {
            "Scan": scenario.lidar,
            "Range": scenario.range_sensor_specs,
            "Landmarks": scenario.camera_rate,
            "PoseFix": scenario.gps_rate,
        }
        return cls(scenario, "simulator", frozenset(filter(is_present.get, is_present)), is_slam)

    @property
    def method(self) -> str:
        """`method` for localization; `slam_method` for SLAM, with EKF_SLAM for "ekf"."""
        if not self.is_slam:
            return self.params.method
        method = self.params.slam_method or ("grid" if "Scan" in self.reading_types else "ekf")
        return EKF_SLAM if method == "ekf" else method

    def uses_readings(self, reading_type: str) -> bool:
        """Return whether the run has readings of this type, and its method takes them."""
        accepted_types = {
            "mcl": READING_TYPES,
            "plain": READING_TYPES,
            "ekf": {"Landmarks", "PoseFix"},
            "grid": {"Scan"},
        }
        return reading_type in self.reading_types and reading_type in accepted_types.get(self.method, {"Landmarks"})

    def is_enabled(self, name: str) -> bool:
        """Return whether the parameter `name` is neither zero, false nor empty."""
        return bool(getattr(self.params, self.params.get_spec(name).attribute))


class _Requirement(NamedTuple):
    patterns: Iterable[str]  # of parameter names, as in the shell
    is_met: Callable[[RunProfile], bool]
    reason: str  # why the parameters are unused otherwise


def _require_methods(patterns: Iterable[str], methods: Iterable[str], description: str) -> _Requirement:
    return _Requirement(patterns, lambda run: run.method in methods, f"it applies only to {description}")


def _require_value(patterns: Iterable[str], name: str, *values: str) -> _Requirement:
    def is_met(run: RunProfile) -> bool:
        return getattr(run.params, run.params.get_spec(name).attribute) in values

    return _Requirement(patterns, is_met, f"it needs {name}={' or '.join(values)}")


def _require_enabled(patterns: Iterable[str], name: str) -> _Requirement:
    return _Requirement(patterns, lambda run: run.is_enabled(name), f"it needs {name}, which is off")


def _list_names(group: type[Parameters]) -> list[str]:
    return list(group.get_specs())


_ALPHAS = ("alpha?", "robot_model_type")
_BAG_PATTERNS = ("*_topic", "range_topics", "tag_frames", "landmark_measures", "*_frame_id", "cloud_*_height")
REQUIREMENTS = (
    _Requirement(_list_names(UnusedParams), lambda run: False, "it is accepted only so that Nav2's files load"),
    _Requirement(
        [*_list_names(NodeParams), "tf_broadcast", "transform_tolerance", "odometry_blend", "command_timeout", "drive"],
        lambda run: False,
        "only the ROS nodes use it",
    ),
    _Requirement(_BAG_PATTERNS, lambda run: run.source == "bag", "it applies only to a bag"),
    # Methods
    _require_methods(["method", "preset", *_list_names(SearchParams)], LOCALIZERS, "localization"),
    _Requirement(["slam_method"], lambda run: run.is_slam, "it applies only to SLAM, as in `mcl_py slam`"),
    _require_methods(["fastslam_particles"], FASTSLAM, "slam_method=fastslam1 and fastslam2"),
    _require_methods(_list_names(GridSlamParams), {"grid"}, "slam_method=grid"),
    _require_methods(["plain.*"], {"plain"}, "method=plain"),
    _require_methods(["max_particles"], {"mcl", "plain"}, "method=mcl and plain"),
    _require_methods(["min_particles", "pf_*", "resample_interval", "recovery_alpha_*"], {"mcl"}, "method=mcl"),
    _Requirement(["resample_threshold"], lambda run: run.method in {"mcl", "plain", *FASTSLAM}, "nothing is resampled"),
    _Requirement(
        ["update_min_?", "learn_odometry", "global_search", "robot_radius"],
        lambda run: run.method != "plain",
        "method=plain does not use it",
    ),
    _Requirement(
        _ALPHAS, lambda run: run.method != "plain" or run.params.plain_motion != "fixed", "plain.motion is fixed"
    ),
    _Requirement(
        ["odometry_noise_share", "association_gate"],
        lambda run: run.method not in ("mcl", "plain"),
        "it applies only to method=ekf and to SLAM",
    ),
    # Sensors
    _Requirement(_list_names(LaserParams), lambda run: run.uses_readings("Scan"), "the run uses no lidar"),
    _Requirement(
        ["range_std*", "range_scales", "plain.score", "plain.cone", "plain.no_return_*"],
        lambda run: run.uses_readings("Range"),
        "the run uses no range sensor",
    ),
    _Requirement(
        ["landmark_range_*", "landmark_bearing_std"],
        lambda run: run.uses_readings("Landmarks"),
        "the run uses no landmark observation",
    ),
    # Switches
    _require_value(["z_short", "z_max", "lambda_short"], "laser_model_type", "beam"),
    _require_value(["alpha5"], "robot_model_type", "omni"),
    _require_value(["heading_offset"], "heading_source", "odometry", "imu"),
    _require_enabled(["start_region.x", "start_region.y"], "start_region.radius"),
    _require_enabled(["start_region.yaw"], "start_region.yaw_tolerance"),
    _require_enabled(["plain.no_return_std"], "plain.no_return_range"),
    _require_value(["plain.motion_std"], "plain.motion", "fixed"),
    _require_value(["plain.no_return_*"], "plain.score", "gaussian", "quartic"),
    # The simulator
    _require_enabled(["lidar_*"], "lidar"),
    _require_enabled(["cone_rate", "cone_fov", "cone_range_*", "cone_noise*", "cone_latency"], "cone_mounts"),
    _require_enabled(["gyro_scale", "gyro_noise"], "gyro_rate"),
    _require_enabled(["camera_[!r]*", "camera_range_*"], "camera_rate"),
    _require_enabled(["gps_*noise", "gps_wild_share"], "gps_rate"),
    _require_enabled(["piece_radius"], "pieces"),
    _require_enabled(["kidnap_move"], "kidnap_times"),
    _require_enabled(["shove_distance"], "shove_times"),
    _require_enabled(["slip_duration", "slip_grip"], "slip_times"),
    _require_enabled(["card_reach"], "card_width"),
    _require_enabled(["furniture_move_distance"], "furniture_moved"),
    _Requirement(
        ["route", "speed", "turn_rate"],
        lambda run: not run.is_enabled("legs"),
        "the scenario drives its `legs` instead",
    ),
)


def find_unused_reason(name: str, run: RunProfile) -> str:
    """Return why `run` does not use the parameter `name`, or an empty string if it may use it."""
    for patterns, is_met, reason in REQUIREMENTS:
        if any(fnmatchcase(name, pattern) for pattern in patterns) and not is_met(run):
            return reason
    return ""


def find_equivalent_name(name: str, run: RunProfile) -> str:
    """Return a parameter that plays the role of `name` in `run`, or an empty string."""
    candidates = [other for group in EQUIVALENT_NAMES if name in group for other in group if other != name]
    known_names = run.params.get_specs()
    return next((other for other in candidates if other in known_names and not find_unused_reason(other, run)), "")


def suggest_name(unknown_name: str, run: RunProfile) -> str:
    """Return the parameter of `run` that `unknown_name` most likely stands for, or an empty string."""
    matches = difflib.get_close_matches(unknown_name.lower(), run.params.get_specs(), n=10)
    # Equally close names are taken alphabetically, which puts max_ before min_.
    for match in sorted(sorted(matches), key=lambda name: -difflib.SequenceMatcher(a=name, b=unknown_name).ratio()):
        if suggestion := find_equivalent_name(match, run) if find_unused_reason(match, run) else match:
            return suggestion
    return ""


def describe_unused(name: str, run: RunProfile) -> str:
    """Return a message if `run` does not use the parameter `name`, or else an empty string."""
    reason = find_unused_reason(name, run)
    if not reason:
        return ""
    equivalent_name = find_equivalent_name(name, run)
    return f"{name} is not used: {reason}" + (f"; did you mean {equivalent_name}?" if equivalent_name else "")
