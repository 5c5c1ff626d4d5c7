"""Writing a command's results as one transaction that replaces only the results of earlier runs."""

import argparse
import csv
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from mcl_py.cli.options import DEFAULT_RESULTS_DIRECTORY, warn_if_unused
from mcl_py.errors import OutputError
from mcl_py.evaluation.manifest import Manifest
from mcl_py.files import create_unique_directory, is_input, list_files, refuse_existing, register_input, stage_directory
from mcl_py.process import defer_signals


class OutputPaths(NamedTuple):
    directory: Path
    staging_directory: Path


@contextmanager
def stage_results(
    args: argparse.Namespace, run_name: str, file_names: Collection[str], stale_names: Collection[str] = ()
) -> Iterator[OutputPaths]:
    """Yield the paths of a run. The files in `staging_directory` move to `directory` only if the block succeeds.

    `file_names` are checked for conflicts before the block, so that a long run fails early; all staged files are
    checked after it. With `args.overwrite`, an earlier run's `stale_names` are deleted unless this run wrote them.
    """
    if args.out is None:
        warn_if_unused(args, "without --out, because a new directory is created", "overwrite")
    for value in vars(args).values():
        if isinstance(value, Path):
            register_input(value)
    with ExitStack() as commit_stack, _open_output_directory(args.out, run_name) as directory:
        with stage_directory(directory, overwrite=True) as staging_directory:
            _check_conflicts(Manifest(directory), file_names, args.overwrite)
            yield OutputPaths(directory, staging_directory)
            manifest = Manifest(directory)
            staged_names = list_files(staging_directory)
            _check_conflicts(manifest, staged_names, args.overwrite)
            obsolete_names = [
                name
                for name in stale_names
                if args.overwrite and name not in staged_names
                if manifest.is_result(name) and not is_input(directory / name)
            ]
            manifest.write_updated(staging_directory, obsolete_names)
            commit_stack.enter_context(defer_signals())  # an interrupted commit would mix the files of two runs
        for name in obsolete_names:
            (directory / name).unlink(missing_ok=True)


def list_result_names(args: argparse.Namespace) -> list[str]:
    """Return the names of the files that every localization or SLAM run with these options writes."""
    from mcl_py.evaluation.results import FILES, PICTURE, VEX_FILES, VEX_PICTURE

    names = [*FILES, PICTURE, *(VEX_FILES if getattr(args, "robot", None) else ())]
    return [name for name in names if not (args.no_plot and name in (PICTURE, VEX_PICTURE))]


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write a table of strings, integers and floats for a spreadsheet."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(map(_format_cell, row) for row in rows)


def _format_cell(value: object) -> str:
    """Return `value` as text. A string that a spreadsheet would evaluate as a formula is quoted."""
    if isinstance(value, str):
        return value if re.fullmatch(r"[-+][\d.e+-]+|[^-+=@].*|", value, re.DOTALL) else f"'{value}"
    return f"{value:.5f}" if isinstance(value, float) else f"{value:d}"


@contextmanager
def _open_output_directory(path: Path | None, run_name: str) -> Iterator[Path]:
    """Yield `path`, or a new directory named after the run. A directory that is new and stays empty is removed."""
    is_new = path is None or not os.path.lexists(path)
    directory = path or create_unique_directory(DEFAULT_RESULTS_DIRECTORY / run_name)
    if not is_new and not directory.is_dir():
        raise OutputError(f"{directory} is not a directory; give --out a directory, or a new name")
    try:
        yield directory
    finally:
        if is_new:
            with suppress(OSError):
                directory.rmdir()


def _check_conflicts(manifest: Manifest, file_names: Iterable[str], overwrite: bool) -> None:
    paths = {name: manifest.directory / name for name in file_names if os.path.lexists(manifest.directory / name)}
    for name, path in paths.items():
        if is_input(path):
            raise OutputError(f"{path} is an input of this run, which --overwrite never replaces; choose another --out")
        if not manifest.is_result(name):
            raise OutputError(
                f"{path} already exists and is not an unmodified result of an earlier run, so --overwrite does not"
                " replace it; move it, or choose another --out"
            )
    if not overwrite:
        refuse_existing(*paths.values())
