"""The quality of a trajectory: the agreement of a run's readings with the map at its poses. It needs no ground truth.

quality = agreement / (agreement + penetration + OBSTRUCTION_WEIGHT * obstruction)

People and furniture shorten rays, but only a wrong pose or a wrong map sends them through walls. docs/evaluation.md
defines the terms.
"""

import math
from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mcl_py.evaluation.playback import ReplayObserver
from mcl_py.evaluation.run import Run, compose_poses
from mcl_py.events import ORIGIN, Estimate, Event, Range, Scan
from mcl_py.geometry import Array
from mcl_py.kernels.map_agreement import (
    AGREEMENT,
    NEAR_WALL_COUNT,
    OBSTRUCTION,
    PENETRATION,
    RAY_COUNT,
    RAYS_PER_SCAN,
    compare_scans,
    sample_endpoints,
)
from mcl_py.maps.grid import Grid
from mcl_py.models.lidar import MAX_RANGE_M

TOLERANCE_M = 0.1  # in a building; less in an arena
OBSTRUCTION_WEIGHT = 0.15
RANGE_SENSOR_OBSTRUCTION_WEIGHT = 0.4  # with so few rays, all of a wrong pose's may be short
NO_RETURN_WEIGHT = 0.3  # a range sensor also misses a wall at an oblique angle
RANGE_SENSOR_TOLERANCE_PER_METER = 0.04
RANGE_SENSOR_RAY_COUNT = 5  # across its cone
NO_RETURN_FRACTION = 0.99  # of range_max; some drivers report no return as slightly less than range_max
MIN_SCAN_PERIOD_NS = 80_000_000  # scans of a faster lidar are skipped, to bound time and memory
WINDOW_S = 1.0  # the quality of an estimate covers the readings of this preceding interval
MIN_WEIGHT = 0.5  # of the rays in a window, below which the quality is undefined
_PHASE_STEP = (math.sqrt(5) - 1) / 2  # the golden ratio spreads the rays of successive scans evenly


class Agreement(NamedTuple):
    """Sums over the rays of each estimate's reading. The quality of a set of readings is the ratio of their sums."""

    score: Array  # (N,)
    weight: Array  # (N,); 0 where there is no pose or no sampled reading

    def compute_quality(self, elapsed_s: Array) -> Array:
        """Return the (N,) quality over the WINDOW_S up to each estimate, or NaN. `elapsed_s` must not decrease."""
        first_indices = np.searchsorted(elapsed_s, elapsed_s - WINDOW_S, "right")
        cumulative_sums = np.pad(np.cumsum(self, axis=1), ((0, 0), (1, 0)))
        score, weight = cumulative_sums[:, 1:] - cumulative_sums[:, first_indices]
        return np.asarray(score / np.where(weight >= MIN_WEIGHT, weight, np.nan))

    def compute_total(self, selection: Array | slice = slice(None)) -> float:
        """Return the quality of the selected estimates together, or NaN."""
        weight = self.weight[selection].sum()
        return float(self.score[selection].sum() / weight) if weight >= MIN_WEIGHT else math.nan


class _RangeSensorLog(NamedTuple):
    first_reading: Range
    rows: "array[float]"  # per reading: the estimate's index, the range, and the mount's x, y and yaw


