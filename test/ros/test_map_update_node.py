"""The localizer's `updated_map` topic and `save_updated_map` service."""

import threading
from concurrent.futures import Future

import numpy as np
import pytest

pytest.importorskip("rclpy")

from nav_msgs.msg import OccupancyGrid
from node_processes import SimulatedDrivers, run_node
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from std_srvs.srv import Trigger
from topic_recorder import TopicRecorder

from mcl_py.maps.grid import FREE, OCCUPIED
from mcl_py.maps.load import load_map
from mcl_py.ros.topics.endpoints import LATCHED_QOS, Endpoints
from mcl_py.sources.messages.parsing import grid_from_message


def set_parameter(client, name, value):
    parameters = [Parameter(name, value=value).to_parameter_msg()]
    assert client.call_service(SetParameters, "localizer/set_parameters", parameters=parameters).results[0].successful


def test_node_publishes_and_saves_the_updated_map(client, tmp_path):
    recorder = TopicRecorder(client, subscribe_to_displays=False)
    maps = client.collect_messages(OccupancyGrid, "updated_map", LATCHED_QOS)
    grid = load_map("building")
    params = {"map": "building", "random_seed": 7, "updated_map_directory": str(tmp_path / "map")}
    with run_node("localizer", params):
        robot = SimulatedDrivers(recorder, grid, furniture_removed=1.0, seed=1)
        robot.drive_until(lambda: recorder.get_status() == "tracking", "tracking")
        response = client.call_service(Trigger, "save_updated_map")
        assert not response.success and "update_map=true" in response.message
        assert not maps and not any(tmp_path.iterdir())

        def count_removed_cells(updated):
            return np.count_nonzero((updated.cells == FREE) & (grid.cells == OCCUPIED))

        set_parameter(client, "update_map", True)
        robot.drive_until(lambda: maps and count_removed_cells(grid_from_message(maps[-1])) > 20, "removed furniture")
        assert maps[-1].header.frame_id == "map"
        for name in ("map", "map-2"):
            response = client.call_service(Trigger, "save_updated_map")
            assert response.success and str(tmp_path / name / "map.yaml") in response.message
            assert count_removed_cells(load_map(tmp_path / name / "map.yaml")) > 20

        set_parameter(client, "updated_map_directory", str(tmp_path / "map/map.yaml/below_a_file"))
        response = client.call_service(Trigger, "save_updated_map")
        assert not response.success and "map.yaml" in response.message
    assert sorted(path.name for path in tmp_path.iterdir()) == ["map", "map-2"]


def test_other_callbacks_run_while_a_deferred_service_waits(client):
    task = Future()
    has_started = threading.Event()
    endpoints = Endpoints(client.node)
    endpoints.create_deferred_trigger_service("slow", lambda: has_started.set() or task)
    endpoints.create_timer(0.05, lambda: has_started.is_set() and not task.done() and task.set_result("finished"))
    response = client.call_service(Trigger, "slow")
    endpoints.close()
    assert response.success and response.message == "finished"
