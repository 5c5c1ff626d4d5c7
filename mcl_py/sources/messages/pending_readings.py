"""A bounded queue for the readings of one frame that wait for their mount."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from mcl_py.events import Event
from mcl_py.geometry import Array

MAX_PENDING_READINGS = 200
MAX_PENDING_CLOUDS = 40  # each may have several megabytes


class PendingReading(NamedTuple):
    stamp: int
    create_event: Callable[[Array], Event]  # takes `base_from_sensor`


class PendingReadings(deque[PendingReading]):
    def __init__(self, first_stamp: int, is_lidar: bool, max_count: int) -> None:
        super().__init__(maxlen=max_count)
        self.first_stamp = first_stamp  # of the first reading that waited, which may have been dropped since
        self.is_lidar = is_lidar

    def has_lidar_waited(self, duration_ns: int) -> bool:
        """Return whether the readings are a lidar's, and their stamps have spanned `duration_ns`."""
        return self.is_lidar and abs(self[-1].stamp - self.first_stamp) >= duration_ns
