"""Bounds the latency when many readings that waited for odometry or for a transform are released at once."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from mcl_py.events import MAX_SENSORS, Event, Reading

MAX_DUTY_CYCLE = 0.8  # the fraction of wall time that the filter may use in the long run
MAX_EXCESS_S = 0.2  # processing time above MAX_DUTY_CYCLE at which shedding starts: after 1 s of continuous work


class LoadShedder:
    """A leaky bucket of processing time, which fills while the filter runs and drains at MAX_DUTY_CYCLE."""

    def __init__(self) -> None:
        self._newest_stamps: dict[str, int] = {}  # by sensor
        self._excess_s = 0.0
        self._last_update_time = time.monotonic()

    @contextmanager
    def track_batch(self, events: list[Event]) -> Iterator[None]:
        """Count the `with` block as the processing time of `events`."""
        if len(self._newest_stamps) > MAX_SENSORS:
            self._newest_stamps.clear()
        self._newest_stamps.update((event.sensor, event.stamp) for event in events if isinstance(event, Reading))
        self._update_excess(duty_cycle=0.0)
        yield
        self._update_excess(duty_cycle=1.0)

    def should_skip(self, reading: Reading) -> bool:
        """Return whether to drop `reading`, which is never a sensor's newest. Call this inside `track_batch`."""
        self._update_excess(duty_cycle=1.0)
        is_newest = self._newest_stamps.get(reading.sensor, reading.stamp) == reading.stamp
        return self._excess_s > MAX_EXCESS_S and not is_newest

    def _update_excess(self, duty_cycle: float) -> None:
        """Account for the time since the last call, of which the filter used the fraction `duty_cycle`."""
        now = time.monotonic()
        excess_s = self._excess_s + (duty_cycle - MAX_DUTY_CYCLE) * (now - self._last_update_time)
        self._excess_s = min(max(excess_s, 0.0), 2 * MAX_EXCESS_S)
        self._last_update_time = now
