"""Runs nodes as subprocesses and communicates with them over DDS, for the demo and the tests."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import rclpy
from rclpy.experimental import EventsExecutor
from rclpy.node import Node
from rclpy.qos import QoSProfile

from mcl_py.errors import MclError

DOMAIN_IDS = range(20, 100)  # the ports of higher domains can collide with Linux's ephemeral ports
FIRST_PARTICIPANT_PORT = 7410  # the discovery port of domain 0's first DDS participant
PORTS_PER_DOMAIN = 250
EXIT_TIMEOUT_S = 10.0
POLL_PERIOD_S = 0.02


def isolate_ros_domain() -> int:
    """Confine this process and its children to localhost and to an unused ROS domain. Return the domain's id."""
    for domain_id in random.sample(DOMAIN_IDS, len(DOMAIN_IDS)):
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            try:
                probe.bind(("127.0.0.1", FIRST_PARTICIPANT_PORT + PORTS_PER_DOMAIN * domain_id))
            except OSError:
                continue
        os.environ.update(ROS_DOMAIN_ID=str(domain_id), ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST")
        for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER"):
            os.environ.pop(name, None)
        return domain_id
    raise MclError(f"ROS domains {DOMAIN_IDS[0]} to {DOMAIN_IDS[-1]} are all in use; stop some nodes")


@contextmanager
def start_node_process(
    executable: str, log_file: IO[Any], params: Mapping[str, Any] | None = None, *ros_args: str
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run one of the package's executables during the `with` block, and stop it with SIGINT."""
    param_args = [arg for name, value in (params or {}).items() for arg in ("-p", f"{name}:={json.dumps(value)}")]
    command = [sys.executable, "-m", f"mcl_py.ros.{executable}", "--ros-args", *param_args, *ros_args]
    with subprocess.Popen(command, stdout=log_file, stderr=log_file) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(EXIT_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                process.kill()


class Client:
    """A context manager for a node in its own rclpy context. Callbacks run only while one of its methods waits."""

    def __enter__(self) -> "Client":
        self._context = rclpy.Context()
        rclpy.init(args=[], context=self._context)
        self.node = Node("client", context=self._context, start_parameter_services=False)
        self._executor = EventsExecutor(context=self._context)
        self._executor.add_node(self.node)
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown()
        self.node.destroy_node()
        self._context.shutdown()

    def collect_messages(self, message_type: type, topic: str, qos: QoSProfile | int = 100) -> list[Any]:
        """Return a list to which each message on `topic` is appended."""
        messages: list[Any] = []
        self.node.create_subscription(message_type, topic, lambda message: messages.append(message), qos)
        return messages

    def wait_until(self, timeout_s: float, condition: Callable[[], object]) -> bool:
        """Run callbacks until `condition` is true, and return whether that happened within `timeout_s`."""
        deadline = time.monotonic() + timeout_s
        while not condition():
            if (remaining_s := deadline - time.monotonic()) <= 0:
                return False
            self._executor.spin_once(timeout_sec=min(remaining_s, POLL_PERIOD_S))
        return True

    def spin_for(self, duration_s: float) -> None:
        self.wait_until(duration_s, lambda: False)

    def call_service(self, service_type: Any, name: str, timeout_s: float = 30.0, **request_fields: Any) -> Any:
        """Return the service's response. Raise an MclError on a timeout."""
        client = self.node.create_client(service_type, name)
        if self.wait_until(timeout_s, client.service_is_ready):
            future = client.call_async(service_type.Request(**request_fields))
            if self.wait_until(timeout_s, future.done):
                return future.result()
        raise MclError(f"the service {name} did not answer in {timeout_s:g} s; see its node's log")
