"""Each feature through the command line and through the library, on a drive and on one ten times as long.

    python benchmarks/interfaces.py [KEYWORD ...]

With keywords, only the rows whose titles contain one of them are timed. It needs Linux. Run `mcl_py warmup` first.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command line does

import gc
import math
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from mcl_py.evaluation.plots import save_picture
from mcl_py.evaluation.results import read_run
from mcl_py.evaluation.run import Trajectory
from mcl_py.events import SECOND, Event, Odometry, Scan
from mcl_py.geometry import Pose
from mcl_py.localization.factory import localizer
from mcl_py.maps.builtin import create_building
from mcl_py.maps.grid import Grid
from mcl_py.maps.load import load_map
from mcl_py.maps.map_file import save_map
from mcl_py.params import Params
from mcl_py.runtime.pipeline import Pipeline
from mcl_py.sim.scenario import load_scenario
from mcl_py.sim.simulator import Simulator
from mcl_py.slam.factory import slam_estimator
from mcl_py.sources.load import open_recording
from mcl_py.sources.logs.reference import read_reference

Task = Callable[[], object]
Workload = tuple[str, float]  # a scenario, and its usual duration in seconds

LIDAR = "tracking", 60
RANGE_SENSORS = "vex", 60
AMBIGUOUS_RANGE_SENSORS = "vex_bare", 10
LANDMARKS = "fastslam", 50
ROBOTS = {"10 Hz lidar": LIDAR, "four range sensors": RANGE_SENSORS, "landmarks": LANDMARKS}
SLAM_METHODS = {"ekf": LANDMARKS, "fastslam1": LANDMARKS, "fastslam2": LANDMARKS, "grid": LIDAR}
MIN_DURATION_S = 0.5
SIZE_FACTORS = 1, 10

# The peak memory that getrusage gives for a child would include this process's.
COMMAND_SOURCE = """
import sys, mcl_py.cli.main
exit_code = mcl_py.cli.main.main()
print(open('/proc/self/status').read())
sys.exit(exit_code)
"""


class Cost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float  # including the command's child processes
    megabytes: float  # of its main process
    status: str  # a filter that is searching costs more than one that tracks

    def __str__(self) -> str:
        return f"{self.wall_seconds:8.2f}{self.cpu_seconds:7.2f}{self.megabytes:6.0f}"


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@cache
def run_command(arguments: str, cache_directory: str | None = None) -> Cost:
    environment = os.environ | ({"NUMBA_CACHE_DIR": cache_directory} if cache_directory else {})
    start_time = time.perf_counter()
    start_cpu_seconds = get_child_cpu_seconds()
    command = [sys.executable, "-c", COMMAND_SOURCE, *arguments.split()]
    output = subprocess.check_output(command, text=True, env=environment)
    return Cost(
        time.perf_counter() - start_time,
        get_child_cpu_seconds() - start_cpu_seconds,
        int(re.findall(r"VmHWM:\s*(\d+)", output)[0]) / 1024,
        "".join(re.findall(r"^Status +(.*)", output, re.MULTILINE)),
    )


def format_simulate_command(name: str, seconds: float) -> str:
    format_option = "--vex-log" if name == "vex" else "--bag"
    return f"simulate {name} --duration {seconds} {format_option} --seed 1 --no-plot --out {name}_{seconds}"


def record_drive(name: str, seconds: float) -> Path:
    """Return the directory of a simulated recording."""
    run_command(format_simulate_command(name, seconds))
    return Path(f"{name}_{seconds}", "sd_card" if name == "vex" else "simulated_bag")


def format_command(command: str, name: str, seconds: float) -> str:
    directory = record_drive(name, seconds)
    inputs = {
        "tracking": f"{directory} --map {directory}/map.yaml",  # with no initial pose
        "vex": f"{directory}/log.csv --robot {directory}/robot.yaml",
        "fastslam": f"{directory} --params {directory.parent}/params.yaml",
    }
    return f"{command} {inputs[name]}"


def format_slam_command(method: str, name: str, seconds: float) -> str:
    directory = record_drive(name, seconds)
    return f"slam {directory} --params {directory.parent}/params.yaml --method {method} --no-plot"


def list_commands() -> Iterator[tuple[str, Workload, Callable[[str, float], str]]]:
    """Yield each row's title, its workload, and the function that formats its command."""
    for robot, workload in ROBOTS.items():
        yield f"simulate and record, {robot}", workload, format_simulate_command
        yield f"localize, {robot}", workload, partial(format_command, "localize --seed 1 --no-plot")
    yield "localize with a picture, 10 Hz lidar", LIDAR, partial(format_command, "localize --seed 1")
    yield "localize --update-map, 10 Hz lidar", LIDAR, partial(format_command, "localize --update-map --no-plot")
    yield "check, 10 Hz lidar", LIDAR, partial(format_command, "check")
    yield "calibrate, four range sensors", RANGE_SENSORS, partial(format_command, "calibrate --no-plot")
    for method, workload in SLAM_METHODS.items():
        yield f"slam, {method}", workload, partial(format_slam_command, method)


