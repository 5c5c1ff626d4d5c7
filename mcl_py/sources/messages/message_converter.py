"""Converts TF, odometry and sensor messages to events, for the nodes and the bag replay."""

import logging
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from mcl_py.errors import MessageError
from mcl_py.events import MAX_SENSORS, SECOND, STARTUP_TIMEOUT_NS, Event, Scan
from mcl_py.geometry import Array
from mcl_py.params import Params
from mcl_py.sources.messages.fault_log import FaultLog
from mcl_py.sources.messages.floor_filter import UP, FloorNormalEstimator, remove_floor_returns
from mcl_py.sources.messages.frame_tree import Edge, FrameChain, FrameTree, Transform, normalize_frame_name
from mcl_py.sources.messages.imu import ImuHeadingEstimator, get_orientation
from mcl_py.sources.messages.landmark_observations import ObservationBatch, observations_from_markers, parse_tag_id
from mcl_py.sources.messages.odometry_source import OdometrySource, has_timed_out
from mcl_py.sources.messages.parsing import (
    StampedTransform,
    apply_range_mount,
    apply_scan_mount,
    fix_from_message,
    get_stamp,
    range_from_message,
    scan_from_message,
)
from mcl_py.sources.messages.pending_readings import (
    MAX_PENDING_CLOUDS,
    MAX_PENDING_READINGS,
    PendingReading,
    PendingReadings,
)
from mcl_py.sources.messages.point_cloud import PointCloud, cloud_from_message, project_cloud
from mcl_py.sources.messages.scan_segments import SegmentAssembler

log = logging.getLogger(__name__)

MOUNT_TIMEOUT_NS = 4 * SECOND  # after which a sole lidar's frame is the base, and a silent frame's readings expire
_BODY_FROM_OPTICAL = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])  # REP 103


