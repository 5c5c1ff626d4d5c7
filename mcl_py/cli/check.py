"""`mcl_py check`: describe the streams of a recording, and diagnose its faults."""

import argparse
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from mcl_py.cli.console import format_table, prompt_choice, replace_control_characters, show_progress
from mcl_py.cli.options import add_filter_options, add_input_options, parse_input_params
from mcl_py.cli.parameter_checks import warn_of_unused_params
from mcl_py.cli.report import format_lidar_calibrations, format_odometry_calibration
from mcl_py.errors import RecordingError

if TYPE_CHECKING:
    from pathlib import Path

    from mcl_py.evaluation.recording_diagnostics import RecordingDiagnostics
    from mcl_py.sources.bags.stream_statistics import StampStatistics

EXIT_FAULT_FOUND = 3  # distinct from 1, which means that the input cannot be read
MAX_ROWS = 60
TIMING_COLUMNS = ("Messages", "Rate", "Longest gap")


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "check",
        help="find what is wrong with a recording",
        description="Show a recording's topics, rates, frames and clocks. With --map, see if its readings fit.",
    )
    add_input_options(parser)
    add_filter_options(parser)


def run_command(args: argparse.Namespace) -> int:
    from mcl_py.evaluation.playback import read_events
    from mcl_py.evaluation.recording_diagnostics import RecordingDiagnostics
    from mcl_py.maps.load import load_map
    from mcl_py.sources.load import get_recording_name, is_bag, open_recording
    from mcl_py.sources.logs.vex_robot import read_robot

    path = args.recording
    params = parse_input_params(args)
    with _capture_warnings() as warnings:
        grid = load_map(params.map, params.landmarks) if params.map or params.landmarks else None
        faults = _check_topics(path) if is_bag(path) else []
        diagnostics = RecordingDiagnostics(params, grid, args.robot and read_robot(args.robot))
        uses_landmarks = grid is None or len(grid.landmarks) > 0
        try:
            with (
                open_recording(path, params, prompt_choice, landmarks=uses_landmarks, robot=args.robot) as recording,
                show_progress(get_recording_name(path)) as on_progress,
            ):
                for event in read_events(recording, on_progress):
                    diagnostics.push(event)
        except RecordingError as error:
            if not is_bag(path):
                raise
            faults.append(str(error))
        else:
            _print_used_streams(diagnostics, recording.create_summary())
            _print_calibration(diagnostics)
    warn_of_unused_params(args, [params], diagnostics.reading_types)
    faults += [*warnings.values(), *diagnostics.find_faults()]
    if not grid:
        print("Add --map to see whether the readings fit it.")
    print("\n".join(f"fault: {replace_control_characters(fault)}" for fault in faults) or "No fault was found.")
    return EXIT_FAULT_FOUND if faults else 0


def _check_topics(path: "Path") -> list[str]:
    """Print the topics of a bag, and return the faults that only the recorder's clock reveals."""
    from mcl_py.sources.bags.stream_statistics import collect_stream_statistics, measure_simulation_clock
    from mcl_py.sources.clock_faults import diagnose_odometry_clock
    from mcl_py.sources.load import open_bag

    with open_bag(path) as bag:
        streams = collect_stream_statistics(bag)
        simulation_offset = measure_simulation_clock(bag)
    rows = [
        (topic, bag.topics[topic].kind.split("/")[-1], frames, *_format_timing(stream), _format_lead(stream))
        for (topic, frames), stream in streams.items()
        if not topic.endswith("tf_static")
    ]
    _print_table(("Topic", "Type", "Frames", *TIMING_COLUMNS, "Stamp - recorded"), rows)
    if static_edges := [frames for topic, frames in streams if topic.endswith("tf_static")]:
        examples = replace_control_characters(", ".join(static_edges[:3]))
        print(f"Static transforms: {len(static_edges)}, such as {examples}\n")
    if other_topics := sorted({*bag.topics} - {topic for topic, _ in streams}):
        print(f"Other topics: {replace_control_characters(', '.join(other_topics))}\n")
    leads = [stream.lead for (_, frames), stream in streams.items() if "->" in frames and stream.lead is not None]
    if simulation_offset is not None:  # a recorder without use_sim_time runs on the wall clock
        leads += [lead - simulation_offset for lead in leads]
    fault = diagnose_odometry_clock(min(leads, key=abs, default=0), "the recorder's clock")
    return [fault] if fault else []


def _print_used_streams(diagnostics: "RecordingDiagnostics", summary: dict[str, Any]) -> None:
    rows = [("odometry", *_format_timing(diagnostics.odometry), "", "", "")] if diagnostics.odometry.count else []
    for sensor, stream in diagnostics.sensors.items():
        agreement = diagnostics.map_agreements.get(sensor)
        fractions = (f"{agreement.fit:.0%}", f"{agreement.tracking_fraction:.0%}") if agreement else ("", "")
        rows.append((sensor, *_format_timing(stream), _format_lead(stream), *fractions))
    _print_table(("In use", *TIMING_COLUMNS, "Stamp - odometry's", "Fit", "Tracking"), rows)
    if source := summary.get("odometry_source"):
        frames = f"{summary['odom_frame']} -> {summary['base_frame']}"
        print(replace_control_characters(f"Odometry is {frames}, from {source}."))


def _print_calibration(diagnostics: "RecordingDiagnostics") -> None:
    """Print the self-calibration of the lidars and the wheels. What the localiser corrects is not a fault."""
    from mcl_py.runtime.calibration_report import summarize_calibration

    estimate = diagnostics.last_estimate
    if not estimate or not estimate.lidar_calibrations:
        return
    lidars = {each.sensor: summarize_calibration(each) for each in estimate.lidar_calibrations}
    wheels = estimate.calibration
    text = (
        f"Calibration:\n{format_lidar_calibrations(lidars)}\n"
        f"odometry: {format_odometry_calibration(wheels._asdict())}\n"
        f"for a differential drive: wheel_radius ×{wheels.distance_scale:.3f},"
        f" wheel_separation ×{wheels.distance_scale / wheels.turn_scale:.3f}"
    )
    print(text.replace("\n", "\n  "))


def _format_timing(stream: "StampStatistics") -> tuple[str, str, str]:
    """Return the cells of TIMING_COLUMNS."""
    if stream.period is None:
        return f"{stream.count:,}", "", ""
    return f"{stream.count:,}", f"{1 / stream.period:.1f} Hz", f"{stream.longest_gap / 1e9:.2f} s"


def _format_lead(stream: "StampStatistics") -> str:
    return "" if stream.lead is None else f"{stream.lead / 1e9:+,.3f} s"


def _print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(format_table([header, *rows[:MAX_ROWS]]))
    print(f"and {len(rows) - MAX_ROWS:,} more\n" if len(rows) > MAX_ROWS else "")


@contextmanager
def _capture_warnings() -> Iterator[dict[str, str]]:
    """Yield a dictionary that receives, instead of stderr, the first warning of each kind."""
    warnings: dict[str, str] = {}

    class WarningCollector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if len(warnings) < MAX_ROWS:
                warnings.setdefault(re.sub(r"-?\d+\.\d+", "", record.getMessage()), record.getMessage())

    logger = logging.getLogger("mcl_py")
    original_handlers = logger.handlers
    collector = WarningCollector(logging.WARNING)
    collector.addFilter(lambda record: not record.name.startswith("mcl_py.kernels"))  # not about the recording
    logger.handlers = [collector]
    try:
        yield warnings
    finally:
        logger.handlers = original_handlers
