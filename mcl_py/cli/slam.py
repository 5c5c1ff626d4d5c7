"""`mcl_py slam`: build a map from a recording, or from a simulated drive."""

import argparse
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from mcl_py.cli.console import prompt_choice, show_progress
from mcl_py.cli.options import add_run_options, add_topic_options, parse_params, warn_if_unused
from mcl_py.cli.output import list_result_names, stage_results
from mcl_py.cli.parameter_checks import warn_of_unused_params
from mcl_py.cli.report import format_report
from mcl_py.errors import ParameterError
from mcl_py.files import expand_user_path

if TYPE_CHECKING:
    from mcl_py.events import Event
    from mcl_py.params import Params
    from mcl_py.sim.scenario import Scenario


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "slam",
        help="build a map from a bag or a CARMEN log",
        description="Build a map that `mcl_py localize` can use. --initial-pose says where on it the robot starts.",
    )
    add_source = parser.add_mutually_exclusive_group(required=True).add_argument
    add_source(
        "recording",
        nargs="?",
        type=expand_user_path,
        metavar="RECORDING",
        help="a ROS 2 bag, a ROS 1 bag or a CARMEN log",
    )
    add_source("--simulate", metavar="SCENARIO", help="map a simulated drive instead, such as fastslam")
    add_option = parser.add_argument
    add_option(
        "--method", help="grid for a lidar; ekf, fastslam2 or fastslam1 for landmarks (default: by the readings)"
    )
    add_option("--map", help="a map_server YAML file to continue: the robot is found on it and extends it")
    add_option(
        "--reference",
        type=expand_user_path,
        metavar="FILE",
        help="true poses, as TUM or as CSV with stamp, x, y and yaw",
    )
    add_option(
        "--true-landmarks",
        type=expand_user_path,
        metavar="FILE",
        help="a CSV of id, x and y in the reference's frame, for the picture",
    )
    add_topic_options(parser)
    add_run_options(parser)


def run_command(args: argparse.Namespace) -> None:
    if args.simulate is None:
        print(_map_recording(args))
    elif args.reference or args.true_landmarks:
        raise ParameterError("the simulator provides the ground truth; omit --reference and --true-landmarks")
    else:
        warn_if_unused(args, "with --simulate", "scan_topic", "odom_topic")
        print(_map_simulation(args))


def _map_recording(args: argparse.Namespace) -> str:
    from mcl_py.evaluation.forking import can_fork
    from mcl_py.evaluation.playback import read_events
    from mcl_py.evaluation.prefetching import PrefetchingRecording
    from mcl_py.evaluation.run import Trajectory
    from mcl_py.maps.landmark_file import load_landmarks
    from mcl_py.sources.load import get_recording_name, is_bag, open_recording
    from mcl_py.sources.logs.reference import read_reference

    params = parse_params(args, slam_method=args.method, scan_topic=args.scan_topic, odom_topic=args.odom_topic)
    reference = Trajectory(*read_reference(args.reference)) if args.reference else None
    true_landmarks = load_landmarks(args.true_landmarks) if args.true_landmarks else None
    name = get_recording_name(args.recording)
    if args.recording.is_file() and not is_bag(args.recording):
        warn_if_unused(args, "on a log", "scan_topic", "odom_topic")
    with (
        open_recording(args.recording, params, prompt_choice, landmarks=params.slam_method != "grid") as source,
        show_progress(name) as on_progress,
    ):
        recording = PrefetchingRecording(source) if can_fork() else source
        return _map_events(
            args,
            name,
            read_events(recording, on_progress),
            params.updated(recording.topics),
            recording.create_summary,
            get_reference=lambda: reference,
            true_landmarks=true_landmarks,
        )


def _map_simulation(args: argparse.Namespace) -> str:
    from mcl_py.evaluation.simulated_drive import SimulatedDrive
    from mcl_py.maps.load import load_map
    from mcl_py.sim.scenario import load_scenario
    from mcl_py.sim.simulator import Simulator

    defaults = load_scenario(args.simulate)
    scenario = cast("Scenario", parse_params(args, defaults, slam_method=args.method, seed=args.seed))
    warn_of_unused_params(args, [scenario])
    simulator = Simulator(load_map(scenario.map or scenario.world, scenario.landmarks), scenario)
    drive = SimulatedDrive(simulator)
    name = Path(args.simulate).stem
    with show_progress(name) as on_progress:
        return _map_events(
            args,
            name,
            drive.generate_events(on_progress),
            scenario.create_filter_params(simulator.truth),
            get_reference=drive.get_reference,
            true_landmarks=simulator.scene.grid.landmarks,
        )


def _map_events(
    args: argparse.Namespace,
    name: str,
    events: Iterable["Event"],
    params: "Params",
    summarize_source: Callable[[], Mapping[str, Any]] = dict,
    **build_options: Any,
) -> str:
    """Run `build_map` with `build_options`, save the results, and return the report."""
    from mcl_py.evaluation.mapping import build_map, resolve_slam_method
    from mcl_py.evaluation.results import PICTURE, VEX_FILES
    from mcl_py.maps.load import load_map
    from mcl_py.maps.save import GRID, GRID_IMAGE, LANDMARKS

    prior_map = load_map(args.map) if args.map else None
    if prior_map and not params.slam_method:
        params = params.updated({"slam_method": "grid"})
    events, params = resolve_slam_method(events, params)
    if args.no_plot or params.slam_method == "grid":
        warn_if_unused(args, "without a picture of landmarks", "true_landmarks")
    file_names = list_result_names(args) + ([GRID, GRID_IMAGE] if params.slam_method == "grid" else [LANDMARKS])
    with stage_results(args, name, file_names, [PICTURE, *VEX_FILES, GRID, GRID_IMAGE, LANDMARKS]) as output:
        result = build_map(events, params, name=name, prior_map=prior_map, **build_options)
        result.summary.update(summarize_source())
        result.write_files(output.staging_directory, plot=not args.no_plot)
    if args.recording:
        warn_of_unused_params(args, [params], result.summary["reading_types"])
    return format_report(result.summary, output.directory)
