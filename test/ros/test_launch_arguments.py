"""The launch files' handling of their arguments. No node is started."""

import runpy
from pathlib import Path
from unittest import mock

import pytest

pytest.importorskip("launch_ros", reason="the launch tools come only with a ROS 2 installation")

from launch_ros.actions import Node

from launch import LaunchContext
from mcl_py.ros.demo.scenario_parameters import ScenarioParameters


@pytest.mark.parametrize(
    ("arguments", "expected_overrides"),
    [
        ({"people": "1"}, {"world": "building", "people": "1", "kidnap_times": "30"}),
        ({"people": "1", "scenario": "mat_tags"}, {"people": "1"}),
    ],
)
def test_scenario_argument_disables_default_overrides(arguments, expected_overrides):
    demo = runpy.run_path(str(Path(__file__).parents[2] / "launch/demo.launch.py"))["generate_launch_description"]()
    context = LaunchContext()
    context.launch_configurations.update(arguments, rviz="false")
    with mock.patch.object(
        ScenarioParameters, "from_scenario", wraps=ScenarioParameters.from_scenario
    ) as from_scenario:
        for action in demo.entities:
            action.execute(context)
    from_scenario.assert_called_once_with(arguments.get("scenario", ""), expected_overrides, "localizer")


def test_amcl_respawns_without_delay_and_with_longer_bond_timeout():
    """Otherwise the manager's `deactivate` request can precede the new process and is never answered."""
    with mock.patch("launch_ros.actions.Node", wraps=Node) as node_class:
        module = runpy.run_path(str(Path(__file__).parents[2] / "launch/localization_launch.py"))
    context = LaunchContext()
    context.launch_configurations.update(use_respawn="True")
    for action in module["generate_launch_description"]().entities:
        action.execute(context)
    (arguments,) = (call.kwargs for call in node_class.call_args_list if call.kwargs["name"] == "amcl")
    assert (arguments["respawn"], arguments["respawn_delay"]) == (True, 0.0)
    (manager,) = (call.kwargs for call in node_class.call_args_list if call.kwargs["executable"] == "lifecycle_manager")
    assert manager["parameters"][0] == {"bond_timeout": 10.0}  # first, so that params_file overrides it