class MessageConverter:
    """Queues each reading until there is odometry and its mount is known.

    A lidar's readings have a timeout. Without odometry they are passed on for the pipeline's lidar odometry, and
    without a mount the lidar's frame is localized. `faults` has these and all other faults that were worked around.
    """

    def __init__(self, params: Params) -> None:
        self.frames = FrameTree()
        self.faults = FaultLog()
        self.odometry = OdometrySource(params, self.frames, self.faults)
        self.dropped_count = 0  # readings that never got a valid mount
        self.unmounted_frame: str | None = None  # of a lidar whose frame replaces the base frame
        self._params = params
        self._global_frame = normalize_frame_name(params.global_frame_id)
        self._pending: dict[str, PendingReadings] = {}  # by sensor frame
        self._lidar_frame: str | None = None  # of the lidar that timed out waiting for odometry
        self._lidar_base_frame: str | None = None  # the base frame while there is no odometry
        self._has_mounted_sensor = False
        self._heading_estimator = ImuHeadingEstimator()
        self._imu_orientations = Edge("", static=False)  # its parent is the IMU's frame
        self._floor_normal_estimator = FloorNormalEstimator()
        self._get_assembler = lru_cache(MAX_SENSORS)(lambda sensor: SegmentAssembler())
        self._log_once = lru_cache(MAX_SENSORS)(log.info)
        self._get_tag_id = parse_tag_id if (tag_ids := params.tag_ids) is None else tag_ids.get
        self._has_markers = False  # if so, the tags in TF duplicate the markers

    @property
    def odom_frame(self) -> str:
        return self.odometry.odom_frame

    @property
    def base_frame(self) -> str | None:
        return self.odometry.base_frame or self._lidar_base_frame

    @property
    def odometry_from_tf(self) -> bool:
        """Whether TF supplies the odometry. If so, `convert_odometry` need not be called."""
        return self.odometry.is_from_tf

    @property
    def odometry_from_lidar(self) -> bool:
        """Whether scans are passed on without odometry."""
        return self._lidar_base_frame is not None

    @property
    def pending_count(self) -> int:
        """The number of readings whose mount is not known yet."""
        return sum(map(len, self._pending.values()))

    def convert_transforms(self, transforms: list[StampedTransform], static: bool) -> list[Event]:
        """Convert the transforms of one `tf2_msgs/TFMessage`. Raises MessageError only if all are invalid."""
        errors = []
        tags = None
        for parent, child, stamp, transform in transforms:
            if parent == self._global_frame != self.odom_frame:
                continue  # the output of a localizer, possibly this one
            try:
                may_be_tag = not static and parent not in self.odometry.odom_frame_candidates
                if may_be_tag and (tag_id := self._get_tag_id(child)) is not None:
                    tags = tags or ObservationBatch()
                    tags.add_point(parent, stamp, tag_id, transform[:3])
                    continue
                self._add_transform(parent, child, stamp, transform, static)
            except MessageError as error:
                errors.append(error)
        if errors and len(errors) == len(transforms):
            raise errors[0]
        for skipped in errors:
            self.faults.report_fault(str(skipped))
        if tags and not self._has_markers:
            self._enqueue_observations(tags)
        return self._emit_events()

    def convert_odometry(self, msg: Any) -> list[Event]:
        """Convert a `nav_msgs/Odometry`."""
        if self.odometry_from_tf:
            return []
        self.odometry.add_message(msg)
        return self._emit_events()

    def convert_scan(self, msg: Any) -> list[Event]:
        """Convert a `sensor_msgs/LaserScan`, `MultiEchoLaserScan` or `PointCloud2`."""
        if hasattr(msg, "point_step"):
            cloud = cloud_from_message(msg)
            create_scan = partial(self._create_cloud_scan, cloud)
            self._enqueue_reading(cloud.sensor, cloud.stamp, create_scan, is_lidar=True, max_count=MAX_PENDING_CLOUDS)
        else:
            segment = scan_from_message(msg)
            if scan := self._get_assembler(segment.sensor).add_scan(segment):
                self._enqueue_reading(scan.sensor, scan.stamp, partial(self._create_planar_scan, scan), is_lidar=True)
        return self._emit_events()

    def convert_range(self, msg: Any) -> list[Event]:
        """Convert a `sensor_msgs/Range` from any topic. Its frame identifies the sensor."""
        if msg.min_range == msg.max_range > 0:  # a fixed-distance sensor (REP 117)
            self._log_once("'%s' only detects objects at a fixed distance, and is ignored", msg.header.frame_id)
            return []
        reading = range_from_message(msg)
        self._enqueue_reading(reading.sensor, reading.stamp, partial(apply_range_mount, reading))
        return self._emit_events()

    def convert_imu(self, msg: Any) -> list[Event]:
        """Convert a `sensor_msgs/Imu`. Its tilt locates the floor, and its heading is used if `heading_source` asks."""
        frame = normalize_frame_name(msg.header.frame_id)
        if orientation := get_orientation(msg):
            self._imu_orientations.parent = frame
            self._imu_orientations.add_transform(get_stamp(msg), orientation)
        if self._params.heading_source != "imu":
            return []
        self._enqueue_reading(frame, get_stamp(msg), partial(self._heading_estimator.estimate_heading, msg))
        return self._emit_events()

    def convert_markers(self, msg: Any) -> list[Event]:
        """Convert a `visualization_msgs/MarkerArray` of landmark observations."""
        observations = observations_from_markers(msg)
        for points in observations:
            if self._is_world_frame(points.frame):
                raise MessageError(f"landmarks are observed in frame '{points.frame}'; send them in the sensor's frame")
            self._has_markers = True
        self._enqueue_observations(observations)
        return self._emit_events()

    def convert_fix(self, msg: Any) -> list[Event]:
        """Convert a `geometry_msgs/PoseWithCovarianceStamped` to a pose fix."""
        return [fix_from_message(msg, self._global_frame)]

    def diagnose_blocker(self) -> str | None:
        """Return the cause and the remedy if missing odometry or a missing mount blocks readings."""
        if self.odometry.stamp is None and not self.odometry_from_lidar:
            return self.odometry.diagnose_absence(self.base_frame)
        unmounted = (frame for frame in self._pending if frame != self.unmounted_frame and not self._find_mount(frame))
        return next(map(self._diagnose_missing_mount, unmounted), None)

    def _diagnose_missing_mount(self, sensor: str) -> str:
        return (
            f"there is no transform from '{self.base_frame}' to '{sensor}' ({self.frames.format_frames()});"
            " publish or record /tf_static, or set base_frame_id"
        )

    def _is_world_frame(self, frame: str) -> bool:
        return frame == self._global_frame or frame in self.odometry.odom_frame_candidates

    def _add_transform(self, parent: str, child: str, stamp: int, transform: Transform, static: bool) -> None:
        """Store a transform. Of two parents of one frame, the one that leads to the odom frame is kept."""
        edge = self.frames.edges.get(child)
        if edge and edge.parent != parent and (edge.is_static != static or (not static and edge.is_live(stamp))):
            has_odometry = self.odom_frame in self.frames.list_ancestors(edge.parent)
            gets_odometry = self.odom_frame in self.frames.list_ancestors(parent)
            if has_odometry != gets_odometry:
                first, second = sorted([parent, edge.parent])
                self.faults.report_fault(
                    f"'{child}' has two parents in TF, '{first}' and '{second}'; stop one publisher, or make the"
                    " odometry end at the root frame of the robot's description"
                )
                if has_odometry:
                    return
        self.frames.add_transform(parent, child, stamp, transform, static)

    def _create_planar_scan(self, scan: Scan, base_from_sensor: Array) -> Scan:
        scan = remove_floor_returns(scan, base_from_sensor, self._estimate_floor_normal(scan.stamp))
        return apply_scan_mount(scan, base_from_sensor)

    def _create_cloud_scan(self, cloud: PointCloud, base_from_sensor: Array) -> Scan:
        if self._is_world_frame(cloud.sensor):
            raise MessageError(f"a cloud is in frame '{cloud.sensor}'; set scan_topic to one in the sensor's frame")
        if "optical" in cloud.sensor and cloud.sensor in (self.base_frame, self.unmounted_frame):
            base_from_sensor = _BODY_FROM_OPTICAL
        return project_cloud(cloud, self._params, base_from_sensor, self._estimate_floor_normal(cloud.stamp))

    def _estimate_floor_normal(self, stamp: int) -> Array:
        """Return the floor's normal in the base frame, from the roll and pitch of the odometry or else of the IMU."""
        chain = self.odometry.find_chain(self.base_frame)
        imu = self._imu_orientations
        if chain and any(edge.has_tilted and edge.has_moved for edge in chain.to_source):
            orientations = chain
            base_from_child = np.eye(4)
        elif imu.has_tilted and imu.is_live(stamp) and (imu_mount := self._find_mount(imu.parent)):
            orientations = FrameChain([], [imu])
            base_from_child = imu_mount.lookup_matrix(stamp)
        else:
            return UP
        return self._floor_normal_estimator.estimate_normal(
            stamp, lambda time: base_from_child[:3, :3] @ orientations.lookup_matrix(time)[2, :3]
        )

    def _enqueue_observations(self, observations: ObservationBatch) -> None:
        for points in observations:
            stamp = points.stamp or self.odometry.stamp or 0  # markers made for RViz are often stamped 0
            create_event = partial(points._replace(stamp=stamp).to_landmarks, self._params.landmark_measures)
            self._enqueue_reading(points.frame, stamp, create_event)

    def _enqueue_reading(
        self,
        frame: str,
        stamp: int,
        create_event: Callable[[Array], Event],
        *,
        is_lidar: bool = False,
        max_count: int = MAX_PENDING_READINGS,
    ) -> None:
        queue = self._pending.pop(frame, None) or PendingReadings(stamp, is_lidar, max_count)
        if len(self._pending) >= MAX_SENSORS:
            self.dropped_count += len(self._pending.pop(next(iter(self._pending))))  # the longest silent frame
            self.faults.report_fault(f"readings come from over {MAX_SENSORS} frames; give each sensor one frame_id")
        self._pending[frame] = queue
        self.dropped_count += len(queue) == queue.maxlen
        queue.append(PendingReading(stamp, create_event))

    def _emit_events(self) -> list[Event]:
        """Return the new odometry, then the pending readings whose mount is known or whose wait has timed out."""
        events: list[Event] = [*self.odometry.emit_events(self._pending)]
        if self.odometry.stamp is not None:
            self._lidar_base_frame = None
        elif not (self._pending and self._select_lidar_odometry()):
            return events
        for sensor, queue in list(self._pending.items()):
            events += self._emit_readings(sensor, queue)
            if not queue:
                del self._pending[sensor]
        if events:
            self.faults.advance_time(events[-1].stamp)
        return events

    def _select_lidar_odometry(self) -> bool:
        """Return whether to pass readings on although there is no odometry."""
        is_requested = self._params.odometry_source == "lidar"
        if self._lidar_frame is None:
            frames = (frame for frame, queue in self._pending.items() if queue.has_lidar_waited(STARTUP_TIMEOUT_NS))
            self._lidar_frame = next(frames, None)
        if self._lidar_frame is None:
            return False
        self._lidar_base_frame = self.odometry.find_base_without_odometry(self._lidar_frame)
        if self._lidar_base_frame is not None and not is_requested:
            self.faults.report_fault(
                f"{self.odometry.diagnose_absence(self.base_frame)}. The scans alone track '{self.base_frame}'; set"
                " odometry_source to lidar if that is intended",
                key="no odometry",
            )
        return self.odometry_from_lidar

    def _emit_readings(self, sensor: str, queue: PendingReadings) -> list[Event]:
        chain = self._find_mount(sensor)
        if chain:
            self._has_mounted_sensor = True
            self.unmounted_frame = None
        else:
            chain = self._handle_missing_mount(sensor, queue)
        events = []
        while chain and queue and (chain.has_reached(queue[0].stamp) or has_timed_out(queue[0].stamp, queue[-1].stamp)):
            stamp, create_event = queue.popleft()
            try:
                events.append(create_event(chain.lookup_matrix(stamp)))
            except MessageError as error:
                self.dropped_count += 1
                self.faults.report_fault(str(error))
        return events

    def _handle_missing_mount(self, sensor: str, queue: PendingReadings) -> FrameChain | None:
        """Return the identity for a lidar that is the only sensor. Other readings expire once their frame is silent."""
        is_only_sensor = not self._has_mounted_sensor and self.unmounted_frame is None
        if is_only_sensor and sensor not in self.frames.edges and queue.has_lidar_waited(MOUNT_TIMEOUT_NS):
            self.unmounted_frame = sensor
        if sensor == self.unmounted_frame:
            text = f"{self._diagnose_missing_mount(sensor)}. Until then, the poses are those of '{sensor}'"
            self.faults.report_fault(text, key="unmounted lidar")
            return FrameChain([], [])
        if self.faults.now is not None and abs(self.faults.now - queue[-1].stamp) > MOUNT_TIMEOUT_NS:
            self.faults.report_fault(self._diagnose_missing_mount(sensor), key="expired readings")
            self.dropped_count += len(queue)
            queue.clear()
        return None

    def _find_mount(self, sensor: str) -> FrameChain | None:
        base_frame = self.base_frame
        return None if base_frame is None else self.frames.find_chain(base_frame, sensor or base_frame)
