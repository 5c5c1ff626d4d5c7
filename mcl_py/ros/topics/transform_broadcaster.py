"""Publishes map→odom and, for a robot without odometry, odom→base. It also detects other publishers of map→odom."""

from collections import deque

from tf2_msgs.msg import TFMessage

from mcl_py.events import SECOND, Estimate, Scan
from mcl_py.geometry import Pose
from mcl_py.params import Params
from mcl_py.ros.topics.endpoints import TF_QOS, Endpoints, create_reusing_factory
from mcl_py.ros.topics.timeout_monitor import TimeoutMonitor
from mcl_py.sources.messages.frame_tree import normalize_frame_name
from mcl_py.sources.messages.message_converter import MessageConverter
from mcl_py.sources.messages.parsing import StampedTransform

MAX_UNRECEIVED_MESSAGES = 1000


class TransformBroadcaster:
    def __init__(self, endpoints: Endpoints, params: Params, converter: MessageConverter) -> None:
        self.params = params
        self._converter = converter
        self._map_frame = normalize_frame_name(params.global_frame_id)
        self._publisher = endpoints.create_publisher(TFMessage, "/tf", TF_QOS)
        self._factory = create_reusing_factory("tf2_msgs/msg/TFMessage", "geometry_msgs/msg/TransformStamped")
        self._sent_keys = deque[tuple[int, str, float, float]](maxlen=MAX_UNRECEIVED_MESSAGES)
        self._last_stamps: dict[str, int] = {}  # by parent frame; tf2 warns of a transform that repeats a stamp
        self._conflict_monitor = TimeoutMonitor()
        self._has_static_conflict = False

    def get_last_stamp(self) -> int:
        """Return the stamp of the estimate that gave the last map→odom."""
        return self._last_stamps.get(self._map_frame, -1)

    def broadcast_estimate(self, estimate: Estimate) -> None:
        """Publish map→odom if the pose is confirmed, and odom→base if it comes from the lidar and TF lacks it."""
        odom_from_base = estimate.odom_from_base
        if self._converter.odometry_from_lidar:
            if not isinstance(estimate.reading, Scan):
                return
            odom_from_base = self._broadcast_odometry(estimate.stamp, odom_from_base)
        if estimate.confirmed:
            self.broadcast_correction(estimate.stamp, estimate.confirmed.pose @ odom_from_base.inverse())

    def broadcast_correction(self, stamp: int, map_from_odom: Pose) -> None:
        """Publish map→odom, post-dated by `transform_tolerance`."""
        lead_ns = round(self.params.transform_tolerance * SECOND)
        self._publish_transform(stamp, lead_ns, self._map_frame, self._converter.odom_frame, map_from_odom)

    def accept_transforms(self, transforms: list[StampedTransform], static: bool) -> bool:
        """Return whether another node published the message with `transforms`, and record any map→odom in it."""
        odom_frame = self._converter.odom_frame
        for parent, child, stamp, transform in transforms:
            if parent in self._last_stamps and (key := (stamp, child, *transform[:2])) in self._sent_keys:
                while self._sent_keys.popleft() != key:  # messages of one publisher arrive in order
                    pass
                return False
            if parent == self._map_frame and child == odom_frame:
                self._conflict_monitor.record_arrival()
                self._has_static_conflict = self._has_static_conflict or static
        return True

    def diagnose_conflict(self) -> str | None:
        """Return a cause and a remedy while another node publishes map→odom too."""
        if not (self.params.tf_broadcast and (self._has_static_conflict or self._conflict_monitor.is_alive)):
            return None
        source = "static transform publisher" if self._has_static_conflict else "localiser or SLAM node"
        return (
            f"another node also publishes the transform from {self._map_frame} to {self._converter.odom_frame};"
            f" stop that {source}, or set tf_broadcast to false"
        )

    def _broadcast_odometry(self, stamp: int, odom_from_base: Pose) -> Pose:
        """Publish the lidar odometry unless TF has the odom frame, and return `odom_from_base` as TF then has it.

        The transform ends at the root of the robot's tree, so that no frame gets a second parent.
        """
        frames = self._converter.frames
        odom_frame = self._converter.odom_frame
        base_frame = self._converter.base_frame or ""
        if chain := frames.find_chain(odom_frame, base_frame):
            return chain.lookup_pose(stamp)
        *_, root_frame = frames.list_ancestors(base_frame)
        if chain := frames.find_chain(base_frame, root_frame):
            self._publish_transform(stamp, 0, odom_frame, root_frame, odom_from_base @ chain.lookup_pose(stamp))
        return odom_from_base

    def _publish_transform(self, stamp: int, lead_ns: int, parent: str, child: str, parent_from_child: Pose) -> None:
        """Publish nothing while a lidar has no mount, as the base's pose is then unknown."""
        is_enabled = self.params.tf_broadcast and self._converter.unmounted_frame is None
        if is_enabled and child not in ("", parent) and stamp != self._last_stamps.get(parent):
            self._last_stamps[parent] = stamp
            self._sent_keys.append((stamp + lead_ns, child, parent_from_child.x, parent_from_child.y))
            self._publisher.publish(self._factory.create_tf(stamp + lead_ns, [(parent, child, parent_from_child)]))
