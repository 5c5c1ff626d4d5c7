import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support.result_files import read_rows

from mcl_py.cli.main import main
from mcl_py.evaluation.experiment import Trial, TrialSummary, compute_longest_interval

SHORT_RUN = ["mat", "--preset", "mat_textbook", "--duration", "7", "--set", "tick_rate=10"]


def test_summary_counts_runs_and_takes_medians():
    trials = [
        Trial(1, 0.02, 0.03, "tracking", True, 0.1, True, 0.2, 0.16, 1.0),
        Trial(2, 0.5, 0.01, "tracking", False, 0.6, False, 9.0, 0.7, 0.9),
        Trial(3, 0.09, 0.4, "ambiguous", True, 0.2, False, 0.3, 0.3, 0.5),
    ]
    assert TrialSummary.from_trials(trials, 0.1) == (3, 2, 2, 2, 0.09, 0.03, 0.2, 1, 2, 0.7, 0.9)


@pytest.mark.parametrize(("flags", "expected"), [("00000", 0), ("10110", 7), ("00011", 4), ("11111", 10)])
def test_longest_interval_lasts_until_the_next_sample(flags, expected):
    assert compute_longest_interval(np.array([0.0, 1, 3, 6, 10]), np.array(list(flags)) == "1") == expected


def test_run_with_false_tracking_fails_despite_a_small_final_error(tmp_path):
    options = ["--preset", "mat_textbook", "--set", "plain.rescatter_below=0", "--set", "max_particles=1000"]
    options += ["--set", "route=tour", "--set", "legs=", "--set", "known_start=true", "--set", "shove_times=3"]
    options += ["--set", "shove_distance=0.25", "--duration", "40", "--seeds", "3", "--jobs", "1", "--no-plot"]
    assert main(["experiment", "mat", *options, "--out", str(tmp_path)]) == 0
    recovered = [row for row in read_rows(tmp_path / "runs.csv") if float(row["final_error"]) < 0.1]
    assert recovered
    assert all(float(row["false_tracking_seconds"]) > 0.2 and row["good"] == "0" for row in recovered)


def test_sweep_of_slam_parameters_runs_slam(tmp_path, capsys):
    sweeps = ["--sweep", "slam_method=fastslam1,fastslam2", "--sweep", "fastslam_particles=5,50"]
    options = ["--duration", "3", "--seeds", "1", "--jobs", "1", "--no-plot", "--out", str(tmp_path)]
    assert main(["experiment", "fastslam", *sweeps, *options]) == 0
    errors = {float(row["rms_error"]) for row in read_rows(tmp_path / "table.csv")}
    assert len(errors) == 4 and max(errors) < 1
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("sweep", "expected"),
    [
        ("sigma_hit=0.1,0.2", "sigma_hit is not used: the run uses no lidar; did you mean range_std?"),
        ("max_speed=5,6", "max_speed is not used: all its values gave identical runs"),
    ],
)
def test_ineffective_sweep_is_reported_once(tmp_path, capsys, sweep, expected):
    options = ["--sweep", sweep, "--sweep", "max_particles=10,20", "--seeds", "1", "--jobs", "1", "--no-plot"]
    assert main(["experiment", *SHORT_RUN, *options, "--out", str(tmp_path)]) == 0
    assert [line for line in capsys.readouterr().err.splitlines() if "warning" in line] == [f"warning: {expected}"]


def test_two_sweeps_give_the_same_runs_for_any_job_count(tmp_path, capsys):
    sweeps = ["--sweep", "max_particles=10, 300", "--sweep", "preset=mat_textbook,vex_classic", "--seeds", "2"]
    assert main(["experiment", *SHORT_RUN, *sweeps, "--jobs", "1", "--out", str(tmp_path / "one")]) == 0
    table = read_rows(tmp_path / "one" / "table.csv")
    settings = [(count, name) for name in ("mat_textbook", "vex_classic") for count in ("10", "300")]
    assert [(row["max_particles"], row["preset"]) for row in table] == settings
    assert len({row["final_error"] for row in table}) == 4
    assert f"{100 * float(table[1]['final_error']):.1f} cm" in capsys.readouterr().out.splitlines()[2]
    with Image.open(tmp_path / "one" / "experiment.png") as plot:
        assert plot.width > 500
    command = [
        sys.executable,
        "-m",
        "mcl_py",
        "experiment",
        *SHORT_RUN,
        *sweeps,
        "--no-plot",
        "--out",
        tmp_path / "all",
    ]
    subprocess.run(command, check=True, capture_output=True)
    assert read_rows(tmp_path / "all" / "runs.csv") == read_rows(tmp_path / "one" / "runs.csv")


def test_simulate_reproduces_a_trial_and_saves_snapshots(tmp_path):
    common_options = [*SHORT_RUN, "--seed", "5", "--no-plot", "--out"]
    assert main(["experiment", *common_options, str(tmp_path / "many"), "--seeds", "2", "--jobs", "1"]) == 0
    assert main(["simulate", *common_options, str(tmp_path / "one"), "--snapshots", "7", "0", "2", "4"]) == 0
    runs = read_rows(tmp_path / "many" / "runs.csv")
    summary = json.loads((tmp_path / "one" / "summary.json").read_text())
    assert [row["seed"] for row in runs] == ["5", "6"]
    assert float(runs[0]["final_error"]) == pytest.approx(summary["errors"]["final_m"], abs=2e-5)
    assert float(runs[0]["rms_error"]) == pytest.approx(summary["errors"]["rmse_m"], abs=2e-5)
    with Image.open(tmp_path / "one" / "snapshots.png") as snapshots:
        assert snapshots.width == 900 and 600 < snapshots.height < 800


def test_results_are_not_overwritten_and_formulas_are_escaped(tmp_path, capsys):
    arguments = ["experiment", *SHORT_RUN, "--seeds", "1", "--jobs", "1", "--out", str(tmp_path), "--sweep"]
    assert main([*arguments, r"description==1+1,$\x$,-2"]) == 0
    assert main([*arguments, "max_particles=5"]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert [row["description"] for row in read_rows(tmp_path / "table.csv")] == ["'=1+1", r"$\x$", "-2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["experiment", "--sweep", "max_particles"], "has no values"),
        (["experiment", "--sweep", "max_particle=1,2"], "did you mean max_particles"),
        (["experiment", "--sweep", "sigma=1,2"], "did you mean range_std?"),
        (["experiment", "--sweep", "max_particles=10,many"], "cannot be 'many'"),
        (["experiment", "--sweep", "seed=1,2"], "--seeds"),
        (["experiment", "--sweep", "alpha1=1", "--sweep", "alpha1=2"], "twice"),
        (["experiment", "--seeds", "0"], "positive"),
        (["experiment", "--seeds", "1000000"], "100,000 runs"),
        (["experiment", "--set", "cone_mounts="], "no reading"),
        (["simulate", "--snapshots", "99"], "from 0 to 18.8"),
    ],
)
def test_invalid_option_is_named_and_writes_nothing(tmp_path, capsys, arguments, message):
    assert main([arguments[0], "mat", *arguments[1:], "--out", str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