class Drive(NamedTuple):
    grid: Grid
    params: Params
    events: list[Event]


@cache
def simulate_drive(name: str, seconds: float) -> Drive:
    scenario = load_scenario(name).updated({"random_seed": 1})
    simulator = Simulator(load_map(scenario.world), scenario)
    params = scenario.create_filter_params(simulator.truth)
    events = [event for _ in range(round(seconds / simulator.dt)) for event in simulator.step()]
    return Drive(simulator.map, params, events)


def prepare_simulation(name: str, seconds: float) -> Task:
    return partial(simulate_drive, name, seconds)


def prepare_filter(name: str, seconds: float, **overrides: str) -> Task:
    grid, params, events = simulate_drive(name, seconds)
    params = params.updated(overrides)
    pipeline = Pipeline(slam_estimator(params) if "slam_method" in overrides else localizer(grid, params), params)
    return lambda: sum(len(pipeline.push(event)) for event in events)


def count_events(path: Path, robot: Path | None = None) -> int:
    with open_recording(path, Params(), robot=robot) as recording:
        return sum(1 for _ in recording.events())


def prepare_mcap_reading(name: str, seconds: float) -> Task:
    return partial(count_events, record_drive(name, seconds))


def prepare_vex_reading(name: str, seconds: float) -> Task:
    directory = record_drive(name, seconds)
    return partial(count_events, directory / "log.csv", directory / "robot.yaml")


def prepare_converted_reading(suffix: str, name: str, seconds: float) -> Task:
    """Convert the bag to ROS 1's format if `suffix` is .bag, and otherwise to SQLite."""
    path = Path(f"{name}_{seconds}{suffix}")
    is_ros1 = suffix == ".bag"
    typestore = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_JAZZY)
    typestore.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage"))
    convert_to_ros1 = get_typestore(Stores.ROS2_JAZZY).cdr_to_ros1
    with (
        rosbag2.Reader(record_drive(name, seconds)) as reader,
        rosbag1.Writer(path) if is_ros1 else rosbag2.Writer(path, version=8) as writer,
    ):
        connections = {
            source.id: writer.add_connection(source.topic, source.msgtype, typestore=typestore)
            for source in reader.connections
        }
        for source, stamp, data in reader.messages():
            writer.write(connections[source.id], stamp, convert_to_ros1(data, source.msgtype) if is_ros1 else data)
    return partial(count_events, path)


def prepare_carmen_reading(name: str, seconds: float) -> Task:
    path = Path(f"{name}_{seconds}.log")
    odometry = Pose()
    with path.open("w", encoding="utf-8") as file:
        for event in simulate_drive(name, seconds).events:
            if isinstance(event, Odometry):
                odometry = event.pose
            elif isinstance(event, Scan):
                ranges = np.nan_to_num(event.ranges, nan=81.9, posinf=81.9).clip(0).tolist()
                numbers = " ".join(f"{value:.3f}" for value in (*ranges, *odometry, *odometry, event.stamp / SECOND))
                file.write(f"FLASER {len(ranges)} {numbers} robot 0\n")
    return partial(count_events, path)


def prepare_reference_reading(name: str, seconds: float) -> Task:
    return partial(read_reference, record_drive(name, seconds) / "reference.csv")


