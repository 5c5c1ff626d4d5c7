"""The interface that bags and logs share."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mcl_py.errors import RecordingError
from mcl_py.events import MAX_STAMP_S, SECOND, Event
from mcl_py.geometry import Array

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TimeWindow:
    """The part of a recording that is read, in seconds from its start. A `duration` of None extends to its end."""

    start: float = 0.0
    duration: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.start < MAX_STAMP_S:
            raise RecordingError(f"start is {self.start:g}; give the seconds from the recording's start, 0 or more")
        if self.duration is not None and not self.duration > 0:
            raise RecordingError(f"duration is {self.duration:g}; give a positive number of seconds")

    def compute_bounds(self, origin: int) -> tuple[int, int]:
        """Return the first stamp inside the window and the first after it, for a recording that starts at `origin`."""
        max_stamp = round(MAX_STAMP_S * SECOND)
        begin = origin + round(self.start * SECOND)
        end = begin + round(min(self.duration or math.inf, MAX_STAMP_S) * SECOND)
        return min(begin, max_stamp), min(end, max_stamp)

    def create_empty_error(self, path: Path, length_ns: int) -> RecordingError:
        """Return the error for a window that starts after the end of a recording."""
        return RecordingError(
            f"start is {self.start:g} s, but {path} is only {length_ns / SECOND:,.1f} s long; give an earlier start"
        )


WHOLE_RECORDING = TimeWindow()


class Trajectory(NamedTuple):
    """Poses of the robot that a recording contains."""

    stamps: Array  # (N,) of int64, in nanoseconds, strictly increasing
    poses: Array  # (N, 3): x, y, yaw
    frame: str  # the frame in which the poses are given


class Recording(ABC):
    """A file that is read as a stream of events. Invalid messages or lines are skipped and counted."""

    def __init__(self, path: Path, window: TimeWindow) -> None:
        self.path = path
        self.window = window
        self.start_stamp: int | None = None  # the recording's start on the events' clock; set by the first reading
        self.topics: dict[str, str] = {}  # the selected topics, by parameter name
        self.is_truncated = False
        self.skipped_count = 0
        self.first_skip_reason = ""

    @abstractmethod
    def events(self) -> Iterator[Event]:
        """Yield the window's events in recorded order. Raises RecordingError at the end if there was no reading."""

    @abstractmethod
    def get_progress(self) -> float:
        """Return the fraction of the window that `events` has read."""

    def read_trajectory(self, source: str) -> Trajectory:
        """Return the window's poses from `source`: "tf", or the name of a pose or odometry topic."""
        raise RecordingError(f"{self.path} is a log, so it has no '{source}' to take poses from; give a reference file")

    def create_summary(self) -> dict[str, Any]:
        """Return this recording's entries for `summary.json`."""
        return {"recording": str(self.path), "cut_off": self.is_truncated, "messages_skipped": self.skipped_count}

    def _record_skip(self, reason: str) -> None:
        self.skipped_count += 1
        self.first_skip_reason = self.first_skip_reason or reason

    def _log_data_loss(self) -> None:
        if self.is_truncated:
            log.warning("%s is cut off or damaged, so only its readable part was replayed", self.path)
        if self.skipped_count:
            log.warning("%d unusable messages were skipped. The first: %s", self.skipped_count, self.first_skip_reason)
