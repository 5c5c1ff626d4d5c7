"""The rules for unused parameters, checked against real runs."""

from fnmatch import fnmatchcase

import pytest

from mcl_py.api import load_scenario
from mcl_py.cli.main import main
from mcl_py.evaluation import parameter_usage
from mcl_py.evaluation.experiment import run_trial
from mcl_py.evaluation.parameter_usage import EQUIVALENT_NAMES, RunProfile, find_unused_reason, suggest_name
from mcl_py.sim.scenario import Scenario

SELECTORS = "method", "preset", "slam_method"  # these would select another estimator
RUNS = [
    ("tracking", {}),
    ("tracking", {"method": "plain"}),
    ("vex", {}),
    ("mat", {"preset": "mat_textbook"}),
    ("fastslam", {"method": "ekf"}),
    ("fastslam", {"slam_method": "fastslam2"}),
    ("fastslam", {"slam_method": "ekf"}),
]


def get_other_value(spec, value):
    """Return a valid value that differs from `value`, or `value` itself for free text."""
    if spec.choices:
        return next(choice for choice in spec.choices if choice != value)
    if spec.kind is bool:
        return not value
    if spec.kind is str:
        return value
    number = 1 if value == "auto" else value
    return spec.kind(min(max(number / 2 if number > 1 else number + 0.01, spec.low), spec.high))


@pytest.mark.parametrize(("scenario_name", "changes"), RUNS, ids=str)
def test_parameters_reported_as_unused_do_not_change_the_run(scenario_name, changes):
    scenario = load_scenario(scenario_name).updated({"duration": 3, **changes})
    profile = RunProfile.from_scenario(scenario, is_slam="slam_method" in changes)
    unused = {
        name: get_other_value(scenario.get_spec(name), value)
        for name, value in scenario.get_values().items()
        if find_unused_reason(name, profile) and name not in SELECTORS
    }
    assert len(unused) > 40
    assert run_trial(scenario.updated(unused), 1) == run_trial(scenario, 1)


def test_every_pattern_matches_a_parameter():
    patterns = [pattern for requirement in parameter_usage.REQUIREMENTS for pattern in requirement.patterns]
    patterns += [name for group in EQUIVALENT_NAMES for name in group]
    names = Scenario.get_specs()
    assert [pattern for pattern in patterns if not any(fnmatchcase(name, pattern) for name in names)] == []


@pytest.mark.parametrize(
    ("scenario_name", "is_slam", "unknown_name", "expected"),
    [
        ("mat", False, "sigma", "range_std"),
        ("tracking", False, "sigma", "sigma_hit"),
        ("fastslam", False, "sigma", "landmark_range_std"),
        ("mat", False, "particles", "max_particles"),
        ("fastslam", True, "particles", "fastslam_particles"),
    ],
)
def test_suggestion_is_a_parameter_of_the_run(scenario_name, is_slam, unknown_name, expected):
    scenario = load_scenario(scenario_name).updated({"slam_method": "fastslam1"})
    assert suggest_name(unknown_name, RunProfile.from_scenario(scenario, is_slam)) == expected


def test_commands_warn_of_unused_parameters(tmp_path, capsys):
    def get_warnings(*arguments):
        assert main(list(map(str, arguments))) in (0, 3)
        return capsys.readouterr().err

    output = "--no-plot", "--overwrite", "--out", tmp_path
    options = "--set", "sigma_hit=0.1", "--set", "range_std=0.03"
    expected = "warning: sigma_hit is not used: the run uses no lidar; did you mean range_std?"
    bag = tmp_path / "simulated_bag"
    for command in (
        ("simulate", "mat", "--duration", 2, "--bag", *output),
        ("localize", bag, "--map", "mat", *output),
        ("check", bag, "--map", "mat"),
    ):
        assert [line for line in get_warnings(*command, *options).splitlines() if "not used" in line] == [expected]
    slam_options = "--method", "fastslam1", "--set", "duration=2", "--set", "max_particles=9"
    assert "did you mean fastslam_particles?" in get_warnings("slam", "--simulate", "fastslam", *slam_options, *output)
