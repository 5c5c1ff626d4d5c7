"""Runs `mcl_py localize` on several recordings in parallel, and tabulates their summaries."""

import argparse
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mcl_py.cli.console import format_table, print_message
from mcl_py.cli.options import parse_params
from mcl_py.cli.output import stage_results, write_csv
from mcl_py.errors import MclError
from mcl_py.files import format_error, track_inputs

TABLE = "recordings.csv"
RUN_NAME = "recordings"
# By column of TABLE: the terminal's heading and format.
COLUMNS = {
    "duration_seconds": ("Duration", "{:,.1f} s"),
    "tracking_share": ("Tracking", "{:.1%}"),
    "quality": ("Quality", "{:.1%}"),
    "reference_quality": ("Reference", "{:.1%}"),
    "better": ("Better", "{}"),
    "median_difference_m": ("Difference", "{:.3f} m"),
    "incidents": ("Incidents", "{}"),
}

Localize = Callable[[argparse.Namespace], tuple[dict[str, Any], Path]]
Row = dict[str, Any]  # values of COLUMNS, or an "error"


def localize_recordings(args: argparse.Namespace, localize: Localize) -> int:
    """Run `localize` on each of `args.recording`, into a subdirectory each. Return 1 if any failed, and otherwise 0."""
    from tqdm import tqdm

    from mcl_py.evaluation.workers import map_in_processes

    parse_params(args, method=args.method)  # reports a mistake once, instead of for each recording
    names = _create_unique_names(args.recording)
    with stage_results(args, RUN_NAME, [TABLE]) as output:
        tasks = [
            (localize, argparse.Namespace(**{**vars(args), "recording": path, "out": output.directory / name}))
            for path, name in zip(args.recording, names, strict=True)
        ]
        tqdm.monitor_interval = 0  # its thread would be running when the workers fork
        outcomes = map_in_processes(_localize_or_report, tasks, args.jobs)
        rows = list(tqdm(outcomes, total=len(tasks), leave=False, disable=None, unit=" recordings"))
        keys = [*COLUMNS, "error"]
        cells = [
            (name, str(path), *(row.get(key, "") for key in keys))
            for name, path, row in zip(names, args.recording, rows, strict=True)
        ]
        write_csv(output.staging_directory / TABLE, [("name", "recording", *keys), *cells])
    print(_format_rows(names, rows))
    print(f"Results: {output.directory}", flush=True)
    errors = [f"error: {name}: {row['error']}" for name, row in zip(names, rows, strict=True) if "error" in row]
    for error in errors:
        print_message(error)
    return 1 if errors else 0


def _create_unique_names(paths: Sequence[Path]) -> list[str]:
    """Return a directory name for each recording, with -2, -3 and so on added to repeated ones."""
    from mcl_py.sources.load import get_recording_name

    names: list[str] = []
    used_names = {TABLE}
    for path in paths:
        name = base_name = get_recording_name(path)
        number = 1
        while name.casefold() in used_names:
            number += 1
            name = f"{base_name}-{number}"
        used_names.add(name.casefold())
        names.append(name)
    return names


def _localize_or_report(localize: Localize, args: argparse.Namespace) -> Row:
    """Return the row of one recording. Its warnings are prefixed with its name."""
    create_record = logging.getLogRecordFactory()

    def create_named_record(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = create_record(*arguments, **options)
        record.msg = f"{args.out.name}: {record.getMessage()}"
        record.args = None
        return record

    logging.setLogRecordFactory(create_named_record)
    try:
        with track_inputs():
            return _create_row(localize(args)[0])
    except MclError as error:
        return {"error": " ".join(str(error).splitlines())}
    except Exception as error:  # whatever one recording causes must not stop the others
        return {"error": f"{type(error).__name__}: {format_error(error)}; replay it alone for details"}
    finally:
        logging.setLogRecordFactory(create_record)


def _create_row(summary: Mapping[str, Any]) -> Row:
    comparison = summary.get("comparison")
    row = {
        "duration_seconds": summary["duration_seconds"],
        "tracking_share": summary["status_shares"]["tracking"],
        "quality": summary["quality"],
        "incidents": len(summary["incidents"]),
    }
    if comparison and comparison["compared"]:
        row |= {
            "quality": comparison["estimate"]["quality"],
            "reference_quality": comparison["reference"]["quality"],
            "better": comparison["better"] or "neither",
            "median_difference_m": summary["published_errors"]["median_m"],
        }
    return {key: value for key, value in row.items() if value is not None}


def _format_rows(names: Sequence[str], rows: Sequence[Row]) -> str:
    """Return the table for the terminal, without the columns that are empty."""
    columns = {key: column for key, column in COLUMNS.items() if any(key in row for row in rows)}
    lines = [["Recording", *(heading for heading, _ in columns.values()), ""]]
    for name, row in zip(names, rows, strict=True):
        cells = [template.format(row[key]) if key in row else "-" for key, (_, template) in columns.items()]
        lines.append([name, *cells, "failed" if "error" in row else ""])
    return format_table(lines)
