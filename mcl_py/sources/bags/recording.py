"""A bag as a recording: its selected topics pass through the same message converter as in the node."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from mcl_py.errors import MessageError, RecordingError
from mcl_py.events import CLOCK_JUMP_NS, Event, InitialPose, Reading
from mcl_py.params import Params
from mcl_py.params.topics import NONE
from mcl_py.sources.bags.bag_file import BagFile, is_static_tf
from mcl_py.sources.bags.recorded_outputs import read_tf_trajectory, read_topic_trajectory
from mcl_py.sources.messages.message_converter import MessageConverter
from mcl_py.sources.messages.parsing import initial_pose_from_message
from mcl_py.sources.messages.tf_decoder import TfDecoder
from mcl_py.sources.recording import Recording, TimeWindow, Trajectory
from mcl_py.sources.topic_selection import ChoicePrompt, TopicSelection

log = logging.getLogger(__name__)

TF_SOURCE = "tf"


class BagRecording(Recording):
    def __init__(
        self, bag: BagFile, params: Params, prompt: ChoicePrompt, use_landmarks: bool, window: TimeWindow
    ) -> None:
        super().__init__(bag.path, window)
        self._bag = bag
        self._params = params
        self._converter = MessageConverter(params if use_landmarks else params.updated({"tag_frames": NONE}))
        self._selection = selection = TopicSelection(bag, params, prompt, use_landmarks)
        self.topics = selection.by_parameter
        self._odometry_topic = next(iter(selection.odometry), None)
        self._handlers = self._create_handlers()
        self._is_finished = False
        self._has_sensor = bool(selection.scans or selection.ranges or selection.markers or selection.fixes)
        self._sensor_types = "LaserScan, PointCloud2" + (", Range or MarkerArray" if use_landmarks else " or Range")
        if not self._has_sensor and not (use_landmarks and selection.tf):  # TF may contain tags
            raise selection.create_missing_error(self._sensor_types)

    def events(self) -> Iterator[Event]:
        decoders: dict[str, Callable[[bytes], Any]] = {
            topic: partial(self._bag.decode_message, topic) for topic in self._handlers
        }
        decoders |= {topic: TfDecoder(decoders[topic]).decode_transforms for topic in self._selection.tf}
        has_reading = False
        for topic, data in self._bag.read_messages(self._handlers, self.window):
            if topic == self._odometry_topic and self._converter.odometry_from_tf:
                continue
            try:
                events = self._handlers[topic](decoders[topic](data))
            except MessageError as error:
                self._record_skip(f"on {topic}, {error}")
                continue
            if events and not has_reading:
                self._set_start_stamp(events[-1])
                has_reading = any(isinstance(event, Reading) for event in events)
            yield from events
        self._is_finished = True
        self._report_faults(has_reading)

    def get_progress(self) -> float:
        begin, end = self.window.compute_bounds(self._bag.start_time)
        fraction = (self._bag.recorded_at - begin) / max(min(end, self._bag.end_time) - begin, 1)
        return 1.0 if self._is_finished else min(max(fraction, 0.0), 1.0)

    def read_trajectory(self, source: str) -> Trajectory:
        if source.lstrip("/") == TF_SOURCE:
            topics = [*self._selection.tf, *self._selection.odometry]
            base_frame = self._converter.base_frame  # known if `events` has run
            params = self._params.updated({"base_frame_id": base_frame}) if base_frame else self._params
            return read_tf_trajectory(self._bag, topics, params, self.window)
        return read_topic_trajectory(self._bag, source, self.window)

    def create_summary(self) -> dict[str, Any]:
        converter = self._converter
        wheel_source = TF_SOURCE if converter.odometry_from_tf else self._odometry_topic
        return super().create_summary() | {
            "readings_without_mount": converter.dropped_count + converter.pending_count,
            "odometry_source": "lidar" if converter.odometry_from_lidar else wheel_source,
            "odom_frame": converter.odom_frame,
            "base_frame": converter.unmounted_frame or converter.base_frame,
        }

    def _create_handlers(self) -> dict[str, Callable[[Any], list[Event]]]:
        """Return the function that converts a message to events, for each selected topic."""
        converter = self._converter
        selection = self._selection
        global_frame = self._params.global_frame_id
        return {
            **dict.fromkeys(selection.scans, converter.convert_scan),
            **dict.fromkeys(selection.ranges, converter.convert_range),
            **dict.fromkeys(selection.markers, converter.convert_markers),
            **dict.fromkeys(selection.imus, converter.convert_imu),
            **dict.fromkeys(selection.odometry, converter.convert_odometry),
            **dict.fromkeys(selection.initial_poses, lambda msg: [initial_pose_from_message(msg, global_frame)]),
            **dict.fromkeys(selection.fixes, converter.convert_fix),
            **{
                topic: partial(converter.convert_transforms, static=is_static_tf(topic, self._bag.topics[topic].kind))
                for topic in selection.tf
            },
        }

    def _set_start_stamp(self, event: Event) -> None:
        """Express the bag's start time on the clock of `event`, which differs from the recorder's in a simulation."""
        if self.start_stamp is None and not isinstance(event, InitialPose):
            clock_offset = event.stamp - self._bag.recorded_at
            self.start_stamp = self._bag.start_time + (clock_offset if abs(clock_offset) > CLOCK_JUMP_NS else 0)

    def _report_faults(self, has_reading: bool) -> None:
        """Raise RecordingError with the cause if no reading was converted, and otherwise log what was lost."""
        self.is_truncated = self._bag.is_damaged
        blocker = self._converter.diagnose_blocker()
        if not (has_reading or self._has_sensor or self._converter.pending_count):
            raise self._selection.create_missing_error(self._sensor_types)
        if not has_reading:
            remedy = "the file is damaged; copy it again" if self.is_truncated else "check the sensor's transform"
            causes = "; also, ".join(cause for cause in (self.first_skip_reason, blocker) if cause)
            if self.window.start or self.window.duration:
                raise RecordingError(
                    f"no reading in the selected interval of {self.path} can be used; give another start or a longer"
                    f" duration{causes and f', or: {causes}'}"
                )
            raise RecordingError(f"no reading in {self.path} can be used: {causes or remedy}")
        if blocker:
            log.warning("%s", blocker)
        self._log_data_loss()
