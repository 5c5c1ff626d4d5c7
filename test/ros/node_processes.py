"""Nodes as processes, and a simulated robot that the test steps."""

import sys
import tempfile
from contextlib import contextmanager

from topic_recorder import STARTUP_TIMEOUT_S

from mcl_py.events import SECOND, Scan
from mcl_py.params.simulator import SimParams
from mcl_py.ros.demo.harness import start_node_process
from mcl_py.ros.nodes.simulator import DriverPublishers
from mcl_py.ros.topics.endpoints import Endpoints
from mcl_py.sim.simulator import Simulator


@contextmanager
def run_node(executable, params=None, *ros_args, exit_code=0):
    """Yield a node's process, with a `read_log` method. Assert that it exits with `exit_code` and no traceback."""
    with tempfile.NamedTemporaryFile("a") as log_file, open(log_file.name, encoding="utf-8") as reader:  # noqa: PTH123

        def read_log():
            reader.seek(0)
            return reader.read()

        try:
            with start_node_process(executable, log_file, params, *ros_args) as process:
                process.read_log = read_log
                yield process
        finally:
            sys.stdout.write(read_log())  # pytest shows it if the test fails
        assert process.returncode == exit_code, f"{executable} exited with {process.returncode}, expected {exit_code}"
        assert "Traceback" not in read_log()


def publish_messages(recorder, message_type, topic, *messages, qos=10):
    """Publish `messages` once `topic` has a subscriber."""
    publisher = recorder.client.node.create_publisher(message_type, topic, qos)
    recorder.wait_until(publisher.get_subscription_count, f"a subscriber to {topic}", STARTUP_TIMEOUT_S)
    recorder.client.spin_for(0.3)  # the other end must discover this publisher too
    for message in messages:
        publisher.publish(message)


class SimulatedDrivers:
    """Publishes a simulated robot's topics. The simulation advances only while the test drives it."""

    def __init__(self, recorder, grid, **params):
        self.recorder = recorder
        self.simulator = Simulator(grid, SimParams(**params), 100 * SECOND)
        self.events = []
        self._drivers = DriverPublishers(
            Endpoints(recorder.client.node), Simulator(grid, SimParams(**params)), publish_odom_tf=True
        )
        recorder.wait_until(lambda: recorder.diagnostics, "the localiser", STARTUP_TIMEOUT_S)
        recorder.client.spin_for(1)  # for the rest of the discovery

    def drive_scans(self, scan_count, delay_s=0.03):
        """Simulate until `scan_count` more scans have been published, waiting `delay_s` after each."""
        while scan_count:
            for event in self.simulator.step():
                self.events.append(event)
                self._drivers.publish_event(event)
                if isinstance(event, Scan):
                    scan_count -= 1
                    self.recorder.client.spin_for(delay_s)

    def drive_until(self, condition, description):
        for _ in range(300):
            self.drive_scans(1)
            if condition():
                return
        self.recorder.wait_until(condition, description, timeout_s=1)
