"""Selects the topics of a bag that a replay reads: by message type, unless a parameter names them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice

from mcl_py.errors import MessageError, RecordingError
from mcl_py.params import Params
from mcl_py.params.topics import NONE
from mcl_py.sources.bags.bag_file import BagFile
from mcl_py.sources.messages.frame_tree import normalize_frame_name
from mcl_py.sources.messages.landmark_observations import observations_from_markers
from mcl_py.sources.messages.message_types import (
    IMU,
    LIDAR_TYPES,
    MARKERS,
    MULTI_ECHO_SCAN,
    ODOMETRY,
    POINT_CLOUD,
    POSE,
    RANGE,
    SCAN,
    TF_TYPES,
)
from mcl_py.sources.namespaces import filter_by_namespace, find_robot_namespace, match_topic_name

PARAMETERS_WITH_FLAG = ("scan_topic", "odom_topic")  # the others are set with --set
MAX_PROBED_MESSAGES = 2000  # searched for odometry or observations before a topic is selected
MAX_LISTED_TOPICS = 12

ChoicePrompt = Callable[[str, Sequence[str]], str | None]  # (question, choices) -> a choice, or None if unanswered


class TopicSelection:
    """Each attribute lists the selected topics of one kind. `by_parameter` maps parameter names to the selection.

    Landmark topics are detected only if `use_landmarks` is true.
    """

    def __init__(self, bag: BagFile, params: Params, prompt: ChoicePrompt, use_landmarks: bool) -> None:
        self._bag = bag
        self._prompt = prompt
        self._odom_frame = normalize_frame_name(params.odom_frame_id)
        self._global_frame = normalize_frame_name(params.global_frame_id)
        self.by_parameter: dict[str, str] = {}

        self.scans = self._select_scans(params.scan_topic_names)
        self.ranges = self._select_ranges(params.range_topic_names)
        sensor_topics = [*self.scans, *self.ranges]
        marker_candidates = self._detect_markers(sensor_topics) if use_landmarks and not params.landmark_topic else []
        self.markers = self._select_optional("landmark_topic", params.landmark_topic, MARKERS, marker_candidates)
        self.fixes = self._select_optional("pose_fix_topic", params.pose_fix_topic, POSE, [])
        sensor_topics += self.markers + self.fixes
        if not sensor_topics and params.scan_topic_names is None:  # a cloud is often a camera's, for another purpose
            clouds = [topic for topic in self._find_topics(POINT_CLOUD) if self._is_in_sensor_frame(topic)]
            self.scans = self._select_optional("scan_topic", None, POINT_CLOUD, clouds)
            sensor_topics += self.scans
        self.imus = self._select_imu(params, sensor_topics)

        sensor_topic = sensor_topics[0] if sensor_topics else ""
        tf_candidates = self._find_topics(TF_TYPES, "tf", "tf_static") or self._find_topics(TF_TYPES)
        self.tf = filter_by_namespace(sensor_topic, tf_candidates)
        self.odometry = self._select_odometry(params.odom_topic, sensor_topic)
        self.initial_poses = filter_by_namespace(sensor_topic, self._find_topics(POSE, "initialpose"))

    def create_missing_error(self, type_names: str) -> RecordingError:
        """Return the error for a bag that has no message of the types that `type_names` lists."""
        topics = ", ".join(islice(self._bag.topics, MAX_LISTED_TOPICS)) or "nothing"
        return RecordingError(f"{self._bag.path} has no {type_names} messages, only {topics}; record that topic too")

    def _find_topics(self, message_types: str | tuple[str, ...], *base_names: str) -> list[str]:
        """Return the topics of `message_types`; if `base_names` are given, only those so named, in any namespace."""
        message_types = (message_types,) if isinstance(message_types, str) else message_types
        topics = [topic for topic, info in self._bag.topics.items() if info.kind in message_types]
        return [topic for topic in topics if not base_names or topic.split("/")[-1] in base_names]

    def _select_optional(
        self, parameter: str, requested: str | None, message_type: str, candidates: list[str]
    ) -> list[str]:
        if (requested or "").lower() == NONE or not (requested or candidates):
            return []
        return [self._select_one(parameter, requested, message_type, candidates)]

    def _select_one(self, parameter: str, requested: str | None, message_type: str, candidates: list[str]) -> str:
        """Return the topic that matches `requested`, or one of `candidates` if no topic was requested."""
        path = self._bag.path
        available = self._find_topics(message_type)
        type_name = message_type.split("/")[-1]
        flag = f"--{parameter.replace('_', '-')}" if parameter in PARAMETERS_WITH_FLAG else f"--set {parameter}=TOPIC"
        if not (available if requested else candidates):
            raise self.create_missing_error(type_name)
        if requested:
            candidates = match_topic_name(requested, available)
        if not candidates:
            raise RecordingError(f"{path} has no {type_name} on {requested}; give {flag} one of {', '.join(available)}")
        question = f"Which {type_name} topic should be used?"
        selected = candidates[0] if len(candidates) == 1 else self._prompt(question, candidates)
        if selected is None:
            raise RecordingError(f"{path} has {type_name} on {', '.join(candidates)}; choose one with {flag}")
        self.by_parameter[parameter] = selected
        return selected

    def _select_scans(self, requested: list[str] | None) -> list[str]:
        if requested is None:
            message_type = SCAN if self._find_topics(SCAN) else MULTI_ECHO_SCAN
            return self._select_optional("scan_topic", None, message_type, self._find_topics(message_type))
        topics = [self._select_one("scan_topic", name, self._find_lidar_type(name), []) for name in requested]
        if topics:
            self.by_parameter["scan_topic"] = ", ".join(topics)
        return topics

    def _find_lidar_type(self, requested: str) -> str:
        """Return the type of the lidar topic that matches `requested`, or else a lidar type that the bag has."""
        available = [kind for kind in LIDAR_TYPES if self._find_topics(kind)]
        matching = [kind for kind in available if match_topic_name(requested, self._find_topics(kind))]
        return (matching or available or [SCAN])[0]

    def _is_in_sensor_frame(self, topic: str) -> bool:
        for _, data in islice(self._bag.read_messages([topic]), 1):
            with suppress(MessageError):
                frame = normalize_frame_name(self._bag.decode_message(topic, data).header.frame_id)
                return frame not in (self._odom_frame, self._global_frame)
        return True

    def _select_imu(self, params: Params, sensor_topics: list[str]) -> list[str]:
        """Return the IMU topic. One that would only give a lidar's tilt is optional, so the user is never asked."""
        candidates = self._filter_by_robot(sensor_topics, self._find_topics(IMU))
        if params.heading_source == "imu":
            return [self._select_one("imu_topic", params.imu_topic, IMU, candidates)]
        if params.imu_topic:
            candidates = match_topic_name(params.imu_topic, candidates)
        return candidates if self.scans and len(candidates) == 1 else []

    def _select_ranges(self, requested: list[str] | None) -> list[str]:
        if requested is None:
            topics = self._filter_by_robot(self.scans, self._find_topics(RANGE))
            if len(robots := {self._find_robot(topic) for topic in topics} - {""}) > 1:
                raise RecordingError(
                    f"{self._bag.path} has Range topics of several robots ({', '.join(sorted(robots))});"
                    " list those of one with --set range_topics=TOPIC,TOPIC"
                )
        else:
            topics = [self._select_one("range_topics", name, RANGE, []) for name in requested]
        if topics:
            self.by_parameter["range_topics"] = ", ".join(topics)
        return topics

    def _select_odometry(self, requested: str | None, sensor_topic: str) -> list[str]:
        available = self._find_topics(ODOMETRY)
        if not requested and len(available) > 1 and self._has_odometry_in_tf():
            # The topic then only names the base frame, so take the one that the node would subscribe to.
            return filter_by_namespace(sensor_topic, self._find_topics(ODOMETRY, "odom"))[:1]
        return [self._select_one("odom_topic", requested, ODOMETRY, available)] if available else []

    def _detect_markers(self, sensor_topics: list[str]) -> list[str]:
        """Return the MarkerArray topics named `landmarks`, or else those that carry observations."""
        topics = self._filter_by_robot(sensor_topics, self._find_topics(MARKERS))
        named_topics = [topic for topic in self._find_topics(MARKERS, "landmarks") if topic in topics]
        return named_topics or [topic for topic in topics if self._has_observations(topic)]

    def _find_robot(self, topic: str) -> str:
        return find_robot_namespace(topic, self._find_topics((*TF_TYPES, ODOMETRY)))

    def _filter_by_robot(self, sensor_topics: list[str], topics: list[str]) -> list[str]:
        """Return the `topics` that do not belong to another robot than the first of `sensor_topics`."""
        robot = self._find_robot(sensor_topics[0]) if sensor_topics else ""
        return [topic for topic in topics if not robot or self._find_robot(topic) in ("", robot)]

    def _has_observations(self, topic: str) -> bool:
        """Return whether the markers are in a sensor's frame. Those in the map or odom frame are visualizations."""
        for _, data in islice(self._bag.read_messages([topic]), MAX_PROBED_MESSAGES):
            with suppress(MessageError):
                for points in observations_from_markers(self._bag.decode_message(topic, data)):
                    return points.frame not in (self._odom_frame, self._global_frame)
        return False

    def _has_odometry_in_tf(self) -> bool:
        for topic, data in islice(self._bag.read_messages(self.tf), MAX_PROBED_MESSAGES):
            with suppress(MessageError):
                transforms = self._bag.decode_message(topic, data).transforms
                if any(normalize_frame_name(item.header.frame_id) == self._odom_frame for item in transforms):
                    return True
        return False
