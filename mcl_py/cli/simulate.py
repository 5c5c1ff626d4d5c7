"""`mcl_py simulate`: run a scenario offline, and score the filter against the ground truth."""

import argparse
import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from mcl_py.cli.console import show_progress
from mcl_py.cli.options import add_run_options, parse_params, warn_if_unused
from mcl_py.cli.output import list_result_names, stage_results
from mcl_py.cli.parameter_checks import warn_of_unused_params
from mcl_py.cli.report import format_report
from mcl_py.errors import ParameterError
from mcl_py.files import expand_user_path

if TYPE_CHECKING:
    from mcl_py.evaluation.playback import ReplayObserver
    from mcl_py.sim.scenario import Scenario
    from mcl_py.sim.simulator import Simulator

SCENARIO = "scenario.yaml"
ANIMATION = "animation.gif"
SNAPSHOTS = "snapshots.png"
BAG = "simulated_bag"
SD_CARD = "sd_card"
REFERENCE = "reference.csv"  # in BAG and in SD_CARD
MAX_SNAPSHOTS = 60


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "simulate",
        help="localise a simulated robot, with no ROS",
        description="Localise a simulated robot. --set takes the simulator's parameters as well as the filter's,"
        " and --seed seeds both.",
    )
    add_option = parser.add_argument
    add_option("scenario", nargs="?", default="kidnap", metavar="SCENARIO", help="a name or a file (default: kidnap)")
    add_option("--list", action="store_true", help="describe the built-in scenarios, and exit")
    add_option("--map", help="a map_server YAML file, a world file, or the name of a built-in world")
    add_option("--robot", type=expand_user_path, metavar="FILE", help="a VEX robot file, whose sensors are simulated")
    add_option("--duration", metavar="SECONDS", help="of simulated time")
    add_option("--animation", action="store_true", help=f"save {ANIMATION} with the results")
    add_option("--snapshots", nargs="+", type=float, default=[], metavar="SECONDS", help=f"times for {SNAPSHOTS}")
    add_option("--bag", action="store_true", help=f"save a ROS 2 bag, its map and the ground truth in {BAG}/")
    add_option("--vex-log", action="store_true", help=f"save a VEX log, its robot file and the truth in {SD_CARD}/")
    add_run_options(parser)


def run_command(args: argparse.Namespace) -> None:
    from mcl_py.evaluation.results import PARAMS, PICTURE, VEX_FILES
    from mcl_py.maps.load import load_map
    from mcl_py.maps.save import GRID, LANDMARKS
    from mcl_py.maps.world import World
    from mcl_py.sim.scenario import BUILT_IN, load_scenario
    from mcl_py.sim.simulator import Simulator
    from mcl_py.sources.logs.vex_writer import LOG, ROBOT

    if args.list:
        option_names = [name for name in vars(args) if name not in ("command", "list", "scenario", "run")]
        warn_if_unused(args, "with --list", *option_names)
        print("\n".join(f"{name:<14}{load_scenario(name).description}" for name in BUILT_IN))
        return
    scenario = _parse_scenario(args)
    warn_of_unused_params(args, [scenario])
    simulator = Simulator(load_map(scenario.world, scenario.landmarks), scenario)
    is_requested = {ANIMATION: args.animation, SNAPSHOTS: args.snapshots, f"{BAG}/metadata.yaml": args.bag}
    is_requested |= {f"{SD_CARD}/{name}": args.vex_log for name in (LOG, ROBOT, REFERENCE)}
    file_names = [*list_result_names(args), SCENARIO, *filter(is_requested.get, is_requested)]
    stale_names = [PICTURE, *VEX_FILES, ANIMATION, SNAPSHOTS, *([f"{BAG}/{LANDMARKS}"] if args.bag else [])]
    with stage_results(args, Path(args.scenario).stem, file_names, stale_names) as output:
        summary = _run_simulation(args, simulator, scenario, output.staging_directory)
    print(format_report(summary, output.directory))
    if args.vex_log:
        card = output.directory / SD_CARD
        _print_replay_command(
            card / LOG, "--robot", card / ROBOT, "--map", scenario.world, "--reference", card / REFERENCE
        )
    if args.bag:
        bag = output.directory / BAG
        # A world is more exact than its saved grid, and params.yaml names it.
        map_option = () if isinstance(simulator.map, World) else ("--map", bag / GRID)
        _print_replay_command(bag, *map_option, "--reference", bag / REFERENCE, "--params", output.directory / PARAMS)


