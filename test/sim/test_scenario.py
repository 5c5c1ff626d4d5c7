import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcl_py.errors import ParameterError
from mcl_py.geometry import Pose
from mcl_py.params import Params
from mcl_py.sim.scenario import BUILT_IN, Scenario, load_scenario


def load_scenario_text(directory, text):
    (directory / "own.yaml").write_text(text, encoding="utf-8")
    return load_scenario(str(directory / "own.yaml"))


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_scenario_has_description_and_default_filter_parameters(name):
    scenario = load_scenario(name.upper())
    assert scenario.description
    # A scenario may describe its robot's sensors, but never tunes the filter.
    sensor_prefixes = ("map", "robot_model_type", "heading_source", "heading_offset", "range_scales", "landmark_")
    sensors = {name: value for name, value in Params().get_values().items() if name.startswith(sensor_prefixes)}
    assert all(time < scenario.duration for time, _ in scenario.schedule)
    assert scenario.updated({"known_start": False}).create_filter_params(Pose(1, 2, 3)).updated(sensors) == Params()


def test_file_sets_simulator_and_filter_parameters_and_resolves_map_path(tmp_path):
    text = "world: maps/lab.yaml\nroute: [[1, 2], [3, 4]]\nmax_beams: 90\ninitial_pose: {x: 4, y: 5}\nknown_start: yes"
    scenario = load_scenario_text(tmp_path, text)
    params = scenario.create_filter_params(Pose(9, 9, 0))
    assert scenario.waypoints == [(1, 2), (3, 4)]
    assert (params.max_beams, params.start.pose, Path(params.map)) == (90, (4, 5, 0), tmp_path / "maps/lab.yaml")


def test_known_start_has_fixed_error():
    initial_pose = Scenario(known_start=True).create_filter_params(Pose(3, 4, 1)).start.pose
    assert math.dist(initial_pose[:2], (3, 4)) == pytest.approx(0.1)


@given(st.text(max_size=20), st.integers(0, 200), st.lists(st.floats(0, 1e4), max_size=3), st.floats(1e-3, 5))
def test_scenario_round_trip(tmp_path_factory, description, people, times, speed):
    scenario = Scenario(description=description.replace("\x85", ""), people=people, slip_times=times, speed=speed)
    assert load_scenario_text(tmp_path_factory.getbasetemp(), scenario.to_yaml()) == scenario


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("peple: 3", "did you mean people"),
        ("max_beam: 3", "did you mean max_beams"),
        ("people: many", "an integer"),
        ("", "empty"),
        ("version: 2", "upgrade"),
        ("- people: 3", "name: value"),
        ("image: a.pgm\nresolution: 0.05", "--map"),
        ("route: &loop [*loop, *loop]", "nested too deeply"),
    ],
)
def test_invalid_file_error_names_file_and_cause(tmp_path, text, cause):
    with pytest.raises(ParameterError, match=f"own.yaml.*{cause}"):
        load_scenario_text(tmp_path, text)


def test_misspelled_name_gets_suggestion():
    with pytest.raises(ParameterError, match="did you mean crowd"):
        load_scenario("croud")


def test_scenario_file_with_removed_parameters_still_loads(tmp_path):
    assert load_scenario_text(tmp_path, "grid_particles: 30\ngrid_memory: 700\npeople: 3\n") == Scenario(people=3)
