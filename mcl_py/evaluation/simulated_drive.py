"""A simulated drive as a stream of events, with its ground truth."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from mcl_py.evaluation.playback import ProgressCallback
from mcl_py.evaluation.run import Trajectory
from mcl_py.events import SECOND, Event, Odometry
from mcl_py.geometry import Pose
from mcl_py.sim.simulator import Simulator

if TYPE_CHECKING:
    from mcl_py.sources.bags.writer import BagWriter
    from mcl_py.sources.logs.vex_writer import VexLogger


class SimulatedDrive:
    """Runs `simulator` for its duration, and copies the events to `bag` and `vex_logger` if they are given."""

    def __init__(
        self, simulator: Simulator, bag: "BagWriter | None" = None, vex_logger: "VexLogger | None" = None
    ) -> None:
        self._true_poses: dict[int, Pose] = {}  # by the stamp of each reading generated so far
        self._simulator = simulator
        self._bag = bag
        self._vex_logger = vex_logger

    def generate_events(self, on_progress: ProgressCallback | None = None) -> Iterator[Event]:
        simulator = self._simulator
        step_count = round(simulator.params.duration / simulator.dt)
        for step_index in range(step_count):
            events = simulator.step()
            if self._vex_logger:
                self._vex_logger.add_events(events)
            if self._bag:
                self._bag.write_truth(simulator.stamp, simulator.truth)
            for event in events:
                if not isinstance(event, Odometry):
                    self._true_poses[event.stamp] = simulator.get_true_pose(event.stamp)
                if self._bag:
                    self._bag.write_event(simulator.stamp, event)
                yield event
            if on_progress:
                on_progress(step_index / step_count)

    def get_reference(self) -> Trajectory:
        """Return the true poses at the readings generated so far."""
        return Trajectory.from_samples(self._true_poses.items())

    def write_reference(self, path: Path) -> None:
        """Write the true poses as a CSV file that `--reference` accepts."""
        samples = sorted(self._true_poses.items())
        rows = (f"{stamp / SECOND:.9f},{x:.6f},{y:.6f},{yaw:.6f}\n" for stamp, (x, y, yaw) in samples)
        path.write_text("stamp,x,y,yaw\n" + "".join(rows), encoding="utf-8")
