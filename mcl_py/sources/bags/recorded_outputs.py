"""Reads what other nodes published into a bag: the map, and the poses of the localizer that ran on the robot."""

from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mcl_py.errors import MapError, MessageError, RecordingError
from mcl_py.events import Odometry
from mcl_py.geometry import Pose
from mcl_py.params import Params
from mcl_py.sources.bags.bag_file import BagFile, is_static_tf
from mcl_py.sources.messages.frame_tree import diagnose_transform, normalize_frame_name, project_transform
from mcl_py.sources.messages.message_converter import MessageConverter
from mcl_py.sources.messages.message_types import OCCUPANCY_GRID, ODOMETRY, POSE, POSE_STAMPED, TF_TYPES
from mcl_py.sources.messages.parsing import get_stamp, grid_from_message, pose_from_message
from mcl_py.sources.messages.tf_decoder import TfDecoder
from mcl_py.sources.namespaces import match_topic_name
from mcl_py.sources.recording import TimeWindow, Trajectory

if TYPE_CHECKING:
    from mcl_py.maps.grid import Grid

POSE_TYPES = (POSE, POSE_STAMPED, ODOMETRY)


def read_grid(bag: BagFile, map_topic: str, window: TimeWindow) -> "Grid":
    """Return the last map up to the end of `window`, or else the first one after it."""
    topic = _find_topic(bag, map_topic, (OCCUPANCY_GRID,), "give a map with --map, or set map_topic")
    _, end = window.compute_bounds(bag.start_time)
    selected_data = b""
    for _, data in bag.read_messages([topic]):
        if selected_data and bag.recorded_at >= end:
            break
        selected_data = data
    try:
        return grid_from_message(bag.decode_message(topic, selected_data))
    except (MapError, MessageError) as error:
        raise RecordingError(f"the map on {topic} in {bag.path} cannot be used: {error}") from None


def read_topic_trajectory(bag: BagFile, name: str, window: TimeWindow) -> Trajectory:
    """Return the poses on a pose or odometry topic, in the frame of its first message."""
    topic = _find_topic(bag, name, POSE_TYPES, "give a pose or odometry topic, tf or a reference file")
    frames: list[str] = []

    def read_poses() -> Iterator[tuple[int, Pose]]:
        for _, data in bag.read_messages([topic], window):
            with suppress(MessageError):
                msg = bag.decode_message(topic, data)
                pose = pose_from_message(getattr(msg.pose, "pose", msg.pose), "the pose")
                frame = normalize_frame_name(msg.header.frame_id)
                if not frames:
                    frames.append(frame)
                if frame == frames[0]:
                    yield get_stamp(msg), pose

    trajectory = _collect_trajectory(read_poses(), "")
    if not frames:
        raise RecordingError(f"{bag.path} has no valid pose on {topic} in the replayed interval; give another topic")
    return trajectory._replace(frame=frames[0])


def read_tf_trajectory(bag: BagFile, topics: list[str], params: Params, window: TimeWindow) -> Trajectory:
    """Return the base's pose in the global frame at each odometry stamp. `topics` carry TF and odometry."""
    global_frame = normalize_frame_name(params.global_frame_id)
    trajectory = _collect_trajectory(_compose_tf_poses(bag, topics, params, window), global_frame)
    if not len(trajectory.stamps):
        raise RecordingError(
            f"{bag.path} has no transform from '{global_frame}' to the robot in TF; record /tf while a localiser runs,"
            " set global_frame_id, or give a pose topic"
        )
    return trajectory


def _compose_tf_poses(
    bag: BagFile, topics: list[str], params: Params, window: TimeWindow
) -> Iterator[tuple[int, Pose]]:
    """Compose each odometry pose with the most recently received transform from the global frame.

    Localizers post-date that transform by their `transform_tolerance`, so a lookup by stamp would delay their
    corrections and smooth their jumps.
    """
    global_frame = normalize_frame_name(params.global_frame_id)
    converter = MessageConverter(params)
    tf_decoders = {topic: TfDecoder(partial(bag.decode_message, topic)) for topic in topics}
    map_from_children: dict[str, Pose] = {}
    for topic, data in bag.read_messages(topics, window):
        message_type = bag.topics[topic].kind
        try:
            if message_type in TF_TYPES:
                transforms = tf_decoders[topic].decode_transforms(data)
                for parent, child, stamp, transform in transforms:
                    if parent == global_frame and not diagnose_transform(transform):
                        map_from_children[child] = project_transform(transform)
                        if child == converter.base_frame:  # a localizer that does not use the odom frame
                            yield stamp, map_from_children[child]
                events = converter.convert_transforms(transforms, is_static_tf(topic, message_type))
            else:
                events = (
                    [] if converter.odometry_from_tf else converter.convert_odometry(bag.decode_message(topic, data))
                )
        except MessageError:
            continue
        for event in events:
            if isinstance(event, Odometry) and converter.odom_frame in map_from_children:
                yield event.stamp, map_from_children[converter.odom_frame] @ event.pose


def _collect_trajectory(samples: Iterable[tuple[int, Pose]], frame: str) -> Trajectory:
    stamps = array("q")
    values = array("d")
    for stamp, pose in samples:
        stamps.append(stamp)
        values.extend(pose)
    unique_stamps, indices = np.unique(np.array(stamps, np.int64), return_index=True)
    return Trajectory(unique_stamps, np.array(values).reshape(-1, 3)[indices], frame)


def _find_topic(bag: BagFile, name: str, message_types: tuple[str, ...], remedy: str) -> str:
    """Return the one topic of `message_types` that `name` matches. A relative name matches in any namespace."""
    available = [topic for topic, info in bag.topics.items() if info.kind in message_types]
    matches = match_topic_name(name, available)
    if len(matches) == 1:
        return matches[0]
    type_names = " or ".join(message_type.split("/")[-1] for message_type in message_types)
    if matches:
        raise RecordingError(f"'{name}' matches {', '.join(matches)} in {bag.path}; give the full name of one")
    alternatives = f", only on {', '.join(available)}" if available else ""
    raise RecordingError(f"{bag.path} has no {type_names} on '{name}'{alternatives}; {remedy}")
