"""Updates the map during a replay, and saves it with a picture of the changes."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcl_py.evaluation.playback import ReplayObserver
from mcl_py.evaluation.run import Run
from mcl_py.events import Estimate, Event
from mcl_py.filters.estimator import Estimator
from mcl_py.maps.grid import Grid
from mcl_py.maps.save import GRID, GRID_IMAGE, save_slam_map

if TYPE_CHECKING:  # importing it compiles kernels, which only a run with an update needs
    from mcl_py.slam.map_update import MapChanges, MapUpdater

log = logging.getLogger(__name__)

MAP_FILES = GRID, GRID_IMAGE
CHANGES_PICTURE = "map_changes.png"


class MapUpdateObserver(ReplayObserver):
    _updater: "MapUpdater"
    _changes: "MapChanges"
    _run: Run

    def start_replay(self, estimator: Estimator, grid: Grid | None) -> None:
        from mcl_py.slam.map_update import MapUpdater

        assert grid
        self._updater = MapUpdater(grid, estimator.params)

    def observe_batch(self, events: Sequence[Event], estimates: Sequence[Estimate]) -> None:
        for estimate in estimates:
            self._updater.add_estimate(estimate)

    def finish_replay(self, run: Run) -> dict[str, Any]:
        self._run = run
        self._changes = self._updater.compute_changes()
        keyframe_count = self._updater.keyframe_count
        if not keyframe_count:
            log.warning("the map is saved unchanged: an update needs lidar scans with the status tracking")
        return {"map_update": {"map": GRID, "keyframes": keyframe_count} | self._changes.compute_areas()}

    def write_files(self, directory: Path) -> None:
        save_slam_map(self._changes.grid, directory)

    def write_plots(self, directory: Path) -> None:
        from mcl_py.evaluation.plots.map_change_figure import create_map_change_figure

        create_map_change_figure(self._changes, self._run).savefig(directory / CHANGES_PICTURE)
