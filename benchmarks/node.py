"""CPU time, latency and memory of the nodes over DDS.

    .venv/bin/python benchmarks/node.py live|scenarios|fleet|soak|flood|start

It reads /proc, so it needs Linux.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rclpy
from bond.msg import Status
from geometry_msgs.msg import PoseWithCovarianceStamped
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from nav_msgs.msg import OccupancyGrid
from nav_msgs.msg import Odometry as OdometryMessage
from rclpy.serialization import serialize_message
from sensor_msgs.msg import LaserScan
from std_msgs.msg import String
from tf2_msgs.msg import TFMessage

from mcl_py.events import SECOND, Odometry
from mcl_py.geometry import Pose
from mcl_py.maps.builtin import create_building
from mcl_py.maps.grid import Grid
from mcl_py.params import Params
from mcl_py.params.simulator import SimParams
from mcl_py.ros.demo.harness import Client, isolate_ros_domain, start_node_process
from mcl_py.ros.demo.scenario_parameters import ScenarioParameters
from mcl_py.ros.topics.endpoints import LATCHED_QOS, TF_QOS, message_factory
from mcl_py.ros.topics.status import STATUS_TOPIC, WAITING
from mcl_py.runtime.pipeline import Pipeline
from mcl_py.runtime.session import Session
from mcl_py.sim.simulator import Simulator
from mcl_py.slam.factory import slam_estimator
from mcl_py.sources.messages.parsing import get_stamp, pose_from_message

BUILDING = create_building()
STARTUP_TIMEOUT_S = 300
FIRST_STAMP = SECOND
IDLE_CPU_FRACTION = 0.05  # of a core, below which a node has finished loading
SCENARIO_DURATION_S = 20
# By label: the scenario, its overrides and the estimator's executable.
SCENARIOS: dict[str, tuple[str, dict[str, Any], str]] = {
    "lidar": ("", {"world": "building"}, "localizer"),
    "four range sensors": ("vex", {}, "localizer"),
    "one range sensor and a gyro": ("mat", {"route": "tour"}, "localizer"),
    "landmark SLAM": ("fastslam", {}, "slam"),
    "lidar SLAM": ("fastslam", {"world": "building"}, "slam"),
}


class ScheduledMessage(NamedTuple):
    due_stamp: int
    scan_stamp: int  # 0 for a TF message
    data: bytes


def read_cpu_seconds(pid: int) -> float:
    """Return the CPU time of all threads of the process, without that of its children."""
    user_ticks, system_ticks = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def format_memory(pid: int) -> str:
    """Return the resident memory, and the part of it that is not backed by files, which processes cannot share."""
    resident, shared = (int(pages) for pages in Path(f"/proc/{pid}/statm").read_text().split()[1:3])
    page_mb = os.sysconf("SC_PAGE_SIZE") / 1e6
    return f"{resident * page_mb:.1f} MB resident, {(resident - shared) * page_mb:.1f} MB private"


class Robot:
    """A simulated robot and its own `amcl`, in a namespace. It records each pose's error and latency."""

    def __init__(
        self, stack: ExitStack, client: Client, namespace: str, node_params: dict[str, Any], **sim_params: Any
    ) -> None:
        params = {"autostart_node": True, "map_topic": "/map", **node_params}
        ros_args = f"-r __ns:=/{namespace} -r /tf:=tf -r /tf_static:=tf_static --log-level error".split()
        self.pid = stack.enter_context(start_node_process("amcl", sys.stderr, params, *ros_args)).pid
        self.errors: list[float] = []
        self.latencies: list[float] = []
        self.last_scan_stamp = 0
        self.last_pose_stamp = 0
        self._simulator = Simulator(BUILDING, SimParams(**sim_params), FIRST_STAMP)
        self._true_poses: dict[int, Pose] = {}
        self._publish_times: dict[int, float] = {}
        node = client.node
        self._tf_publisher = node.create_publisher(TFMessage, f"{namespace}/tf", TF_QOS)
        self._scan_publisher = node.create_publisher(LaserScan, f"{namespace}/scan", 10)
        mount = message_factory.create_tf(0, [("base_link", "laser", self._simulator.params.mount)])
        node.create_publisher(TFMessage, f"{namespace}/tf_static", LATCHED_QOS).publish(mount)
        node.create_subscription(PoseWithCovarianceStamped, f"{namespace}/amcl_pose", self._on_pose, 100)
        self.statuses = client.collect_messages(String, f"{namespace}/{STATUS_TOPIC}", LATCHED_QOS)

    def generate_messages(self, duration_s: float) -> Iterator[ScheduledMessage]:
        simulator = self._simulator
        while simulator.stamp < FIRST_STAMP + duration_s * SECOND:
            for event in simulator.step():
                if isinstance(event, Odometry):
                    message = message_factory.create_tf(event.stamp, [("odom", "base_link", event.pose)])
                    yield ScheduledMessage(simulator.stamp, 0, serialize_message(message))
                else:
                    self._true_poses[event.stamp] = simulator.get_true_pose(event.stamp)
                    data = serialize_message(message_factory.create_scan(event))
                    yield ScheduledMessage(simulator.stamp, event.stamp, data)

    def publish_message(self, message: ScheduledMessage) -> None:
        if message.scan_stamp:
            self._publish_times[message.scan_stamp] = time.monotonic()
            self.last_scan_stamp = message.scan_stamp
        (self._scan_publisher if message.scan_stamp else self._tf_publisher).publish(message.data)

    def _on_pose(self, message: Any) -> None:
        stamp = get_stamp(message)
        self.last_pose_stamp = stamp
        self.latencies.append(time.monotonic() - self._publish_times[stamp])
        self.errors.append(self._true_poses[stamp].to(pose_from_message(message.pose.pose, "amcl_pose")).length)