def _parse_scenario(args: argparse.Namespace) -> "Scenario":
    """Return the scenario with the options applied, and with file names that are valid in any directory."""
    from mcl_py.evaluation.vex_scenario import apply_robot
    from mcl_py.maps.load import resolve_map_name
    from mcl_py.sim.scenario import load_scenario
    from mcl_py.sources.logs.vex_robot import read_robot

    defaults = load_scenario(args.scenario)
    if args.robot:
        defaults = apply_robot(defaults, read_robot(args.robot))
    scenario = cast("Scenario", parse_params(args, defaults, map=args.map, duration=args.duration, seed=args.seed))
    if len(args.snapshots) > MAX_SNAPSHOTS or not all(0 <= time <= scenario.duration for time in args.snapshots):
        raise ParameterError(
            f"--snapshots takes up to {MAX_SNAPSHOTS} times; give seconds from 0 to {scenario.duration:g}"
        )
    file_names = {"world": scenario.map or scenario.world, "map": "", "landmarks": scenario.landmarks}
    return scenario.updated({parameter: resolve_map_name(name) for parameter, name in file_names.items()})


def _run_simulation(
    args: argparse.Namespace, simulator: "Simulator", scenario: "Scenario", directory: Path
) -> dict[str, Any]:
    """Write all results into the staging `directory`, and return the summary."""
    import numpy as np

    from mcl_py.evaluation.replay import replay_events
    from mcl_py.evaluation.simulated_drive import SimulatedDrive
    from mcl_py.evaluation.vex_export import VexExporter
    from mcl_py.maps.save import save_slam_map
    from mcl_py.sources.logs.vex_writer import VexLogger

    grid = simulator.map
    name = Path(args.scenario).stem
    params = scenario.create_filter_params(simulator.truth)
    vex_logger = VexLogger(simulator.params, simulator.truth) if args.vex_log else None
    observers: list[ReplayObserver] = [VexExporter.from_start(simulator.truth)] if args.robot else []
    with ExitStack() as stack:
        bag = None
        if args.bag:
            from mcl_py.sources.bags.writer import create_bag

            bag = stack.enter_context(create_bag(directory / BAG))
            bag.write_grid(simulator.stamp, grid)
        drive = SimulatedDrive(simulator, bag, vex_logger)
        if args.animation or args.snapshots:
            from mcl_py.evaluation.plots.animation import Animation
            from mcl_py.evaluation.plots.animation_recorder import AnimationRecorder

            recorder = AnimationRecorder(scenario.duration, lambda: np.vstack([simulator.objects, simulator.people]))
            observers.append(recorder)
        events = drive.generate_events(stack.enter_context(show_progress(name)))
        result = replay_events(events, grid, params, name=name, observers=observers)
    result = result.compare_with(drive.get_reference())
    result.write_files(directory, plot=not args.no_plot)
    seeded_scenario = scenario.updated({"random_seed": result.params.random_seed})
    (directory / SCENARIO).write_text(seeded_scenario.to_yaml(), encoding="utf-8")
    if args.animation:
        Animation(result, recorder.frames, simulator.scene.cards).save_gif(directory / ANIMATION)
    if args.snapshots:
        Animation(result, recorder.frames, simulator.scene.cards).save_snapshots(directory / SNAPSHOTS, args.snapshots)
    if args.bag:
        save_slam_map(grid, directory / BAG)
        if len(grid.landmarks):
            save_slam_map(grid.landmarks, directory / BAG)
        drive.write_reference(directory / BAG / REFERENCE)
    if vex_logger:
        vex_logger.save_files(directory / SD_CARD)
        drive.write_reference(directory / SD_CARD / REFERENCE)
    return result.summary


def _print_replay_command(*arguments: object) -> None:
    print(f"Replay     mcl_py localize {shlex.join(map(str, arguments))}")
