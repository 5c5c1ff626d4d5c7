"""Forwards the package's `logging` records to a node's logger."""

import logging
import re
import time
from typing import Any

THROTTLE_PERIOD_S = 10.0
MAX_DISTINCT_WARNINGS = 100  # per THROTTLE_PERIOD_S


def strip_numbers(text: str) -> str:
    return re.sub(r"[-\d.,]+", "", text)


class RosHandler(logging.Handler):
    """Logs warnings and errors that differ only in their numbers at most once per THROTTLE_PERIOD_S."""

    def __init__(self, logger: Any) -> None:
        super().__init__()
        self._logger = logger
        self._log_times: dict[str, float] = {}  # by message without its numbers

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy allows one severity per call site, so each severity has its own call.
        if record.levelno < logging.WARNING:
            self._logger.info(self.format(record))
        elif self._accept_message(record.getMessage()):
            if record.levelno == logging.WARNING:
                self._logger.warning(self.format(record))
            else:
                self._logger.error(self.format(record))

    def _accept_message(self, message: str) -> bool:
        """Return whether `message` passes the throttle, and record it if so."""
        now = time.monotonic()
        self._log_times = {
            key: log_time for key, log_time in self._log_times.items() if now - log_time < THROTTLE_PERIOD_S
        }
        key = strip_numbers(message)
        if key in self._log_times or len(self._log_times) >= MAX_DISTINCT_WARNINGS:
            return False
        self._log_times[key] = now
        return True


def forward_logs(node: Any) -> None:
    logger = logging.getLogger("mcl_py")
    logger.handlers = [RosHandler(node.get_logger())]
    logger.propagate = False
    logger.setLevel(logging.INFO)