type Schedule = list[tuple[ScheduledMessage, Callable[[ScheduledMessage], None]]]


def play_schedule(client: Client, schedule: Schedule) -> None:
    """Call each message's publishing function when it is due, in real time."""
    start_time = time.monotonic()
    for message, publish in sorted(schedule, key=lambda entry: entry[0].due_stamp):
        client.spin_for(start_time + (message.due_stamp - FIRST_STAMP) / SECOND - time.monotonic())
        publish(message)


def create_schedule(robots: list[Robot], duration_s: float) -> Schedule:
    """Return all messages in advance, so that the simulator takes no CPU time from the nodes."""
    return [(message, robot.publish_message) for robot in robots for message in robot.generate_messages(duration_s)]


def measure_drive(client: Client, robots: list[Robot], schedule: Schedule, duration_s: float) -> None:
    """Play `schedule`, and print the robots' errors, latencies and resource use."""
    wait_until_loaded(client, robots)
    cpu_before = sum(read_cpu_seconds(robot.pid) for robot in robots)
    play_schedule(client, schedule)
    client.spin_for(1)
    cpu_fraction = (sum(read_cpu_seconds(robot.pid) for robot in robots) - cpu_before) / len(robots) / duration_s
    scan_count = sum(bool(message.scan_stamp) for message, _ in schedule)
    errors_cm = 100 * np.concatenate([robot.errors for robot in robots])
    latencies_ms = 1000 * np.concatenate([robot.latencies for robot in robots])
    tracking_count = sum(robot.statuses[-1].data == "tracking" for robot in robots)
    thirds = ", ".join(f"{1000 * np.median(part):.0f}" for part in np.array_split(robots[0].latencies, 3))
    print(f"{tracking_count} of {len(robots)} tracking; {len(errors_cm)} poses for {scan_count} scans")
    print(f"error: median {np.median(errors_cm):.1f} cm, maximum {errors_cm.max():.1f} cm")
    print(
        f"latency: median {np.median(latencies_ms):.1f} ms (by thirds {thirds}),"
        f" 99th percentile {np.percentile(latencies_ms, 99):.1f} ms, maximum {latencies_ms.max():.0f} ms"
    )
    cpu_ms_per_pose = 1000 * cpu_fraction * duration_s * len(robots) / len(errors_cm)
    print(f"each node: {cpu_fraction:.1%} of a core, {cpu_ms_per_pose:.1f} ms per pose, {format_memory(robots[0].pid)}")


def wait_until_loaded(client: Client, robots: list[Robot]) -> None:
    """Publish the map, and wait until every node is running and idle."""
    grid_message = message_factory.create_grid(BUILDING, 0, "map")
    client.node.create_publisher(OccupancyGrid, "/map", LATCHED_QOS).publish(grid_message)
    client.wait_until(STARTUP_TIMEOUT_S, lambda: all(robot.statuses for robot in robots))
    previous_cpu = 0.0
    while (cpu := np.mean([read_cpu_seconds(robot.pid) for robot in robots])) > previous_cpu + IDLE_CPU_FRACTION:
        previous_cpu = cpu
        client.spin_for(1)


