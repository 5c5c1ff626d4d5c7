"""The launch actions that the launch files share."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import yaml
from ament_index_python import get_package_share_path
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.conditions import IfCondition
from launch.logging import get_logger, launch_config
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription

# Launch arguments that override the scenario's parameter of the same name, unless they are empty.
SCENARIO_ARGUMENTS = {
    "world": "A built-in world, a world file or a map_server YAML file",
    "seed": "The random seed of the start pose, the route and the noise",
    "people": "The number of people who walk near the robot",
    "route": "tour explores the map, and none waits for cmd_vel",
    "kidnap_times": "Times in seconds at which the robot is kidnapped, such as '30, 60', or none",
}
OTHER_ARGUMENTS = {
    "scenario": "A built-in scenario or a scenario file",
    "params_file": "Parameters for the localiser or the SLAM node, which override the scenario's",
    "speed": "Simulated seconds per second, on a simulated clock",
    "rviz": "Whether to open RViz",
}
# By executable: the parameter that the `method` argument sets, and the argument's description.
METHOD_PARAMETERS = {"localizer": "method", "slam": "slam_method"}
METHOD_DESCRIPTIONS = {"localizer": "mcl or ekf", "slam": "fastslam1, fastslam2, ekf or grid"}


def create_simulation_launch(executable: str, scenario: str = "", **default_overrides: str) -> Any:
    """Return a launch description of the simulator, `executable` (`localizer` or `slam`) and RViz.

    `default_overrides` holds values of SCENARIO_ARGUMENTS that apply if no scenario is given.
    """
    defaults = {"rviz": "true", "scenario": scenario}
    descriptions = {**SCENARIO_ARGUMENTS, "method": METHOD_DESCRIPTIONS[executable], **OTHER_ARGUMENTS}
    for name, value in default_overrides.items():
        descriptions[name] += f". With no scenario: {value}"
    arguments = [
        DeclareLaunchArgument(name, default_value=defaults.get(name, ""), description=description)
        for name, description in descriptions.items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=_create_nodes, args=[executable, default_overrides])])


def create_rviz_node(adapt_config: Callable[[dict[str, Any]], None], **node_options: Any) -> Any:
    """Return an RViz node with a copy of config/demo.rviz that `adapt_config` has modified."""
    config = yaml.safe_load((get_package_share_path("mcl_py") / "config/demo.rviz").read_bytes())
    adapt_config(config)
    with NamedTemporaryFile("w", encoding="utf-8", suffix=".rviz", dir=launch_config.log_dir, delete=False) as file:
        yaml.safe_dump(config, file, sort_keys=False)
    return Node(package="rviz2", executable="rviz2", arguments=["-d", file.name], **node_options)


def show_kernel_logs() -> None:
    """Print the notice of a first compilation on launch's console. Call this before a kernel is imported."""
    get_logger("mcl_py.kernels")  # attaches launch's handlers


def _create_nodes(context: Any, executable: str, default_overrides: dict[str, str]) -> list[Any]:
    show_kernel_logs()
    # These imports are slow, and `ros2 launch --show-args` does not need them.
    from mcl_py.ros.demo.rviz_view import adapt_to_scenario
    from mcl_py.ros.demo.scenario_parameters import ScenarioParameters

    arguments = {name: value for name, value in context.launch_configurations.items() if value}
    overrides = {} if "scenario" in arguments else dict(default_overrides)
    overrides |= {name: arguments[name] for name in SCENARIO_ARGUMENTS if name in arguments}
    if "method" in arguments:
        overrides[METHOD_PARAMETERS[executable]] = arguments["method"]
    setup = ScenarioParameters.from_scenario(arguments.get("scenario", ""), overrides, executable)

    clock_params = {"publish_clock": True, "real_time_factor": arguments["speed"]} if "speed" in arguments else {}
    sim_time = {"use_sim_time": bool(clock_params)}
    estimator_params: list[Any] = [_protect_strings(setup.get_estimator_params()) | sim_time]
    if "params_file" in arguments:
        estimator_params.append(str(Path(arguments["params_file"]).expanduser().resolve(strict=True)))
    common_options = {"package": "mcl_py", "output": "screen", "on_exit": Shutdown()}
    nodes = [
        Node(
            executable="simulator",
            parameters=[_protect_strings(setup.get_simulator_params() | clock_params)],
            remappings=list(setup.get_simulator_remappings().items()),
            **common_options,
        ),
        Node(executable=executable, parameters=estimator_params, **common_options),
    ]
    if IfCondition(LaunchConfiguration("rviz")).evaluate(context):
        nodes.append(create_rviz_node(partial(adapt_to_scenario, setup=setup), parameters=[sim_time]))
    return nodes


def _protect_strings(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return `params` with each string typed as such, because launch would parse one such as `30, 60` as YAML."""
    return {
        name: ParameterValue(value, value_type=str) if isinstance(value, str) else value
        for name, value in params.items()
    }
