"""Diagnoses a robot's data: its clocks, its gaps, and its agreement with the map."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from mcl_py.evaluation.calibration.drive import DriveRecorder
from mcl_py.evaluation.calibration.sensor_faults import find_range_faults
from mcl_py.events import ORIGIN, SECOND, Belief, Estimate, Event, Odometry, Range, Reading, Scan
from mcl_py.filters.gaussian_state import GaussianState
from mcl_py.geometry import Array, Gaussian, Pose
from mcl_py.localization.factory import localizer
from mcl_py.maps.grid import Grid
from mcl_py.matching.front_end import LidarFrontEnd
from mcl_py.matching.lidar_calibrator import LidarCalibrators
from mcl_py.params import Params
from mcl_py.runtime.consistency_monitor import ConsistencyMonitor
from mcl_py.runtime.pipeline import Pipeline
from mcl_py.sources.bags.stream_statistics import StampStatistics
from mcl_py.sources.clock_faults import diagnose_reading_clock, has_timed_out
from mcl_py.sources.logs.vex_robot import VexRobot

POOR_FIT = 0.5
MIN_TRACKING_FRACTION = 0.5
MIN_ESTIMATE_COUNT = 10  # below which a fraction is not significant


class RecordingDiagnostics:
    """Collects statistics of a stream of events. With a `grid`, it also localizes. `robot` is that of a VEX log."""

    def __init__(self, params: Params, grid: Grid | None, robot: VexRobot | None = None) -> None:
        self.reading_types: set[str] = set()
        self.last_estimate: Estimate | None = None
        self.odometry = StampStatistics()
        self.sensors = defaultdict[str, StampStatistics](StampStatistics)  # compared with odometry's clock
        self.map_agreements = defaultdict[str, MapAgreement](MapAgreement)  # by sensor
        self._periodic_streams = {"odometry": self.odometry}  # landmarks and pose fixes are intermittent
        self._pipeline = Pipeline(localizer(grid, params) if grid else _MaplessEstimator(params), params)
        self._consistency_monitor = ConsistencyMonitor(params, grid)  # which logs its faults
        self._odometry_counts: dict[str, int] = {}  # at each sensor's last reading
        self._has_map = grid is not None
        self._drive_recorder = DriveRecorder(grid, params) if grid and grid.has_walls else None
        self._robot = robot

    def push(self, event: Event) -> None:
        if self._drive_recorder:
            self._drive_recorder.add_event(event)
        if isinstance(event, Odometry):
            self.odometry.add_stamp(event.stamp, None)
        elif isinstance(event, Reading):
            self.reading_types.add(type(event).__name__)
            # Readings that waited for a mount arrive in one burst, which says nothing of their clock.
            is_new_odometry = self._odometry_counts.get(event.sensor, 0) < self.odometry.count
            self._odometry_counts[event.sensor] = self.odometry.count
            self.sensors[event.sensor].add_stamp(event.stamp, self.odometry.newest if is_new_odometry else None)
            if isinstance(event, Scan | Range):
                self._periodic_streams[f"'{event.sensor}'"] = self.sensors[event.sensor]
        for estimate in self._pipeline.push(event):
            self.last_estimate = estimate
            self._consistency_monitor.add_estimate(estimate)
            if self._drive_recorder:
                self._drive_recorder.add_estimate(estimate)
            if self._has_map and estimate.reading:
                self.map_agreements[estimate.reading.sensor].add_estimate(estimate)

    def find_faults(self) -> Iterator[str]:
        """Yield each fault as a cause and a remedy. Gaps and fit are evaluated only if the clocks agree."""
        if clock_faults := list(self._find_clock_faults()):
            yield from clock_faults
            return
        yield from self._find_timeouts()
        drive = self._drive_recorder.create_drive() if self._drive_recorder else None
        range_faults = list(find_range_faults(drive, self._robot)) if drive else []
        yield from range_faults
        if not (range_faults or self._consistency_monitor.list_faults()):  # which name the cause of a poor fit
            for sensor, agreement in self.map_agreements.items():
                yield from agreement.find_faults(sensor)

    def _find_clock_faults(self) -> Iterator[str]:
        for name, stream in self._periodic_streams.items():
            if stream.count > 1 and stream.period is None:
                yield f"the stamps of {name} never advance; make its driver fill in header.stamp"
                return
        for sensor, stream in self.sensors.items():
            # Readings also lead odometry after it has stopped, which is a timeout and not a clock fault.
            has_stopped = abs(stream.first - self.odometry.first) < SECOND < stream.newest - self.odometry.newest
            if not has_stopped and (fault := diagnose_reading_clock(stream.lead or 0, f"the stamps of '{sensor}'")):
                yield fault

    def _find_timeouts(self) -> Iterator[str]:
        end_stamp = max(stream.newest for stream in self._periodic_streams.values())
        for name, stream in self._periodic_streams.items():
            longest_gap_s = stream.longest_gap / SECOND
            final_gap_s = (end_stamp - stream.newest) / SECOND
            period_s = stream.period or 0.0
            if stream.count and has_timed_out(final_gap_s, period_s):
                yield f"{name} stopped sending {final_gap_s:.1f} s before the end; check it and its driver"
            elif has_timed_out(longest_gap_s, period_s):
                yield (
                    f"{name} was silent for up to {longest_gap_s:.1f} s; check its driver, and the network to the"
                    " recorder"
                )


class _MaplessEstimator:
    """An `Estimator` without a map, with which the pipeline pairs readings with odometry and calibrates the lidars."""

    def __init__(self, params: Params) -> None:
        self.params = params
        self.lidar_calibrators = LidarCalibrators()
        self._front_end = LidarFrontEnd(params, 1.0, GaussianState.create_prior(params.learn_odometry))
        self.lidar_odometry = self._front_end.odometry

    def configure(self, params: Params) -> None:
        self.params = params

    def reset(self, start: Gaussian | None) -> None:
        pass

    def predict(self, step: Pose, seconds: float) -> None:
        self.lidar_odometry.predict(step, seconds)

    def correct(self, reading: Reading) -> None:
        if isinstance(reading, Scan) and reading.has_wheels:
            self._front_end.process_scan(reading)

    def get_belief(self) -> Belief:
        return Belief(ORIGIN, np.eye(3), "lost", 0.0, (), None, self.lidar_odometry.calibration)

    def cloud(self) -> tuple[Array, Array]:
        return np.zeros((3, 1)), np.ones(1)


class MapAgreement:
    """The agreement of one sensor's readings with the map."""

    def __init__(self) -> None:
        self.estimate_count = 0
        self._tracking_count = 0
        self._fit_sum = 0.0
        self._is_lidar = False

    @property
    def fit(self) -> float:
        return self._fit_sum / self.estimate_count

    @property
    def tracking_fraction(self) -> float:
        return self._tracking_count / self.estimate_count

    def add_estimate(self, estimate: Estimate) -> None:
        self.estimate_count += 1
        self._is_lidar = isinstance(estimate.reading, Scan)
        self._tracking_count += estimate.status == "tracking"
        self._fit_sum += estimate.fit

    def find_faults(self, sensor: str) -> Iterator[str]:
        """Yield the most fundamental fault of `sensor`, if there is one."""
        if self._is_lidar and self.fit < POOR_FIT:
            yield (
                f"the map explains only {self.fit:.0%} of the rays of '{sensor}'; check that the map is of this"
                " site, its resolution and negate, and the lidar's roll in TF if it is mounted upside down"
            )
        elif self.estimate_count >= MIN_ESTIMATE_COUNT and self.tracking_fraction < MIN_TRACKING_FRACTION:
            yield (
                f"the pose was tracked at only {self.tracking_fraction:.0%} of the readings of '{sensor}'; give"
                " --initial-pose if the map has similar areas, or check the map and the sensor's transform"
            )
