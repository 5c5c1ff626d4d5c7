"""Clients that call a localiser as Nav2's lifecycle manager and simple commander do."""

import time
import uuid
from itertools import pairwise

from bond.msg import Status
from geometry_msgs.msg import PoseWithCovarianceStamped
from lifecycle_msgs.msg import State, Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.parameter import Parameter
from topic_recorder import DEFAULT_TIMEOUT_S

from mcl_py.geometry import Gaussian
from mcl_py.ros.topics.endpoints import LATCHED_QOS, message_factory

SERVICE_TIMEOUT_S = 5.0
BOND_TIMEOUT_S = 4.0
TRANSITIONS = {
    "configure": (Transition.TRANSITION_CONFIGURE, State.PRIMARY_STATE_INACTIVE),
    "activate": (Transition.TRANSITION_ACTIVATE, State.PRIMARY_STATE_ACTIVE),
    "deactivate": (Transition.TRANSITION_DEACTIVATE, State.PRIMARY_STATE_INACTIVE),
    "cleanup": (Transition.TRANSITION_CLEANUP, State.PRIMARY_STATE_UNCONFIGURED),
    "shutdown": (Transition.TRANSITION_UNCONFIGURED_SHUTDOWN, State.PRIMARY_STATE_FINALIZED),
}


class BondEnd:
    """One end of a bond. `heartbeats` holds the peer's messages, and `is_broken` is set when the peer breaks it."""

    def __init__(self, node, name, topic="bond", period_s=0.1):
        self.heartbeats = []
        self.is_broken = False
        self._node = node
        self._status = Status(id=name, instance_id=str(uuid.uuid4()), active=True, heartbeat_timeout=BOND_TIMEOUT_S)
        self._publisher = node.create_publisher(Status, topic, 5)
        self._subscription = node.create_subscription(Status, topic, lambda message: self._on_status(message), 100)
        self._timer = node.create_timer(period_s, self._publish_status)

    def break_bond(self):
        self._status.active = False

    def close(self):
        self._node.destroy_timer(self._timer)
        self._node.destroy_subscription(self._subscription)
        self._node.destroy_publisher(self._publisher)

    def get_longest_gap(self):
        """Return the longest interval between heartbeats up to now, in seconds of the machine's steady clock."""
        times = [
            *(message.header.stamp.sec + message.header.stamp.nanosec / 1e9 for message in self.heartbeats),
            time.monotonic(),
        ]
        return max(later - earlier for earlier, later in pairwise(times))

    def _publish_status(self):
        if self._timer in self._node.timers:  # the executor still runs a call that it had queued before `close`
            self._publisher.publish(self._status)

    def _on_status(self, message):
        if message.id == self._status.id and message.instance_id != self._status.instance_id:
            if message.active:
                self.heartbeats.append(message)
            else:
                self.is_broken = True
                self.break_bond()
                self._publish_status()


class LifecycleManager:
    """Asserts that each transition succeeds within the timeouts of Nav2's manager. It can set parameters too."""

    def __init__(self, client, namespace=""):
        self.client = client
        self.bond = None
        self._namespace = namespace
        service_types = {
            "change_state": ChangeState,
            "get_state": GetState,
            "set_parameters_atomically": SetParametersAtomically,
        }
        self._services = {
            service_type: client.node.create_client(service_type, f"{namespace}amcl/{name}")
            for name, service_type in service_types.items()
        }
        assert client.wait_until(
            DEFAULT_TIMEOUT_S, lambda: all(service.service_is_ready() for service in self._services.values())
        )
        # DDS drops a response until the node has discovered the client, so the timeouts start at the first response.
        futures = (self._services[GetState].call_async(GetState.Request()) for _ in range(DEFAULT_TIMEOUT_S))
        assert any(client.wait_until(1, future.done) for future in futures), "the node never answered"

    def get_state(self):
        return self._call_service(GetState).current_state

    def change_state(self, name):
        transition, state = TRANSITIONS[name]
        assert (
            self._call_service(ChangeState, transition=Transition(id=transition)).success
            and self.get_state().id == state
        )

    def set_parameters(self, values):
        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        return self._call_service(SetParametersAtomically, parameters=parameters).result

    def start_up(self):
        self.change_state("configure")
        self.resume()

    def resume(self):
        self.change_state("activate")
        self.bond = BondEnd(self.client.node, "amcl", f"{self._namespace}bond")
        assert self.client.wait_until(BOND_TIMEOUT_S / 2, lambda: self.bond.heartbeats), "the bond did not form"

    def pause(self):
        assert not self.bond.is_broken and self.bond.get_longest_gap() < BOND_TIMEOUT_S
        self.change_state("deactivate")
        assert self.client.wait_until(BOND_TIMEOUT_S, lambda: self.bond.is_broken), "the node did not break the bond"
        self.bond.close()

    def reset(self):
        """Return the node to the unconfigured state, from any state."""
        if self.get_state().label == "active":
            self.change_state("deactivate")
            self.bond.close()
        if self.get_state().label == "inactive":
            self.change_state("cleanup")

    def _call_service(self, service_type, **fields):
        future = self._services[service_type].call_async(service_type.Request(**fields))
        assert self.client.wait_until(SERVICE_TIMEOUT_S, future.done), f"{service_type.__name__} timed out"
        return future.result()


def wait_until_nav2_active(client, pose, namespace="", on_retry=bool):
    """As Nav2's simple commander, wait for `active`, then repeat a zero-covariance pose until amcl_pose arrives."""
    poses = client.collect_messages(PoseWithCovarianceStamped, f"{namespace}amcl_pose", LATCHED_QOS)
    publisher = client.node.create_publisher(PoseWithCovarianceStamped, f"{namespace}initialpose", 10)
    for _ in range(10 * DEFAULT_TIMEOUT_S):
        if client.call_service(GetState, f"{namespace}amcl/get_state").current_state.label == "active":
            break
        client.spin_for(0.1)
    for _ in range(4 * DEFAULT_TIMEOUT_S):
        publisher.publish(message_factory.create_pose_with_covariance(Gaussian.from_std(pose, 0.0, 0.0), 0, "map"))
        on_retry()
        if client.wait_until(0.25, lambda: poses):
            return poses[0]
    raise AssertionError("timed out waiting for amcl_pose")
