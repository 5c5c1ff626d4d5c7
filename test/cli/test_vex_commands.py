"""The commands that take a VEX robot file."""

import json
import shutil
from pathlib import Path

import pytest
from support.result_files import read_rows

from mcl_py.cli.main import main
from mcl_py.sources.logs.vex_robot import INCH, read_robot

EXAMPLES = Path(__file__).parents[2] / "examples/vex"
LOG = EXAMPLES / "log.csv"
LOG_ARGUMENTS = str(LOG), "--seed", "1"


@pytest.fixture
def wrong_robot(tmp_path):
    """The example robot, with the wrong sign on the back sensor's offset."""
    path = tmp_path / "robot.yaml"
    path.write_text((EXAMPLES / "robot.yaml").read_text().replace("y: -6.5", "y: 6.5"))
    return path


def test_check_names_a_wrong_mount_and_calibrate_corrects_it(wrong_robot, tmp_path, capsys):
    assert main(["check", *LOG_ARGUMENTS, "--robot", str(wrong_robot)]) == 3
    assert "fault: 'back' is misplaced: its readings fit y: -6." in capsys.readouterr().out
    assert main(["calibrate", *LOG_ARGUMENTS, "--robot", str(wrong_robot), "--out", str(tmp_path / "out")]) == 0
    assert (tmp_path / "out/residuals.png").stat().st_size > 10_000
    values = json.loads((tmp_path / "out/calibration.json").read_text())["sensors"]["back"]["y"]
    assert (values["given"], values["estimate"]) == pytest.approx((6.5, -6.5), abs=0.6)
    mounts = {sensor.name: sensor.mount for sensor in read_robot(tmp_path / "out/robot.yaml").sensors}
    assert mounts["back"].x / INCH == pytest.approx(values["estimate"], abs=0.01)
    assert main(["check", *LOG_ARGUMENTS, "--robot", str(tmp_path / "out/robot.yaml")]) == 0


def test_calibrate_never_replaces_the_given_robot_file(wrong_robot, tmp_path, capsys):
    original_text = wrong_robot.read_text()
    assert main(["calibrate", *LOG_ARGUMENTS, "--robot", str(wrong_robot), "--out", str(tmp_path), "--overwrite"]) == 1
    assert "is an input of this run" in capsys.readouterr().err
    assert wrong_robot.read_text() == original_text


def test_calibrate_keeps_the_values_that_a_parked_robot_cannot_determine(tmp_path, capsys):
    rows = "".join(f"{time},-46,0,0,1650,480,1640,9999\n" for time in range(0, 2000, 20))
    (tmp_path / "log.csv").write_text("time_ms,x,y,theta,front,left,back,right\n" + rows)
    arguments = [tmp_path / "log.csv", "--robot", EXAMPLES / "robot.yaml", "--no-plot", "--out", tmp_path / "out"]
    assert main(["calibrate", *map(str, arguments)]) == 0
    assert "does not determine" in capsys.readouterr().out
    assert read_robot(tmp_path / "out/robot.yaml") == read_robot(EXAMPLES / "robot.yaml")


def test_localize_reports_the_logged_pose_and_its_drift(tmp_path, capsys):
    assert main(["localize", *LOG_ARGUMENTS, "--robot", str(EXAMPLES / "robot.yaml"), "--out", str(tmp_path)]) == 0
    last_row = {
        name: float(value) for name, value in read_rows(tmp_path / "estimates_vex.csv")[-1].items() if name != "status"
    }
    last_logged_row = read_rows(LOG)[-1]
    logged_position = last_row["logged_x_in"], last_row["logged_y_in"]
    assert logged_position == pytest.approx((float(last_logged_row["x"]), float(last_logged_row["y"])), abs=1.5)
    drift = json.loads((tmp_path / "summary.json").read_text())["drift_vex"]
    assert drift["final_in"] == pytest.approx(last_row["drift_in"], abs=0.01)
    assert 3 < drift["final_in"] < 12  # the log has a push of 6 in
    assert f"{drift['final_in']:.1f} in" in capsys.readouterr().out
    assert (tmp_path / "picture_vex.png").stat().st_size > 10_000


def test_simulate_and_experiment_use_the_robot_files(tmp_path):
    robots = [str(EXAMPLES / "robot.yaml"), str(shutil.copy(EXAMPLES / "two_sensors.yaml", tmp_path / "a, b.yaml"))]
    options = ["vex", "--map", str(EXAMPLES / "field.yaml"), "--duration", "3", "--seed", "1", "--no-plot", "--out"]
    assert main(["simulate", *options, str(tmp_path / "one"), "--robot", robots[1], "--vex-log"]) == 0
    assert read_robot(tmp_path / "one/sd_card/robot.yaml") == read_robot(Path(robots[1]))
    logged_x = float(read_rows(tmp_path / "one/sd_card/log.csv")[-1]["x"])
    assert float(read_rows(tmp_path / "one/estimates_vex.csv")[-1]["logged_x_in"]) == pytest.approx(logged_x, abs=2)
    assert (
        main(["experiment", *options, str(tmp_path / "many"), "--seeds", "1", "--jobs", "1", "--robot", *robots]) == 0
    )
    rows = read_rows(tmp_path / "many/runs.csv")
    assert [row["robot"] for row in rows] == ["robot.yaml", "a, b.yaml"]
    rms_error = json.loads((tmp_path / "one/summary.json").read_text())["errors"]["rmse_m"]
    assert float(rows[1]["rms_error"]) == pytest.approx(rms_error, abs=2e-5)
    assert rows[0]["rms_error"] != rows[1]["rms_error"]
