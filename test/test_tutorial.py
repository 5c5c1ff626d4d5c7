"""Runs the code in the tutorial, the other teaching pages and the examples."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest

from mcl_py.api import Pipeline, Simulator, load_map, load_scenario, localizer, slam_estimator
from mcl_py.cli.main import main
from mcl_py.models.motion import OmniMotionModel

ROOT = Path(__file__).parent.parent
CHAPTERS = "tutorial.md", "tutorial-fastslam.md"


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


def run_chapter(page):
    """Run the page's Python blocks in order, and return their variables."""
    namespace = {}
    for block in read_code_blocks(page, "python"):
        exec(block, namespace)
    return namespace


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("page", "max_error"), list(zip(CHAPTERS, (0.05, 0.6), strict=True)))
def test_chapter_converges_and_writes_its_pictures(page, max_error, tmp_path, capsys):
    variables = run_chapter(page)
    assert float(re.search(r"Error: (\S+) m", capsys.readouterr().out)[1]) < max_error
    linked_names = set(re.findall(r"images/([\w.-]+)", (ROOT / "docs" / page).read_text(encoding="utf-8")))
    written_names = {path.name for path in tmp_path.iterdir()}
    assert len(written_names) == 5
    assert written_names <= linked_names <= {path.name for path in (ROOT / "docs/images").iterdir()}
    if "odometry_path" in variables:
        true_position = variables["robot"].truth[:2]
        slam_error = np.hypot(*(variables["slam"].path()[-1, :2] - true_position))
        assert slam_error < 0.5 * np.hypot(*np.subtract(variables["odometry_path"][-1][:2], true_position))


@pytest.mark.parametrize(
    "command", [line for page in CHAPTERS for block in read_code_blocks(page, "sh") for line in block.splitlines()]
)
def test_chapter_command_uses_all_its_parameters(command, capsys):
    arguments = [*shlex.split(command)[1:], "--no-plot"]
    if arguments[0] == "experiment":
        arguments += ["--seeds", "1", "--duration", "3", "--jobs", "1"]
    assert main(arguments) == 0
    assert "warning" not in capsys.readouterr().err


def test_vex_page_shows_the_example_logging_task():
    assert read_code_blocks("vex.md", "cpp") == [(ROOT / "examples/vex/logging_task.cpp").read_text(encoding="utf-8")]


def test_custom_motion_example_tracks_with_every_filter(capsys):
    runpy.run_path(str(ROOT / "examples/custom_motion.py"), run_name="__main__")
    errors = np.array(re.findall(r"built-in model (\S+) m, custom model (\S+) m", capsys.readouterr().out), float)
    assert errors.shape == (4, 2)
    built_in_errors, custom_errors = errors.T
    assert (custom_errors < 0.5).all()
    assert (custom_errors < built_in_errors)[1:].all()  # scan matching corrects either model in the first run


@pytest.mark.parametrize(
    ("scenario_name", "changes"),
    [("tracking", {}), ("vex", {}), ("tracking", {"method": "plain"}), ("fastslam", {"slam_method": "fastslam2"})],
    ids=str,
)
def test_custom_motion_noise_is_used_after_reset_and_reconfiguration(scenario_name, changes):
    class RecordingModel(OmniMotionModel):
        distance = 0.0

        def compute_std(self, step):
            self.distance += step.length
            return super().compute_std(step)

    scenario = load_scenario(scenario_name).updated(changes)
    robot = Simulator(load_map(scenario.world), scenario)
    params = scenario.create_filter_params(robot.truth)
    estimator = slam_estimator(params) if params.slam_method else localizer(robot.map, params)
    estimator.motion_model = model = RecordingModel(params)
    pipeline = Pipeline(estimator, estimator.params)
    for change_estimator in (lambda: estimator.reset(params.start), lambda: estimator.configure(params)):
        change_estimator()
        model.distance = 0.0
        for _ in range(round(2 / robot.dt)):
            for event in robot.step():
                pipeline.push(event)
        assert model.distance > 0.1


def test_custom_sensor_model_localizes_with_every_filter(capsys):
    runpy.run_path(str(ROOT / "examples/custom_sensor.py"), run_name="__main__")
    errors = np.array(re.findall(r"final error (\S+) m", capsys.readouterr().out), float)
    assert len(errors) == 4
    assert (errors < 0.6).all()
