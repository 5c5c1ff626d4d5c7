"""Writes tables in LemLib's units: a simulated robot's log, and a run's estimates."""

import math
from collections.abc import Iterable
from pathlib import Path

from mcl_py.errors import ParameterError
from mcl_py.events import SECOND, Event, Odometry, Range
from mcl_py.geometry import Pose, wrap_angle
from mcl_py.params.simulator import SimParams
from mcl_py.sources.logs.vex_robot import INCH, VexRobot, VexSensor, to_lemlib
from mcl_py.sources.logs.vex_table import NO_OBJECT_MM

LOG = "log.csv"
ROBOT = "robot.yaml"
MILLISECOND = SECOND // 1000
POLLING_PERIOD_NS = 20 * MILLISECOND
MAX_LOGGED_RANGE_M = 9


class VexLogger:
    """Polls a simulated robot as its logging task would, so values repeat. `start` is the argument of `setPose`."""

    def __init__(self, params: SimParams, start: Pose) -> None:
        if not params.range_sensor_specs:
            raise ParameterError("this robot has no distance sensor to log; simulate vex, or set cone_mounts")
        self._robot = robot = VexRobot(
            tuple(VexSensor(spec.name, spec.mount, spec.scale) for spec in params.range_sensor_specs),
            math.degrees(params.cone_fov),
        )
        self._start = start
        self._next_poll_stamp = 0
        self._distances = dict.fromkeys((sensor.name for sensor in robot.sensors), 0)
        self._heading = to_lemlib(start)[2]
        self._rows = [",".join(["time_ms", "x", "y", "theta", *self._distances])]

    def add_events(self, events: Iterable[Event]) -> None:
        """Take one simulation step's events, and add a row if the polling period has elapsed."""
        odometry = None
        for event in events:
            if isinstance(event, Range):
                has_object = event.range < MAX_LOGGED_RANGE_M
                self._distances[event.sensor] = round(1000 * max(event.range, 0)) if has_object else NO_OBJECT_MM
            elif isinstance(event, Odometry):
                odometry = event
        if odometry and odometry.stamp >= self._next_poll_stamp:
            self._next_poll_stamp = odometry.stamp + POLLING_PERIOD_NS
            x, y, heading = to_lemlib(self._start @ odometry.pose)
            self._heading += math.degrees(wrap_angle(math.radians(heading - self._heading)))  # LemLib does not wrap it
            pose = f"{odometry.stamp // MILLISECOND},{x:.2f},{y:.2f},{self._heading:.2f}"
            self._rows.append(",".join([pose, *map(str, self._distances.values())]))

    def save_files(self, directory: Path) -> None:
        directory.mkdir()
        (directory / LOG).write_text("\n".join(self._rows) + "\n", encoding="utf-8")
        (directory / ROBOT).write_text(self._robot.to_yaml(), encoding="utf-8")


def write_estimates(path: Path, rows: Iterable[tuple[int, Pose, float, str, Pose]]) -> None:
    """Write `rows` of stamp, pose, position standard deviation, status and logged pose: the last one for each stamp."""
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(
            "time_ms,x_in,y_in,heading_deg,spread_in,status,logged_x_in,logged_y_in,logged_heading_deg,drift_in\n"
        )
        for stamp, pose, position_std, status, logged_pose in {row[0]: row for row in rows}.values():
            estimated, logged = ("{:.2f},{:.2f},{:.2f}".format(*to_lemlib(each)) for each in (pose, logged_pose))
            drift = pose.to(logged_pose).length / INCH
            file.write(
                f"{stamp / MILLISECOND:.1f},{estimated},{position_std / INCH:.2f},{status},{logged},{drift:.2f}\n"
            )
