"""The formats of the files that a run writes. docs/command-line.md describes them."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mcl_py import __version__
from mcl_py.evaluation.run import HypothesisTable, Run
from mcl_py.events import SECOND
from mcl_py.geometry import Array
from mcl_py.params import Params
from mcl_py.params.files import format_params

FORMAT_VERSION = 1
ESTIMATES = "estimates.csv"
TRAJECTORY = "trajectory.tum"
HYPOTHESES = "hypotheses.csv"
SUMMARY = "summary.json"
PARAMS = "params.yaml"
PICTURE = "picture.png"
VEX_ESTIMATES = "estimates_vex.csv"
VEX_PICTURE = "picture_vex.png"
VEX_FILES = VEX_ESTIMATES, VEX_PICTURE
FILES = ESTIMATES, TRAJECTORY, HYPOTHESES, SUMMARY, PARAMS  # written by every run

_POSE_NAMES = "x", "y", "yaw"
_PUBLISHED_NAMES = "published_x", "published_y", "published_yaw"
_COVARIANCE_INDICES = {"cov_xx": (0, 0), "cov_xy": (0, 1), "cov_yy": (1, 1), "cov_yawyaw": (2, 2)}
_ROWS_PER_CHUNK = 4096  # bounds the memory that formatting takes

Columns = dict[str, tuple[str, Array]]  # by name: a %-format and (N,) values


def write_results(directory: Path, run: Run, params: Params, summary: Mapping[str, Any]) -> None:
    """Write all FILES except the trajectory. `run` must come from a `RunRecorder`."""
    assert run.status is not None and run.fit is not None and run.published_poses is not None
    assert run.covariances is not None and run.hypothesis_counts is not None and run.hypotheses is not None
    estimate_columns = _create_gaussian_columns(run.poses, run.covariances) | {
        "status": ("%s", run.status),
        "fit": ("%.4f", run.fit),
        "hypotheses": ("%d", run.hypothesis_counts),
        "confirmed": ("%d", np.isfinite(run.published_poses[:, 0])),
    }
    estimate_columns |= {name: ("%.6f", run.published_poses[:, axis]) for axis, name in enumerate(_PUBLISHED_NAMES)}
    for name, quality in ("quality", run.quality), ("published_quality", run.published_quality):
        estimate_columns[name] = "%.4f", np.full(len(run.stamps), np.nan) if quality is None else quality
    _write_table(directory / ESTIMATES, run.stamps, estimate_columns)
    hypothesis_columns = _create_gaussian_columns(run.hypotheses.poses, run.hypotheses.covariances) | {
        "rank": ("%d", run.hypotheses.ranks),
        "weight": ("%.6g", run.hypotheses.weights),
    }
    _write_table(directory / HYPOTHESES, run.hypotheses.stamps, hypothesis_columns)
    (directory / PARAMS).write_text(format_params(params), encoding="utf-8")
    content = {"format_version": FORMAT_VERSION, "mcl_py_version": __version__, **summary}
    (directory / SUMMARY).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def write_trajectory(directory: Path, stamps: Array, poses: Array) -> None:
    """Write (N, 3) `poses` in the TUM format, which requires ascending stamps. Of equal stamps, the last is kept."""
    _, reversed_indices = np.unique(stamps[::-1] / SECOND, return_index=True)  # readers compare stamps as float64
    stamps = stamps[::-1][reversed_indices]
    x, y, yaw = poses[::-1][reversed_indices].T
    with (directory / TRAJECTORY).open("w", encoding="utf-8", newline="") as file:
        file.writelines(_format_rows(" %.6f %.6f 0 0 0 %.9f %.9f", stamps, [x, y, np.sin(yaw / 2), np.cos(yaw / 2)]))


def read_run(directory: Path) -> Run:
    """Return the estimates in a results directory. The correlations of position and yaw are not stored, and read 0."""
    estimates = _read_table(directory / ESTIMATES)
    hypotheses = _read_table(directory / HYPOTHESES)
    has_evaluation = "quality" in (estimates.dtype.names or ())  # version 0.1 did not write these columns
    return Run(
        *_parse_gaussian_columns(estimates),
        published_poses=np.column_stack([estimates[name] for name in _PUBLISHED_NAMES]) if has_evaluation else None,
        quality=estimates["quality"] if has_evaluation else None,
        published_quality=estimates["published_quality"] if has_evaluation else None,
        status=estimates["status"],
        fit=estimates["fit"],
        hypothesis_counts=estimates["hypotheses"].astype(int),
        hypotheses=HypothesisTable(*_parse_gaussian_columns(hypotheses), hypotheses["rank"], hypotheses["weight"]),
    )


def _create_gaussian_columns(poses: Array, covariances: Array) -> Columns:
    columns = {name: ("%.6f", values) for name, values in zip(_POSE_NAMES, poses.T, strict=True)}
    return columns | {name: ("%.7e", covariances[:, *index]) for name, index in _COVARIANCE_INDICES.items()}


def _parse_gaussian_columns(table: Array) -> tuple[Array, Array, Array]:
    """Return the (N,) stamps, (N, 3) poses and (N, 3, 3) covariances of a table."""
    covariances = np.zeros((len(table), 3, 3))
    for name, (row, column) in _COVARIANCE_INDICES.items():
        covariances[:, row, column] = covariances[:, column, row] = table[name]
    stamps = np.rint(table["stamp"] * SECOND).astype(np.int64)
    return stamps, np.column_stack([table[name] for name in _POSE_NAMES]), covariances


def _write_table(path: Path, stamps: Array, columns: Columns) -> None:
    row_format = "".join(f",{value_format}" for value_format, _ in columns.values())
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(f"stamp,{','.join(columns)}\n")
        file.writelines(_format_rows(row_format, stamps, [values for _, values in columns.values()]))


def _format_rows(row_format: str, stamps: Array, columns: list[Array]) -> Iterator[str]:
    """Yield chunks of lines. Each line is a stamp in seconds, exact to the nanosecond, followed by `row_format`."""
    line_format = f"%s%d.%09d{row_format}\n"
    columns = [np.where(stamps < 0, "-", ""), *np.divmod(abs(stamps), SECOND), *columns]
    for start in range(0, len(stamps), _ROWS_PER_CHUNK):
        rows = zip(*(values[start : start + _ROWS_PER_CHUNK].tolist() for values in columns), strict=True)
        yield "".join([line_format % row for row in rows])


def _read_table(path: Path) -> Array:
    """Return a CSV file as a structured array."""
    with path.open(encoding="utf-8") as file:
        names = file.readline().strip().split(",")
        has_rows = bool(file.readline())
    row_type = np.dtype([(name, "U9" if name == "status" else float) for name in names])
    return np.loadtxt(path, row_type, delimiter=",", skiprows=1, ndmin=1) if has_rows else np.empty(0, row_type)
