"""A lifecycle node that creates a component at `configure` and releases it at `cleanup`."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from lifecycle_msgs.srv import ChangeState
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn

from mcl_py.errors import MclError, ParameterError
from mcl_py.params import Parameters
from mcl_py.params.topics import TopicParams
from mcl_py.ros.nodes.parameters import add_change_callback, declare_parameters
from mcl_py.ros.topics.endpoint_compatibility import CompatibilityMonitor
from mcl_py.ros.topics.endpoints import Endpoints
from mcl_py.ros.topics.log_forwarding import forward_logs

log = logging.getLogger(__name__)

# Parameters that cannot change while the node is configured.
STATIC_PARAMETERS = {*TopicParams.get_specs(), "heading_source"} - {"tf_broadcast", "transform_tolerance"}
INACTIVE_MESSAGE = "the node is not active; activate it"


class NodeComponent(Protocol):
    """The state and the endpoints that a node holds from `configure` until `cleanup`."""

    method_parameter: str  # the name of the parameter that selects the estimator, which is static too

    def set_active(self, active: bool) -> None: ...

    def configure(self, params: Any) -> None:
        """Apply changed parameters, or raise an MclError to reject them."""


class ManagedNode(LifecycleNode):
    """A lifecycle node. `create_component` is called with its endpoints and an instance of `params_type`."""

    def __init__(
        self, name: str, params_type: type[Parameters], create_component: Callable[[Endpoints, Any], NodeComponent]
    ) -> None:
        super().__init__(name)
        forward_logs(self)
        # Set before anything can raise, because Kilted calls `destroy_node` on a partly constructed node too.
        self._endpoints = Endpoints(self)
        self._component: NodeComponent | None = None
        self._params = declare_parameters(self, params_type)
        self._create_component = create_component
        add_change_callback(self, params_type, self._apply_changes)
        for service in self.services:
            if service.srv_type is ChangeState:
                service.callback = partial(_change_state, service.callback)

    def start_unmanaged(self) -> "ManagedNode":
        """Configure and activate the node without a lifecycle manager. Exit the process if that fails."""
        if self.trigger_configure() != TransitionCallbackReturn.SUCCESS:
            raise SystemExit(1)  # `on_configure` has logged the reason
        self.trigger_activate()
        return self

    def on_configure(self, state: Any) -> Any:
        try:
            self._component = self._create_component(self._endpoints, self._params)
            CompatibilityMonitor(self._endpoints)
        except Exception as error:  # rclpy would discard it without logging
            log.error("%s", error, exc_info=not isinstance(error, MclError))
            self._endpoints.close()
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: Any) -> Any:
        return self._set_active(True)

    def on_deactivate(self, state: Any) -> Any:
        return self._set_active(False)

    def on_cleanup(self, state: Any) -> Any:
        self._set_active(False)
        self._endpoints.close()
        self._component = None
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def destroy_node(self) -> None:
        self.on_shutdown(None)
        super().destroy_node()
        self._state_machine.destroy_when_not_in_use()  # rclpy omits this, which leaves the node in the ROS graph

    def _set_active(self, active: bool) -> Any:
        if self._component:
            self._component.set_active(active)
        return TransitionCallbackReturn.SUCCESS

    def _apply_changes(self, changes: dict[str, Any]) -> None:
        params = self._params.updated(changes)
        if self._component:
            old_values = self._params.get_values()
            new_values = params.get_values()
            for name in (*STATIC_PARAMETERS, self._component.method_parameter):
                if new_values[name] != old_values[name]:
                    raise ParameterError(
                        f"{name} cannot change while the node is configured; clean it up or restart it"
                    )
            self._component.configure(params)
        self._params = params


def _change_state(callback: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
    """Return the response of `callback`, or a failure for an invalid transition, at which rclpy raises."""
    try:
        return callback(request, response)
    except RuntimeError:
        return ChangeState.Response(success=False)  # rcl has logged the reason
