"""Lists the incidents of a replay, from its estimates, its input streams and the quality of its poses."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from mcl_py.evaluation.jumps import Jump, find_jumps
from mcl_py.evaluation.playback import ReplayObserver
from mcl_py.evaluation.quality import WINDOW_S, ReadingSamples
from mcl_py.evaluation.run import Run, find_intervals, transform_poses
from mcl_py.events import SECOND, Estimate, Event, InitialPose, Odometry, Range, Scan
from mcl_py.geometry import Array, Pose

MIN_GAP_S = 0.5
MIN_GAP_PERIODS = 4.5  # of a stream's median period
MIN_STATUS_DURATION_S = 1.0  # of a listed interval that is not `tracking`
MAX_STARTUP_S = 3.0  # global localization at the start is listed only if it takes longer
POOR_QUALITY = 0.5
MIN_POOR_QUALITY_DURATION_S = 2.0
KIDNAP_LOOKBACK_S = 60.0  # before a jump, in which the kidnap that caused it is searched for
EVIDENCE_S = 2.0  # before a kidnap and after its jump, in which the two poses are compared
MIN_KIDNAP_QUALITY_MARGIN = 0.15
MIN_QUALITY_COLLAPSE = 0.35

IncidentKind = Literal["kidnap", "pose_jump", "lost", "ambiguous", "poor_quality", "odometry_reset", "sensor_gap"]


class Incident(NamedTuple):
    """An anomaly in a replay. Its position is the published one, or else the most probable one."""

    kind: IncidentKind
    time: float  # seconds from the recording's start
    duration: float  # seconds
    x: float
    y: float
    cause: str


class InputLog(ReplayObserver):
    """Keeps the stamps of odometry, of each lidar and range sensor, and of initial poses."""

    def __init__(self) -> None:
        self.odometry_stamps = array("q")
        self.sensor_stamps: defaultdict[str, array[int]] = defaultdict(partial(array, "q"))
        self.initial_pose_stamps: list[int] = []

    def observe_batch(self, events: Sequence[Event], estimates: Sequence[Estimate]) -> None:
        for event in events:
            if isinstance(event, Odometry):
                self.odometry_stamps.append(event.stamp)
            elif isinstance(event, (Scan, Range)):
                self.sensor_stamps[event.sensor].append(event.stamp)
            elif isinstance(event, InitialPose):
                self.initial_pose_stamps.append(self.odometry_stamps[-1] if self.odometry_stamps else event.stamp)


def find_incidents(run: Run, samples: ReadingSamples, inputs: InputLog, start_stamp: int) -> list[Incident]:
    """Return the incidents in order of time. `run` needs all its fields; `start_stamp` is the time 0."""
    finder = _IncidentFinder(run, samples, inputs, start_stamp)
    jumps = list(finder.find_jumps_and_kidnaps())
    kidnaps = [incident for incident in jumps if incident.kind == "kidnap"]
    intervals = [
        interval
        for interval in (*finder.find_status_intervals(), *finder.find_poor_quality())
        if not any(_is_within(interval, kidnap) for kidnap in kidnaps)
    ]
    incidents = [*jumps, *intervals, *finder.find_odometry_resets(), *finder.find_gaps()]
    return sorted(incidents, key=lambda incident: incident.time)


def _is_within(interval: Incident, kidnap: Incident) -> bool:
    """Return whether `interval` only describes the recovery from `kidnap`."""
    end = kidnap.time + kidnap.duration + EVIDENCE_S
    return kidnap.time - WINDOW_S <= interval.time and interval.time + interval.duration <= end


class _IncidentFinder:
    def __init__(self, run: Run, samples: ReadingSamples, inputs: InputLog, start_stamp: int) -> None:
        assert run.published_poses is not None and run.continuous_poses is not None
        assert run.status is not None and run.quality is not None
        self._run = run
        self._samples = samples
        self._inputs = inputs
        self._start_stamp = start_stamp
        self._published_poses = run.published_poses
        self._continuous_poses = run.continuous_poses
        self._status = run.status
        self._quality = run.quality
        self._newest_stamps = np.maximum.accumulate(run.stamps)

    def find_jumps_and_kidnaps(self) -> Iterator[Incident]:
        """Yield an incident for each series of jumps of the published pose that are under EVIDENCE_S apart."""
        series: list[list[Jump]] = []
        elapsed_s = self._run.elapsed_s
        for jump in find_jumps(self._run, self._published_poses, self._samples.grid.scale):
            if not series or elapsed_s[jump.estimate_index] - elapsed_s[series[-1][-1].estimate_index] > EVIDENCE_S:
                series.append([])
            series[-1].append(jump)
        previous_index = 0
        for jumps in series:
            yield self._classify_jumps(jumps, previous_index)
            previous_index = jumps[-1].estimate_index

    def find_status_intervals(self) -> Iterator[Incident]:
        """Yield the intervals that are not `tracking`, each under its predominant status."""
        for first, last in self._find_long_intervals(self._status != "tracking", MIN_STATUS_DURATION_S):
            if first == 0 and self._run.elapsed_s[last] < MAX_STARTUP_S:
                continue
            hint = ", abruptly, as after a kidnap" if self._has_quality_collapsed(first) else ""
            if np.mean(self._status[first : last + 1] == "lost") > 0.5:
                yield self._create_incident("lost", first, last, f"no pose on the map fits the readings{hint}")
            else:
                yield self._create_incident("ambiguous", first, last, f"several poses fit the readings{hint}")

    def find_poor_quality(self) -> Iterator[Incident]:
        is_poor = (self._status == "tracking") & (self._quality < POOR_QUALITY)
        for first, last in self._find_long_intervals(is_poor, MIN_POOR_QUALITY_DURATION_S):
            quality = np.nanmean(self._quality[first : last + 1])
            cause = f"tracking, but the quality is {100 * quality:.0f} %: the map or the pose is wrong here"
            yield self._create_incident("poor_quality", first, last, cause)

    def find_odometry_resets(self) -> Iterator[Incident]:
        for stamp, distance in self._run.odometry_jumps:
            yield self._create_stamped_incident("odometry_reset", stamp, stamp, f"odometry jumped by {distance:.2f} m")

    def find_gaps(self) -> Iterator[Incident]:
        """Yield the intervals without messages of each periodic stream, including one that lasts until the end."""
        streams = {f"'{sensor}'": stamps for sensor, stamps in self._inputs.sensor_stamps.items()}
        streams["odometry"] = self._inputs.odometry_stamps
        first_stamp = self._run.stamps.min()  # a recorder starts with old, sparse messages from the publishers' queues
        end_stamp = max(stamps[-1] for stamps in streams.values() if stamps)
        for name, buffer in streams.items():
            stamps = np.frombuffer(buffer, np.int64)
            periods = np.diff(stamps)
            if not (periods > 0).any():
                continue
            min_gap_ns = max(MIN_GAP_S * SECOND, MIN_GAP_PERIODS * float(np.median(periods[periods > 0])))
            for index in np.flatnonzero((periods > min_gap_ns) & (stamps[1:] > first_stamp)).tolist():
                yield self._create_stamped_incident(
                    "sensor_gap", buffer[index], buffer[index + 1], f"no data from {name}"
                )
            if end_stamp - buffer[-1] > min_gap_ns + SECOND:  # the streams of a recording do not end together
                yield self._create_stamped_incident("sensor_gap", buffer[-1], end_stamp, f"no more data from {name}")

    def _classify_jumps(self, jumps: Sequence[Jump], previous_index: int) -> Incident:
        """Return the incident of one series of jumps. The preceding series ended at `previous_index`."""
        first = jumps[0].estimate_index
        last = jumps[-1].estimate_index
        correction = Pose(*self._dead_reckon(first - 1, last, last + 1)[0]).to(Pose(*self._published_poses[last]))
        size = f"{correction.length:.2f} m and {abs(math.degrees(correction.yaw)):.0f}°"
        earliest_stamp, latest_stamp = self._run.stamps[[first - 1, last]].tolist()
        if any(earliest_stamp <= stamp <= latest_stamp + SECOND for stamp in self._inputs.initial_pose_stamps):
            cause = f"an initial pose moved the pose by {jumps[0].distance:.2f} m"
        elif (onset := self._find_kidnap_onset(first, last, previous_index)) is not None:
            return self._create_incident("kidnap", onset, last, f"moved by {size} that odometry did not report")
        elif len(jumps) > 1:
            cause = (
                f"the published pose jumped {len(jumps)} times, by up to {max(jump.distance for jump in jumps):.2f} m"
            )
        elif (self._status[:first] == "tracking").any():
            cause = f"the published pose was corrected by {size}"
        else:
            cause = f"the initial pose was corrected by {size}"
        return self._create_incident("pose_jump", first, last, cause)

    def _find_kidnap_onset(self, first_jump: int, last_jump: int, min_index: int) -> int | None:
        """Return the index from which the pose after the jumps was correct, if the pose before them was until then.

        Odometry extends the old pose forwards and the new pose backwards. The onset is the change point that maximizes
        the cumulative sum of their difference in agreement (Page, 1954).
        """
        first = max(min_index, self._shift_index(first_jump - 1, -KIDNAP_LOOKBACK_S))
        end = max(self._shift_index(last_jump, EVIDENCE_S), last_jump + 1)
        old_poses = np.vstack(
            [self._published_poses[first:first_jump], self._dead_reckon(first_jump - 1, first_jump, end)]
        )
        new_poses = self._dead_reckon(end - 1, first, end)  # the estimate is still converging just after the jumps
        old, new = (self._samples.score_poses(poses, first) for poses in (old_poses, new_poses))
        if not new.weight.any():  # only landmarks or pose fixes, so the status is the only evidence
            tracked = first + np.flatnonzero(self._status[first:first_jump] == "tracking")
            return int(tracked[-1]) + 1 if len(tracked) and tracked[-1] + 1 < first_jump else None
        gains = (2 * new.score - new.weight) - (2 * old.score - old.weight)
        offset = int(np.argmax(np.cumsum(gains[::-1])[::-1][: first_jump - first + 1]))
        if offset == 0:
            return None
        before = slice(max(self._shift_index(first + offset - 1, -EVIDENCE_S) - first, 0), offset)
        after = slice(offset, None)
        # A pose at which no ray is conclusive, such as one outside the map, has no agreement.
        old_before, new_before, old_after, new_after = np.nan_to_num(
            [agreement.compute_total(interval) for interval in (before, after) for agreement in (old, new)]
        )
        margin = min(old_before - new_before, new_after - old_after)
        return first + offset if margin > MIN_KIDNAP_QUALITY_MARGIN and old_before > POOR_QUALITY else None

    def _has_quality_collapsed(self, index: int) -> bool:
        """Return whether the published pose from shortly before `index` fitted until then, and not afterwards."""
        anchor = self._shift_index(index, -WINDOW_S)
        first = self._shift_index(anchor, -EVIDENCE_S)
        poses = self._dead_reckon(anchor, first, self._shift_index(index, EVIDENCE_S))
        agreement = self._samples.score_poses(poses, first)
        quality_before = agreement.compute_total(slice(anchor - first))
        return quality_before - agreement.compute_total(slice(index - first, None)) > MIN_QUALITY_COLLAPSE

    def _shift_index(self, index: int, seconds: float) -> int:
        """Return the index of the first estimate at or after `seconds` from the one at `index`."""
        return int(np.searchsorted(self._run.elapsed_s, self._run.elapsed_s[index] + seconds))

    def _dead_reckon(self, anchor: int, first: int, end: int) -> Array:
        """Return the poses from index `first` to `end` that odometry gives from the published pose at `anchor`."""
        map_from_odom = Pose(*self._published_poses[anchor]) @ Pose(*self._continuous_poses[anchor]).inverse()
        return transform_poses(map_from_odom, self._continuous_poses[first:end])

    def _find_long_intervals(self, condition: Array, min_duration_s: float) -> list[tuple[int, int]]:
        return find_intervals(condition, self._run.elapsed_s, min_duration_s)

    def _create_incident(self, kind: IncidentKind, first: int, last: int, cause: str) -> Incident:
        """Return the incident that spans the estimates from `first` to `last`."""
        duration = float(self._run.elapsed_s[last] - self._run.elapsed_s[first])
        time = (int(self._run.stamps[first]) - self._start_stamp) / SECOND
        return Incident(kind, time, duration, *self._get_position(max(first - 1, 0)), cause)

    def _create_stamped_incident(self, kind: IncidentKind, first_stamp: int, last_stamp: int, cause: str) -> Incident:
        index = max(int(np.searchsorted(self._newest_stamps, first_stamp, "right")) - 1, 0)
        time = (first_stamp - self._start_stamp) / SECOND
        return Incident(kind, time, (last_stamp - first_stamp) / SECOND, *self._get_position(index), cause)

    def _get_position(self, index: int) -> tuple[float, float]:
        is_published = np.isfinite(self._published_poses[index, 0])
        x, y, _ = (self._published_poses if is_published else self._run.poses)[index].tolist()
        return x, y
