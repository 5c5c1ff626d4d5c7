"""Detects that a periodic message has stopped arriving."""

import time

from mcl_py.sources.clock_faults import has_timed_out


class TimeoutMonitor:
    """Tracks arrivals in wall time. The timeout grows with their period, so that a slow source does not time out."""

    def __init__(self) -> None:
        self._last_arrival_time: float | None = None
        self._last_interval_s = 0.0
        self._period_s = 0.0

    def record_arrival(self) -> None:
        now = time.monotonic()
        interval_s = now - (self._last_arrival_time or now)
        self._period_s = min(interval_s, self._last_interval_s)  # a single long pause does not count as the period
        self._last_interval_s = interval_s
        self._last_arrival_time = now

    @property
    def is_alive(self) -> bool:
        if self._last_arrival_time is None:
            return False
        return not has_timed_out(time.monotonic() - self._last_arrival_time, self._period_s)
