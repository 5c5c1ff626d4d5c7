"""The node's end of a bond: the heartbeat by which Nav2's lifecycle manager knows that the node is alive."""

import threading
import time
import uuid
from typing import Any

from bond.msg import Status

from mcl_py.ros.topics.endpoints import Endpoints, message_factory

HEARTBEAT_TIMEOUT_S = 4.0  # announced to the manager but not enforced, because the node outlives its manager
MIN_HEARTBEAT_PERIOD_S = 0.01


class Bond:
    """Publishes heartbeats from a dedicated thread, so that a slow update or a large map cannot delay them."""

    def __init__(self, endpoints: Endpoints) -> None:
        self._bond_id = endpoints.node.get_name()
        self._publisher = endpoints.create_publisher(Status, "bond", 5)
        endpoints.create_subscription(Status, "bond", self._on_status, 100)  # the namespace's bonds share this topic
        self._instance_id = ""
        self._manager_instance_id = ""
        self._previous_manager_instance_id = ""
        self._stop_requested = threading.Event()
        self._thread: threading.Thread | None = None

    def start_heartbeat(self, period_s: float) -> None:
        """Start a new bond, unless `period_s` is zero or negative."""
        if period_s <= 0:
            return
        self._instance_id = str(uuid.uuid4())
        self._previous_manager_instance_id = self._manager_instance_id
        self._manager_instance_id = ""
        self._stop_requested.clear()
        period_s = max(period_s, MIN_HEARTBEAT_PERIOD_S)
        self._thread = threading.Thread(target=self._publish_heartbeats, args=[period_s], daemon=True)
        self._thread.start()

    def stop_heartbeat(self) -> None:
        """Break the bond with a final inactive status."""
        if self._thread:
            self._stop_requested.set()
            self._thread.join()
            self._thread = None

    def _publish_heartbeats(self, period_s: float) -> None:
        status = Status(
            id=self._bond_id,
            instance_id=self._instance_id,
            heartbeat_timeout=HEARTBEAT_TIMEOUT_S,
            heartbeat_period=period_s,
        )
        while True:
            status.header = message_factory.create_header(time.monotonic_ns(), "")
            status.active = not self._stop_requested.is_set()
            self._publisher.publish(status)
            if not status.active:
                return
            self._stop_requested.wait(period_s)

    def _on_status(self, message: Any) -> None:
        """Acknowledge the manager's breaking of this bond. Ignore its late messages from the previous bond."""
        ignored_ids = (self._instance_id, self._previous_manager_instance_id)
        if message.id != self._bond_id or message.instance_id in ignored_ids:
            return
        if message.active:
            self._manager_instance_id = message.instance_id
        elif message.instance_id == self._manager_instance_id:
            self.stop_heartbeat()
