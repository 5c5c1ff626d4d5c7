"""Reports the localisation status on a latched topic, its details on /diagnostics, and its changes in the log."""

import logging
from collections.abc import Callable, Iterable

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from std_msgs.msg import String

from mcl_py.events import Estimate
from mcl_py.ros.topics.endpoints import LATCHED_QOS, Endpoints, message_factory
from mcl_py.ros.topics.log_forwarding import strip_numbers
from mcl_py.ros.topics.timeout_monitor import TimeoutMonitor
from mcl_py.runtime.calibration_report import format_diagnostic_values

log = logging.getLogger(__name__)

STATUS_TOPIC = "localization_status"
WAITING = "waiting"  # the status while no reading is being used
DIAGNOSTIC_LEVELS = {"tracking": DiagnosticStatus.OK, "lost": DiagnosticStatus.ERROR}  # any other status is WARN
DIAGNOSTICS_PERIOD_S = 1.0
# Most faults are transient, so one is logged only after this many consecutive reports.
MIN_FAULT_REPORT_COUNT = 2
MIN_STARTUP_FAULT_REPORT_COUNT = 5  # before the first estimate, while drivers start and are discovered


class StatusPublisher:
    """Calls `diagnose_blocker` for the message while there are no estimates, and `list_warnings` otherwise."""

    def __init__(
        self,
        endpoints: Endpoints,
        diagnose_blocker: Callable[[], str],
        list_warnings: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        self._node = endpoints.node
        self._diagnose_blocker = diagnose_blocker
        self._list_warnings = list_warnings
        self._status_publisher = endpoints.create_publisher(String, STATUS_TOPIC, LATCHED_QOS)
        self._diagnostics_publisher = endpoints.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._status = ""
        self._previous_key = ""  # a key is a message without its numbers
        self._logged_key = ""
        self._report_count = 0  # consecutive reports with the same key
        self._min_report_count = MIN_STARTUP_FAULT_REPORT_COUNT
        self._estimate: Estimate | None = None
        self._estimate_monitor = TimeoutMonitor()
        self.clear_estimate()
        endpoints.create_timer(DIAGNOSTICS_PERIOD_S, self._on_timer)

    def record_estimate(self, estimate: Estimate) -> None:
        self._estimate_monitor.record_arrival()
        self._estimate = estimate
        self._min_report_count = MIN_FAULT_REPORT_COUNT
        if estimate.status != self._status:
            self._publish_status()

    def clear_estimate(self) -> None:
        """Discard the last estimate, and report `waiting`."""
        self._estimate = None
        self._publish_status()

    def _on_timer(self) -> None:
        if not self._estimate_monitor.is_alive:
            self._estimate = None
        message = self._publish_status()
        key = strip_numbers(message)
        has_fault = message != self._status
        self._report_count = self._report_count + 1 if key == self._previous_key else 1
        if key != self._logged_key and (not has_fault or self._report_count >= self._min_report_count):
            log.log(logging.WARNING if has_fault else logging.INFO, "%s", message)
            self._logged_key = key
        self._previous_key = key

    def _publish_status(self) -> str:
        """Publish the diagnostics, and the status if it has changed. Return the diagnostic message."""
        status = self._estimate.status if self._estimate else WAITING
        if status != self._status:
            self._status = status
            self._status_publisher.publish(String(data=status))
        faults = ". ".join(self._list_warnings()) if self._estimate else self._diagnose_blocker()
        message = f"{status}: {faults}" if faults else status
        values = {"status": status, **(_format_values(self._estimate) if self._estimate else {})}
        level = DIAGNOSTIC_LEVELS.get(status, DiagnosticStatus.WARN)
        node_name = self._node.get_fully_qualified_name()
        entry = DiagnosticStatus(
            level=max(level, DiagnosticStatus.WARN) if faults else level,
            name=f"{node_name.lstrip('/')}: localization",
            message=message,
            hardware_id=node_name,
            values=[KeyValue(key=key, value=value) for key, value in values.items()],
        )
        header = message_factory.create_header(self._node.get_clock().now().nanoseconds, "")
        self._diagnostics_publisher.publish(DiagnosticArray(header=header, status=[entry]))
        return message


def _format_values(estimate: Estimate) -> dict[str, str]:
    """Return the key-value pairs that /diagnostics shows for `estimate`."""
    x_variance, y_variance, yaw_variance = estimate.covariance.diagonal()
    numbers = {
        "fit": estimate.fit,
        "hypotheses": len(estimate.hypotheses),
        "position_std": (x_variance + y_variance) ** 0.5,
        "yaw_std": yaw_variance**0.5,
        **{f"odometry_{name}": value for name, value in estimate.calibration._asdict().items()},
    }
    calibrations = {
        key: value
        for calibration in estimate.lidar_calibrations
        for key, value in format_diagnostic_values(calibration).items()
    }
    formatted = {key: f"{number:.5g}" for key, number in numbers.items()}
    return {"confirmed": str(bool(estimate.confirmed)).lower(), **formatted, **calibrations}
