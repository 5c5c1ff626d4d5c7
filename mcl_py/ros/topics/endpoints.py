"""QoS profiles, the message factory, and endpoints whose callbacks log exceptions instead of stopping the node."""

import logging
import pkgutil
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack
from functools import cache
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.event_handler import PublisherEventCallbacks, SubscriptionEventCallbacks
from rclpy.exceptions import NameValidationException
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from std_srvs.srv import Empty, Trigger

from mcl_py.errors import MclError, ParameterError
from mcl_py.sources.messages.message_factory import MessageFactory

log = logging.getLogger(__name__)

LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
STATIC_TF_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
TF_QOS = QoSProfile(depth=100)
DEFERRED_POLL_PERIOD_S = 0.5
DEFERRED_CLOSE_TIMEOUT_S = 10.0  # for which closing waits for each task of a deferred service

# EventsExecutor crashes if an endpoint is destroyed while one of its QoS events is queued (ros2/rclpy#1644), so no
# endpoint has event callbacks. `CompatibilityMonitor` logs the mismatches that the default callbacks would.
NO_PUBLISHER_EVENTS = PublisherEventCallbacks(use_default_callbacks=False)
NO_SUBSCRIPTION_EVENTS = SubscriptionEventCallbacks(use_default_callbacks=False)


def create_sensor_qos(depth: int) -> Any:
    """Return a best-effort profile, with which a subscription matches both reliable and best-effort publishers."""
    return QoSProfile(depth=depth, reliability=ReliabilityPolicy.BEST_EFFORT)


@cache
def _import_message_type(type_name: str) -> Any:
    return pkgutil.resolve_name(type_name.replace("/", "."))


message_factory = MessageFactory(lambda type_name: _import_message_type(type_name)())


def create_reusing_factory(*type_names: str) -> MessageFactory:
    """Return a factory that refills one instance of each named type, because rclpy's constructors are slow.

    Publish each such message before creating the next.
    """
    instances = {type_name: _import_message_type(type_name)() for type_name in type_names}
    return MessageFactory(lambda type_name: instances.get(type_name) or _import_message_type(type_name)())


def guard_callback(callback: Callable[..., object]) -> Callable[..., None]:
    """Return a wrapper of `callback` that logs exceptions instead of raising them."""

    def call_guarded(*arguments: Any) -> None:
        try:
            callback(*arguments)
        except MclError as error:
            log.warning("%s", error)
        except Exception:
            log.exception("internal error in mcl_py; the node continues, but please report this")

    return call_guarded


def _fill_response(response: Any, get_message: Callable[[], str]) -> None:
    """Fill a `std_srvs/Trigger` response with the result of `get_message`, or with the MclError that it raises."""
    try:
        response.message = get_message()
    except MclError as error:
        response.message = str(error)
        raise
    response.success = True
    log.info("%s", response.message)


class Endpoints:
    """A group of publishers, subscriptions, services and timers of one node, which are destroyed together."""

    def __init__(self, node: Any) -> None:
        self.node = node
        self._exit_stack = ExitStack()

    def close(self) -> None:
        self._exit_stack.close()

    def on_close(self, callback: Callable[[], object]) -> None:
        """Call `callback` at `close`, before the endpoints that exist now are destroyed."""
        self._exit_stack.callback(callback)

    def create_publisher(self, message_type: type, topic: str, qos: Any = 1) -> Any:
        publisher = self.node.create_publisher(message_type, topic, qos, event_callbacks=NO_PUBLISHER_EVENTS)
        self._exit_stack.callback(self.node.destroy_publisher, publisher)
        return publisher

    def create_subscription(
        self, message_type: type, topic: str, callback: Callable[[Any], object], qos: Any, *, raw: bool = False
    ) -> Any:
        """With `raw`, `callback` receives the serialized message."""
        try:
            subscription = self.node.create_subscription(
                message_type, topic, guard_callback(callback), qos, event_callbacks=NO_SUBSCRIPTION_EVENTS, raw=raw
            )
        except (NameValidationException, ValueError):
            raise ParameterError(f"{topic!r} is not a valid topic name; use letters, digits, '_' and '/'") from None
        self._exit_stack.callback(self.node.destroy_subscription, subscription)
        return subscription

    def create_service(self, service_type: type, name: str, callback: Callable[[Any], object]) -> None:
        """Create a service with an empty response, which calls `callback` with the request and logs any error."""
        self._create_guarded_service(service_type, name, lambda request, _response: callback(request))

    def create_empty_service(self, name: str, callback: Callable[[], object]) -> None:
        self.create_service(Empty, name, lambda _request: callback())

    def create_trigger_service(self, name: str, callback: Callable[[], str]) -> None:
        """Create a `std_srvs/Trigger` service, whose message is the result of `callback` or the MclError it raises."""
        self._create_guarded_service(Trigger, name, lambda _request, response: _fill_response(response, callback))

    def create_deferred_trigger_service(self, name: str, start_task: Callable[[], "Future[str]"]) -> None:
        """Create a `std_srvs/Trigger` service that responds when its task ends. Other callbacks run meanwhile."""
        tasks: list[Future[str]] = []  # of the unanswered requests, in order
        requests: list[tuple[Any, Any]] = []  # their responses and headers

        def handle_request(_request: Any, response: Any) -> Any:
            try:
                tasks.append(start_task())
            except MclError as error:
                tasks.append(Future())
                tasks[-1].set_exception(error)
            return response

        def send_responses(timeout_s: float = 0.0) -> None:
            while tasks and wait(tasks[:1], timeout_s).done:
                response, header = requests.pop(0)
                guard_callback(_fill_response)(response, tasks.pop(0).result)
                send_response(response, header)

        service = self.node.create_service(Trigger, name, handle_request)
        self._exit_stack.callback(self.node.destroy_service, service)
        # Jazzy's EventsExecutor does not await a coroutine callback, so the executor's response is intercepted instead.
        send_response = service.send_response
        service.send_response = lambda response, header: requests.append((response, header))
        self.create_timer(DEFERRED_POLL_PERIOD_S, send_responses)
        self.on_close(lambda: guard_callback(send_responses)(DEFERRED_CLOSE_TIMEOUT_S))

    def create_timer(self, period_s: float, callback: Callable[[], object]) -> None:
        """Create a timer on the steady clock, which runs even while simulated time is paused."""

        def on_timer() -> None:  # has no parameters, or Kilted would pass a TimerInfo
            if timer in self.node.timers:  # the executor still runs a call that it queued before `close`
                guard_callback(callback)()

        timer = self.node.create_timer(period_s, on_timer, clock=Clock(clock_type=ClockType.STEADY_TIME))
        self._exit_stack.callback(self.node.destroy_timer, timer)

    def _create_guarded_service(self, service_type: type, name: str, callback: Callable[[Any, Any], object]) -> None:
        def handle_request(request: Any, response: Any) -> Any:
            guard_callback(callback)(request, response)
            return response

        service = self.node.create_service(service_type, name, handle_request)
        self._exit_stack.callback(self.node.destroy_service, service)
