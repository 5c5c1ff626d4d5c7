"""A preset in the localiser's process."""

import pytest

pytest.importorskip("rclpy")

from node_processes import run_node
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.parameter import Parameter, parameter_value_to_python
from topic_recorder import STARTUP_TIMEOUT_S, TopicRecorder


def test_preset_supplies_defaults_of_unset_parameters(client):
    recorder = TopicRecorder(client)
    with run_node("localizer", {"map": "mat", "preset": "mat_textbook", "max_particles": 40}):
        recorder.wait_until(lambda: recorder.diagnostics, "the localiser", STARTUP_TIMEOUT_S)
        names = ["method", "range_std", "max_particles", "plain.resampler"]
        values = client.call_service(GetParameters, "localizer/get_parameters", names=names).values
        assert list(map(parameter_value_to_python, values)) == ["plain", 0.05, 40, "multinomial"]
        changes = [Parameter(name, value=value) for name, value in (("preset", "none"), ("plain.jitter", 0.01))]
        parameters = [change.to_parameter_msg() for change in changes]
        results = client.call_service(SetParameters, "localizer/set_parameters", parameters=parameters).results
        assert [result.successful for result in results] == [False, True]
        assert "read-only" in results[0].reason
