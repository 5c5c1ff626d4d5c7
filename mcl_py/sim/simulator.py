"""The simulator: one robot, advanced in fixed time steps."""

import math
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from mcl_py.errors import MapError, MessageError, ParameterError
from mcl_py.events import SECOND, Event, validate_pose
from mcl_py.geometry import Array, Pose, wrap_angle
from mcl_py.maps.grid import Grid
from mcl_py.params.simulator import SimParams
from mcl_py.sim.driver import Driver
from mcl_py.sim.map_changes import create_environment
from mcl_py.sim.periodic_sensors import create_sensors
from mcl_py.sim.planner import ShortestPathTree
from mcl_py.sim.scene import Scene
from mcl_py.sim.script import MotionScript
from mcl_py.sim.sensors import PoseHistory, Sensor, WheelOdometry

MAX_VELOCITY = 20.0  # m/s and rad/s; faster commands are clamped
PUSH_DURATION_S = 0.3
MIN_KIDNAP_DISTANCE_M = 8.0  # if the map allows
OBJECT_GAP_RADII = 4  # free space around an object, in robot radii
START_CLEARANCE_RADII = 3
START_CANDIDATE_COUNT = 2000
START_SHORTLIST_COUNT = 3  # candidates whose reachable area is computed
MIN_REACHABLE_AREA_RATIO = 0.25  # relative to the best of those
FALLBACK_RATIO = 0.7  # a clearance or distance that the map cannot offer is replaced by this fraction of its maximum


