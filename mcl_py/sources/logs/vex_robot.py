"""A VEX robot file, and LemLib's pose convention: inches, and degrees clockwise from +y."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from mcl_py.errors import ParameterError
from mcl_py.geometry import Pose, wrap_angle
from mcl_py.yaml_files import read_yaml

FORMAT_VERSION = 1
INCH = 0.0254
MAX_SENSORS = 21  # the number of ports on a V5 brain
SENSOR_EXAMPLE = "front: {x: 0, y: 6, heading: 0}"
_SENSOR_LIMITS = {"x": (-36, 36), "y": (-36, 36), "heading": (-360, 360), "scale": (0.5, 2)}
_ROBOT_LIMITS = {"cone": (0, 60), "min_confidence": (0, 63)}


def from_lemlib(x: float, y: float, heading: float) -> Pose:
    """Return LemLib's pose in meters, and radians counterclockwise from +x."""
    return Pose(x * INCH, y * INCH, wrap_angle(math.radians(90 - heading)))


def to_lemlib(pose: Pose) -> tuple[float, float, float]:
    """Return x and y in inches, and the heading in [0, 360)."""
    return pose.x / INCH, pose.y / INCH, round(90 - math.degrees(pose.yaw), 3) % 360


_ZERO_POSE = from_lemlib(0, 0, 0)  # the robot's pose for which the file gives the sensors' poses


class VexSensor(NamedTuple):
    name: str
    mount: Pose
    scale: float = 1.0  # true distance divided by the reading


@dataclass(frozen=True)
class VexRobot:
    sensors: tuple[VexSensor, ...]
    cone: float = 4.0  # the sensors' field of view in degrees
    min_confidence: float = 1.0

    def to_yaml(self) -> str:
        """Return the text of a file for `read_robot`."""
        sensors = {}
        for name, mount, scale in self.sensors:
            values = (round(value, 3) + 0.0 for value in (*to_lemlib(_ZERO_POSE @ mount), scale))  # + 0.0 removes -0.0
            sensors[name] = dict(zip(_SENSOR_LIMITS, values, strict=True))
        content = {"version": FORMAT_VERSION, "sensors": sensors, "cone": round(self.cone, 1)}
        comment = "# Inches and degrees, for a robot at (0, 0) with heading 0: x is to its right, and y is ahead.\n"
        return comment + yaml.safe_dump(content, sort_keys=False, default_flow_style=None)


def read_robot(path: Path) -> VexRobot:
    """Return the robot that a YAML file describes. Raises ParameterError."""
    fields = _lowercase_keys(read_yaml(path, "robot file", ParameterError))
    try:
        if fields.pop("version", FORMAT_VERSION) not in (FORMAT_VERSION, str(FORMAT_VERSION)):
            raise ParameterError(f"its version is not {FORMAT_VERSION}, which this release reads; upgrade mcl_py")
        entries = fields.pop("sensors", None)
        if not isinstance(entries, dict) or not 0 < len(entries) <= MAX_SENSORS:
            raise ParameterError(
                f"it must list 1 to {MAX_SENSORS} sensors; under 'sensors:', indent '{SENSOR_EXAMPLE}'"
            )
        sensors = tuple(_parse_sensor(name, entry) for name, entry in _lowercase_keys(entries).items())
        return VexRobot(sensors, **_parse_numbers(fields, _ROBOT_LIMITS, "the robot"))
    except ParameterError as error:
        raise ParameterError(f"{path}: {error}") from None


def _parse_sensor(name: str, entry: Any) -> VexSensor:
    fields = _lowercase_keys(entry) if isinstance(entry, dict) else {}
    if not re.search(r"[^\W_]", name) or not {"x", "y", "heading"} <= set(fields):
        raise ParameterError(f"sensor {name!r} needs a name, x, y and heading; write it as '{SENSOR_EXAMPLE}'")
    values = _parse_numbers(fields, _SENSOR_LIMITS, f"sensor {name!r}")
    mount = _ZERO_POSE.to(from_lemlib(values["x"], values["y"], values["heading"]))
    return VexSensor(name, mount, values.get("scale", 1.0))


def _parse_numbers(fields: dict[str, Any], limits: dict[str, tuple[Any, Any]], owner: str) -> dict[str, float]:
    """Return `fields` as floats within their `limits`. `owner` names them in an error."""
    numbers = {}
    for name, value in fields.items():
        if name not in limits:
            raise ParameterError(f"{owner} has no {name!r}; use {', '.join(limits)}, and a point for decimals")
        try:
            numbers[name] = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            numbers[name] = math.nan
        low, high = limits[name]
        if not low <= numbers[name] <= high:
            raise ParameterError(f"the {name} of {owner} cannot be used; make it a number from {low} to {high}")
    return numbers


def _lowercase_keys(fields: dict[Any, Any]) -> dict[str, Any]:
    return {str(name).lower(): value for name, value in fields.items()}
