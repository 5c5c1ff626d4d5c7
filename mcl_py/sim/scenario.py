"""Scenarios: the simulator's and the filter's parameters in one YAML file, built-in or user-defined."""

import difflib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from mcl_py.errors import ParameterError
from mcl_py.files import expand_user_path
from mcl_py.geometry import Pose
from mcl_py.maps.builtin import WORLDS
from mcl_py.params import Params, declare_param
from mcl_py.params.files import REMOVED_PARAMETERS
from mcl_py.params.simulator import SimParams
from mcl_py.params.topics import FIX_TOPIC, MEASURES
from mcl_py.yaml_files import read_yaml

FORMAT_VERSION = 1
BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("scenarios").glob("*.yaml"))}
KNOWN_START_ERROR = Pose(0.08, -0.06, 0.03)  # error of a known start, like that of a careful 2D Pose Estimate
MAX_LIST_LENGTH = 10_000
MAX_ROW_LENGTH = 5
MAX_ITEM_CHARACTERS = 99


@dataclass(frozen=True)
class Scenario(Params, SimParams):
    """Every parameter of a simulated run. `map`, if it is set, overrides `world`."""

    description: str = declare_param("", "What the scenario shows")
    known_start: bool = declare_param(False, "Give the filter the initial pose, with an error of 10 cm and 2°")

    def create_filter_params(self, start: Pose) -> Params:
        """Return the filter's parameters for the true initial pose `start`. An explicit `initial_pose` overrides it."""
        values = {name: value for name, value in self.get_values().items() if name in Params.get_specs()}
        if self.known_start and not self.set_initial_pose:
            initial_pose = start @ KNOWN_START_ERROR
            values |= {f"initial_pose.{name}": value for name, value in initial_pose._asdict().items()}
            values["set_initial_pose"] = True
        # These let a node, or the replay of a bag, interpret the simulated sensors correctly.
        if self.camera_rate and self.camera_measures != MEASURES[0]:
            values["landmark_measures"] = self.camera_measures
        if self.gps_rate:
            values["pose_fix_topic"] = self.pose_fix_topic or FIX_TOPIC
        return Params().updated(values | {"map": self.map or self.world})

    def to_yaml(self) -> str:
        """Return YAML text that `load_scenario` parses back into this scenario."""
        return yaml.safe_dump({"version": FORMAT_VERSION, **self.get_values()}, sort_keys=False, allow_unicode=True)


def load_scenario(name_or_path: str) -> Scenario:
    """Return a built-in scenario by name, or the scenario in a file. Map paths are relative to that file."""
    path = BUILT_IN.get(name_or_path.lower()) or expand_user_path(name_or_path)
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on names that are too long or forbidden
        suggestions = difflib.get_close_matches(name_or_path.lower(), BUILT_IN, n=1)
        remedy = (
            f"did you mean {suggestions[0]}?" if suggestions else f"give a YAML file or one of {', '.join(BUILT_IN)}"
        )
        raise ParameterError(f"there is no scenario {name_or_path!r}; {remedy}")
    content = read_yaml(path, "scenario", ParameterError)
    try:
        changes = _parse_changes(content)
        scenario = _load_base(changes.pop("extends", None)).updated(changes)
    except ParameterError as error:
        raise ParameterError(f"{path}: {error}") from None
    maps = {"map": scenario.map, "world": scenario.world, "landmarks": scenario.landmarks}
    files = {name: value for name, value in maps.items() if value and value.lower() not in WORLDS}
    return scenario.updated({name: str(path.parent / expand_user_path(file)) for name, file in files.items()})


def _load_base(name: Any) -> Scenario:
    if name is None:
        return Scenario()
    if str(name).lower() not in BUILT_IN:
        raise ParameterError(f"it cannot extend {name!r}; expected one of {', '.join(BUILT_IN)}")
    return load_scenario(str(name))


def _parse_changes(content: dict[Any, Any]) -> dict[str, Any]:
    """Return a scenario file's values keyed by parameter name, with nested groups flattened."""
    if not content:
        raise ParameterError("it is empty; give it 'name: value' lines, such as 'people: 5'")
    if {"image", "resolution"} <= content.keys():
        raise ParameterError("it is a map, not a scenario; give it with --map")
    changes = {}
    for name, value in content.items():
        group = {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
        for full_name, item in group.items():
            if not _is_bounded_value(item):
                raise ParameterError(f"{full_name} is nested too deeply or too long; give a value or a list of numbers")
            if full_name not in REMOVED_PARAMETERS:
                changes[str(full_name)] = item
        if len(changes) > len(Scenario.get_specs()) + 2:
            break  # at least one name is unknown, which `updated` reports
    if changes.pop("version", FORMAT_VERSION) not in (FORMAT_VERSION, str(FORMAT_VERSION)):
        raise ParameterError(f"version is unsupported; expected {FORMAT_VERSION}, or upgrade mcl_py")
    if any(name.startswith("initial_pose.") for name in changes):
        changes.setdefault("set_initial_pose", True)
    return changes


def _is_bounded_value(value: Any) -> bool:
    """Return whether `value` is a scalar or a bounded list of scalars or rows. YAML aliases can nest without limit."""
    if not isinstance(value, list):
        return not isinstance(value, dict)
    rows = (row if isinstance(row, list) and len(row) <= MAX_ROW_LENGTH else [row] for row in value)
    return len(value) <= MAX_LIST_LENGTH and all(
        isinstance(item, int | float) or (isinstance(item, str) and len(item) <= MAX_ITEM_CHARACTERS)
        for row in rows
        for item in row
    )
