"""Merges a robot's TF, odometry and sensor topics into one stream of events."""

from collections.abc import Callable
from functools import partial
from typing import Any

from nav_msgs.msg import Odometry
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import Imu
from tf2_msgs.msg import TFMessage

from mcl_py.events import Event, Reading
from mcl_py.params import Params
from mcl_py.params.topics import NONE
from mcl_py.ros.topics.endpoints import STATIC_TF_QOS, TF_QOS, Endpoints, create_sensor_qos
from mcl_py.ros.topics.sensors import ConvertMessage, SensorTopics
from mcl_py.ros.topics.timeout_monitor import TimeoutMonitor
from mcl_py.ros.topics.transform_broadcaster import TransformBroadcaster
from mcl_py.sources.messages.message_converter import MessageConverter
from mcl_py.sources.messages.tf_decoder import TfDecoder

MOTION_QOS = create_sensor_qos(100)
ODOMETRY_CHECK_PERIOD_S = 1.0


class Inputs:
    """Calls `process_events` with the events of each message.

    While `sensors_enabled` is false, readings are dropped. Odometry and the IMU still pass, so no motion is missed.
    """

    def __init__(self, endpoints: Endpoints, params: Params, process_events: Callable[[list[Event]], None]) -> None:
        converter = MessageConverter(params)
        self.converter = converter
        self.broadcaster = TransformBroadcaster(endpoints, params, converter)
        self.sensors_enabled = False
        self.ignored_types: tuple[type, ...] = ()  # types of reading that the estimator cannot use
        self._endpoints = endpoints
        self._node = endpoints.node
        self._process_events = process_events
        self._reading_monitor = TimeoutMonitor()
        self._static_tf_subscription = self._create_tf_subscription("/tf_static", STATIC_TF_QOS, static=True)
        self._tf_subscription = self._create_tf_subscription("/tf", TF_QOS, static=False)
        self._odometry_subscription = self._create_subscription(
            Odometry, params.odom_topic or "odom", converter.convert_odometry, MOTION_QOS
        )
        self._imu_subscription = None
        self._requires_imu = params.heading_source == "imu"
        if self._requires_imu or (params.imu_topic or "").lower() != NONE:
            self._imu_subscription = self._create_subscription(
                Imu, params.imu_topic or "imu", converter.convert_imu, MOTION_QOS
            )
        self._sensors = SensorTopics(
            endpoints, params, converter, self._process_reading, self._reading_monitor.record_arrival
        )
        endpoints.create_timer(ODOMETRY_CHECK_PERIOD_S, self._drop_unused_odometry)

    def diagnose_blocker(self) -> str | None:
        """Return why no reading reaches the pipeline, and the remedy, or None."""
        imu_topic = self._imu_subscription and self._imu_subscription.topic_name
        if self._requires_imu and not self._node.count_publishers(imu_topic):
            return f"nothing publishes {imu_topic}; start the gyro, or set imu_topic or heading_source"
        if not (self._reading_monitor.is_alive or self.converter.pending_count):
            return self._sensors.diagnose_silence()
        blocker = self.converter.diagnose_blocker()
        tf_topics = f"{self._tf_subscription.topic_name} and {self._static_tf_subscription.topic_name}"
        faults = self.converter.faults.list_active_faults()
        return blocker and ". ".join([*faults, blocker, f"TF is read from {tf_topics}"])

    def list_warnings(self) -> list[str]:
        """Return the faults that apply while readings are being used."""
        faults = [self.broadcaster.diagnose_conflict(), self.converter.diagnose_blocker()]
        faults += self.converter.faults.list_active_faults() + self._sensors.find_missing_lidars()
        return list(dict.fromkeys(filter(None, faults)))

    def _create_tf_subscription(self, topic: str, qos: Any, *, static: bool) -> Any:
        """Subscribe to the serialized messages, because rclpy creates six Python objects for each transform."""
        decoder = TfDecoder(partial(deserialize_message, message_type=TFMessage))

        def convert_tf(data: bytes) -> list[Event]:
            transforms = decoder.decode_transforms(data)
            is_accepted = self.broadcaster.accept_transforms(transforms, static)
            return self.converter.convert_transforms(transforms, static) if is_accepted else []

        callback = partial(self._process_message, convert_tf)
        return self._endpoints.create_subscription(TFMessage, topic, callback, qos, raw=True)

    def _create_subscription(self, message_type: type, topic: str, convert: ConvertMessage, qos: Any) -> Any:
        return self._endpoints.create_subscription(message_type, topic, partial(self._process_message, convert), qos)

    def _process_reading(self, convert: ConvertMessage, message: Any) -> None:
        if self.sensors_enabled:
            self._process_message(convert, message)

    def _process_message(self, convert: ConvertMessage, message: Any) -> None:
        # Any message can yield readings: TF carries tags, and releases readings that waited for a transform.
        ignored_types = self.ignored_types if self.sensors_enabled else Reading
        self._process_events([event for event in convert(message) if not isinstance(event, ignored_types)])

    def _drop_unused_odometry(self) -> None:
        """Unsubscribe from the odometry topic once TF supplies odometry: receiving is most of a message's cost."""
        if self._odometry_subscription and self.converter.odometry_from_tf:
            self._node.destroy_subscription(self._odometry_subscription)
            self._odometry_subscription = None