class Simulator:
    """`step` returns the sensor events. `truth` is the ground-truth pose, for plots and scoring only.

    `map` is the map for the localiser: `grid`, with the map changes in `params`.
    `sensors` replaces those that `params` describes. Stamps count from `start_stamp`, in nanoseconds.
    """

    def __init__(
        self, grid: Grid, params: SimParams, start_stamp: int = 0, sensors: Sequence[Sensor] | None = None
    ) -> None:
        self.params = params
        self.stamp = start_stamp
        self._tick_ns = round(SECOND / params.tick_rate)
        self.dt = self._tick_ns / SECOND
        # Independent random streams, so that changing one component (more rays, more people) does not affect others.
        self._pose_rng, self._sensor_rng, scene_rng, route_rng, wheel_rng = (
            np.random.default_rng(seed) for seed in np.random.SeedSequence(params.seed).spawn(5)
        )
        environment = create_environment(grid, params)
        self.map = environment.map
        self.scene = Scene(environment.world, scene_rng, environment.visible_world)
        # The distance field resolves only radii in this range.
        self.radius = min(max(params.body_radius, grid.resolution), self.scene.max_clearance / 2)
        for x, y, *_ in filter(None, [params.start_pose, *(params.waypoints or [])]):
            if not self._is_free(x, y):
                raise ParameterError(
                    f"the robot does not fit at ({x:g}, {y:g}); move that start or waypoint off the walls"
                )
        self.truth = _normalize_pose(params.start_pose or self._sample_open_pose())
        self.scene.add_objects(params.objects, self.truth, gap=OBJECT_GAP_RADII * self.radius)
        self.scene.add_people(params.people, self.truth)
        self.scene.add_pieces(params.pieces, params.piece_radius, self.truth, self.radius)
        self.scene.add_cards(params.card_width, params.card_reach)
        self.sensors = create_sensors(params, start_stamp, self.truth) if sensors is None else list(sensors)
        self._odometry = WheelOdometry(params, start_stamp, wheel_rng)
        self._driver = Driver(self.scene, params, self.radius, route_rng)
        self._script = MotionScript(params.script) if params.script else None
        self._start_stamp = start_stamp
        self._history = PoseHistory(start_stamp, self.truth)
        self._schedule = deque((start_stamp + round(time * SECOND), kind) for time, kind in params.schedule)
        self._fault_handlers: dict[str, Callable[[], None]] = {
            "kidnap": self.kidnap,
            "slip": self.slip,
            "shove": self.shove,
            "odom_reset": self.reset_odometry,
        }
        self._command: tuple[int, Pose] | None = None  # end stamp and velocity
        self._slip = start_stamp, 1.0  # end stamp and grip
        self._push = start_stamp, 0.0, 0.0  # end stamp, direction in the map frame, and speed

    @property
    def people(self) -> Array:
        """(N, 3): x, y and radius in the map frame."""
        return self.scene.people.copy()

    @property
    def objects(self) -> Array:
        """(N, 3): x, y and radius in the map frame. Game pieces are included."""
        return np.concatenate([self.scene.objects, self.scene.pieces])

    def step(self) -> list[Event]:
        """Advance by `dt`. Return any odometry at the new `stamp`, then the readings that have completed."""
        while self._schedule and self._schedule[0][0] <= self.stamp:
            _, kind = self._schedule.popleft()
            self._fault_handlers[kind]()
        wheel_step = self._move_robot(self._select_velocity())
        self._apply_push()
        self.scene.push_pieces(self.truth, self.radius)
        self.stamp += self._tick_ns
        self._history.add_pose(self.stamp, self.truth)
        self.scene.move_people(self.dt, self.truth)
        events = self._odometry.integrate_step(self.stamp, wheel_step)
        for sensor in self.sensors:
            events += sensor.read(self.stamp, self._history, self.scene, self._sensor_rng)
        return events

    def get_true_pose(self, stamp: int) -> Pose:
        """Return the true pose at the stamp of a reading that `step` has just returned."""
        return self._history.interpolate_pose(stamp)

    def command(self, vx: float, vy: float, wz: float) -> None:
        """Drive at this velocity, in the base frame, for `command_timeout`. The route is suspended until `resume`."""
        if not math.isfinite(vx + vy + wz):
            raise MessageError(f"the velocity command is {(vx, vy, wz)}; send finite numbers")
        velocity = Pose(vx, vy if self.params.drive == "omni" else 0.0, wz)
        end_stamp = self.stamp + round(self.params.command_timeout * SECOND)
        self._command = end_stamp, _clamp_velocity(velocity)

    def resume(self) -> None:
        """Resume the route after `command`."""
        self._command = None
        self._driver.replan_route()

    def kidnap(self, pose: Pose | None = None) -> None:
        """Teleport the robot to `pose`, else by `kidnap_move`, else to a distant pose. The odometry is unaffected."""
        offset = self.params.kidnap_offset
        pose = pose or (self.truth @ offset if offset else self._sample_open_pose(away_from=self.truth))
        validate_pose(pose, "the kidnap's destination")
        if not self._is_free(pose.x, pose.y):
            raise MessageError(
                f"the robot does not fit at ({pose.x:.2f}, {pose.y:.2f}); choose a position in free space"
            )
        self.truth = _normalize_pose(pose)
        self._history = PoseHistory(self.stamp, self.truth)
        self._driver.replan_route()

    def reset_odometry(self) -> None:
        """Reset the odometry to zero, as after a reboot of the motor controller."""
        self._odometry.pose = Pose()

    def slip(self, seconds: float | None = None, grip: float | None = None) -> None:
        """For `seconds`, move the robot by only the fraction `grip` of the wheels' motion. Defaults are in `params`."""
        overrides = {"slip_duration": seconds, "slip_grip": grip}
        slip = self.params.updated({name: value for name, value in overrides.items() if value is not None})
        self._slip = self.stamp + round(slip.slip_duration * SECOND), slip.slip_grip

    def shove(self, direction: float | None = None) -> None:
        """Push the robot by `shove_distance`, in this map-frame direction or a random one, unseen by odometry."""
        direction = self._pose_rng.uniform(0, math.tau) if direction is None else direction
        tick_count = max(round(PUSH_DURATION_S / self.dt), 1)
        self._push = (
            self.stamp + tick_count * self._tick_ns,
            direction,
            self.params.shove_distance / (tick_count * self.dt),
        )

    def _apply_push(self) -> None:
        end_stamp, direction, speed = self._push
        if self.stamp < end_stamp:
            step = Pose(*Pose(yaw=direction - self.truth.yaw).transform_points(speed * self.dt, 0.0))
            if not self._is_blocked(step):
                self.truth = self.truth @ step

    def _select_velocity(self) -> Pose:
        if self._command:
            end_stamp, velocity = self._command
            return velocity if self.stamp < end_stamp else Pose()
        if self._script:
            return _clamp_velocity(self._script.compute_velocity((self.stamp - self._start_stamp) / SECOND, self.dt))
        speed, turn_rate = self._driver.compute_command(self.truth, self.dt)
        return Pose(speed, 0.0, turn_rate)

    def _move_robot(self, velocity: Pose) -> Pose:
        """Move the robot, and return the step that its wheels made. In a collision it only rotates."""
        grip = self._slip[1] if self.stamp < self._slip[0] else 1.0
        step = _integrate_velocity(velocity, grip * self.dt)
        if self._is_blocked(step):
            self._driver.handle_collision()
            velocity = Pose(yaw=velocity.yaw)
            step = _integrate_velocity(velocity, grip * self.dt)
        if any(step):
            self.truth = self.truth @ step
        return step if grip == 1.0 else _integrate_velocity(velocity, self.dt)

    def _is_blocked(self, step: Pose) -> bool:
        count = math.ceil(2 * step.length / self.radius)  # short enough not to tunnel through a wall
        for index in range(1, count + 1):
            x, y = self.truth.transform_points(step.x * index / count, step.y * index / count)
            if self.scene.get_point_clearance(x, y) < self.radius:
                return True
        return False

    def _is_free(self, x: float, y: float) -> bool:
        return self.scene.get_point_clearance(x, y) >= self.radius and bool(self.scene.grid.get_clearance(x, y) > 0)

    def _sample_open_pose(self, away_from: Pose | None = None) -> Pose:
        """Return a random mapped, indoor pose with high clearance that does not lie in a small enclosed area."""
        poses = self.scene.grid.sample_free(START_CANDIDATE_COUNT, self._pose_rng)
        clearance = self.scene.get_clearance(poses[0], poses[1])
        preferred_clearance = min(START_CLEARANCE_RADII * self.radius, FALLBACK_RATIO * clearance.max())
        poses = poses[:, clearance >= max(self.radius, preferred_clearance)]
        if not poses.size:
            raise MapError(f"the map has no room for a robot of radius {self.radius:g} m; lower body_radius")
        poses = poses[:, self.scene.is_indoors(poses[0], poses[1], self.params.lidar_range_max)]
        is_mapped = self.map.get_clearance(poses[0], poses[1]) > 0
        if is_mapped.any():
            poses = poses[:, is_mapped]
        if away_from:
            distance = np.hypot(poses[0] - away_from.x, poses[1] - away_from.y)
            poses = poses[:, distance >= min(MIN_KIDNAP_DISTANCE_M, FALLBACK_RATIO * distance.max())]
        candidates = [Pose(*pose) for pose in poses.T[:START_SHORTLIST_COUNT].tolist()]
        areas = [len(ShortestPathTree(self.scene, self.radius, pose[:2]).reachable) for pose in candidates]
        min_area = MIN_REACHABLE_AREA_RATIO * max(areas)
        return next(pose for pose, area in zip(candidates, areas, strict=True) if area >= min_area)


def _clamp_velocity(velocity: Pose) -> Pose:
    return Pose(*(max(-MAX_VELOCITY, min(MAX_VELOCITY, part)) for part in velocity))


def _integrate_velocity(velocity: Pose, seconds: float) -> Pose:
    """Return the base-frame step along the arc that a constant base-frame velocity describes in `seconds`."""
    half_turn = velocity.yaw * seconds / 2
    chord = seconds * (math.sin(half_turn) / half_turn if half_turn else 1.0)
    return Pose(*Pose(yaw=half_turn).transform_points(velocity.x * chord, velocity.y * chord), 2 * half_turn)


def _normalize_pose(pose: Pose) -> Pose:
    return Pose(float(pose.x), float(pose.y), wrap_angle(float(pose.yaw)))