def run_baseline_node() -> None:
    """Spin a node with empty callbacks on the default executor."""
    rclpy.init()
    node = rclpy.create_node("baseline", namespace="robot")
    for message_type, topic in ((TFMessage, "tf"), (OdometryMessage, "odom"), (LaserScan, "scan")):
        node.create_subscription(message_type, topic, lambda message: None, 100)
    rclpy.spin(node)


def benchmark_live(stack: ExitStack, client: Client) -> None:
    """100 Hz TF, 50 Hz odometry and a 10 Hz lidar: first for `amcl`, then for the baseline node."""
    duration_s = 60
    baseline_duration_s = 20
    odometry_publisher = client.node.create_publisher(OdometryMessage, "robot/odom", 100)
    odometry = serialize_message(message_factory.create_odometry(Odometry(0, Pose()), "odom", "base_link"))
    with ExitStack() as amcl_stack:
        robot = Robot(amcl_stack, client, "robot", {}, tick_rate=100, lidar_sweep_time=0, people=2)
        schedule = create_schedule([robot], duration_s)
        for stamp in range(FIRST_STAMP, FIRST_STAMP + duration_s * SECOND, SECOND // 50):
            schedule.append((ScheduledMessage(stamp, 0, odometry), lambda item: odometry_publisher.publish(item.data)))
        measure_drive(client, [robot], schedule, duration_s)

    baseline = multiprocessing.get_context("spawn").Process(target=run_baseline_node)
    baseline.start()
    stack.callback(baseline.kill)
    client.wait_until(STARTUP_TIMEOUT_S, odometry_publisher.get_subscription_count)
    client.spin_for(2)
    cpu_before = read_cpu_seconds(baseline.pid or 0)
    end_stamp = FIRST_STAMP + baseline_duration_s * SECOND
    play_schedule(client, [entry for entry in schedule if entry[0].due_stamp <= end_stamp])
    cpu_fraction = (read_cpu_seconds(baseline.pid or 0) - cpu_before) / baseline_duration_s
    print(f"a node with empty callbacks: {cpu_fraction:.1%} of a core, {format_memory(baseline.pid or 0)}")


def measure_library_cpu(setup: ScenarioParameters) -> tuple[float, float]:
    """Return the CPU seconds that the simulator and the estimator need for the scenario without ROS."""
    params = Params().updated(setup.get_estimator_params())
    simulator = Simulator(setup.grid, setup.scenario)
    if setup.executable == "slam":
        push_event = Pipeline(slam_estimator(params), params).push
    else:
        session = Session(params)
        session.set_map(session.prepare_map(setup.grid))
        push_event = session.push
    start_time = time.process_time()
    events = [event for _ in range(round(SCENARIO_DURATION_S / simulator.dt)) for event in simulator.step()]
    simulation_end_time = time.process_time()
    for event in events:
        push_event(event)
    return simulation_end_time - start_time, time.process_time() - simulation_end_time


def benchmark_scenarios(_stack: ExitStack, client: Client) -> None:
    """The simulator's and the estimator's nodes in real time, beside the library on the same scenario."""
    statuses = client.collect_messages(String, STATUS_TOPIC, LATCHED_QOS)
    for label, arguments in SCENARIOS.items():
        setup = ScenarioParameters.from_scenario(*arguments)
        library_cpu = measure_library_cpu(setup)
        estimator_params = setup.get_estimator_params()
        if setup.executable == "slam":
            estimator_params["save_to"] = f"{os.environ['ROS_HOME']}/map"
        remap_args = [arg for names in setup.get_simulator_remappings().items() for arg in ("-r", ":=".join(names))]
        log_args = ["--log-level", "error"]
        statuses.clear()
        with (
            start_node_process("simulator", sys.stderr, setup.get_simulator_params(), *remap_args, *log_args) as sim,
            start_node_process(setup.executable, sys.stderr, estimator_params, *log_args) as estimator,
        ):
            client.wait_until(STARTUP_TIMEOUT_S, lambda: statuses and statuses[-1].data != WAITING)
            pids = {"simulator": sim.pid, setup.executable: estimator.pid}
            cpu_before = np.array([read_cpu_seconds(pid) for pid in pids.values()])
            client.spin_for(SCENARIO_DURATION_S)
            node_cpu = [read_cpu_seconds(pid) for pid in pids.values()] - cpu_before
            for (name, pid), node_s, library_s in zip(pids.items(), node_cpu, library_cpu, strict=True):
                print(
                    f"{label}, {name}: {node_s / SCENARIO_DURATION_S:.1%} of a core,"
                    f" {node_s / library_s:.1f} times the library; {format_memory(pid)}",
                    flush=True,
                )


def benchmark_fleet(stack: ExitStack, client: Client) -> None:
    """Ten nodes with one map."""
    robots = [Robot(stack, client, f"robot_{index}", {}, seed=index, people=2) for index in range(10)]
    measure_drive(client, robots, create_schedule(robots, 30), 30)


def benchmark_flood(stack: ExitStack, client: Client) -> None:
    """More scans than the node can process."""
    slow_params = {"min_particles": 600_000, "max_particles": 600_000, "update_min_d": 0}
    robots = [Robot(stack, client, "robot", slow_params, lidar_rate=200, lidar_sweep_time=0)]
    measure_drive(client, robots, create_schedule(robots, 30), 30)


def benchmark_soak(stack: ExitStack, client: Client) -> None:
    """A drive of 20 minutes, as fast as the node processes it, with a kidnap every ten minutes."""
    robot = Robot(stack, client, "robot", {}, people=2, kidnap_times="300, 900")
    wait_until_loaded(client, [robot])
    for message in robot.generate_messages(1200):
        robot.publish_message(message)
        client.wait_until(0.2, lambda: robot.last_pose_stamp >= robot.last_scan_stamp - SECOND // 2)
        minutes, remainder = divmod(message.due_stamp - FIRST_STAMP, 60 * SECOND)
        if not message.scan_stamp and not remainder and (minutes == 1 or minutes % 10 == 0):
            print(f"{minutes:3d} min: {format_memory(robot.pid)}", flush=True)
    print(f"{len(robot.errors)} poses, with a median error of {100 * np.median(robot.errors):.1f} cm")


def benchmark_start(stack: ExitStack, client: Client) -> None:
    """A start with an empty kernel cache, and a map of 4,000 by 12,000 cells."""
    large_grid = Grid(np.tile(BUILDING.cells, (14, 29))[:4000, :12_000], 0.05)
    map_publisher = client.node.create_publisher(OccupancyGrid, "map", LATCHED_QOS)
    map_publisher.publish(message_factory.create_grid(large_grid, 0, "map"))
    heartbeats = client.collect_messages(Status, "bond")
    os.environ["NUMBA_CACHE_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
    log_path = Path(os.environ["ROS_HOME"], "log.txt")
    start_time = time.monotonic()
    pid = stack.enter_context(start_node_process("amcl", stack.enter_context(log_path.open("a")))).pid
    for label in ("configure", "activate"):
        client.call_service(ChangeState, "amcl/change_state", transition=Transition(label=label))
    print(f"active after {time.monotonic() - start_time:.1f} s, and {read_cpu_seconds(pid):.1f} s of CPU")
    state_client = client.node.create_client(GetState, "amcl/get_state")
    max_latency_s = 0.0
    while "the map has" not in log_path.read_text() and time.monotonic() - start_time < STARTUP_TIMEOUT_S:
        client.spin_for(0.05)
        request_time = time.monotonic()
        client.wait_until(STARTUP_TIMEOUT_S, state_client.call_async(GetState.Request()).done)
        max_latency_s = max(max_latency_s, time.monotonic() - request_time)
    print(f"the map is in use after {time.monotonic() - start_time:.1f} s, and {read_cpu_seconds(pid):.1f} s of CPU")
    print(f"the slowest get_state took {max_latency_s:.2f} s")
    client.spin_for(1)
    max_gap_s = np.diff([get_stamp(message) for message in heartbeats]).max() / SECOND
    print(f"the longest gap between heartbeats is {max_gap_s:.2f} s")


CASES = {
    "live": benchmark_live,
    "scenarios": benchmark_scenarios,
    "fleet": benchmark_fleet,
    "soak": benchmark_soak,
    "flood": benchmark_flood,
    "start": benchmark_start,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=CASES)
    run_case = CASES[parser.parse_args().case]
    isolate_ros_domain()
    with ExitStack() as stack:
        os.environ["ROS_HOME"] = stack.enter_context(tempfile.TemporaryDirectory())
        run_case(stack, stack.enter_context(Client()))


if __name__ == "__main__":
    main()
