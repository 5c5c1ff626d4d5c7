"""The localiser as Nav2's lifecycle manager expects it: named `amcl`, initially unconfigured, and with a bond."""

from functools import partial
from typing import Any

from rclpy.lifecycle import TransitionCallbackReturn

from mcl_py.params import Params
from mcl_py.ros.nodes.lifecycle import ManagedNode
from mcl_py.ros.nodes.localizer import LocalizerComponent
from mcl_py.ros.nodes.pose_store import PoseStore
from mcl_py.ros.topics.bond import Bond
from mcl_py.ros.topics.endpoints import Endpoints
from mcl_py.ros.topics.status import StatusPublisher

MAP_LOAD_TIMEOUT_S = 2.0  # how long `configure` waits for a map file; the lifecycle manager allows 5 s
UNCONFIGURED_MESSAGE = "the node is not configured; list it in a lifecycle manager's node_names, or set autostart_node"


class AmclNode(ManagedNode):
    _params: Params

    def __init__(self) -> None:
        super().__init__("amcl", Params, partial(LocalizerComponent, PoseStore(), MAP_LOAD_TIMEOUT_S))
        self._bond = Bond(Endpoints(self))
        self._unconfigured_endpoints = Endpoints(self)
        if self._params.autostart_node:
            self.start_unmanaged()
        else:
            self._report_unconfigured()

    def on_configure(self, state: Any) -> Any:
        result = super().on_configure(state)
        if result == TransitionCallbackReturn.SUCCESS:
            self._unconfigured_endpoints.close()
        return result

    def on_cleanup(self, state: Any) -> Any:
        result = super().on_cleanup(state)
        self._report_unconfigured()
        return result

    def _set_active(self, active: bool) -> Any:
        self._bond.stop_heartbeat()
        if active:
            self._bond.start_heartbeat(self._params.bond_heartbeat_period)
        return super()._set_active(active)

    def _report_unconfigured(self) -> None:
        StatusPublisher(self._unconfigured_endpoints, lambda: UNCONFIGURED_MESSAGE)
