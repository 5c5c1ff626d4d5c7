"""The localiser alone, from a map file. It needs no map server and no lifecycle manager."""

from functools import partial

from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import FindPackageShare

from launch import LaunchContext, LaunchDescription
from mcl_py.ros.launching import create_rviz_node, show_kernel_logs

EXAMPLE_PARAMS = PathJoinSubstitution([FindPackageShare("mcl_py"), "config", "localizer.yaml"])
ARGUMENTS = {
    "map": (None, "A map_server YAML file, a world file or a built-in world"),
    "params_file": (EXAMPLE_PARAMS, "The localiser's parameters"),
    "name": ("localizer", "The node's name, which selects its section of params_file: amcl for Nav2's files"),
    "namespace": ("", "The robot's namespace, which also holds its tf and tf_static"),
    "use_sim_time": ("false", "Use /clock"),
    "rviz": ("false", "Whether to open RViz"),
}
SIM_TIME = {"use_sim_time": ParameterValue(LaunchConfiguration("use_sim_time"), value_type=bool)}
NAMESPACE_OPTIONS = {
    "namespace": LaunchConfiguration("namespace"),
    "remappings": [("/tf", "tf"), ("/tf_static", "tf_static")],
}


def create_viewer(context: LaunchContext) -> list[Node]:
    show_kernel_logs()
    from mcl_py.maps.load import load_map
    from mcl_py.ros.demo.rviz_view import adapt_to_localizer

    grid = load_map(LaunchConfiguration("map").perform(context))
    return [create_rviz_node(partial(adapt_to_localizer, grid=grid), parameters=[SIM_TIME], **NAMESPACE_OPTIONS)]


def generate_launch_description() -> LaunchDescription:
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    map_params = {"map": ParameterValue(LaunchConfiguration("map"), value_type=str)}
    localizer = Node(
        package="mcl_py",
        executable="localizer",
        name=LaunchConfiguration("name"),
        parameters=[LaunchConfiguration("params_file"), map_params | SIM_TIME],
        output="screen",
        on_exit=Shutdown(),
        **NAMESPACE_OPTIONS,
    )
    viewer = OpaqueFunction(function=create_viewer, condition=IfCondition(LaunchConfiguration("rviz")))
    return LaunchDescription([*declarations, viewer, localizer])
