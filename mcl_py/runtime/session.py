"""Localization on a live robot, where maps and initial poses arrive at any time and in any order."""

import bisect
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from mcl_py.events import SECOND, Estimate, Event, Heading, InitialPose, Odometry, Reading, Scan
from mcl_py.filters.estimator import Localizer
from mcl_py.params import Params
from mcl_py.runtime.odometry_buffer import HISTORY_NS
from mcl_py.runtime.pipeline import Pipeline
from mcl_py.runtime.saved_pose import SavedPose, compute_map_digest

if TYPE_CHECKING:
    from mcl_py.maps.grid import Grid

log = logging.getLogger(__name__)

MAX_EVENTS_BEFORE_MAP = 20_000  # odometry and gyro events that are buffered until there is a map
MAX_FIT_DROP = 0.15  # by which the first scan's fit may be below the fit that was saved with the pose
VERIFICATION_DURATION_NS = SECOND  # for which sensors other than a lidar must agree with a saved pose


class PreparedMap(NamedTuple):
    """A map with its distance field computed, and an estimator for it if the session had none."""

    grid: "Grid"
    digest: str
    estimator: Localizer | None


class _Verification(NamedTuple):
    """A saved pose that the estimator was initialized with, and that the readings have yet to confirm."""

    saved_pose: SavedPose
    start_stamp: int


class Session:
    """Owns the estimator and its pipeline across map changes.

    The saved pose `resume` is reported only after the map and the first readings agree with it. Otherwise the session
    falls back to global localization.
    """

    def __init__(
        self, params: Params, resume: SavedPose | None = None, should_skip: Callable[[Reading], bool] = lambda _: False
    ) -> None:
        self.estimator: Localizer | None = None  # None until there is a map
        self.pipeline: Pipeline | None = None
        self.last_tracked_pose: SavedPose | None = None  # cleared by a new map, initial pose or global localization
        self._params = params
        self._saved_pose = resume
        self._should_skip = should_skip
        self._map_digest = ""
        self._events_before_map: deque[Event] = deque(maxlen=MAX_EVENTS_BEFORE_MAP)
        self._initial_pose: InitialPose | None = None  # kept because it may refer to a map that has yet to arrive
        self._verification: _Verification | None = None
        self._odometry_stamp = 0

    @property
    def resume_pose(self) -> SavedPose | None:
        """The pose that a later session should start from."""
        unverified_pose = self._verification.saved_pose if self._verification else None
        return self.last_tracked_pose or self._saved_pose or unverified_pose

    def configure(self, params: Params) -> None:
        """Change parameters, keeping the pose."""
        if self.pipeline:
            self.pipeline.configure(params)
        self._params = params

    def prepare_map(self, grid: "Grid") -> PreparedMap:
        """Do the slow precomputation for `set_map`. The session is not modified, so this may run in another thread."""
        from mcl_py.localization.factory import localizer  # deferred because it loads the kernels

        digest = compute_map_digest(grid)
        if digest != self._map_digest:
            _ = grid.field, grid.free_area  # fills the cached properties
        return PreparedMap(grid, digest, None if self.estimator else localizer(grid, self._params))

    def set_map(self, prepared: PreparedMap) -> bool:
        """Return whether the map changed. The pose is kept, unless an initial pose arrived within HISTORY_NS."""
        if prepared.digest == self._map_digest:
            return False
        if self.estimator and self.pipeline:
            self.estimator.set_map(prepared.grid)
            self._map_digest = prepared.digest
            self.last_tracked_pose = None
            if self._initial_pose and abs(self._odometry_stamp - self._initial_pose.stamp) < HISTORY_NS:
                self.pipeline.push(self._initial_pose)
        else:
            self._start_pipeline(prepared)
        self._initial_pose = None
        return True

    def start_global_localization(self) -> None:
        """Discard the pose, and search the whole map."""
        self._discard_poses()
        if self.estimator:
            self.estimator.reset(None)

    def push(self, event: Event) -> list[Estimate]:
        """Process one event and return the resulting estimates. Readings are dropped until there is a map."""
        if isinstance(event, Odometry):
            self._odometry_stamp = event.stamp
        elif isinstance(event, InitialPose):
            self._discard_poses()
            is_recent = event.stamp and 0 <= self._odometry_stamp - event.stamp < HISTORY_NS
            self._initial_pose = event if is_recent else replace(event, stamp=self._odometry_stamp)
        if not self.pipeline:
            if isinstance(event, Odometry | Heading):
                self._events_before_map.append(event)
            return []
        estimates = self.pipeline.push(event)
        odometry = self.pipeline.lidar_odometry or (event if isinstance(event, Odometry) else None)
        self._odometry_stamp = odometry.stamp if odometry else self._odometry_stamp
        if self._verification and estimates and not self._verify_saved_pose(estimates[0], *self._verification):
            return [replace(estimate, status="ambiguous", confirmed=None) for estimate in estimates]
        if self._saved_pose and odometry:
            self._start_verification(self._saved_pose, odometry)
            return []
        for estimate in estimates:
            if estimate.status == "tracking" and estimate.confirmed:
                self.last_tracked_pose = SavedPose(
                    estimate.confirmed, estimate.odom_from_base, estimate.fit, self._map_digest
                )
        return estimates

    def _start_pipeline(self, prepared: PreparedMap) -> None:
        """Create the pipeline for the first map, and replay the events that preceded it."""
        assert prepared.estimator
        self.estimator = prepared.estimator
        self._map_digest = prepared.digest
        self.pipeline = Pipeline(self.estimator, self._params)
        self.pipeline.should_skip = self._should_skip
        self.pipeline.configure(self._params)  # the parameters may have changed during `prepare_map`
        if self._saved_pose and self._saved_pose.map_digest != self._map_digest:
            log.warning("the saved pose belongs to another map, and is not used")
            self._saved_pose = None
        events = list(self._events_before_map)
        self._events_before_map.clear()
        if self._initial_pose:
            bisect.insort(events, self._initial_pose, key=lambda event: event.stamp)
        for event in events:
            self.pipeline.push(event)

    def _discard_poses(self) -> None:
        self.last_tracked_pose = None
        self._initial_pose = None
        self._saved_pose = None
        self._verification = None

    def _start_verification(self, saved_pose: SavedPose, odometry: Odometry) -> None:
        assert self.pipeline
        self.pipeline.push(InitialPose(odometry.stamp, saved_pose.predict_pose(odometry.pose)))
        self._saved_pose = None
        self._verification = _Verification(saved_pose, odometry.stamp)

    def _verify_saved_pose(self, estimate: Estimate, saved_pose: SavedPose, start_stamp: int) -> bool:
        """Return whether `estimate` confirms `saved_pose`. If it contradicts it, start global localization."""
        is_scan = isinstance(estimate.reading, Scan)
        if not is_scan and abs(estimate.stamp - start_stamp) < VERIFICATION_DURATION_NS:
            return False
        if estimate.status == "tracking" and (not is_scan or estimate.fit >= saved_pose.fit - MAX_FIT_DROP):
            log.info("resuming at the saved pose, x %.2f, y %.2f, yaw %.2f", *estimate.pose)
            self._verification = None
            return True
        log.warning("the readings do not fit the saved pose, so the robot may have been moved; searching the map")
        self.start_global_localization()
        return False
