"""A VEX log as a recording: odometry without the jumps that `setPose` causes, and each sensor's new readings."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mcl_py.errors import RecordingError
from mcl_py.events import SECOND, Event, InitialPose, Odometry, Range
from mcl_py.geometry import Array, Gaussian, Pose, wrap_angle
from mcl_py.params import Params
from mcl_py.sources.logs.vex_robot import VexRobot, VexSensor, from_lemlib
from mcl_py.sources.logs.vex_table import NO_OBJECT_MM, RANGE_MAX_MM, read_vex_table
from mcl_py.sources.recording import WHOLE_RECORDING, Recording, TimeWindow
from mcl_py.tables import DELIMITERS, open_table

log = logging.getLogger(__name__)

SENSOR_PERIOD_NS = 33_000_000
RANGE_MIN_M = 0.02
RANGE_MAX_M = RANGE_MAX_MM / 1000
# Each pair is for translation and rotation, in meters and radians.
INITIAL_POSE_STD = 0.05, math.radians(3)  # how accurately a team places its robot
LATE_INITIAL_POSE_STD = 0.3, math.radians(10)  # the logged pose has drifted by the start of a time window
JUMP_MARGIN = 0.02, math.radians(3)  # a step that exceeds the feasible one by this is a call of `setPose`
MAX_ACCELERATION = 20.0, 100.0  # per second squared; above that of any drivetrain
MAX_STATIONARY_OFFSET = 0.03  # meters or radians
JUMP_NEIGHBOR_COUNT = 3  # steps on each side, whose speeds bound the feasible step


class VexRecording(Recording):
    """The logged pose at the start is emitted as the initial pose, unless the parameters give one."""

    def __init__(self, path: Path, robot: VexRobot, params: Params, window: TimeWindow = WHOLE_RECORDING) -> None:
        super().__init__(path, window)
        self._robot = robot
        self._has_initial_pose = params.set_initial_pose
        with open_table(path, "log", RecordingError) as file:
            self._table = read_vex_table(self._drop_partial_line(file), robot, self._record_skip)
        stamps = self._table.stamps
        self.start_stamp = int(stamps[0])
        self._logged_poses = [from_lemlib(*row) for row in self._table.poses.tolist()]
        self._jump_rows = _find_set_pose_rows(stamps, np.array(self._logged_poses))
        self._rows = range(*np.searchsorted(stamps, window.compute_bounds(self.start_stamp)).tolist())
        if self._rows.start == len(stamps):
            raise window.create_empty_error(path, int(stamps[-1] - stamps[0]))
        self._read_count = 0
        if params.map:
            self._check_against_map(params.map)

    def events(self) -> Iterator[Event]:
        stamps = self._table.stamps.tolist()
        odometry, is_in_field_frame = self._compute_odometry()
        last_readings = [(-SENSOR_PERIOD_NS, math.nan)] * len(self._robot.sensors)  # stamp and millimeters
        for row in self._rows:
            stamp = stamps[row]
            yield Odometry(stamp, odometry[row])
            if row == self._rows.start and is_in_field_frame and not self._has_initial_pose:
                std = LATE_INITIAL_POSE_STD if row else INITIAL_POSE_STD
                yield InitialPose(stamp, Gaussian.from_std(odometry[row], *std))
            # A new value was measured at some time since the previous row.
            measurement_stamp = stamp - min(stamp - stamps[max(row - 1, 0)], SENSOR_PERIOD_NS) // 2
            for index, value in enumerate(self._table.distances[row].tolist()):
                last_stamp, last_value = last_readings[index]
                if 0 < value <= NO_OBJECT_MM and (value != last_value or stamp - last_stamp >= SENSOR_PERIOD_NS):
                    last_readings[index] = stamp, value
                    yield self._create_reading(measurement_stamp, self._robot.sensors[index], value)
            self._read_count += 1
        for sensor, (_, value) in zip(self._robot.sensors, last_readings, strict=True):
            if math.isnan(value):
                log.warning("%s has no usable distance from '%s'; check its port", self.path, sensor.name)
        self._log_data_loss()

    def get_progress(self) -> float:
        return self._read_count / max(len(self._rows), 1)

    def create_summary(self) -> dict[str, Any]:
        return super().create_summary() | {"set_pose_jumps": len(self._jump_rows)}

    def interpolate_logged_poses(self, stamps: Array) -> Array:
        """Return the (N, 3) poses that LemLib reported at `stamps`, in meters and radians, with their jumps."""
        x, y, yaw = np.array(self._logged_poses).T
        return np.column_stack([np.interp(stamps, self._table.stamps, values) for values in (x, y, np.unwrap(yaw))])

    def _drop_partial_line(self, lines: Iterator[str]) -> Iterator[str]:
        """Yield `lines`, except an unterminated last one with missing cells: the robot was switched off during it."""
        previous_line = ""
        for line in lines:
            if not line.endswith("\n") and _count_cells(line) < _count_cells(previous_line):
                self.is_truncated = True
            else:
                yield line
            previous_line = line

    def _check_against_map(self, map_name: str) -> None:
        """Raise RecordingError for a log in another convention, and warn if its start is outside the map."""
        # Importing these loads the kernels, which a caller that only reads events does not need.
        from mcl_py.maps.load import load_map
        from mcl_py.sources.logs.vex_conventions import diagnose_conventions

        grid = load_map(map_name)
        diagnosis = diagnose_conventions(self._table, self._robot, grid)
        if diagnosis and not (self._has_initial_pose and "--initial-pose" in diagnosis):
            raise RecordingError(f"the readings in {self.path} fit the map only if its {diagnosis}")
        start = self._logged_poses[0]
        if not self._has_initial_pose and not grid.contains_points(start.x, start.y):
            log.warning(
                "the log starts at (%.0f, %.0f) in, which is off the map; call setPose in inches from the map's origin"
                " (the middle of the field, not a corner), or give --initial-pose",
                *self._table.poses[0, :2],
            )

    def _create_reading(self, stamp: int, sensor: VexSensor, millimeters: float) -> Range:
        distance = sensor.scale * millimeters / 1000 if millimeters <= RANGE_MAX_MM else math.inf
        field_of_view = math.radians(self._robot.cone)
        return Range(stamp, distance, sensor.scale * RANGE_MAX_M, RANGE_MIN_M, field_of_view, sensor.mount, sensor.name)

    def _compute_odometry(self) -> tuple[list[Pose], bool]:
        """Return the poses without their jumps, and whether they are in the field's frame.

        That frame is defined by the last `setPose` before the robot moved or, if there was none, by the first after.
        """
        logged = self._logged_poses
        continuous_from_logged = Pose()
        path: list[Pose] = []
        reference_row = None if logged[0] == from_lemlib(0, 0, 0) else 0
        has_moved = False
        for row, pose in enumerate(logged):
            if row in self._jump_rows:
                step = path[-2].to(path[-1]) if row > 1 else Pose()  # constant velocity during the jump
                continuous_from_logged = path[-1] @ step @ pose.inverse()
                if reference_row is None or not has_moved:
                    reference_row = row
            path.append(continuous_from_logged @ pose)
            has_moved = has_moved or max(map(abs, path[0].to(path[-1]))) > MAX_STATIONARY_OFFSET
        if reference_row is None:
            if not self._has_initial_pose:
                log.warning("the log starts at (0, 0, 0) and never calls setPose; give the start with --initial-pose")
            return path, False
        field_from_continuous = logged[reference_row] @ path[reference_row].inverse()
        return [field_from_continuous @ pose for pose in path], True


def _count_cells(line: str) -> int:
    return next((line.count(delimiter) + 1 for delimiter in DELIMITERS if delimiter in line), 1)


def _find_set_pose_rows(stamps: Array, poses: Array) -> set[int]:
    """Return the rows whose step is far larger than the speeds in the neighboring rows allow."""
    durations = np.maximum(np.diff(stamps), 1) / SECOND
    steps = np.diff(poses, axis=0)
    step_sizes = np.hypot(*steps[:, :2].T), abs(wrap_angle(steps[:, 2]))
    shifts = [shift for shift in range(2 * JUMP_NEIGHBOR_COUNT + 1) if shift != JUMP_NEIGHBOR_COUNT]
    is_jump = np.zeros(len(durations), bool)
    for size, margin, max_acceleration in zip(step_sizes, JUMP_MARGIN, MAX_ACCELERATION, strict=True):
        speeds = np.pad(size / durations, JUMP_NEIGHBOR_COUNT)
        neighbor_speeds = np.sort([speeds[shift : shift + len(size)] for shift in shifts], axis=0)
        # The second highest speed ignores one other jump. It is doubled, as a row may span two odometry updates.
        is_jump |= size > margin + 2 * neighbor_speeds[-2] * durations + max_acceleration * durations**2
    return set((np.flatnonzero(is_jump) + 1).tolist())
