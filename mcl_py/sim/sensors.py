"""The sensor protocol, the wheel odometry and the lidar."""

import bisect
import math
from typing import Protocol

import numpy as np

from mcl_py.events import SECOND, Event, Odometry, Scan, round_to_float32
from mcl_py.geometry import Array, Pose, wrap_angle
from mcl_py.kernels.shapes import cast_at_shapes
from mcl_py.params.simulator import SimParams
from mcl_py.sim.scene import Scene

HISTORY_NS = 3 * SECOND  # covers any sweep, clock offset or latency, plus any tick
FULL_CIRCLE_TOLERANCE_RAD = 0.01  # a full circle does not repeat its first ray
COVER_DISTANCE_M = 0.05  # beyond range_min


class PoseHistory:
    """The robot's recent true poses, since the start or the last kidnap."""

    def __init__(self, stamp: int, pose: Pose) -> None:
        self.start_stamp = stamp
        self.stamps = [stamp]
        self.poses = [pose]

    def add_pose(self, stamp: int, pose: Pose) -> None:
        self.stamps.append(stamp)
        self.poses.append(pose)
        half = len(self.stamps) // 2
        if self.stamps[half] < stamp - HISTORY_NS:
            del self.stamps[:half], self.poses[:half]

    def get_samples(self, first: int, last: int) -> tuple[list[int], list[Pose]]:
        """Return the stamps and poses of the samples that cover the interval from `first` to `last`."""
        start = max(bisect.bisect_right(self.stamps, first) - 1, 0)
        stop = bisect.bisect_left(self.stamps, last) + 1
        return self.stamps[start:stop], self.poses[start:stop]

    def interpolate_pose(self, stamp: int) -> Pose:
        stamps, poses = self.get_samples(stamp, stamp)
        return poses[0].interpolate_to(poses[-1], (stamp - stamps[0]) / max(stamps[-1] - stamps[0], 1))


class FaultIntervals:
    """The stamps at which a fault is active. `intervals` has start and end times, in seconds after `start_stamp`."""

    def __init__(self, intervals: list[list[float]], start_stamp: int) -> None:
        self._intervals = [[start_stamp + round(time * SECOND) for time in interval] for interval in intervals]

    def __contains__(self, stamp: int) -> bool:
        return bool(self._intervals) and any(start < stamp <= end for start, end in self._intervals)


class Sensor(Protocol):
    def read(self, stamp: int, history: PoseHistory, scene: Scene, rng: np.random.Generator) -> list[Event]:
        """Return the readings that have completed since the last call. It is called once per tick."""


class WheelOdometry:
    """Odometry with scale errors, a heading drift, and noise whose variance is proportional to the motion."""

    def __init__(self, params: SimParams, start_stamp: int, rng: np.random.Generator) -> None:
        self.pose = Pose()
        self._params = params
        self._rng = rng
        self._outages = FaultIntervals(params.parse_intervals("odom_outages"), start_stamp)
        self._freezes = FaultIntervals(params.parse_intervals("odom_freezes"), start_stamp)

    def integrate_step(self, stamp: int, step: Pose) -> list[Event]:
        """Return the odometry event, if any, after `step`: the wheels' base-frame motion without slip."""
        params = self._params
        distance = step.length
        if (distance or step.yaw) and stamp not in self._freezes:
            has_lateral_noise = params.odom_side_noise and distance
            distance_noise, turn_noise = self._rng.standard_normal(2).tolist()
            scale = params.odom_scale + (
                distance_noise * params.odom_distance_noise / math.sqrt(distance) if distance else 0
            )
            yaw = params.odom_turn_scale * step.yaw + params.odom_turn_bias * math.copysign(distance, step.x)
            yaw += turn_noise * params.odom_turn_noise * math.sqrt(distance + abs(step.yaw))
            lateral = self._rng.normal(0, params.odom_side_noise / math.sqrt(distance)) if has_lateral_noise else 0
            self.pose = self.pose @ Pose(scale * step.x - lateral * step.y, scale * step.y + lateral * step.x, yaw)
        return [Odometry(stamp, self.pose)] if params.wheel_odometry and stamp not in self._outages else []


