"""The simulator and the localiser as processes, over DDS."""

import math
import signal
import subprocess
import sys
import time

import pytest

pytest.importorskip("rclpy")

from geometry_msgs.msg import PoseStamped, Twist, TwistStamped
from lifecycle_msgs.srv import GetState
from localizer_checks import check_demo, check_global_localization
from node_processes import publish_messages, run_node
from PIL import Image
from rosgraph_msgs.msg import Clock
from topic_recorder import DEFAULT_TIMEOUT_S, STARTUP_TIMEOUT_S, TopicRecorder, get_pose

from mcl_py.events import SECOND
from mcl_py.geometry import Pose
from mcl_py.ros.demo.harness import Client
from mcl_py.ros.topics.endpoints import message_factory
from mcl_py.sources.messages.parsing import get_stamp


def test_demo_checks_pass_and_repeated_signals_exit_cleanly(client):
    with run_node("localizer") as localizer, run_node("simulator", {"people": 2}) as simulator:
        check_demo(client)
        for process, signal_number in [(localizer, signal.SIGINT), (simulator, signal.SIGTERM)]:
            deadline = time.monotonic() + DEFAULT_TIMEOUT_S
            while process.poll() is None and time.monotonic() < deadline:
                process.send_signal(signal_number)
                time.sleep(0.005)
            assert process.returncode == 0


def test_sim_time_with_built_in_map_and_odometry_topic(client):
    localizer = {"use_sim_time": True, "map": "building", "map_topic": "unused"}
    simulator = {"publish_clock": True, "real_time_factor": 2, "publish_odom_tf": False}
    recorder = TopicRecorder(client)
    clock = client.collect_messages(Clock, "/clock")
    with run_node("localizer", localizer):
        recorder.wait_until(
            lambda: "nothing publishes /scan" in recorder.get_message(), "a diagnosis with no clock", STARTUP_TIMEOUT_S
        )
        with run_node("simulator", simulator):
            check_global_localization(recorder)
        assert not recorder.get_transforms("odom") and recorder.get_transforms("map")
        assert abs(clock[-1].clock.sec - recorder.poses[-1].header.stamp.sec) < 5
        recorder.wait_until(lambda: recorder.get_status() == "waiting", "the status waiting")


def test_simulator_follows_cmd_vel_and_kidnap_pose(client):
    recorder = TopicRecorder(client)
    target_pose = Pose(15.5, 8.0, 0.0)
    with run_node("simulator", {"route": "none", "command_timeout": 1}) as simulator:
        invalid_pose, valid_pose = (
            message_factory.create_pose(pose, 0, "map") for pose in (Pose(0.0, 2.0), target_pose)
        )
        publish_messages(recorder, PoseStamped, "kidnap_pose", invalid_pose)
        recorder.wait_until(lambda: "does not fit" in simulator.read_log(), "the rejection")
        publish_messages(recorder, PoseStamped, "kidnap_pose", valid_pose)
        recorder.wait_until(
            lambda: recorder.true_poses and get_pose(recorder.true_poses[-1]) == target_pose, "the kidnap"
        )
        command = Twist()
        command.linear.x = 0.5
        publish_messages(recorder, Twist, "cmd_vel", command)
        recorder.wait_until(lambda: get_pose(recorder.true_poses[-1]).x > 15.9, "motion")
        client.spin_for(1)
        assert math.dist(get_pose(recorder.true_poses[-1]), (16.0, 8.0, 0.0)) < 0.02
        assert abs(get_stamp(recorder.true_poses[-1]) / 1e9 - time.time()) < 60


def test_simulator_accepts_twist_and_twist_stamped(client):
    recorder = TopicRecorder(client, subscribe_to_displays=False)
    forward = TwistStamped()
    backward = Twist()
    forward.twist.linear.x = 0.5
    backward.linear.x = -0.5
    with run_node("simulator", {"route": "none", "start": "15.5, 8, 0", "command_timeout": 1}):
        recorder.wait_until(lambda: recorder.true_poses, "true_pose", STARTUP_TIMEOUT_S)
        for command, expected_x in [(forward, 16.0), (backward, 15.5)]:
            with Client() as teleop:  # one DDS participant cannot publish two types on a topic
                publish_messages(TopicRecorder(teleop, subscribe_to_displays=False), type(command), "cmd_vel", command)
                recorder.wait_until(lambda: abs(get_pose(recorder.true_poses[-1]).x - expected_x) < 0.02, "motion")  # noqa: B023


def test_scan_overload_drops_oldest_and_services_respond(client):
    slow_params = {"min_particles": 500_000, "max_particles": 500_000, "update_min_d": 0}
    recorder = TopicRecorder(client, subscribe_to_displays=False)
    with run_node("localizer", slow_params), run_node("simulator", {"lidar_rate": 200, "lidar_sweep_time": 0}):
        recorder.wait_until(lambda: recorder.poses, "a pose", STARTUP_TIMEOUT_S)
        first_index = len(recorder.poses)
        expected = get_stamp(recorder.poses[-1]) + 3 * SECOND
        recorder.wait_until(lambda: get_stamp(recorder.poses[-1]) > expected, "a later pose")
        assert len(recorder.poses) - first_index < 300  # of 600 scans
        assert client.call_service(GetState, "localizer/get_state", timeout_s=20).current_state.label == "active"


def test_sigint_during_startup_exits_cleanly(client, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    with run_node("localizer"):
        assert client.wait_until(STARTUP_TIMEOUT_S, lambda: any(tmp_path.iterdir())), "the kernels were never compiled"


SLOW_SHUTDOWN_SCRIPT = """
import ctypes, os, signal, sys, time
import rclpy.node
from mcl_py.ros.nodes import process

class Saver(rclpy.node.Node):
    def __init__(self):
        super().__init__("saver")
        self.create_timer(0.01, lambda: os.kill(os.getpid(), signal.SIGINT))

    def destroy_node(self):
        time.sleep(2 * process.SHUTDOWN_TIMEOUT_S)
        print("saved", flush=True)
        super().destroy_node()
        self.context.on_shutdown(block_forever)

def block_forever():
    ctypes.PyDLL(None).pause()  # with the GIL held

process.SHUTDOWN_TIMEOUT_S = 0.3
sys.exit(process.run_node("__main__:Saver"))
"""


def test_shutdown_timeout_starts_after_saving(client):
    result = subprocess.run(
        [sys.executable, "-c", SLOW_SHUTDOWN_SCRIPT], capture_output=True, timeout=STARTUP_TIMEOUT_S, check=False
    )
    assert (result.returncode, result.stdout) == (1, b"saved\n") and b"Timeout" in result.stderr


def test_demo_does_not_overwrite_results(tmp_path):
    (tmp_path / "results/demo").mkdir(parents=True)
    command = [sys.executable, "-m", "mcl_py.ros.demo", "--seconds", "3", "--out", tmp_path / "results/demo"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=2 * STARTUP_TIMEOUT_S, check=False)
    assert result.returncode == 0, result.stderr
    assert "tracking" in result.stdout and "kidnapped" in result.stdout and " cm" in result.stdout
    assert not any((tmp_path / "results/demo").iterdir())
    with Image.open(tmp_path / "results/demo-2/picture.png") as picture:
        assert picture.width > 1000
