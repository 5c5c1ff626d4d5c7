"""The faults of a robot's messages: each is logged once, and is listed for as long as it recurs."""

import logging

from mcl_py.events import SECOND

log = logging.getLogger(__name__)

MAX_FAULTS = 20
FAULT_TIMEOUT_NS = 5 * SECOND


class FaultLog:
    def __init__(self) -> None:
        self.now: int | None = None  # the stamp of the newest event, against which faults expire
        self._faults: dict[str, tuple[str, int | None]] = {}  # by key: the text, and `now` at the last report

    def report_fault(self, text: str, key: str = "") -> None:
        """Record a cause and its remedy. Texts with the same `key` count as one fault."""
        key = key or text
        if key not in self._faults:
            if len(self._faults) >= MAX_FAULTS:
                return
            log.warning("%s", text)
        self._faults[key] = text, self.now

    def advance_time(self, stamp: int) -> None:
        if self.now is None:
            self._faults = {key: (text, stamp) for key, (text, _) in self._faults.items()}
        self.now = stamp

    def list_active_faults(self) -> list[str]:
        return [text for text, stamp in self._faults.values() if abs((self.now or 0) - (stamp or 0)) < FAULT_TIMEOUT_NS]
