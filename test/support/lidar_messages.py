"""ROS messages of a circular drive in a furnished hall, and a player that converts them to estimates like a node."""

import math

import numpy as np

from mcl_py.geometry import Pose
from mcl_py.localization.factory import localizer
from mcl_py.params import Params
from mcl_py.runtime.pipeline import Pipeline
from mcl_py.sources.messages.message_converter import MessageConverter
from mcl_py.sources.messages.parsing import initial_pose_from_message
from support.lidar_robot import RANGE_STD_M, ROOM, cast_rays, draw_map
from support.recordings import EPOCH, SECOND, convert_tf, create_header, create_message, create_tf

START = Pose(5.4, 1.7, 0.0)
GRID = draw_map(ROOM, [START[:2]])
FRONT_MOUNT = Pose(0.2, 0.0, 0.0)


def get_circle_pose(seconds):
    """Return the true pose on a circle around the pillar, driven at 0.76 m/s."""
    turn = 0.4 * seconds
    return START @ Pose(1.9 * math.sin(turn), 1.9 * (1 - math.cos(turn)), turn)


def create_odometry_messages(seconds, truth=get_circle_pose):
    """Return (seconds, topic, message) tuples at 50 Hz, with a scale error of 2 %."""
    return [
        (time, "/tf", create_tf(time, "odom", "base_link", Pose(3.0, -1.0, 0.5) @ START.to(truth(1.02 * time))))
        for time in (np.arange(50 * seconds + 10) / 50).tolist()
    ]


def create_lidar_messages(
    seconds, *, frame="laser", mount=FRONT_MOUNT, rate=10, topic="/scan", inverted=False, **scan_options
):
    """Return (seconds, topic, message) tuples: the mount's TF, then the scans. `mount` may be a function of time."""
    if callable(mount):
        transforms = [
            (tick / 50, "/tf", create_tf(tick / 50, "base_link", frame, mount(tick / 50)))
            for tick in range(51 * seconds)
        ]
    else:
        transforms = [(-1.0, "/tf_static", create_tf(0, "base_link", frame, mount, roll=math.pi * inverted))]
    get_mount = mount if callable(mount) else lambda _: mount
    times = [round(0.013 + tick / rate, 3) for tick in range(seconds * rate)]
    return transforms + [
        (time, topic, _create_scan(time, frame, get_mount(time), inverted, **scan_options)) for time in times
    ]


def _create_scan(
    time,
    frame,
    mount,
    inverted,
    truth=get_circle_pose,
    ray_count=360,
    fov=math.tau,
    sweep=0.0,
    range_max=12.0,
    corrupt_ranges=None,
    is_reversed=False,
):
    angles = fov * (np.arange(ray_count) / ray_count - 0.5)
    signed_sweep = -sweep if is_reversed else sweep
    poses = [truth(time + signed_sweep * ray / ray_count) @ mount for ray in range(ray_count if sweep else 1)]
    x, y, yaw = np.array(poses).T
    ranges = cast_rays(ROOM, x + 1j * y, yaw + (-angles if inverted else angles))
    ranges += np.random.default_rng(round(1000 * time)).normal(0, RANGE_STD_M, ray_count)
    ranges = np.where(ranges < range_max, ranges, np.inf).astype(np.float32)
    if corrupt_ranges:
        ranges = corrupt_ranges(ranges)
    fields = angles[0], angles[-1], fov / ray_count, sweep / ray_count, 0.1, 0.05, range_max, ranges
    return create_message("sensor_msgs/LaserScan", create_header(time, frame), *fields, np.zeros(0, np.float32))


def sort_by_arrival(*streams):
    """Merge streams of (seconds, topic, message) into (topic, message) tuples in order of arrival."""
    return [each[1:] for each in sorted((each for stream in streams for each in stream), key=lambda each: each[0])]


class MessagePlayer:
    def __init__(self, grid=GRID, start=START, **overrides):
        if start:
            overrides |= {
                "set_initial_pose": True,
                "initial_x": start.x,
                "initial_y": start.y,
                "initial_yaw": start.yaw,
            }
        self.params = Params(**{"random_seed": 1, **overrides})
        self.pipeline = Pipeline(localizer(grid, self.params), self.params)
        self._converter = MessageConverter(self.params)

    def play_messages(self, messages):
        return [
            estimate
            for each in messages
            for event in self._convert_message(*each)
            for estimate in self.pipeline.push(event)
        ]

    def _convert_message(self, topic, message):
        if topic == "/initialpose":
            return [initial_pose_from_message(message, "map")]
        if "/tf" in topic:
            return convert_tf(self._converter, message, topic == "/tf_static")
        return self._converter.convert_scan(message)


def compute_max_errors(estimates, truth=get_circle_pose):
    """Assert that all estimates are `tracking`, and return the maximum position error (m) and yaw error (degrees)."""
    assert {each.status for each in estimates} == {"tracking"}
    errors = [truth((each.stamp - EPOCH) / SECOND).to(each.pose) for each in estimates]
    return max(error.length for error in errors), math.degrees(max(abs(error.yaw) for error in errors))