class ReadingSamples(ReplayObserver):
    """Keeps a sample of a replay's rays, at 0.5 kB per scan, so that any trajectory can be scored afterwards."""

    def __init__(self, grid: Grid, range_scales: dict[str, float]) -> None:
        self.grid = grid
        self.tolerance_m = max(TOLERANCE_M * math.sqrt(grid.scale), grid.resolution)
        self._range_scales = range_scales
        self._estimate_count = 0
        self._scan_indices = array("q")
        self._scan_points = bytearray()
        self._last_scan_stamps: dict[str, int] = {}
        self._range_sensors: dict[str, _RangeSensorLog] = {}

    @property
    def scan_indices(self) -> Array:
        """The (S,) ascending indices of the estimates whose scans were sampled."""
        return np.frombuffer(self._scan_indices, np.int64)

    @property
    def scan_points(self) -> Array:
        """The (S, 1 + RAYS_PER_SCAN, 2) results of `sample_endpoints`."""
        return np.frombuffer(self._scan_points, np.float32).reshape(-1, 1 + RAYS_PER_SCAN, 2)

    def observe_batch(self, events: Sequence[Event], estimates: Sequence[Estimate]) -> None:
        for index, estimate in enumerate(estimates if self.grid.has_walls else (), self._estimate_count):
            reading = estimate.reading
            if isinstance(reading, Scan):
                self._add_scan(index, reading)
            elif isinstance(reading, Range) and reading.range > max(reading.range_min, 0):
                if reading.sensor not in self._range_sensors:
                    self._range_sensors[reading.sensor] = _RangeSensorLog(reading, array("d"))
                self._range_sensors[reading.sensor].rows.fromlist([index, reading.range, *reading.mount])
        self._estimate_count += len(estimates)

    def score_poses(self, poses: Array, first_index: int = 0) -> Agreement:
        """Return the agreement at the (N, 3) `poses` of the estimates from `first_index` on. A pose may be NaN."""
        return self._score_readings(poses, first_index)[0]

    def score_run(self, run: Run) -> tuple[Agreement, float | None]:
        """Return the agreement at `run.poses`, and the fraction of scan points near a wall, if there are any."""
        agreement, scan_sums = self._score_readings(run.poses, 0)
        near_count, ray_count = scan_sums[:, [NEAR_WALL_COUNT, RAY_COUNT]].sum(axis=0).tolist()
        return agreement, near_count / ray_count if ray_count else None

    def compare_scans(self, scan_points: Array, poses: Array) -> tuple[Array, Array]:
        """Return the result of the kernel of the same name, for a selection of `scan_points`."""
        grid = self.grid
        return compare_scans(grid.cells, grid.field, grid.frame, scan_points, poses, self.tolerance_m)

    def _add_scan(self, index: int, scan: Scan) -> None:
        last_stamp = self._last_scan_stamps.get(scan.sensor)
        if last_stamp is not None and 0 <= scan.stamp - last_stamp < MIN_SCAN_PERIOD_NS:
            return
        self._last_scan_stamps[scan.sensor] = scan.stamp
        range_max = NO_RETURN_FRACTION * min(scan.range_max, MAX_RANGE_M)
        fan = float(scan.angle_min), float(scan.angle_increment), max(float(scan.range_min), 0.0), range_max
        mount, sweep = (tuple(map(float, pose)) for pose in (scan.mount, scan.sweep))
        phase = index * _PHASE_STEP % 1
        self._scan_points += sample_endpoints(np.array(scan.ranges, np.float32), fan, mount, sweep, phase).data
        self._scan_indices.append(index)

    def _score_readings(self, poses: Array, first_index: int) -> tuple[Agreement, Array]:
        """Return the agreement, and the sums of `compare_scans`."""
        score, weight = np.zeros((2, len(poses)))
        index_range = first_index, first_index + len(poses)
        selection = slice(*np.searchsorted(self.scan_indices, index_range))
        indices = self.scan_indices[selection] - first_index
        sums = np.zeros((0, 5))
        if len(indices):
            sums, _ = self.compare_scans(self.scan_points[selection], poses[indices])
        score[indices] = sums[:, AGREEMENT]
        weight[indices] = sums[:, AGREEMENT] + sums[:, PENETRATION] + OBSTRUCTION_WEIGHT * sums[:, OBSTRUCTION]
        for first_reading, buffer in self._range_sensors.values():
            rows = np.frombuffer(buffer).reshape(-1, 5)
            rows = rows[slice(*np.searchsorted(rows[:, 0], index_range))]
            rows = rows[np.isfinite(poses[rows[:, 0].astype(int) - first_index, 0])]
            indices = rows[:, 0].astype(int) - first_index
            sensor_poses = compose_poses(poses[indices], rows[:, 2:])
            score[indices], weight[indices] = self._score_ranges(first_reading, sensor_poses, rows[:, 1])
        return Agreement(score, weight), sums

    def _score_ranges(self, sensor: Range, sensor_poses: Array, ranges: Array) -> tuple[Array, Array]:
        """Return the scores and weights of (K,) `ranges`, read from (K, 3) poses by a sensor like `sensor`."""
        bearings = np.linspace(-0.5, 0.5, RANGE_SENSOR_RAY_COUNT) * sensor.field_of_view
        expected = self.grid.cast_fan(sensor_poses.T, ORIGIN, bearings, 2 * sensor.range_max)
        has_return = ranges < NO_RETURN_FRACTION * sensor.range_max
        measured = np.where(has_return, ranges * self._range_scales.get(sensor.sensor, 1.0), sensor.range_max)
        residuals = measured - expected
        tolerances = np.hypot(self.tolerance_m, RANGE_SENSOR_TOLERANCE_PER_METER * measured)
        agreement = np.exp(-0.5 * (residuals / tolerances) ** 2)
        mismatch_weights = np.where(
            has_return,
            np.where(residuals > 0, 1.0, RANGE_SENSOR_OBSTRUCTION_WEIGHT),
            NO_RETURN_WEIGHT * (residuals > 0),
        )
        score = agreement * has_return
        return score, score + mismatch_weights * (1 - agreement)


def compute_mean_quality(quality: Array) -> float | None:
    """Return the mean of the defined values, or None if there is none."""
    defined = quality[np.isfinite(quality)]
    return float(defined.mean()) if len(defined) else None
