"""Numba's cache, in subprocesses: a cold start, a warm start, and an installation with no writable directory."""

import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mcl_py
from mcl_py.kernels._workers import FIRST_SCAN_KERNELS
from mcl_py.process import count_usable_cores

KERNEL_SOURCE = """
from mcl_py.kernels import compile_kernel
@compile_kernel("i8(i8)")
def double_value(x):
    return 2 * x
@compile_kernel("i8(i8)")
def negate_value(x):
    return -x
@compile_kernel("i8(i8)")
def call_double_value(x):
    return double_value(x)
"""
CALLER_SOURCE = """
from mcl_py.cli.console import announce_compilation, redirect_warnings
with redirect_warnings(), announce_compilation():
    from mcl_py.kernels.small import double_value
print(double_value(21))
"""


@pytest.fixture
def run_python(tmp_path):
    """Return a function that runs Python on a copy of the package in which numba cannot write its cache.

    Regular files occupy the directories' paths, because permissions would not restrict the root user.
    """
    package_directory = shutil.copytree(
        Path(mcl_py.__file__).parent, tmp_path / "mcl_py", ignore=lambda *_: ["__pycache__"]
    )
    (package_directory / "kernels/small.py").write_text(KERNEL_SOURCE)
    (package_directory / "kernels/__pycache__").touch()
    (tmp_path / "no_home").touch()

    def run_subprocess(*arguments, home):
        env = {name: value for name, value in os.environ.items() if name not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
        env["HOME"] = str(tmp_path / home)
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)

    return run_subprocess


def test_read_only_installation_compiles_once_and_prints_a_notice(run_python):
    cold, warm = (run_python("-c", CALLER_SOURCE, home="home") for _ in range(2))
    assert cold.stdout == warm.stdout == "42\n"
    assert cold.stderr.startswith("Compiling kernels") and cold.stderr.count("Compiling") == 1
    assert "Compiling" not in warm.stderr


def test_kernels_run_without_a_writable_cache_directory(run_python):
    result = run_python("-c", CALLER_SOURCE, home="no_home")
    assert result.stdout == "42\n" and result.stderr.count("set NUMBA_CACHE_DIR") == 1


def test_warmup_fails_without_a_writable_cache_directory(run_python):
    result = run_python("-m", "mcl_py", "warmup", home="no_home")
    assert result.returncode == 1 and result.stderr.splitlines()[-1].startswith("error: nothing was compiled")


def test_deferred_kernel_is_compiled_by_its_first_call_for_its_own_signature(run_python):
    source = """
from mcl_py.process import defer_kernel_loading, get_cpu_time_ns, kernel_load_timer
with defer_kernel_loading():
    from mcl_py.kernels.small import call_double_value, double_value, negate_value
assert not double_value.signatures
start_ns = get_cpu_time_ns()
try:
    call_double_value("text")
except TypeError:
    print("rejected")
assert get_cpu_time_ns() - start_ns < kernel_load_timer.total_ns / 10
print(call_double_value(True), len(double_value.signatures), len(negate_value.signatures))
"""
    result = run_python("-c", source, home="home")
    assert result.stdout == "rejected\n2 1 0\n", result.stderr


@pytest.mark.skipif(count_usable_cores() < 2, reason="a worker needs a second core")
def test_worker_compiles_the_kernels_that_have_not_been_called(run_python):
    source = """
from mcl_py.process import defer_kernel_loading
with defer_kernel_loading():
    from mcl_py.kernels import load_kernels_after_workers
    from mcl_py.kernels.small import double_value, negate_value
    double_value(1)
load_kernels_after_workers()
print(negate_value.stats.cache_hits.total(), negate_value.stats.cache_misses.total())
"""
    result = run_python("-c", source, home="home")
    assert result.stdout == "1 0\n", result.stderr


def test_worker_compiles_only_the_named_kernels(run_python, tmp_path):
    source = """
import os
os.dup2(os.pipe()[0], 0)  # a worker exits at the end of its stdin
from mcl_py.kernels._workers import run_worker
run_worker()
"""
    run_python("-c", source, "small.negate_value", home="home")
    assert [path.name.split("_")[0] for path in (tmp_path / "home").rglob("*.nbi")] == ["small.negate"]


def test_first_scan_kernels_exist():
    for name in FIRST_SCAN_KERNELS:
        assert pkgutil.resolve_name(f"mcl_py.kernels.{name}").name == name