class Lidar:
    """Casts each ray from the lidar's pose at that ray's time. A scan is returned once its sweep is complete."""

    def __init__(self, params: SimParams, start_stamp: int) -> None:
        self._params = params
        self._mount = params.mount
        self._true_mount = params.true_mount
        self._period = round(SECOND / params.lidar_rate)
        self._next_stamp = start_stamp + self._period
        self._clock_offset_ns = round(params.lidar_clock_offset * SECOND)
        self._outages = FaultIntervals(params.parse_intervals("lidar_outages"), start_stamp)
        self._covered = FaultIntervals(params.parse_intervals("lidar_covered"), start_stamp)

        ray_count = params.lidar_rays
        is_full_circle = params.lidar_fov > math.tau - FULL_CIRCLE_TOLERANCE_RAD
        # Rounded to float32 as in a LaserScan, so that a bag or a node receives an identical scan.
        self._angle_min = round_to_float32(-params.lidar_fov / 2)
        self._angle_increment = round_to_float32(params.lidar_fov / (ray_count if is_full_circle else ray_count - 1))
        self._range_min = round_to_float32(params.lidar_range_min)
        self._range_max = round_to_float32(params.lidar_range_max)
        self._time_increment = round_to_float32(params.lidar_sweep_time / ray_count)

        bearings = self._angle_min + self._angle_increment * np.arange(ray_count)
        self._angles = (-bearings if params.lidar_mirrored else bearings) + self._true_mount.yaw  # in the base frame
        delays = self._time_increment * SECOND * np.arange(ray_count)
        self._delays_ns = delays[::-1] if params.lidar_reversed_sweep else delays
        self._sweep_ns = round(delays[-1])
        self._self_ranges = cast_at_shapes(
            np.empty((0, 4)),
            np.array(params.self_return_discs, float).reshape(-1, 3),
            np.full(ray_count, self._true_mount.x),
            np.full(ray_count, self._true_mount.y),
            self._angles,
            self._range_max,
        )

    def read(self, stamp: int, history: PoseHistory, scene: Scene, rng: np.random.Generator) -> list[Event]:
        scans: list[Event] = []
        # A scan also waits for its reported stamp, so that the true pose at that stamp is known.
        while self._next_stamp + max(self._sweep_ns, self._clock_offset_ns) <= stamp:
            spans_kidnap = self._next_stamp + min(self._clock_offset_ns, 0) <= history.start_stamp
            if not (spans_kidnap or self._next_stamp in self._outages):
                scans.append(self._create_scan(self._next_stamp, history, scene, rng))
            self._next_stamp += self._period
        return scans

    def _create_scan(self, stamp: int, history: PoseHistory, scene: Scene, rng: np.random.Generator) -> Scan:
        x, y, yaw = self._interpolate_ray_poses(stamp, history)
        ranges = np.minimum(scene.cast_rays(x, y, yaw + self._angles, self._range_max), self._self_ranges)
        if stamp in self._covered:
            ranges = np.minimum(ranges, self._range_min + COVER_DISTANCE_M)
        ranges += rng.normal(0, self._params.lidar_noise, len(ranges))
        has_no_return = ranges > self._range_max
        ranges[ranges < self._range_min] = -np.inf
        ranges[has_no_return] = self._sample_no_returns(int(np.count_nonzero(has_no_return)), rng)
        return Scan(
            stamp + self._clock_offset_ns,
            ranges.astype(np.float32),
            self._angle_min,
            self._angle_increment,
            self._range_max,
            self._range_min,
            self._time_increment,
            self._mount,
        )

    def _interpolate_ray_poses(self, stamp: int, history: PoseHistory) -> list[Array]:
        """Return the lidar's x and y and the base's yaw in the map frame, at the time of each ray."""
        stamps, poses = history.get_samples(stamp, stamp + self._sweep_ns)
        samples = [
            (*pose.transform_points(*self._true_mount[:2]), poses[0].yaw + wrap_angle(pose.yaw - poses[0].yaw))
            for pose in poses
        ]
        times = [sample_stamp - stamp for sample_stamp in stamps]
        return [np.interp(self._delays_ns, times, axis) for axis in zip(*samples, strict=True)]

    def _sample_no_returns(self, count: int, rng: np.random.Generator) -> Array | float:
        """Return the values that the driver reports for `count` rays without a return."""
        offset = self._params.lidar_no_return_offset
        std = self._params.lidar_no_return_noise
        return self._range_max - abs(rng.normal(offset, std, count)) if offset or std else math.inf
