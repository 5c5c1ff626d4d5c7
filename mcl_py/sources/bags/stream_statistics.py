"""The rate, gaps, frames and clock offset of info message stream in a recording."""

import statistics
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field

from mcl_py.errors import MessageError
from mcl_py.events import CLOCK_JUMP_NS, SECOND
from mcl_py.sources.bags.bag_file import BagFile, is_static_tf
from mcl_py.sources.messages.frame_tree import MAX_FRAMES, normalize_frame_name
from mcl_py.sources.messages.message_types import CLOCK, IMU, LIDAR_TYPES, MARKERS, ODOMETRY, POSE, RANGE, TF_TYPES
from mcl_py.sources.messages.parsing import get_stamp

SUPPORTED_TYPES = (*LIDAR_TYPES, RANGE, IMU, ODOMETRY, POSE, MARKERS, *TF_TYPES)
MEDIAN_WINDOW_SIZE = 1000  # the number of most recent messages over which medians are computed


@dataclass
class StampStatistics:
    """Statistics of one stream's stamps, in bounded memory."""

    count: int = 0
    first: int = 0
    newest: int = 0
    longest_gap: int = 0
    _gaps: deque[int] = field(default_factory=lambda: deque(maxlen=MEDIAN_WINDOW_SIZE))
    _clock_offsets: deque[int] = field(default_factory=lambda: deque(maxlen=MEDIAN_WINDOW_SIZE))

    def add_stamp(self, stamp: int, now: int | None) -> None:
        """Add a message's stamp. `now` is its receive time on a reference clock, if known."""
        gap = stamp - self.newest
        if self.count and gap > 0:
            self._gaps.append(gap)
            self.longest_gap = max(self.longest_gap, gap)
        if not self.count:
            self.first = stamp
        if not self.count or not -CLOCK_JUMP_NS < gap < 0:
            self.newest = stamp
        if now is not None:
            self._clock_offsets.append(stamp - now)
        self.count += 1

    @property
    def period(self) -> float | None:
        """The median interval in seconds, or None if the stamps have never advanced."""
        return statistics.median(self._gaps) / SECOND if self._gaps else None

    @property
    def lead(self) -> int | None:
        """The median of stamp minus receive time, in nanoseconds."""
        return statistics.median_low(self._clock_offsets) if self._clock_offsets else None


def measure_simulation_clock(bag: BagFile) -> int | None:
    """Return the median of the simulated time on /clock minus the recorder's time, or None if there is no /clock."""
    clock = StampStatistics()
    for topic, data in bag.read_messages([name for name, info in bag.topics.items() if info.kind == CLOCK]):
        with suppress(MessageError):
            time = bag.decode_message(topic, data).clock
            clock.add_stamp(time.sec * SECOND + time.nanosec, bag.recorded_at)
    return clock.lead


def collect_stream_statistics(bag: BagFile) -> dict[tuple[str, str], StampStatistics]:
    """Return statistics by (topic, frames) for all supported types. The reference clock is the recorder's."""
    streams = defaultdict[tuple[str, str], StampStatistics](StampStatistics)
    for topic, data in bag.read_messages([name for name, info in bag.topics.items() if info.kind in SUPPORTED_TYPES]):
        with suppress(MessageError):  # the replay reports these
            msg = bag.decode_message(topic, data)
            is_static = is_static_tf(topic, bag.topics[topic].kind)
            for stamped in getattr(msg, "transforms", getattr(msg, "markers", [msg])):
                frames = (
                    normalize_frame_name(stamped.header.frame_id),
                    normalize_frame_name(getattr(stamped, "child_frame_id", "")),
                )
                key = topic, " -> ".join(filter(None, frames))
                if key in streams or len(streams) < MAX_FRAMES:
                    streams[key].add_stamp(get_stamp(stamped), None if is_static else bag.recorded_at)
    return dict(sorted(streams.items()))
