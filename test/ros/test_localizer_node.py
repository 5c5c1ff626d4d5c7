"""The localiser as a process, with the test publishing the robot's topics."""

import csv
import math
import subprocess
import sys

import pytest

pytest.importorskip("rclpy")

from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from node_processes import SimulatedDrivers, run_node
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.parameter import Parameter, parameter_value_to_python
from topic_recorder import STARTUP_TIMEOUT_S, TopicRecorder, get_pose

from mcl_py.events import Scan
from mcl_py.geometry import wrap_angle
from mcl_py.maps.builtin import create_building
from mcl_py.params import Params
from mcl_py.sources.bags.writer import create_bag
from mcl_py.sources.messages.parsing import get_stamp

BUILDING_PARAMS = {"map": "building", "random_seed": 7}


@pytest.fixture
def recorder(client):
    return TopicRecorder(client)


def change_state(recorder, label):
    return recorder.client.call_service(
        ChangeState, "localizer/change_state", transition=Transition(label=label)
    ).success


def set_parameter(recorder, name, value):
    parameters = [Parameter(name, value=value).to_parameter_msg()]
    return recorder.client.call_service(SetParameters, "localizer/set_parameters", parameters=parameters).results[0]


def drive_until_tracking(robot):
    """Drive until a new tracked pose arrives, and assert that it is correct."""
    recorder = robot.recorder
    previous_count = len(robot.recorder.poses)
    robot.drive_until(
        lambda: recorder.get_status() == "tracking" and len(recorder.poses) > previous_count + 3, "tracking"
    )
    recorder.client.spin_for(0.3)
    assert robot.simulator.truth.to(get_pose(recorder.poses[-1])).length < 0.5  # the robot is a scan or two ahead


def test_node_and_replay_give_identical_poses(recorder, tmp_path):
    with run_node("localizer", BUILDING_PARAMS):
        robot = SimulatedDrivers(recorder, create_building(), kidnap_times="4", people=2)
        robot.drive_scans(7)
        for _ in range(73):
            recorder.wait_until(lambda: recorder.clouds and has_caught_up(robot), "a particle cloud")
            robot.drive_scans(1, delay_s=0)
        recorder.client.spin_for(2)
    with create_bag(tmp_path / "bag") as bag:
        for index, event in enumerate(robot.events):
            bag.write_event(index, event)
    command = [sys.executable, "-m", "mcl_py", "localize", tmp_path / "bag", "--map", "building", "--no-plot"]
    subprocess.run([*command, "--set", "random_seed=7", "--out", tmp_path / "out"], check=True)
    with (tmp_path / "out/estimates.csv").open() as file:
        rows = {int(row["stamp"].replace(".", "")): row for row in csv.DictReader(file)}
    assert [get_stamp(message) for message in recorder.poses] == [
        stamp for stamp, row in rows.items() if row["confirmed"] == "1"
    ]
    tracked = [message for message in recorder.poses if rows[get_stamp(message)]["status"] == "tracking"]
    assert len(tracked) > 50
    for message in tracked:
        row = rows[get_stamp(message)]
        (x, y, yaw) = get_pose(message)
        assert max(abs(x - float(row["x"])), abs(y - float(row["y"])), abs(wrap_angle(yaw - float(row["yaw"])))) < 1e-6


def has_caught_up(robot):
    """Scans are best effort, so a test that must lose none stays within the subscription's depth."""
    scan_stamps = [event.stamp for event in robot.events if isinstance(event, Scan)]
    return get_stamp(robot.recorder.clouds[-1]) >= scan_stamps[-3]


def test_lifecycle_and_live_parameters(recorder):
    with run_node("localizer", {**BUILDING_PARAMS, "alpha1": 1, "max_particle": 9}) as node:
        robot = SimulatedDrivers(recorder, create_building())
        drive_until_tracking(robot)
        assert "did you mean max_particles?" in node.read_log()
        names = list(Params.get_specs())
        values = map(
            parameter_value_to_python,
            recorder.client.call_service(GetParameters, "localizer/get_parameters", names=names).values,
        )
        assert dict(zip(names, values, strict=True)) == Params(**BUILDING_PARAMS, alpha1=1).get_values()

        assert "at least 1" in set_parameter(recorder, "max_particles", 0).reason
        assert "finite" in set_parameter(recorder, "sigma_hit", math.nan).reason
        assert "clean it up" in set_parameter(recorder, "scan_topic", "other").reason
        assert set_parameter(recorder, "max_particles", 300).successful
        robot.drive_until(lambda: len(recorder.clouds[-1].poses) <= 300, "a smaller cloud")

        configure = Transition(id=Transition.TRANSITION_CONFIGURE)
        assert not recorder.client.call_service(ChangeState, "localizer/change_state", transition=configure).success
        assert change_state(recorder, "deactivate")
        recorder.wait_until(lambda: "not active" in recorder.get_message(), "the inactive message")
        previous_count = len(recorder.poses), len(recorder.get_transforms("map"))
        robot.drive_scans(20)
        assert (len(recorder.poses), len(recorder.get_transforms("map"))) == previous_count
        assert change_state(recorder, "activate")
        drive_until_tracking(robot)

        assert change_state(recorder, "deactivate") and change_state(recorder, "cleanup")
        assert set_parameter(recorder, "map", "missing.yaml").successful
        assert not change_state(recorder, "configure") and "no map file missing.yaml" in node.read_log()
        assert set_parameter(recorder, "map", "building").successful
        assert change_state(recorder, "configure") and change_state(recorder, "activate")
        drive_until_tracking(robot)
        assert change_state(recorder, "shutdown")


@pytest.mark.parametrize(
    ("name", "arguments", "reason"),
    [
        ("localizer", ["-p", "max_particles:=many"], "max_particles cannot be 'many'"),
        ("localizer", ["-p", "scan_topic:=my scan"], "not a valid topic name"),
        ("localizer", ["--params-file", "missing.yaml"], "ROS cannot start"),
        ("simulator", ["-p", "start:=[0.0, 2.0, 0.0]"], "does not fit"),
    ],
)
def test_invalid_arguments_are_reported_with_exit_code_1(client, name, arguments, reason):
    with run_node(name, None, *arguments, exit_code=1) as node:
        node.wait(STARTUP_TIMEOUT_S)
        assert reason in node.read_log()
