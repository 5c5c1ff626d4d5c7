"""Failed writes, --overwrite, signals, memory exhaustion and undecodable file names."""

import logging
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from support.recordings import create_room

import mcl_py
from mcl_py.cli.main import main
from mcl_py.errors import OutputError
from mcl_py.evaluation.manifest import MANIFEST
from mcl_py.evaluation.workers import map_in_processes
from mcl_py.maps.map_file import save_map
from mcl_py.process import SignalInterrupt, interrupt_on_signals

pytestmark = pytest.mark.usefixtures("change_directory")

SIMULATE = "simulate vex --duration 0.5 --seed 1"
SIMULATE_ALL = f"{SIMULATE} --bag --vex-log --animation --snapshots 0.2"
SLAM = "slam --simulate tracking --method grid --seed 1 --set duration=1"
EXPERIMENT = "experiment mat --duration 1 --seeds 1 --jobs 1"
TIMEOUT_S = 300


def run_command(command):
    return main(command.split())


def start_command(command, **options):
    environment = {**os.environ, "PYTHONPATH": str(Path(mcl_py.__file__).parents[1])}
    return subprocess.Popen([sys.executable, "-m", "mcl_py", *command.split()], env=environment, **options)


def read_tree(directory="out"):
    return {path: path.is_file() and path.read_bytes() for path in Path(directory).rglob("*")}


@contextmanager
def limit_file_size(max_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_save_map_reports_a_short_write():
    save_map(create_room(), "complete.yaml")
    with pytest.raises(OutputError, match="too large"), limit_file_size(Path("complete.pgm").stat().st_size - 1):
        save_map(create_room(), "out/map.yaml")
    assert not read_tree()


@pytest.mark.parametrize(
    "options", ["", "--no-plot", "--no-plot --bag", "--no-plot --animation", "--no-plot --vex-log --snapshots 0.2"]
)
def test_short_write_fails_the_run_and_keeps_earlier_results(options, capsys):
    command = f"{SIMULATE} {options} --out out --overwrite"
    assert run_command(command) == 0
    expected = read_tree()
    with limit_file_size(max(len(content) for content in expected.values() if content) - 1):
        assert run_command(command) == 1
    assert "too large" in capsys.readouterr().err and read_tree() == expected


@pytest.mark.parametrize("has_earlier_run", [False, True])
@pytest.mark.parametrize("name", ["params.yaml", "scenario.yaml", "sd_card/log.csv", "simulated_bag/map.pgm"])
def test_overwrite_refuses_a_foreign_or_edited_file(name, has_earlier_run, capsys):
    command = f"{SIMULATE} --no-plot --bag --vex-log --out out --overwrite"
    if has_earlier_run:
        assert run_command(command) == 0
    Path("out", name).parent.mkdir(parents=True, exist_ok=True)
    with Path("out", name).open("a") as file:
        file.write("# user content\n")
    expected = read_tree()
    assert run_command(command) == 1
    assert name in capsys.readouterr().err and read_tree() == expected


@pytest.mark.parametrize("has_manifest", [False, True])
def test_overwrite_keeps_user_files_beside_results(has_manifest):
    command = f"{SIMULATE} --no-plot --bag --vex-log --out out --overwrite"
    assert run_command(command) == 0
    if not has_manifest:
        Path("out", MANIFEST).unlink()
    paths = [Path("out", name) for name in ("picture.png", "animation.gif", "sd_card/a.csv", "simulated_bag/a.txt")]
    for path in paths:
        path.write_text("user content")
    assert run_command(command) == 0
    assert {path.read_text() for path in paths} == {"user content"}


@pytest.mark.parametrize(
    "command",
    [
        f"{SIMULATE} --params out/params.yaml",
        f"{SIMULATE} --params link.yaml",
        "simulate out/scenario.yaml",
        "localize out/sd_card/log.csv --robot out/sd_card/robot.yaml --reference out/trajectory.tum",
    ],
)
def test_overwrite_refuses_a_result_that_is_an_input(command, capsys):
    assert run_command(f"{SIMULATE} --no-plot --vex-log --out out") == 0
    Path("link.yaml").symlink_to("out/params.yaml")
    expected = read_tree()
    assert run_command(f"{command} --no-plot --out out --overwrite") == 1
    assert "is an input" in capsys.readouterr().err and read_tree() == expected


def test_overwrite_refuses_the_image_of_an_input_map(capsys):
    assert run_command(f"{SLAM} --no-plot --out out") == 0
    Path("copy.yaml").write_text(Path("out/map.yaml").read_text().replace("map.pgm", "out/map.pgm"))
    assert run_command(f"{SLAM} --set map=copy.yaml --no-plot --out out --overwrite") == 1
    assert "map.pgm is an input" in capsys.readouterr().err


@pytest.mark.parametrize("command", [SIMULATE_ALL, SLAM, EXPERIMENT])
def test_results_without_a_manifest_are_overwritten(command):
    assert run_command(f"{command} --out out") == 0
    Path("out", MANIFEST).unlink()
    assert run_command(f"{command} --no-plot --out out --overwrite") == 0
    assert not {"picture.png", "experiment.png"} & {path.name for path in read_tree()}


def test_result_edited_later_is_protected_without_a_manifest():
    assert run_command(f"{SIMULATE} --no-plot --out out") == 0
    Path("out", MANIFEST).unlink()
    os.utime("out/params.yaml", (time.time() + 600,) * 2)
    assert run_command(f"{SIMULATE} --no-plot --out out --overwrite") == 1


def test_empty_output_path_is_refused():
    assert main([*SIMULATE.split(), "--out", "", "--overwrite"]) == 2
    assert not read_tree(".")


@pytest.mark.parametrize("command", ["simulate vex", "experiment vex --jobs 2"])
def test_sigterm_removes_the_staging_directory(command):
    with start_command(f"{command} --duration 3000 --out out", stderr=subprocess.PIPE, text=True) as process:
        deadline = time.monotonic() + TIMEOUT_S
        while not read_tree() and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)
        time.sleep(0.2)
        process.terminate()
        stderr = process.communicate(timeout=TIMEOUT_S)[1]
    assert (process.returncode, stderr.splitlines()[-1]) == (143, "interrupted") and not read_tree(".")


