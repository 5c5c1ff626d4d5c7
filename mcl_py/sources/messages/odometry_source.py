"""Selects a robot's odometry and its base frame, and diagnoses odometry that is missing or unusable."""

from collections import deque
from collections.abc import Collection
from typing import Any

from mcl_py.events import SECOND, Odometry
from mcl_py.params import Params
from mcl_py.sources.messages.fault_log import FaultLog
from mcl_py.sources.messages.frame_tree import Edge, FrameChain, FrameTree, normalize_frame_name
from mcl_py.sources.messages.odometry_faults import AlternationDetector, TwistIntegrator
from mcl_py.sources.messages.parsing import get_stamp, pose_from_message, to_transform

TRANSFORM_TIMEOUT_NS = SECOND // 2  # measured between stamps, so that a replay reproduces the node's decisions
MAX_BUFFERED_MESSAGES = 1000
BASE_FRAME_NAMES = ("base_link", "base_footprint")  # REP 105 and REP 120


class OdometrySource:
    """Takes odometry from TF, or from the topic while TF has none.

    At startup, the first of the two is buffered for up to TRANSFORM_TIMEOUT_NS, so that the result does not depend on
    their order of arrival. Buffered messages are emitted with their original stamps.
    """

    def __init__(self, params: Params, frames: FrameTree, faults: FaultLog) -> None:
        self.odom_frame = normalize_frame_name(params.odom_frame_id)
        self.odom_frame_candidates = [self.odom_frame]  # the parameter's value, then the topic's frame_id
        self.base_frame = normalize_frame_name(params.base_frame_id or "") or None
        self.is_from_tf = False  # once true, `add_message` need not be called
        self.stamp: int | None = None  # of the last emitted event
        self._reset_count = 0
        self._mode = params.odometry_source
        self._global_frame = normalize_frame_name(params.global_frame_id)
        self._frames = frames
        self._faults = faults
        self._buffer = deque[tuple[Odometry, str]](maxlen=MAX_BUFFERED_MESSAGES)  # with child_frame_id
        self._topic_edge = Edge("", static=False)  # the topic's recent poses, with their roll and pitch
        self._twist_integrator = TwistIntegrator()
        self._alternation_detector = AlternationDetector()

    def add_message(self, msg: Any) -> None:
        """Buffer a `nav_msgs/Odometry`."""
        odometry = Odometry(get_stamp(msg), pose_from_message(msg.pose.pose, "the odometry"))
        parent = normalize_frame_name(msg.header.frame_id)
        child = normalize_frame_name(msg.child_frame_id)
        if parent not in ("", self._global_frame):
            self.odom_frame_candidates[1:] = [parent]
        self.base_frame = self.base_frame or child or None
        self._topic_edge.add_transform(odometry.stamp, to_transform(msg.pose.pose.position, msg.pose.pose.orientation))
        self._buffer.append((self._twist_integrator.repair_odometry(odometry, msg.twist.twist), child))

    def emit_events(self, sensors: Collection[str]) -> list[Odometry]:
        """Return the odometry since the last call. The frames of the `sensors` help to detect the base frame."""
        if self._mode == "lidar":
            return []
        self.base_frame = self.base_frame or self._detect_base_frame(sensors)
        buffer = self._buffer
        if chain := self._find_dynamic_chain():
            self.is_from_tf = True
            buffer.clear()
            reset_count = 0
            for edge in chain.to_source:
                reset_count += 0 if edge.is_static else edge.reset_count
            stamps = chain.list_stamps_after(
                -1 if self.stamp is None or reset_count > self._reset_count else self.stamp
            )
            self._reset_count = reset_count
            events = [Odometry(stamp, chain.lookup_pose(stamp)) for stamp in stamps]
        elif buffer and (self.stamp is not None or has_timed_out(buffer[0][0].stamp, buffer[-1][0].stamp)):
            self.odom_frame = self.odom_frame_candidates[-1]
            self.base_frame = self.base_frame or BASE_FRAME_NAMES[0]
            events = [self._transform_to_base(*buffer.popleft()) for _ in range(len(buffer))]
            if self._twist_integrator.is_active:
                self._faults.report_fault(
                    "the odometry's pose never changes, so its twist is integrated instead; make its driver fill in"
                    " the pose"
                )
        else:
            return []
        for event in events:
            self.stamp = event.stamp
            if self._alternation_detector.add_pose(event.pose):
                self._faults.report_fault(
                    f"odometry from '{self.odom_frame}' to '{self.base_frame}' alternates between two paths, so it has"
                    " two publishers; stop one, such as the wheel driver's TF if an EKF publishes it too"
                )
        return events

    def find_chain(self, base_frame: str | None) -> FrameChain | None:
        """Return the chain for `odom_from_base` in TF or else of the topic, whether or not it is usable as odometry."""
        chain = self._frames.find_chain(self.odom_frame, base_frame) if base_frame else None
        return chain or (FrameChain([], [self._topic_edge]) if self._topic_edge.stamps else None)

    def find_base_without_odometry(self, lidar_frame: str) -> str | None:
        """Return the frame that lidar odometry should track, or None if that must not replace the odometry.

        It must not while TF or the topic has odometry, perhaps under other frame names than the configured ones.
        """
        edges = self._frames.edges
        path = [frame for frame in self._frames.list_ancestors(lidar_frame) if frame != self.odom_frame] or [
            lidar_frame
        ]
        named_frames = [frame for frame in path if frame.rpartition("/")[2] in BASE_FRAME_NAMES]
        base_frame = self.base_frame or (named_frames or path)[-1]
        if self._mode != "auto":
            return base_frame if self._mode == "lidar" else None
        candidates = [edge for edge in edges.values() if edge.parent == self.odom_frame]
        candidates += [edges[frame] for frame in self._frames.list_ancestors(base_frame) if frame in edges]
        if path[-1] not in named_frames:  # a joint that moves below an unknown root may be the odometry
            candidates += [edges[frame] for frame in path[-2:-1] if frame in edges and edges[frame].has_moved]
        return None if any(len(edge.stamps) > 1 for edge in [*candidates, self._topic_edge]) else base_frame

    def diagnose_absence(self, base_frame: str | None) -> str:
        """Return why there is no odometry, and the remedy."""
        frames = f"from '{self.odom_frame}' to '{base_frame or 'a base frame'}'"
        chain = self.find_chain(base_frame)
        edges = chain.to_source if chain else []
        if any(edge.stamps == [0] and not edge.is_static for edge in [*edges, self._topic_edge]):
            return f"odometry {frames} is stamped zero; make its driver fill in header.stamp"
        if edges and all(edge.is_static for edge in edges):
            return f"the transform {frames} is static, so it is not odometry; remove its publisher"
        return (
            f"there is no odometry {frames} in TF or on a topic ({self._frames.format_frames()}); check odom_frame_id,"
            " base_frame_id and odom_topic"
        )

    def _find_dynamic_chain(self) -> FrameChain | None:
        if not self.base_frame:
            return None
        if self.is_from_tf:
            return self._frames.find_chain(self.odom_frame, self.base_frame)
        for frame in self.odom_frame_candidates:
            chain = self._frames.find_chain(frame, self.base_frame)
            if chain and any(not edge.is_static and edge.stamps[-1] for edge in chain.to_source):
                self.odom_frame = frame
                return chain
        return None

    def _transform_to_base(self, odometry: Odometry, child: str) -> Odometry:
        """Return the odometry of the base frame, given that of the topic's `child` frame."""
        chain = self._frames.find_chain(child, self.base_frame or child)
        if not chain or child == self.base_frame:
            return odometry
        return Odometry(odometry.stamp, odometry.pose @ chain.lookup_pose(odometry.stamp))

    def _detect_base_frame(self, sensors: Collection[str]) -> str | None:
        """Return the first dynamic frame on the path from the odom frame to a sensor, once the topic has timed out."""
        for sensor in sensors:
            path = list(self._frames.list_ancestors(sensor))
            for frame in reversed(path[: path.index(self.odom_frame)] if self.odom_frame in path else []):
                edge = self._frames.edges[frame]
                if not edge.is_static:
                    return frame if has_timed_out(edge.stamps[0], edge.stamps[-1]) else None
        # No sensor is connected yet, but a single child of the odom frame is unambiguous.
        children = {frame: edge for frame, edge in self._frames.edges.items() if edge.parent == self.odom_frame}
        if len(children) == 1:
            ((frame, edge),) = children.items()
            return frame if has_timed_out(edge.stamps[0], edge.stamps[-1]) else None
        return None


def has_timed_out(first_stamp: int, newest_stamp: int) -> bool:
    """Return whether a wait for a transform that began at `first_stamp` is over."""
    return abs(newest_stamp - first_stamp) >= TRANSFORM_TIMEOUT_NS
