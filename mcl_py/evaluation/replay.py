"""Replays a recording or a stream of events on a map, and evaluates the estimates."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mcl_py.errors import MapError, RecordingError
from mcl_py.evaluation import results
from mcl_py.evaluation.comparison import align_trajectory, compare_trajectories, extend_by_odometry
from mcl_py.evaluation.figure_process import FigureProcess
from mcl_py.evaluation.forking import can_fork
from mcl_py.evaluation.incidents import Incident, InputLog, find_incidents
from mcl_py.evaluation.map_review import MapReview, review_map
from mcl_py.evaluation.metrics import compute_accuracy, compute_published_accuracy, warn_if_uncovered
from mcl_py.evaluation.playback import ProgressCallback, ReplayObserver, read_events, run_estimator
from mcl_py.evaluation.prefetching import PrefetchingRecording
from mcl_py.evaluation.quality import Agreement, ReadingSamples, compute_mean_quality
from mcl_py.evaluation.run import Run, Trajectory
from mcl_py.evaluation.vex_export import VexExporter
from mcl_py.events import Event
from mcl_py.files import expand_user_path, stage_directory
from mcl_py.geometry import Array
from mcl_py.localization.factory import localizer
from mcl_py.maps.grid import Grid
from mcl_py.maps.load import load_map, resolve_map_name
from mcl_py.params import Params
from mcl_py.sources.load import get_recording_name, open_recording, read_recorded_map
from mcl_py.sources.logs.reference import read_reference
from mcl_py.sources.logs.vex_log import VexRecording
from mcl_py.sources.messages.frame_tree import normalize_frame_name
from mcl_py.sources.topic_selection import ChoicePrompt

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class ReplayResult:
    """The estimates of a replay, and their evaluation."""

    name: str  # the figure's title
    run: Run
    summary: dict[str, Any]  # the content of `summary.json`
    incidents: list[Incident]
    params: Params  # as used, with the seed and the derived defaults
    grid: Grid
    start_stamp: int  # the recording's start, from which times are counted
    samples: ReadingSamples
    observers: Sequence[ReplayObserver]
    reference: Trajectory | None = None
    reference_quality: Array | None = None  # (N,) at `run.stamps`

    @cached_property
    def map_review(self) -> MapReview:
        """Where the map disagrees with the scans, and where it constrains the pose poorly."""
        return review_map(self.samples, self.run)

    def compare_with(self, reference: Trajectory) -> "ReplayResult":
        """Return this result with its errors against `reference`, and the quality of both trajectories."""
        warn_if_uncovered(self.run, reference)
        comparison = compare_trajectories(self.run, self.samples, reference, self.start_stamp)
        summary = self.summary | {
            "errors": compute_accuracy(self.run, reference),
            "published_errors": compute_published_accuracy(self.run, reference),
            "comparison": comparison.summary,
        }
        return replace(self, summary=summary, reference=reference, reference_quality=comparison.reference_quality)

    def create_figure(self) -> "Figure":
        """Return the matplotlib figure that `save` writes as `picture.png`."""
        from mcl_py.evaluation.plots.run_figure import Annotations, create_run_figure

        return create_run_figure(self.grid, self.run, self.reference, self.name, Annotations(*self._get_annotations()))

    def _get_annotations(self) -> tuple[int, list[Incident], MapReview, Array | None]:
        return self.start_stamp, self.incidents, self.map_review, self.reference_quality

    def save(self, directory: str | Path, *, plot: bool = True, overwrite: bool = False) -> None:
        """Write the result files into `directory`: all of them, or none if there is an error."""
        with stage_directory(expand_user_path(directory), overwrite=overwrite) as staging_directory:
            self.write_files(staging_directory, plot=plot)

    def write_files(self, directory: Path, *, plot: bool = True, figure_process: FigureProcess | None = None) -> None:
        """Write the result files into an empty staging `directory`. A `figure_process` draws the picture meanwhile."""
        if figure_process:
            arguments = replace(self.grid), self.run, self.reference, self.name  # the copy has no cached tables
            figure_process.submit_figure(directory / results.PICTURE, arguments, self._get_annotations())
        results.write_results(directory, self.run, self.params, self.summary)
        results.write_trajectory(directory, self.run.stamps, self.run.poses)
        for observer in self.observers:
            observer.write_files(directory)
        if figure_process:
            figure_process.wait_until_saved()
        elif plot:
            self.create_figure().savefig(directory / results.PICTURE)
        if plot:
            for observer in self.observers:
                observer.write_plots(directory)


def replay_recording(
    path: str | Path,
    params: Params | None = None,
    *,
    grid: Grid | None = None,
    reference: str | Path | None = None,
    start: float = 0.0,
    duration: float | None = None,
    robot: str | Path | None = None,
    observers: Sequence[ReplayObserver] = (),
    prompt: ChoicePrompt = lambda question, choices: None,
    on_progress: ProgressCallback | None = None,
    prefetch: bool = False,
) -> ReplayResult:
    """Localize the robot of a bag or log, and return the evaluated estimates.

    The map is `grid`, or else `params.map`, or else the bag's own. `reference` is a file, "tf" or a topic. `start` and
    `duration` are seconds from the recording's start. `robot` is the robot file of a VEX log. With `prefetch`, a
    forked process decodes a bag or a CARMEN log, where that is possible.
    """
    path = expand_user_path(path)
    params = params or Params()
    grid = grid or _load_grid(path, params, start, duration)
    topic = str(reference) if reference and is_recorded_reference(reference) else None
    trajectory = Trajectory(*read_reference(expand_user_path(reference))) if reference and not topic else None
    has_landmarks = len(grid.landmarks) > 0
    with open_recording(
        path, params, prompt, landmarks=has_landmarks, robot=robot, start=start, duration=duration
    ) as source:
        recorded = source.read_trajectory(topic) if topic else None
        recording = source
        if isinstance(source, VexRecording):
            observers = [*observers, VexExporter(lambda run: source.interpolate_logged_poses(run.stamps))]
        elif prefetch and can_fork():
            recording = PrefetchingRecording(source)
        map_names = {"map": resolve_map_name(params.map), "landmarks": resolve_map_name(params.landmarks)}
        result = replay_events(
            read_events(recording, on_progress),
            grid,
            params.updated(map_names | recording.topics),
            name=get_recording_name(path),
            get_start_stamp=lambda: recording.start_stamp or 0,
            observers=observers,
        )
        result.summary.update(recording.create_summary(), window={"start": start, "duration": duration})
    if recorded:
        is_aligned = recorded.frame not in ("", normalize_frame_name(params.global_frame_id))
        trajectory = extend_by_odometry(Trajectory(recorded.stamps, recorded.poses), result.run)
        trajectory = align_trajectory(trajectory, result.run) if is_aligned else trajectory
        result.summary["recorded_reference"] = {"source": topic, "frame": recorded.frame, "aligned": is_aligned}
    return result if trajectory is None else result.compare_with(trajectory)


def replay_events(
    events: Iterable[Event],
    grid: Grid,
    params: Params,
    *,
    name: str = "",
    get_start_stamp: Callable[[], int] = lambda: 0,
    observers: Sequence[ReplayObserver] = (),
) -> ReplayResult:
    """Localize on `grid`, and return the evaluated estimates. `get_start_stamp` is called after the last event."""
    estimator = localizer(grid, params)
    samples = ReadingSamples(grid, params.scale_by_sensor)
    inputs = InputLog()
    run, summary = run_estimator(events, estimator, grid, [samples, inputs, *observers])
    start_stamp = get_start_stamp()
    agreement, near_wall_fraction = samples.score_run(run)
    quality = agreement.compute_quality(run.elapsed_s)

    assert run.published_poses is not None
    is_same_pose = (run.published_poses == run.poses).all(axis=1)
    other_agreement = samples.score_poses(np.where(is_same_pose[:, None], np.nan, run.published_poses))
    published_agreement = Agreement(*np.where(is_same_pose, agreement, other_agreement))
    is_published = np.isfinite(run.published_poses[:, 0])
    published_quality = np.where(is_published, published_agreement.compute_quality(run.elapsed_s), np.nan)

    run = replace(run, quality=quality, published_quality=published_quality)
    incidents = find_incidents(run, samples, inputs, start_stamp)
    summary |= {
        "points_near_walls_share": near_wall_fraction,
        "quality": compute_mean_quality(quality),
        "published_quality": compute_mean_quality(published_quality),
        "published_share": float(is_published.mean()),
        "start_stamp_ns": start_stamp,
        "incidents": [incident._asdict() for incident in incidents],
    }
    return ReplayResult(name, run, summary, incidents, estimator.params, grid, start_stamp, samples, observers)


def is_recorded_reference(reference: str | Path) -> bool:
    """Return whether `reference` names poses in the bag: it is "tf", or an absolute topic name that is not a file."""
    if not isinstance(reference, str) or os.path.isfile(reference):  # noqa: PTH113 - Path.is_file can raise
        return False
    return reference == "tf" or (reference.startswith("/") and reference.replace("/", "_").isidentifier())


def _load_grid(path: Path, params: Params, start: float, duration: float | None) -> Grid:
    if params.map or params.landmarks:
        return load_map(params.map, params.landmarks)
    try:
        return read_recorded_map(path, params, start=start, duration=duration)
    except RecordingError as error:
        raise MapError(f"no map was given, and {error}") from None
