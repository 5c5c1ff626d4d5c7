"""Nav2's map server and lifecycle manager, with this package's `amcl`. It takes the arguments of Nav2's own file."""

from typing import Any

import yaml
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.conditions import evaluate_condition_expression
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterFile

from launch import LaunchContext, LaunchDescription

ARGUMENTS = {
    "namespace": ("", "The robot's namespace, which also holds its tf and tf_static"),
    "map": ("", "A map_server YAML file. Empty: yaml_filename in params_file"),
    "params_file": ("", "A Nav2 parameter file. Empty: the defaults"),
    "use_sim_time": ("false", "Use /clock, whatever params_file says"),
    "autostart": ("true", "Let the lifecycle manager start the nodes at once"),
    "use_respawn": ("false", "Restart a node that exits"),
    "log_level": ("info", "The nodes' log level"),
    "use_composition": ("false", "Without effect: Python cannot be composed, so each node is a process"),
    "container_name": ("nav2_container", "Without effect"),
}
# The manager sends `deactivate` once the bond has timed out, and waits indefinitely if no node receives it. A restarted
# node must be discovered by then, which on a loaded computer takes Python longer than Nav2's timeout of 4 s.
RESPAWN_BOND_TIMEOUT_S = 10.0
RESPAWN_DELAYS_S = {"map_server": 2.0, "amcl": 0.0}
MANAGER_NAME = "lifecycle_manager_localization"


def create_nodes(context: LaunchContext) -> list[Node]:
    arguments = {name: LaunchConfiguration(name).perform(context) for name in ARGUMENTS}
    namespace = arguments["namespace"].strip("/")

    def is_enabled(name: str) -> bool:
        return bool(evaluate_condition_expression(context, [LaunchConfiguration(name)]))

    use_respawn = is_enabled("use_respawn")
    params_file = ParameterFile(arguments["params_file"], allow_substs=True) if arguments["params_file"] else None
    sections = yaml.safe_load(params_file.evaluate(context).read_bytes()) if params_file else None

    def create_node(package: str, executable: str, name: str, overrides: dict[str, Any], respawn: bool = False) -> Node:
        # A section such as `amcl:` applies only to the root namespace, but Nav2's launch files apply it to any.
        section = (sections or {}).get(name, {}).get("ros__parameters") if namespace else None
        sim_time = {"use_sim_time": True} if is_enabled("use_sim_time") else None
        defaults = {"bond_timeout": RESPAWN_BOND_TIMEOUT_S} if name == MANAGER_NAME and use_respawn else None
        return Node(
            package=package,
            executable=executable,
            name=name,
            namespace=f"/{namespace}" if namespace else None,  # absolute, as Nav2's bring-up may have pushed it already
            parameters=[source for source in (defaults, params_file, section, overrides, sim_time) if source],
            remappings=[("/tf", "tf"), ("/tf_static", "tf_static")],
            ros_arguments=["--log-level", arguments["log_level"]],
            respawn=respawn,
            respawn_delay=RESPAWN_DELAYS_S.get(name),
            output="screen",
        )

    map_params = {"yaml_filename": arguments["map"]} if arguments["map"] else {}
    manager_params = {"autostart": is_enabled("autostart"), "node_names": ["map_server", "amcl"]}
    return [
        create_node("nav2_map_server", "map_server", "map_server", map_params, use_respawn),
        create_node("mcl_py", "amcl", "amcl", {}, use_respawn),
        create_node("nav2_lifecycle_manager", "lifecycle_manager", MANAGER_NAME, manager_params),
    ]


def generate_launch_description() -> LaunchDescription:
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=create_nodes)])