def test_signal_whose_interrupt_was_discarded_is_repeated(monkeypatch):
    monkeypatch.setattr("mcl_py.process.SIGNAL_RETRY_DELAY_S", 0.05)
    with pytest.raises(SignalInterrupt), interrupt_on_signals():
        with suppress(SignalInterrupt):
            signal.raise_signal(signal.SIGTERM)
        time.sleep(5)


def test_signal_does_not_interrupt_the_commit(monkeypatch):
    replace = Path.replace

    def signal_and_replace(source, target):
        signal.raise_signal(signal.SIGTERM)
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", signal_and_replace)
    assert run_command(f"{SIMULATE} --no-plot --out out") == 143
    assert {MANIFEST, "estimates.csv", "trajectory.tum"} < {path.name for path in read_tree()}


def test_memory_exhaustion_gives_one_line(monkeypatch, capsys):
    monkeypatch.setattr("mcl_py.evaluation.results.write_trajectory", lambda *_: bytearray(2**60))
    assert run_command(f"{SIMULATE} --out out") == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("error: out of memory") and not read_tree(".")


def test_closed_pipe_is_silent_and_keeps_the_results():
    with start_command(f"{SIMULATE} --no-plot --out out", stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"BrokenPipeError" not in process.stderr.read()
    assert process.returncode == 141 and Path("out/summary.json").exists()


@pytest.mark.parametrize("command", ["simulate", "slam --simulate", "experiment --seeds 1"])
def test_file_name_that_is_not_utf8(command, capsys):
    name = os.fsdecode(b"caf\xe9")
    Path(f"{name}.yaml").write_text("extends: tracking\nduration: 1\n")
    assert run_command(f"{command} {name}.yaml") == 0
    assert r"caf\udce9" in capsys.readouterr().out and len(list(Path("results").glob(f"{name}*/*.png"))) == 1


def log_and_double(number):
    logging.getLogger("mcl_py.test").warning("task %d", number)
    return 2 * number


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="workers need two cores")
def test_worker_log_records_reach_the_parent_handlers(caplog):
    assert list(map_in_processes(log_and_double, [(2,), (3,)], 2)) == [4, 6]
    assert [record.getMessage() for record in caplog.records if record.name == "mcl_py.test"] == ["task 2", "task 3"]
