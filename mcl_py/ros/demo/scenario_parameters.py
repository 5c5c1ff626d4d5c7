"""The parameters of the two nodes that run a scenario: the simulator, and the localiser or the SLAM node."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mcl_py.errors import ParameterError
from mcl_py.maps.grid import Grid
from mcl_py.maps.load import load_map, resolve_map_name
from mcl_py.params import Parameters, Params
from mcl_py.params.schema import AUTO
from mcl_py.params.simulator import NO_ROUTE, SimParams
from mcl_py.sim.scenario import Scenario, load_scenario
from mcl_py.sim.simulator import Simulator


@dataclass(frozen=True)
class ScenarioParameters:
    """`executable` is `localizer` or `slam`."""

    scenario: Scenario
    grid: Grid
    executable: str

    @classmethod
    def from_scenario(cls, name: str, overrides: Mapping[str, Any], executable: str) -> "ScenarioParameters":
        """Load the scenario `name` (empty: the default robot) and apply `overrides`, which may include `world`."""
        scenario = load_scenario(name) if name else Scenario()
        default_world = scenario.map or scenario.world
        world = overrides.get("world", default_world)
        grid = load_map(world, scenario.landmarks)
        if name and world.lower() != default_world.lower():
            scenario = _adapt_to_world(scenario, grid)
        if "route" in overrides:
            scenario = scenario.updated({"legs": NO_ROUTE})  # legs take precedence over a route
        required = {"world": resolve_map_name(world), "map": ""}
        if executable == "slam":
            if not (scenario.lidar or scenario.camera_rate):
                raise ParameterError(f"the robot of {name} has no lidar and no camera to map with; try fastslam")
            required["known_start"] = "true"  # so that the map's frame is the world's
        return cls(scenario.updated({**overrides, **required}), grid, executable)

    def get_simulator_params(self) -> dict[str, Any]:
        node_params = {"wait_for_estimator": True, "landmarks": self.scenario.landmarks}
        return _find_non_default_values(self.scenario, SimParams()) | {
            name: value for name, value in node_params.items() if value
        }

    def get_estimator_params(self) -> dict[str, Any]:
        simulator = Simulator(self.grid, self.scenario)
        simulator.step()  # the initial pose refers to the first odometry message
        start = simulator.truth
        # A simulation must not overwrite a real robot's saved pose.
        params = self.scenario.create_filter_params(start).updated({"save_pose_rate": 0})
        if self.scenario.has_map_changes:
            params = params.updated({"map": ""})  # the simulator publishes the changed map
        if self.executable == "slam":
            initial_pose = {f"initial_pose.{name}": value for name, value in start._asdict().items()}
            method = params.slam_method or ("grid" if self.scenario.lidar else "fastslam2")
            params = params.updated({**initial_pose, "slam_method": method, "map": "", "landmarks": ""})
        preset = {"preset": params.preset}  # a preset changes the defaults of the other parameters
        return _find_non_default_values(params, Params()) | _find_non_default_values(params, Params().updated(preset))

    def get_simulator_remappings(self) -> dict[str, str]:
        return {"map": "true_map"} if self.executable == "slam" else {}


def _adapt_to_world(scenario: Scenario, grid: Grid) -> Scenario:
    """Return `scenario` without its start and legs. A camera-only robot gets a lidar if `grid` has no landmarks."""
    if scenario.lidar or scenario.range_sensor_specs:
        return scenario.updated({"start": AUTO, "legs": NO_ROUTE})
    camera = {
        "lidar": False,
        "camera_rate": scenario.camera_rate,
        "camera_fov": scenario.camera_fov,
        "camera_range_max": scenario.camera_range_max,
    }
    return Scenario().updated({"landmarks": scenario.landmarks, **(camera if len(grid.landmarks) else {})})


def _find_non_default_values(params: Parameters, defaults: Parameters) -> dict[str, Any]:
    values = params.get_values()
    return {name: values[name] for name, default in defaults.get_values().items() if values[name] != default}
