"""The simulator's parameters. No name is also one of the localiser's, so a scenario holds both in one flat list."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from mcl_py.errors import ParameterError
from mcl_py.geometry import Pose
from mcl_py.params.schema import AUTO, declare_param
from mcl_py.params.sim_faults import MapChangeParams, SensorFaultParams
from mcl_py.params.sim_sensors import SimSensorParams

TOUR = "tour"
NO_ROUTE = "none"
FAULTS = ("kidnap", "slip", "shove", "odom_reset")
MAX_RANGE_SENSORS = 64
_MIN_SENSOR_SCALE = 0.01
_MAX_MAGNITUDE = 2e7  # of a number in a list; UTM northings reach 1e7
_PARSED_PROPERTIES = (
    "start_pose",
    "waypoints",
    "mount",
    "schedule",
    "script",
    "range_sensor_specs",
    "kidnap_offset",
    "true_mount",
    "self_return_discs",
)
_INTERVAL_PARAMETERS = ("lidar_outages", "lidar_covered", "odom_outages", "odom_freezes")
_LIST_PARAMETERS = (
    "true_start",
    "route",
    "legs",
    "lidar_mount",
    "cone_mounts",
    "camera_mount",
    "kidnap_move",
    "lidar_mount_error",
    "lidar_self_returns",
    "cone_mount_errors",
    *_INTERVAL_PARAMETERS,
)
_RESERVED_FRAMES = ("map", "odom", "base_link", "laser", "camera")


class RangeSensorSpec(NamedTuple):
    """One simulated range sensor."""

    name: str
    mount: Pose
    scale: float = 1.0  # true distance per reading
    mount_error: Pose = Pose()  # the true mount minus `mount`

    @property
    def true_mount(self) -> Pose:
        return _add_error(self.mount, self.mount_error)


@dataclass(frozen=True)
class SimParams(MapChangeParams, SensorFaultParams, SimSensorParams):
    """The simulator"""

    world: str = declare_param("building", "A built-in world or a map file")
    seed: int = declare_param(1, "Seed of the simulator's random numbers", low=0, high=2**53)
    duration: float = declare_param(60.0, "Duration of an offline run", "s", low=0.5, high=86_400)
    tick_rate: float = declare_param(50.0, "Steps, and odometry messages, per second", "Hz", low=1, high=1000)

    true_start: str = declare_param(AUTO, "The true initial pose as `x, y, yaw`. Auto: random", "m, rad", name="start")
    route: str = declare_param(
        TOUR, "`tour` explores the map, `none` parks, and `x, y; x, y; ...` loops through waypoints", "m"
    )
    legs: str = declare_param(
        "", "Timed legs instead of the route: `seconds, forward, left, turn; ...`. Then it parks", "s, m, m, rad"
    )
    drive: str = declare_param(
        "differential", "Whether `cmd_vel` can move it sideways", choices=("differential", "omni")
    )
    body_radius: float = declare_param(
        0.17, "Radius of the circular robot, clamped to 1 to 15 cells", "m", low=0.01, high=5
    )
    speed: float = declare_param(0.7, "Maximum speed along a route", "m/s", low=0.001, high=5)
    turn_rate: float = declare_param(1.5, "Maximum turn rate along a route", "rad/s", low=0.01, high=10)
    command_timeout: float = declare_param(
        0.5, "The robot stops this long after the last `cmd_vel`", "s", low=0.001, high=1e6
    )

    odom_scale: float = declare_param(1.03, "Reported distance per true distance", low=0.1, high=10)
    odom_turn_scale: float = declare_param(0.98, "Reported rotation per true rotation", low=0.1, high=10)
    odom_turn_bias: float = declare_param(0.01, "Heading drift per metre driven", "rad/m", low=-1, high=1)
    odom_distance_noise: float = declare_param(0.01, "Random walk of the distance, after one metre", "m", low=0, high=1)
    odom_side_noise: float = declare_param(0.0, "Lateral random walk, after one metre", "m", low=0, high=1)
    odom_turn_noise: float = declare_param(
        0.01, "Random walk of the heading, after a metre or a radian", "rad", low=0, high=1
    )

    lidar: bool = declare_param(True, "Whether the robot has a lidar")
    lidar_rays: int = declare_param(360, "Rays in a scan", low=2, high=100_000)
    lidar_fov: float = declare_param(math.tau, "Field of view", "rad", low=0.01, high=6.2832)
    lidar_rate: float = declare_param(10.0, "Scans per second", "Hz", low=0.1, high=200)
    lidar_range_min: float = declare_param(0.1, "Shorter ranges read as -inf", "m", low=0, high=1000)
    lidar_range_max: float = declare_param(12.0, "Longer ranges read as +inf", "m", low=0.01, high=1000)
    lidar_noise: float = declare_param(0.01, "Standard deviation of a range", "m", low=0, high=10)
    lidar_mount: str = declare_param("0.1, 0, 0", "The lidar's pose on the base as `x, y, yaw`", "m, rad")
    lidar_sweep_time: float = declare_param(0.1, "Duration of one scan. 0: all rays at once", "s", low=0, high=1)

    people: int = declare_param(0, "Number of people walking near the robot", low=0, high=200)
    objects: int = declare_param(0, "Number of circular obstacles that are not in the map", low=0, high=200)
    pieces: int = declare_param(
        0, "Number of game pieces, which block rays and which the robot pushes aside", low=0, high=200
    )
    piece_radius: float = declare_param(0.09, "Radius of a game piece", "m", low=0.001, high=5)
    card_width: float = declare_param(
        0.0, "Width of the card that each tag stands on. It is not in the map", "m", low=0, high=5
    )
    card_reach: float = declare_param(1.0, "Maximum range at which range sensors detect a card", "m", low=0, high=1000)
    kidnap_times: str = declare_param("", "Times at which the robot is teleported, such as `20, 45`", "s")
    kidnap_move: str = declare_param(
        AUTO, "A kidnap's displacement, as `forward, left, turn`. Auto: far away", "m, rad"
    )
    shove_times: str = declare_param("", "Times at which the robot is pushed, unmeasured by the odometry", "s")
    shove_distance: float = declare_param(0.15, "Displacement of a push, over 0.3 s", "m", low=0, high=5)
    odom_reset_times: str = declare_param("", "Times at which the odometry resets to zero", "s")
    slip_times: str = declare_param("", "Times at which the wheels start to slip", "s")
    slip_duration: float = declare_param(1.0, "Duration of each slip", "s", low=0, high=3600)
    slip_grip: float = declare_param(
        0.2, "Fraction of the wheels' motion that moves the robot during a slip", low=0, high=1
    )

    def __post_init__(self) -> None:
        # ROS parameters are flat, so lists are stored as text, but files may contain numbers and lists.
        for name in (*_LIST_PARAMETERS, *(f"{kind}_times" for kind in FAULTS)):
            value = getattr(self, name)
            object.__setattr__(self, name, "" if value is None else str(value).strip())
        super().__post_init__()
        for name in _PARSED_PROPERTIES:
            getattr(self, name)  # parsing validates the text
        self.parse_pose("camera_mount")
        for name in _INTERVAL_PARAMETERS:
            self.parse_intervals(name)
        for sensor in ("lidar", "cone"):
            range_min = getattr(self, f"{sensor}_range_min")
            range_max = getattr(self, f"{sensor}_range_max")
            if range_min >= range_max:
                expected = f"less than {sensor}_range_max={range_max:g}"
                raise self.get_spec(f"{sensor}_range_min").create_error(range_min, expected)
        if self.lidar_no_return_offset >= self.lidar_range_max:
            raise self._create_error("lidar_no_return_offset", f"less than lidar_range_max={self.lidar_range_max:g}")

    @property
    def start_pose(self) -> Pose | None:
        """The true initial pose, or None for a random one."""
        return None if self.true_start.lower() in (AUTO, "") else self.parse_pose("start")

    @property
    def kidnap_offset(self) -> Pose | None:
        """A kidnap's displacement in the base frame, or None for a random destination."""
        return None if self.kidnap_move.lower() in (AUTO, "") else self.parse_pose("kidnap_move")

    @property
    def script(self) -> list[list[float]]:
        """The duration, forward distance, leftward distance and rotation of each leg."""
        expected = "seconds, metres forward, metres left and radians for each leg, such as '3, 0, 0, 0; 6, 0.6, 0, 0'"
        return self._parse_table("legs", expected, lambda row: len(row) == 4 and row[0] > 0)

    @property
    def range_sensor_specs(self) -> list[RangeSensorSpec]:
        """`cone_mounts` and `cone_mount_errors`, parsed."""
        expected = (
            f"up to {MAX_RANGE_SENSORS} sensors with unique names, such as 'front, 0.1, 0, 0; left, 0, 0.1, 1.57'"
        )
        sensors: list[RangeSensorSpec] = []
        for name, *tokens in self._split_rows("cone_mounts"):
            numbers = self._parse_numbers("cone_mounts", expected, tokens)
            is_duplicate = name in (*_RESERVED_FRAMES, *(sensor.name for sensor in sensors))
            has_valid_name = re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name) and not is_duplicate
            has_valid_numbers = len(numbers) in (3, 4) and min(numbers[3:], default=1) > _MIN_SENSOR_SCALE
            if not (has_valid_name and has_valid_numbers) or len(sensors) == MAX_RANGE_SENSORS:
                raise self._create_error("cone_mounts", expected)
            sensors.append(RangeSensorSpec(name, Pose(*numbers[:3]), numbers[3] if len(numbers) == 4 else 1.0))
        errors = self._parse_mount_errors([sensor.name for sensor in sensors])
        return [sensor._replace(mount_error=errors.get(sensor.name, Pose())) for sensor in sensors]

    @property
    def mount(self) -> Pose:
        """`lidar_mount`, parsed."""
        return self.parse_pose("lidar_mount")

    @property
    def true_mount(self) -> Pose:
        """The lidar's true pose in the base frame."""
        return _add_error(self.mount, self.parse_pose("lidar_mount_error"))

    @property
    def self_return_discs(self) -> list[list[float]]:
        """`lidar_self_returns`, parsed: x, y and radius of each disc."""
        expected = "x, y and a positive radius for each disc, such as '-0.1, 0.1, 0.02; -0.1, -0.1, 0.02'"
        return self._parse_table("lidar_self_returns", expected, lambda row: len(row) == 3 and row[2] > 0)

    @property
    def has_map_changes(self) -> bool:
        """Whether the simulated world differs from the map."""
        return any(getattr(self, name) for name, spec in MapChangeParams.get_specs().items() if not spec.default)

    @property
    def waypoints(self) -> list[tuple[float, float]] | None:
        """`route` as points in the map frame: None for the tour, and empty for no route."""
        if self.route.lower() in (TOUR, NO_ROUTE):
            return None if self.route.lower() == TOUR else []
        expected = "tour, none, or waypoints such as '1, 2; 4.5, 2'"
        numbers = self._parse_numbers("route", expected)
        groups = [group for group in re.split(r"[;)\]]", self.route) if re.search(r"\d", group)]
        if len(numbers) % 2 or len(groups) not in (min(1, len(numbers)), len(numbers) // 2):
            raise self._create_error("route", expected)
        return list(zip(numbers[::2], numbers[1::2], strict=True))

    @property
    def schedule(self) -> list[tuple[float, str]]:
        """The scheduled faults in time order, each as seconds from the start and one of FAULTS."""
        expected = "seconds from the start, such as '20, 45'"
        faults = sorted((time, kind) for kind in FAULTS for time in self._parse_numbers(f"{kind}_times", expected))
        if faults and faults[0][0] < 0:
            raise self._create_error(f"{faults[0][1]}_times", expected)
        return faults

    def parse_pose(self, name: str) -> Pose:
        """Return the parameter `name` as a pose."""
        expected = "x, y and yaw, such as '1.5, 2, 0'"
        numbers = self._parse_numbers(name, expected)
        if len(numbers) != 3:
            raise self._create_error(name, expected)
        return Pose(*numbers)

    def parse_intervals(self, name: str) -> list[list[float]]:
        """Return the parameter `name` as start and end times, in seconds from the start of the run."""
        expected = "a start and a later end in seconds for each interval, such as '10, 30; 45, 50'"
        return self._parse_table(name, expected, lambda row: len(row) == 2 and 0 <= row[0] < row[1])

    def _parse_mount_errors(self, sensor_names: list[str]) -> dict[str, Pose]:
        expected = "a name from cone_mounts, then x, y and yaw, such as 'front, 0.02, 0, 0.05'"
        errors = {}
        for name, *tokens in self._split_rows("cone_mount_errors"):
            numbers = self._parse_numbers("cone_mount_errors", expected, tokens)
            if name not in sensor_names or name in errors or len(numbers) != 3:
                raise self._create_error("cone_mount_errors", expected)
            errors[name] = Pose(*numbers)
        return errors

    def _parse_table(self, name: str, expected: str, is_valid: Callable[[list[float]], bool]) -> list[list[float]]:
        rows = [self._parse_numbers(name, expected, tokens) for tokens in self._split_rows(name)]
        if not all(map(is_valid, rows)):
            raise self._create_error(name, expected)
        return rows

    def _split_rows(self, name: str) -> list[list[str]]:
        rows = (_split_tokens(row) for row in re.split(r"[;)\]]", self._get_text(name)))
        return [row for row in rows if row and [token.lower() for token in row] != [NO_ROUTE]]

    def _parse_numbers(self, name: str, expected: str, tokens: list[str] | None = None) -> list[float]:
        """Return the numbers in `tokens`, which default to the whole value of the parameter `name`."""
        tokens = _split_tokens(self._get_text(name)) if tokens is None else tokens
        try:
            numbers = [float(token) for token in tokens if token.lower() != NO_ROUTE]
        except ValueError:
            raise self._create_error(name, expected) from None
        if not all(abs(number) < _MAX_MAGNITUDE for number in numbers):
            raise self._create_error(name, expected)
        return numbers

    def _get_text(self, name: str) -> str:
        return str(getattr(self, self.get_spec(name).attribute))

    def _create_error(self, name: str, expected: str) -> ParameterError:
        return self.get_spec(name).create_error(self._get_text(name), expected)


def _add_error(mount: Pose, error: Pose) -> Pose:
    return Pose(mount.x + error.x, mount.y + error.y, mount.yaw + error.yaw)


def _split_tokens(text: str) -> list[str]:
    return re.findall(r"[^\s,;()\[\]']+", text)
