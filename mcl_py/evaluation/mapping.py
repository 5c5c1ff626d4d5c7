"""Runs SLAM on a stream of events, and evaluates the map and the path."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from mcl_py.errors import RecordingError
from mcl_py.evaluation import results
from mcl_py.evaluation.metrics import compute_accuracy, compute_alignment, warn_if_uncovered
from mcl_py.evaluation.playback import ReplayObserver, run_estimator
from mcl_py.evaluation.run import Run, Trajectory, transform_poses
from mcl_py.events import ORIGIN, Event, Heading, InitialPose, Landmarks, Odometry, Scan
from mcl_py.geometry import Array, Pose
from mcl_py.maps.grid import Grid
from mcl_py.maps.landmarks import LandmarkMap
from mcl_py.maps.save import GRID, LANDMARKS, save_slam_map
from mcl_py.params import Params
from mcl_py.slam.factory import select_method, slam_estimator


@dataclass(frozen=True, eq=False)
class MappingResult:
    """The map and the path that SLAM estimated, and their evaluation."""

    name: str  # the figure's title
    map: Grid | LandmarkMap
    path: Array  # (N, 3): the final estimate of the pose at each of `run.stamps`
    run: Run  # the causal estimates
    summary: dict[str, Any]  # the content of `summary.json`
    params: Params  # as used, with the seed and the derived defaults
    overlays: dict[str, Array | None]  # keyword arguments of `draw_slam`
    observers: Sequence[ReplayObserver]

    def write_files(self, directory: Path, *, plot: bool = True) -> None:
        """Write the result files into an empty staging `directory`."""
        save_slam_map(self.map, directory)
        results.write_results(directory, self.run, self.params, self.summary)
        results.write_trajectory(directory, self.run.stamps, self.path)
        for observer in self.observers:
            observer.write_files(directory)
        if plot:
            from mcl_py.evaluation.plots.slam_figure import save_slam_picture

            title = f"{self.name}: {self.params.slam_method}"
            save_slam_picture(directory / results.PICTURE, self.map, self.path, title, **self.overlays)


def resolve_slam_method(events: Iterable[Event], params: Params) -> tuple[Iterator[Event], Params]:
    """Return the events for `build_map`, and `params` with `slam_method` set, by the first reading if it was unset."""
    stream = (event for event in events if not isinstance(event, InitialPose))  # a reset would clear the map
    leading_events = _read_until_mappable(stream, params.slam_method)
    slam_method = params.slam_method or select_method(leading_events[-1])
    return chain(leading_events, stream), replace(params, slam_method=slam_method)


def build_map(
    events: Iterable[Event],
    params: Params,
    *,
    name: str = "",
    prior_map: Grid | None = None,
    get_reference: Callable[[], Trajectory | None] = lambda: None,
    true_landmarks: LandmarkMap | None = None,
    observers: Sequence[ReplayObserver] = (),
) -> MappingResult:
    """Run SLAM on the output of `resolve_slam_method`. `get_reference` is called after the last event."""
    slam = slam_estimator(params, prior_map)
    run, summary = run_estimator(events, slam, None, observers)
    path = slam.path()
    built_map = slam.map()
    summary |= {"method": params.slam_method, **_summarize_map(built_map)}

    assert run.odometry_poses is not None
    map_from_odom = Pose(*path[0].tolist()) @ Pose(*run.odometry_poses[0].tolist()).inverse()
    odometry_path = transform_poses(map_from_odom, run.odometry_poses)
    overlays: dict[str, Array | None] = {
        "odometry_path": odometry_path,
    }
    if not isinstance(built_map, Grid):
        overlays["particles"] = slam.cloud()[0].T
    map_from_reference = ORIGIN
    if (reference := get_reference()) is not None:
        warn_if_uncovered(run, reference)
        summary["errors"], map_from_reference = _compute_aligned_accuracy(Run(run.stamps, path), reference)
        summary["odometry_errors"], _ = _compute_aligned_accuracy(Run(run.stamps, odometry_path), reference)
        overlays["true_path"] = transform_poses(map_from_reference, reference.interpolate_poses(run.stamps))
    if true_landmarks:
        overlays["true_landmarks"] = np.column_stack(map_from_reference.transform_points(*true_landmarks.positions.T))
    return MappingResult(name, built_map, path, run, summary, slam.params, overlays, observers)


def _read_until_mappable(events: Iterator[Event], method: str | None) -> list[Event]:
    """Return the first reading that `method` can map with, preceded by the odometry and gyro events before it."""
    reading_type = Scan if method == "grid" else Landmarks if method else (Scan, Landmarks)
    leading_events: list[Event] = []
    suitable_method = ""
    for event in events:
        if isinstance(event, reading_type):
            return [*leading_events, event]
        if isinstance(event, Scan | Landmarks):
            suitable_method = select_method(event)
        elif isinstance(event, Odometry | Heading):
            leading_events.append(event)
    missing = "lidar scans" if method == "grid" else "landmark observations" if method else "lidar scans or landmarks"
    remedy = f"use --method {suitable_method}" if suitable_method else "give a run that has some"
    raise RecordingError(f"there are no {missing} to build a map from; {remedy}")


def _summarize_map(built_map: Grid | LandmarkMap) -> dict[str, Any]:
    if isinstance(built_map, Grid):
        return {"map": GRID, "map_free_area_m2": built_map.free_area}
    if not len(built_map):
        raise RecordingError(
            "no landmark was mapped; a landmark needs a range and a bearing, and several observations if it has no id"
        )
    return {"map": LANDMARKS, "map_landmarks": len(built_map)}


def _compute_aligned_accuracy(run: Run, reference: Trajectory) -> tuple[dict[str, float], Pose]:
    """Return the accuracy after aligning `reference` with `run`, whose frame is arbitrary, and the alignment."""
    map_from_reference = compute_alignment(reference.interpolate_poses(run.stamps), run.poses)
    aligned_reference = Trajectory(reference.stamps, transform_poses(map_from_reference, reference.poses))
    return compute_accuracy(run, aligned_reference), map_from_reference
