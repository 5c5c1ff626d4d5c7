"""`make demo`: the simulator, and the localiser or the SLAM node, as two processes over DDS."""

import argparse
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from std_srvs.srv import Empty

from mcl_py.errors import MclError
from mcl_py.evaluation.metrics import compute_accuracy
from mcl_py.evaluation.plots import save_picture
from mcl_py.evaluation.plots.slam_figure import save_slam_picture
from mcl_py.files import create_unique_directory, escape_surrogates
from mcl_py.geometry import Pose
from mcl_py.maps.landmark_file import load_landmarks
from mcl_py.maps.load import load_map
from mcl_py.maps.save import GRID, LANDMARKS
from mcl_py.process import SignalInterrupt, interrupt_on_signals
from mcl_py.ros.demo.harness import Client, isolate_ros_domain, start_node_process
from mcl_py.ros.demo.live_scorer import LiveScorer
from mcl_py.ros.demo.scenario_parameters import ScenarioParameters
from mcl_py.ros.topics.status import WAITING
from mcl_py.sim.scenario import BUILT_IN

STARTUP_TIMEOUT_S = 300  # enough for a slow machine to compile the kernels
DEFAULT_DURATION_S = 20
MAX_DURATION_S = 3600
DEFAULT_PEOPLE_COUNT = 2
STATUS_LINE_COUNT = 40
MAP_DIRECTORY_NAME = "map"


def run_nodes(setup: ScenarioParameters, duration_s: float, kidnap: bool, output_directory: Path) -> LiveScorer:
    """Run both nodes for `duration_s`, printing status lines. If `kidnap` is true, kidnap the robot half-way."""
    print(f"Starting the nodes in ROS domain {isolate_ros_domain()}. The first start compiles the kernels.", flush=True)
    is_slam = setup.executable == "slam"
    estimator_params = {"random_seed": setup.scenario.seed, **setup.get_estimator_params()}
    if is_slam:
        estimator_params["save_to"] = str(output_directory / MAP_DIRECTORY_NAME)
    remap_args = [arg for names in setup.get_simulator_remappings().items() for arg in ("-r", ":=".join(names))]
    with ExitStack() as stack:
        log_file = stack.enter_context(tempfile.TemporaryFile("a+"))
        client = stack.enter_context(Client())
        scorer = LiveScorer(client, "pose" if is_slam else "amcl_pose")
        processes: list[Any] = []

        def start_node(executable: str, params: dict[str, Any], *ros_args: str) -> None:
            processes.append(stack.enter_context(start_node_process(executable, log_file, params, *ros_args)))

        def wait_until(timeout_s: float, condition: Callable[[], object]) -> None:
            client.wait_until(timeout_s, lambda: condition() or any(process.poll() for process in processes))
            if any(process.poll() for process in processes):
                log_file.seek(0)
                raise MclError(f"a node has stopped. Its log:\n{log_file.read()}")

        start_node(setup.executable, estimator_params)
        wait_until(STARTUP_TIMEOUT_S, lambda: scorer.diagnostics)
        start_node("simulator", setup.get_simulator_params(), *remap_args)
        wait_until(STARTUP_TIMEOUT_S, lambda: scorer.diagnostics.get("status", WAITING) != WAITING)
        line_period_s = duration_s / STATUS_LINE_COUNT
        for line_index in range(STATUS_LINE_COUNT):
            if kidnap and line_index == STATUS_LINE_COUNT // 2:
                client.call_service(Empty, "kidnap")
                print("         The robot is kidnapped: it is moved, and its odometry does not change.")
            wait_until(line_period_s, lambda: False)
            print(f"{(line_index + 1) * line_period_s:5.1f} s  {scorer.format_status_line()}", flush=True)
    return scorer


def plot_saved_map(picture_path: Path, setup: ScenarioParameters, scorer: LiveScorer) -> None:
    """Plot the map that the SLAM node saved at its shutdown, with the published, true and odometry paths."""
    grid_path = picture_path.parent / MAP_DIRECTORY_NAME / GRID
    map_path = grid_path if grid_path.exists() else grid_path.with_name(LANDMARKS)
    true_path = scorer.get_reference().poses
    save_slam_picture(
        picture_path,
        load_map(map_path) if map_path == grid_path else load_landmarks(map_path),
        scorer.get_run().poses,
        "Live over DDS: mapping, as it was published",
        true_path=true_path,
        odometry_path=np.array([Pose(*true_path[0]) @ scorer.odometry[0].to(pose) for pose in scorer.odometry]),
        true_landmarks=setup.grid.landmarks.positions,
    )
    print(escape_surrogates(f"The map is {map_path}"))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m mcl_py.ros.demo", description=__doc__)
    add = parser.add_argument
    add("--world", default="building", help="a map file or a built-in world; mat, vex and fastslam have their robots")
    add("--slam", action="store_true", help="build a map; implied by the fastslam world")
    add("--seconds", type=float, help=f"how long to drive (default: the scenario's duration, or {DEFAULT_DURATION_S})")
    add("--seed", type=int, default=1, help="the random seed")
    add("--people", type=int, help="the number of people who walk near the robot")
    add("--out", type=Path, default=Path("results/demo"), help="the output directory; a number is added if it exists")
    args = parser.parse_args()
    if args.seconds is not None and not 0 < args.seconds <= MAX_DURATION_S:
        parser.error(f"--seconds must be over 0 and at most {MAX_DURATION_S}")
    return args


def run_demo(args: argparse.Namespace) -> None:
    scenario_name = args.world.lower() if args.world.lower() in BUILT_IN else ""
    is_slam = args.slam or scenario_name == "fastslam"
    overrides = {"world": args.world, "seed": args.seed, "people": args.people}
    if args.people is None:
        overrides["people"] = 0 if scenario_name else DEFAULT_PEOPLE_COUNT
    setup = ScenarioParameters.from_scenario(scenario_name, overrides, "slam" if is_slam else "localizer")
    duration_s = args.seconds or (setup.scenario.duration if scenario_name else DEFAULT_DURATION_S)
    kidnap = not (scenario_name or is_slam)
    picture_path = create_unique_directory(args.out) / "picture.png"
    with interrupt_on_signals():  # so that SIGTERM stops the nodes too
        scorer = run_nodes(setup, duration_s, kidnap, picture_path.parent)
    run = scorer.get_run()
    reference = scorer.get_reference()
    if is_slam:
        plot_saved_map(picture_path, setup, scorer)
    else:
        title = "no start pose, and a kidnap half-way" if kidnap else scenario_name
        save_picture(picture_path, setup.grid, run, reference, f"Live over DDS: {title}")
    median_error = compute_accuracy(run, reference)["median_m"]
    print(escape_surrogates(f"Median error {100 * median_error:.1f} cm. The picture is {picture_path}"))


def main() -> int:
    try:
        run_demo(parse_arguments())
    except MclError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        return interrupt.exit_code if isinstance(interrupt, SignalInterrupt) else 128 + signal.SIGINT
    return 0
