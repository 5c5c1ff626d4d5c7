"""Feeds a stream of events to an estimator, and passes the estimates to observers. Localization and SLAM share it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcl_py.errors import RecordingError
from mcl_py.evaluation.run import STATUSES, Run, RunRecorder
from mcl_py.events import SECOND, Estimate, Event, Odometry, Reading
from mcl_py.filters.estimator import Estimator
from mcl_py.process import get_cpu_time_ns
from mcl_py.runtime.calibration_report import summarize_calibration
from mcl_py.runtime.consistency_monitor import ConsistencyMonitor
from mcl_py.runtime.pipeline import Pipeline

if TYPE_CHECKING:
    from mcl_py.maps.grid import Grid
    from mcl_py.sources.recording import Recording

EVENTS_PER_BATCH = 300  # the reader, the filter and the observers each run faster while their data stays in the cache
CLOUD_PERIOD_NS = SECOND // 5  # between exported particle clouds

ProgressCallback = Callable[[float], object]  # receives the fraction that is complete


class ReplayObserver:
    """Extends a replay with summary entries and files. The methods are called in this order; all are optional."""

    reads_estimator = False  # if True, a batch is one event, so that the estimator's state matches the estimates

    def start_replay(self, estimator: Estimator, grid: "Grid | None") -> None:
        """Prepare for the first batch. `grid` is None in SLAM."""

    def observe_batch(self, events: Sequence[Event], estimates: Sequence[Estimate]) -> None:
        """Process consecutive events, and the estimates that they produced."""

    def finish_replay(self, run: Run) -> dict[str, Any]:
        """Return entries for `summary.json`."""
        return {}

    def write_files(self, directory: Path) -> None:
        """Write additional results into the staging `directory`. Called only if the results are saved."""

    def write_plots(self, directory: Path) -> None:
        """Write additional pictures into the staging `directory`. Called only if a localization run is plotted."""


def read_events(recording: "Recording", on_progress: ProgressCallback | None = None) -> Iterator[Event]:
    """Yield the events of `recording`, which are decoded in batches."""
    for batch in batched(recording.events(), EVENTS_PER_BATCH):
        yield from batch
        if on_progress:
            on_progress(min(recording.get_progress(), 1.0))


def run_estimator(
    events: Iterable[Event], estimator: Estimator, grid: "Grid | None", observers: Sequence[ReplayObserver] = ()
) -> tuple[Run, dict[str, Any]]:
    """Return the estimates that `events` produce, and their summary, including the entries of `observers`."""
    pipeline = Pipeline(estimator, estimator.params)
    recorder = RunRecorder()
    consistency_monitor = ConsistencyMonitor(estimator.params, grid)
    newest_stamps: dict[type, int] = {}
    reading_types: set[type] = set()
    cpu_time_ns = 0
    for observer in observers:
        observer.start_replay(estimator, grid)
    for batch in batched(events, 1 if any(observer.reads_estimator for observer in observers) else EVENTS_PER_BATCH):
        start_ns = get_cpu_time_ns()
        estimates = [estimate for event in batch for estimate in pipeline.push(event)]
        cpu_time_ns += get_cpu_time_ns() - start_ns
        for estimate in estimates:
            recorder.add_estimate(estimate)
            reading_types.add(type(estimate.reading))
            consistency_monitor.add_estimate(estimate)
        if not recorder.last_estimate:
            newest_stamps.update((type(event), event.stamp) for event in batch)
        for observer in observers:
            observer.observe_batch(batch, estimates)
    # Pending readings are not flushed, because a longer recording would give them different estimates.
    if not recorder.last_estimate:
        raise RecordingError(_diagnose_empty_run(newest_stamps))
    run = recorder.create_run(pipeline.odometry_jumps)
    summary = _summarize_run(run, recorder.last_estimate) | {
        "reading_types": sorted(reading_type.__name__ for reading_type in reading_types),
        "readings_outside_odometry": pipeline.dropped_count,
        "readings_left_at_end": pipeline.pending_count,
        "points_near_walls_share": None,
        "seed": estimator.params.random_seed,
        "filter_cpu_seconds": cpu_time_ns / SECOND,
    }
    for observer in observers:
        summary |= observer.finish_replay(run)
    return run, summary


def _summarize_run(run: Run, last_estimate: Estimate) -> dict[str, Any]:
    assert run.status is not None
    return {
        "estimates": len(run.stamps),
        "duration_seconds": int(run.stamps[-1] - run.stamps[0]) / SECOND,
        "status_shares": {status: float((run.status == status).mean()) for status in STATUSES},
        "final_status": last_estimate.status,
        "final_pose": {name: float(value) for name, value in last_estimate.pose._asdict().items()},
        "odometry_calibration": {name: float(value) for name, value in last_estimate.calibration._asdict().items()},
        "lidar_calibration": {each.sensor: summarize_calibration(each) for each in last_estimate.lidar_calibrations},
    }


def _diagnose_empty_run(newest_stamps: dict[type, int]) -> str:
    """Return the reason why no estimate was produced, given the newest stamp of each event type."""
    odometry_stamp = newest_stamps.get(Odometry)
    reading_stamp = max((stamp for kind, stamp in newest_stamps.items() if issubclass(kind, Reading)), default=None)
    if odometry_stamp is None or reading_stamp is None:
        missing_input = "odometry" if odometry_stamp is None else "usable reading"
        return f"there is no {missing_input}; give a longer run that has some"
    return (
        f"odometry covers no reading: odometry ends at {odometry_stamp / SECOND:.1f} s and the readings at"
        f" {reading_stamp / SECOND:.1f} s; give both drivers the same clock and the same use_sim_time"
    )
