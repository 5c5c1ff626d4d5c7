"""`mcl_py localize`: replay recordings on a map, and evaluate the estimates."""

import argparse
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcl_py.cli.batch import localize_recordings
from mcl_py.cli.console import prompt_choice, show_progress
from mcl_py.cli.options import (
    add_input_options,
    add_run_options,
    parse_input_params,
    require_positive,
    warn_if_unused,
)
from mcl_py.cli.output import list_result_names, stage_results
from mcl_py.cli.parameter_checks import warn_of_unused_params
from mcl_py.cli.report import format_report
from mcl_py.errors import MclError, ParameterError
from mcl_py.files import expand_user_path, register_input

if TYPE_CHECKING:
    from mcl_py.evaluation.playback import ReplayObserver

ANIMATION = "animation.gif"
BAG = "replay_bag"
BAG_FILES = f"{BAG}/metadata.yaml", f"{BAG}/{BAG}.mcap"
RERUN_RECORDING = "replay.rrd"
VIEWER_STARTUP_S = 3.0  # within which a viewer that cannot open a window exits


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "localize",
        help="replay bags, CARMEN logs or VEX logs on a map",
        description="Replay a recording on a map, and list its incidents. With no --map, the bag's own map is used."
        " With no --initial-pose, the whole map is searched. Several recordings give one table.",
    )
    add_input_options(parser, "+")
    add_option = parser.add_argument_group("evaluation").add_argument
    add_option(
        "--reference",
        metavar="SOURCE",
        help="poses to compare with: tf for the bag's own localiser, a pose or odometry /TOPIC, or a TUM or CSV file",
    )
    add_option("--start", type=float, default=0.0, metavar="SECONDS", help="from the recording's start (default: 0)")
    add_option("--duration", type=float, metavar="SECONDS", help="to replay (default: until the end)")
    add_option("--animation", action="store_true", help=f"save {ANIMATION} with the results")
    add_option("--mcap", action="store_true", help=f"save {BAG}/, for Foxglove and ros2 bag play")
    add_option("--view", action="store_true", help=f"save {RERUN_RECORDING} and open it in Rerun; needs rerun-sdk")
    add_option("--update-map", action="store_true", help="save map.yaml, with the changes that the lidar has seen")
    add_option("--jobs", type=int, metavar="N", help="processes for several recordings (default: one for each core)")
    add_run_options(parser)


def run_command(args: argparse.Namespace) -> int:
    require_positive(args, "jobs")
    if len(args.recording) > 1:
        _reject_single_recording_options(args)
        return localize_recordings(args, localize_recording)
    warn_if_unused(args, "with one recording", "jobs")
    if args.view and not find_spec("rerun"):
        raise MclError("--view needs the Rerun viewer; install it with: pip install rerun-sdk")
    args.recording = args.recording[0]
    summary, output_directory = localize_recording(args, is_interactive=True)
    print(format_report(summary, output_directory))
    if args.view:
        _open_viewer(output_directory / RERUN_RECORDING)
    return 0


def localize_recording(args: argparse.Namespace, is_interactive: bool = False) -> tuple[dict[str, Any], Path]:
    """Replay `args.recording` and write its results. Return the summary and the output directory."""
    from mcl_py.evaluation.figure_process import start_figure_process
    from mcl_py.evaluation.forking import can_fork
    from mcl_py.evaluation.map_update import CHANGES_PICTURE, MAP_FILES, MapUpdateObserver
    from mcl_py.evaluation.replay import replay_recording
    from mcl_py.evaluation.results import PICTURE, VEX_FILES
    from mcl_py.sources.load import get_recording_name, is_bag

    params = parse_input_params(args)
    name = get_recording_name(args.recording)
    if args.recording.is_file() and not is_bag(args.recording):
        warn_if_unused(args, "on a log", "scan_topic", "odom_topic")
    if args.reference:
        register_input(expand_user_path(args.reference))
    is_requested = {ANIMATION: args.animation, RERUN_RECORDING: args.view}
    is_requested |= dict.fromkeys(BAG_FILES, args.mcap)
    is_requested |= {CHANGES_PICTURE: args.update_map and not args.no_plot}
    file_names = [*list_result_names(args), *filter(is_requested.get, is_requested)]
    file_names += MAP_FILES if args.update_map else ()  # not in `is_requested`: a map is never deleted as stale
    with stage_results(args, name, file_names, [PICTURE, *VEX_FILES, *is_requested]) as output, ExitStack() as stack:
        directory = output.staging_directory
        uses_children = is_interactive and can_fork()  # with several recordings, the other cores are in use
        figure_process = stack.enter_context(start_figure_process()) if uses_children and not args.no_plot else None
        observers: list[ReplayObserver] = [MapUpdateObserver()] if args.update_map else []
        if args.animation:
            from mcl_py.evaluation.plots.animation import Animation
            from mcl_py.evaluation.plots.animation_recorder import AnimationRecorder

            observers.append(animation_recorder := AnimationRecorder())
        if args.mcap:
            from mcl_py.evaluation.bag_export import BagExporter
            from mcl_py.sources.bags.writer import create_bag

            observers.append(BagExporter(stack.enter_context(create_bag(directory / BAG))))
        if args.view:
            from mcl_py.evaluation.rerun_export import RerunExporter

            observers.append(rerun_exporter := RerunExporter())
        result = replay_recording(
            args.recording,
            params,
            reference=args.reference,
            start=args.start,
            duration=args.duration,
            robot=args.robot,
            observers=observers,
            prompt=prompt_choice if is_interactive else lambda question, choices: None,
            on_progress=stack.enter_context(show_progress(name)) if is_interactive else None,
            prefetch=uses_children,
        )
        result.write_files(directory, plot=not args.no_plot, figure_process=figure_process)
        if args.animation:
            Animation(result, animation_recorder.frames).save_gif(directory / ANIMATION)
        if args.view:
            rerun_exporter.save(directory / RERUN_RECORDING, result)
    warn_of_unused_params(args, [params], result.summary["reading_types"])
    return result.summary, output.directory


def _reject_single_recording_options(args: argparse.Namespace) -> None:
    from mcl_py.evaluation.replay import is_recorded_reference

    if args.view:
        raise ParameterError("--view shows one recording; give one, or use --mcap")
    if args.reference and not is_recorded_reference(args.reference):
        raise ParameterError("a --reference file belongs to one recording; give one recording, or tf or a /TOPIC")


def _open_viewer(path: Path) -> None:
    """Start the Rerun viewer in its own session, so that it outlives this command."""
    viewer = subprocess.Popen(
        [sys.executable, "-m", "rerun", "--new", path.absolute()],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        exit_code = viewer.wait(VIEWER_STARTUP_S)
    except subprocess.TimeoutExpired:
        return
    if exit_code:
        raise MclError(
            f"the results are saved, but Rerun did not start; on a machine with a display, run: rerun {path}"
        )
