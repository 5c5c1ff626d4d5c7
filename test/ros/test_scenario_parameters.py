"""The parameters that the launch files and the demo pass to their nodes. These tests do not need ROS."""

from pathlib import Path

import pytest
import yaml

from mcl_py.errors import ParameterError
from mcl_py.maps.load import load_map
from mcl_py.params import Params
from mcl_py.ros.demo.rviz_view import adapt_to_localizer, adapt_to_scenario
from mcl_py.ros.demo.scenario_parameters import ScenarioParameters


def test_parameters_are_split_between_simulator_and_localizer():
    setup = ScenarioParameters.from_scenario("vex", {"seed": "7"}, "localizer")
    simulator = setup.get_simulator_params()
    localizer = setup.get_estimator_params()
    assert (simulator["world"], simulator["seed"], localizer["map"]) == ("vex", 7, "vex")
    assert not simulator.keys() & localizer.keys()
    assert 0.01 < abs(localizer["initial_pose.x"] + 1.4) < 0.1 and "front=0.987" in localizer["range_scales"]


@pytest.mark.parametrize(("world", "method"), [("fastslam", "fastslam2"), ("mat", "fastslam2"), ("building", "grid")])
def test_slam_gets_suitable_robot_and_no_map(world, method):
    setup = ScenarioParameters.from_scenario("fastslam", {"world": world}, "slam")
    params = setup.get_estimator_params()
    assert params["slam_method"] == method and not {"map", "landmarks"} & params.keys()
    assert bool(setup.scenario.script) == (world == "fastslam") and setup.get_simulator_remappings() == {
        "map": "true_map"
    }


def test_route_or_world_override_removes_scripted_legs():
    assert ScenarioParameters.from_scenario("mat", {}, "localizer").scenario.script
    assert not ScenarioParameters.from_scenario("mat", {"route": "none"}, "localizer").scenario.script
    adapted = ScenarioParameters.from_scenario("mat", {"world": "building"}, "localizer").scenario
    assert adapted.range_sensor_specs and not adapted.script and adapted.start_pose is None


def test_slam_rejects_robot_without_lidar_or_camera():
    with pytest.raises(ParameterError, match="no lidar and no camera"):
        ScenarioParameters.from_scenario("vex", {}, "slam")


def test_explicit_default_value_overrides_preset():
    params = ScenarioParameters.from_scenario(
        "mat", {"preset": "mat_textbook", "method": "mcl"}, "localizer"
    ).get_estimator_params()
    assert (Params().updated(params).method, Params().updated(params).range_std) == ("mcl", 0.05)


def create_view(adapt_config, argument):
    """Return the view's settings, and the displays and tools by topic."""
    config = yaml.safe_load((Path(__file__).parents[2] / "config/demo.rviz").read_bytes())
    adapt_config(config, argument)
    manager = yaml.safe_load(yaml.safe_dump(config))["Visualization Manager"]
    items = [item for item in manager["Displays"] + manager["Tools"] if "Topic" in item]
    return manager["Views"]["Current"], {item["Topic"]["Value"]: item for item in items}


def test_view_fits_world_and_omits_absent_sensors():
    view, items = create_view(adapt_to_scenario, ScenarioParameters.from_scenario("mat", {}, "localizer"))
    assert (view["X"], view["Y"], view["Scale"]) == pytest.approx((1, 1, 360), rel=0.02)
    assert items["/particlecloud"]["Arrow Length"] < 0.03
    assert {"/map", "/amcl_pose", "/true_bodies"} <= items.keys() and "/scan" not in items


def test_landmark_slam_view_fits_landmarks_and_has_no_grid():
    setup = ScenarioParameters.from_scenario("fastslam", {}, "slam")
    view, items = create_view(adapt_to_scenario, setup)
    assert {"/pose", "/slam_path", "/map_landmarks"} <= items.keys() and "/map" not in items
    y = setup.grid.landmarks.positions[:, 1]
    assert 550 < view["Scale"] * (y.max() - y.min()) < 720


def test_localizer_view_has_relative_topics_and_no_ground_truth():
    _, items = create_view(adapt_to_localizer, load_map("building"))
    assert {"localization_map", "scan", "amcl_pose", "initialpose"} <= items.keys()
    assert not [topic for topic in items if topic.startswith(("/", "true_", "kidnap"))]
