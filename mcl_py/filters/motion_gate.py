"""Deciding when a reading shows a new view."""

from mcl_py.events import MAX_SENSORS
from mcl_py.geometry import Pose


class MotionGate:
    """Each sensor has its own gate, or the first would starve the others. A sensor's first reading passes."""

    def __init__(self) -> None:
        self._passed_at: dict[str, Pose] = {}

    def accept_reading(self, sensor: str, odometry: Pose, distance: float, turn: float) -> bool:
        last = self._passed_at.get(sensor)
        if last is not None and (moved := last.to(odometry)).length < distance and abs(moved.yaw) < turn:
            return False
        if last is None and len(self._passed_at) == MAX_SENSORS:
            self._passed_at.clear()
        self._passed_at[sensor] = odometry
        return True
