"""A drive through a small room, as messages, bags and CARMEN logs. The ranges are computed analytically."""

import math

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from transforms3d.euler import euler2quat

from mcl_py.geometry import Pose
from mcl_py.maps.grid import FREE, OCCUPIED, Grid
from mcl_py.sources.messages.parsing import transforms_from_message

SECOND = 10**9
EPOCH = 1_700_000_000 * SECOND
ROS2 = get_typestore(Stores.ROS2_JAZZY)
ROS1 = get_typestore(Stores.ROS1_NOETIC)
ROS1.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage"))
CORNERS = np.array([(0, 0), (8, 0), (8, 3), (5, 3), (5, 6), (0, 6), (0, 4), (1, 4), (1, 2.5), (0, 2.5)])
MOUNT = Pose(0.2, 0.0, 0.0)
START = Pose(2.0, 1.0, 0.0)


def create_room():
    """Return the room's grid. The walls pass through the centers of their cells."""
    cells = np.full((141, 181), FREE, np.int8)
    corner_cells = np.rint(CORNERS * 20 + 10).astype(int)
    for first, second in zip(corner_cells, np.roll(corner_cells, 1, axis=0), strict=True):
        left, bottom = np.minimum(first, second)
        right, top = np.maximum(first, second)
        cells[bottom : top + 1, left : right + 1] = OCCUPIED
    return Grid(cells, 0.05, Pose(-0.525, -0.525))


def get_true_pose(seconds):
    """Return the pose on a circle of radius 1.5 m, driven at 0.45 m/s. It is clear of the walls for the first 12 s."""
    yaw = 0.3 * seconds
    return START @ Pose(1.5 * math.sin(yaw), 1.5 * (1 - math.cos(yaw)), yaw)


def get_odometry_pose(seconds):
    return Pose(3.0, -1.0, 0.5) @ START.to(get_true_pose(1.02 * seconds))


def compute_ranges(pose, angles):
    """Return the distance from `pose` to the nearest wall distance each of `angles`."""
    dx = np.cos(pose.yaw + angles)[:, None]
    dy = np.sin(pose.yaw + angles)[:, None]
    px, py = (CORNERS - pose[:2]).T
    ex, ey = (np.roll(CORNERS, 1, axis=0) - CORNERS).T
    with np.errstate(all="ignore"):
        distance = (px * ey - py * ex) / (dx * ey - dy * ex)
        wall_fraction = (px * dy - py * dx) / (dx * ey - dy * ex)
    return (
        np.where((distance > 0) & (wall_fraction >= 0) & (wall_fraction <= 1), distance, np.inf)
        .min(axis=1)
        .astype(np.float32)
    )


def create_message(message_type, *fields, **named_fields):
    package, name = message_type.split("/")
    return ROS2.types[f"{package}/msg/{name}"](*fields, **named_fields)


def to_stamp(seconds):
    return EPOCH + round(seconds * 1000) * 10**6


def create_header(seconds, frame):
    return create_message(
        "std_msgs/Header", create_message("builtin_interfaces/Time", *divmod(to_stamp(seconds), SECOND)), frame
    )


def create_quaternion(yaw, roll=0.0, pitch=0.0):
    w, x, y, z = euler2quat(roll, pitch, yaw).tolist()
    return create_message("geometry_msgs/Quaternion", x, y, z, w)


def create_pose_with_covariance(pose):
    pose_message = create_message(
        "geometry_msgs/Pose", create_message("geometry_msgs/Point", pose.x, pose.y, 0.0), create_quaternion(pose.yaw)
    )
    return create_message("geometry_msgs/PoseWithCovariance", pose_message, np.zeros(36))


def create_tf(seconds, parent, child, pose, **tilt):
    translation = create_message("geometry_msgs/Vector3", pose.x, pose.y, 0.0)
    transform = create_message("geometry_msgs/Transform", translation, create_quaternion(pose.yaw, **tilt))
    edge = create_message("geometry_msgs/TransformStamped", create_header(seconds, parent), child, transform)
    return create_message("tf2_msgs/TFMessage", [edge])


def convert_tf(converter, message, static):
    return converter.convert_transforms(transforms_from_message(message), static)


def create_odometry(seconds, pose, parent="odom", child="base_link"):
    zero = create_message("geometry_msgs/Vector3", 0.0, 0.0, 0.0)
    twist = create_message(
        "geometry_msgs/TwistWithCovariance", create_message("geometry_msgs/Twist", zero, zero), np.zeros(36)
    )
    return create_message(
        "nav_msgs/Odometry", create_header(seconds, parent), child, create_pose_with_covariance(pose), twist
    )


def create_scan(seconds, frame="laser"):
    step = math.tau / 180
    ranges = compute_ranges(get_true_pose(seconds) @ MOUNT, -math.pi + step * np.arange(180))
    fields = -math.pi, math.pi - step, step, 0.0, 0.1, 0.05, 12.0, ranges, np.zeros(0, np.float32)
    return create_message("sensor_msgs/LaserScan", create_header(seconds, frame), *fields)


def create_initial_pose(seconds, pose, frame="map"):
    return create_message(
        "geometry_msgs/PoseWithCovarianceStamped", create_header(seconds, frame), create_pose_with_covariance(pose)
    )


def create_drive_messages(scans=40):
    """Return (topic, message) in recorded order: odometry at 20 Hz, and scans between its samples at 10 Hz."""
    messages = [("/tf_static", create_tf(0, "base_link", "laser", MOUNT))]
    for index in range(2 * scans + 1):
        seconds = index / 20
        messages.append(("/odom", create_odometry(seconds, get_odometry_pose(seconds))))
        messages.append(("/tf", create_tf(seconds, "odom", "base_link", get_odometry_pose(seconds))))
        if index % 2:
            messages.append(("/scan", create_scan(seconds + 0.02)))
    return messages


def write_bag(path, messages, storage="MCAP", compression=None, times=None):
    """Write a ROS 2 bag, or a ROS 1 bag if `path` ends in .bag. A message may be given as (type, bytes).

    `times` are the recorder's times of the messages; by default they are a microsecond apart.
    """
    is_ros1 = path.suffix == ".bag"
    if is_ros1:
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = 10_000
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
        if compression:
            writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for index, (topic, message) in enumerate(messages):
            if not isinstance(message, tuple):
                message = message.__msgtype__, bytes(ROS2.serialize_cdr(message, message.__msgtype__))
            message_type, data = message
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message_type, typestore=ROS1 if is_ros1 else ROS2)
            time = times[index] if times else EPOCH + index * 1000
            writer.write(connections[topic], time, ROS2.cdr_to_ros1(data, message_type) if is_ros1 else data)
    return path


def format_flaser_line(seconds, stamp=None, rays=180):
    """Return one line of a CARMEN log of the same drive."""
    ranges = compute_ranges(get_true_pose(seconds) @ MOUNT, np.radians(np.arange(rays) - 90))
    base = get_odometry_pose(seconds)
    stamp = 100 + seconds if stamp is None else stamp
    numbers = " ".join(f"{value:.6f}" for value in (*ranges, *(base @ MOUNT), *base, stamp))
    return f"FLASER {rays} {numbers} robot {seconds:.6f}\n"
