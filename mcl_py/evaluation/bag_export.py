"""Writes a replay as a ROS 2 bag of standard messages, for Foxglove and `ros2 bag play`."""

from collections.abc import Sequence
from typing import Any

from mcl_py.evaluation.playback import CLOUD_PERIOD_NS, ReplayObserver
from mcl_py.events import Estimate, Event, InitialPose
from mcl_py.filters.estimator import Estimator
from mcl_py.filters.resampling import sample_cloud
from mcl_py.geometry import Pose
from mcl_py.maps.grid import Grid
from mcl_py.sources.bags.writer import BagWriter, create_empty_message
from mcl_py.sources.messages.message_factory import MAP_FRAME, ODOM_FRAME, MessageFactory, set_pose

MAX_CLOUD_SIZE = 200
DIAGNOSTIC_LEVELS = {"tracking": 0, "ambiguous": 1, "lost": 2}  # OK, WARN and ERROR of DiagnosticStatus


class BagExporter(ReplayObserver):
    """Writes the map, the inputs, and the pose, transform, cloud and status that the node would publish."""

    reads_estimator = True

    def __init__(self, bag: BagWriter) -> None:
        self._bag = bag
        self._factory = MessageFactory(create_empty_message)
        self._now = 0  # the newest stamp, which serves as the recorder's clock
        self._next_cloud_time = 0

    def start_replay(self, estimator: Estimator, grid: Grid | None) -> None:
        self._estimator = estimator
        self._unwritten_grid = grid

    def observe_batch(self, events: Sequence[Event], estimates: Sequence[Estimate]) -> None:
        for event in events:
            if isinstance(event, InitialPose):  # playing it would reset a running localizer
                continue
            self._now = max(self._now, event.stamp)
            if self._unwritten_grid:
                self._bag.write_grid(self._now, self._unwritten_grid)
                self._unwritten_grid = None
            self._bag.write_event(self._now, event)
        for estimate in estimates:
            self._write_estimate(estimate)

    def _write_estimate(self, estimate: Estimate) -> None:
        stamp = estimate.stamp
        messages = {"/diagnostics": self._create_status(estimate)}
        if estimate.confirmed and (map_from_odom := estimate.map_from_odom):
            messages["/tf"] = self._factory.create_tf(stamp, [(MAP_FRAME, ODOM_FRAME, map_from_odom)])
            messages["/amcl_pose"] = self._factory.create_pose_with_covariance(estimate.confirmed, stamp, MAP_FRAME)
        if self._now >= self._next_cloud_time:
            self._next_cloud_time = self._now + CLOUD_PERIOD_NS
            messages["/particlecloud"] = self._create_cloud(stamp)
        for topic, message in messages.items():
            self._bag.write_message(self._now, topic, message, latched=topic == "/amcl_pose")  # as in the node

    def _create_cloud(self, stamp: int) -> Any:
        message = self._factory.create_stamped("geometry_msgs/msg/PoseArray", stamp, MAP_FRAME)
        for values in sample_cloud(*self._estimator.cloud(), MAX_CLOUD_SIZE).T.tolist():
            message.poses.append(create_empty_message("geometry_msgs/msg/Pose"))
            set_pose(message.poses[-1], Pose(*values))
        return message

    def _create_status(self, estimate: Estimate) -> Any:
        status = create_empty_message("diagnostic_msgs/msg/DiagnosticStatus")
        status.name = "localization"
        status.level = DIAGNOSTIC_LEVELS[estimate.status]
        status.message = estimate.status
        values = {"status": estimate.status, "fit": f"{estimate.fit:.3f}", "hypotheses": str(len(estimate.hypotheses))}
        for key, value in values.items():
            status.values.append(create_empty_message("diagnostic_msgs/msg/KeyValue"))
            status.values[-1].key = key
            status.values[-1].value = value
        message = self._factory.create_stamped("diagnostic_msgs/msg/DiagnosticArray", estimate.stamp, "")
        message.status = [status]
        return message