def prepare_map_reading(name: str, seconds: float) -> Task:
    """Write a map with one copy of the building for each usual duration in `seconds`."""
    grid = create_building()
    path = f"map_{seconds}.yaml"
    save_map(Grid(np.tile(grid.cells, math.ceil(seconds / LIDAR[1])), grid.resolution, grid.origin), path)
    return partial(load_map, path)


def prepare_picture(name: str, seconds: float) -> Task:
    directory = record_drive(name, seconds)
    grid = load_map(directory / "map.yaml")
    reference = Trajectory(*read_reference(directory / "reference.csv"))
    return partial(save_picture, Path(f"{seconds}.png"), grid, read_run(directory.parent), reference, name)


def list_tasks() -> Iterator[tuple[str, Workload, Callable[[str, float], Task]]]:
    """Yield each row's title, its workload, and the function that prepares its task."""
    for robot, workload in ROBOTS.items():
        yield f"Simulator, {robot}", workload, prepare_simulation  # first, because its result is cached
        yield f"Localizer, {robot}", workload, prepare_filter
    yield "Localizer, range sensors while ambiguous", AMBIGUOUS_RANGE_SENSORS, prepare_filter
    yield "EKF, landmarks", LANDMARKS, partial(prepare_filter, method="ekf")
    for method, workload in SLAM_METHODS.items():
        yield f"SLAM, {method}", workload, partial(prepare_filter, slam_method=method)
    yield "Reading MCAP", LIDAR, prepare_mcap_reading
    yield "Reading SQLite", LIDAR, partial(prepare_converted_reading, "_sqlite")
    yield "Reading a ROS 1 bag", LIDAR, partial(prepare_converted_reading, ".bag")
    yield "Reading a CARMEN log", LIDAR, prepare_carmen_reading
    yield "Reading a VEX log", RANGE_SENSORS, prepare_vex_reading
    yield "Reading a reference", LIDAR, prepare_reference_reading
    yield "Reading a map, and one of ten times the area", LIDAR, prepare_map_reading
    yield "Picture", LIDAR, prepare_picture


def measure_cpu_seconds(task: Task) -> float:
    gc.freeze()  # excludes the cached drives from the task's garbage collections
    start_time = time.process_time()
    task()
    return time.process_time() - start_time


def main(keywords: list[str]) -> None:
    def is_selected(title: str) -> bool:
        return not keywords or any(keyword.lower() in title.lower() for keyword in keywords)

    start_command = format_command("localize --seed 1 --no-plot", LIDAR[0], MIN_DURATION_S)
    if is_selected(title := "Start to first pose"):
        cost = min(run_command(f"{start_command} --out start_{index}") for index in range(3))
        print(f"{title}: {cost.wall_seconds:.2f} s, {cost.cpu_seconds:.2f} s of CPU")
    if is_selected(title := "The same with an empty kernel cache"):
        cost = run_command(start_command, str(Path("empty_cache").absolute()))
        print(f"{title}: {cost.wall_seconds:.1f} s, {cost.cpu_seconds:.1f} s of CPU")

    print(f"\n{'Command line, whole process':46}{'Drive':>6}{'s  CPU s    MB':>21}{'Ten times':>21}  × real time")
    for title, (name, seconds), format_arguments in list_commands():
        if is_selected(title):
            usual, large = (run_command(format_arguments(name, factor * seconds)) for factor in SIZE_FACTORS)
            speed = SIZE_FACTORS[-1] * seconds / large.wall_seconds
            print(f"{title:46}{seconds:4} s{usual}{large}{speed:13.0f}  {large.status}", flush=True)

    print(f"\n{'Library, ms of CPU':46}{'Drive':>6}{'Once':>8}{'Ten times':>11}  Growth")
    for title, (name, seconds), prepare_task in list_tasks():
        if is_selected(title):
            prepare_task(name, MIN_DURATION_S)()  # excludes imports and other initialization
            usual, large = (1000 * measure_cpu_seconds(prepare_task(name, factor * seconds)) for factor in SIZE_FACTORS)
            print(f"{title:46}{seconds:4} s{usual:8.0f}{large:11.0f}{large / usual:8.1f}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        main(sys.argv[1:])
