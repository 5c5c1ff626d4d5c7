"""Path following along waypoints or on an exploration tour. The controller uses the true pose."""

import logging
import math
from collections import deque

import numpy as np
from scipy.spatial import KDTree

from mcl_py.geometry import Pose, wrap_angle
from mcl_py.params.simulator import SimParams
from mcl_py.sim.planner import Point, ShortestPathTree, compute_lattice_spacing
from mcl_py.sim.scene import Scene

log = logging.getLogger(__name__)

PIVOT_ANGLE_RAD = 0.9  # heading error at which the robot rotates in place
ACCELERATION_TIME_S = 0.5  # from rest to maximum speed
MIN_HEADING_GAIN_HZ = 4.0
LOOKAHEAD_RADII = 2.2  # in robot radii, as are the next two
VISITED_SPACING_RADII = 3
MAX_GOAL_CLEARANCE_RADII = 4  # more clearance does not raise a goal's score
MAX_VISITED_COUNT = 5000
GOAL_CANDIDATE_COUNT = 200
RECOVERY_POINT_COUNT = 6  # path points that are followed without lookahead after a collision


class Driver:
    """Plans routes and computes the velocity commands that follow them."""

    def __init__(self, scene: Scene, params: SimParams, radius: float, rng: np.random.Generator) -> None:
        self._scene = scene
        self._params = params
        self._radius = radius
        self._rng = rng
        self._is_touring = params.waypoints is None
        self._waypoints = deque(params.waypoints or [])
        self._path: deque[Point] = deque()
        self._visited: deque[Point] = deque(maxlen=MAX_VISITED_COUNT)
        self._is_parked = False
        self._speed = 0.0
        self._recovery_points = 0

    def replan_route(self) -> None:
        """Discard the current path, so that the next command plans from the robot's new position."""
        self._path.clear()
        self._is_parked = False
        self._speed = 0.0

    def handle_collision(self) -> None:
        """Replan, and follow the start of the new path exactly: the lookahead has cut a corner."""
        if self._recovery_points < RECOVERY_POINT_COUNT or self._speed:
            self.replan_route()
        self._recovery_points = RECOVERY_POINT_COUNT

    def compute_command(self, pose: Pose, dt: float) -> tuple[float, float]:
        """Return the forward speed (m/s) and turn rate (rad/s) for the next `dt` seconds."""
        target = self._select_target(pose)
        if target is None:
            return 0.0, 0.0
        max_speed = self._params.speed
        max_turn_rate = self._params.turn_rate
        distance = math.dist(target, pose[:2])
        heading_error = wrap_angle(math.atan2(target[1] - pose.y, target[0] - pose.x) - pose.yaw)
        pivot_angle = PIVOT_ANGLE_RAD / 10 if self._recovery_points else PIVOT_ANGLE_RAD
        self._speed = min(
            max_speed * max(0.0, 1 - (heading_error / pivot_angle) ** 2),
            max_turn_rate * distance / max(2 * abs(heading_error), 1e-9),  # on the arc to the target
            distance / dt,
            self._speed + max_speed * dt / ACCELERATION_TIME_S,
        )
        gain = min(max(MIN_HEADING_GAIN_HZ, 2 * self._speed / distance), 1 / dt)
        return self._speed, max(-max_turn_rate, min(max_turn_rate, gain * heading_error))

    def _select_target(self, pose: Pose) -> Point | None:
        """Return the first path point beyond the lookahead distance, or None if the robot is parked."""
        position = pose.x, pose.y
        while not self._is_parked:
            if not self._path:
                self._path.extend(self._plan_tour_leg(position) if self._is_touring else self._plan_route_leg(position))
                self._is_parked = not self._path
                continue
            if self._recovery_points or len(self._path) == 1:
                lookahead = compute_lattice_spacing(self._radius) / 4
            else:
                lookahead = LOOKAHEAD_RADII * self._radius
            if math.dist(self._path[0], position) > lookahead:
                return self._path[0]
            reached = self._path.popleft()
            self._recovery_points = max(0, self._recovery_points - 1)
            if not self._visited or math.dist(self._visited[-1], reached) > VISITED_SPACING_RADII * self._radius:
                self._visited.append(reached)
        return None

    def _plan_tour_leg(self, position: Point) -> list[Point]:
        """Return a path to a goal that has high clearance and is far from every visited position."""
        tree = ShortestPathTree(self._scene, self._radius, position)
        if len(tree.reachable) < 2:
            log.warning("the robot has no room to drive at (%.2f, %.2f); lower body_radius or move it", *position)
            return []
        goals = self._rng.choice(tree.reachable[tree.cost[tree.reachable] > 0], GOAL_CANDIDATE_COUNT)
        x, y = tree.points[goals].T
        goals = goals[self._scene.is_indoors(x, y, self._params.lidar_range_max)]
        distance_to_visited, _ = KDTree([position, *self._visited]).query(tree.points[goals])
        clearance = np.minimum(tree.clearance[goals], MAX_GOAL_CLEARANCE_RADII * self._radius)
        scores = (distance_to_visited + self._radius) * clearance
        return tree.trace_path(goals[scores.argmax()])

    def _plan_route_leg(self, position: Point) -> list[Point]:
        """Return a path to the next waypoint, or to the reachable point that is nearest to it."""
        for _ in range(len(self._waypoints)):
            goal = self._waypoints[0]
            if math.dist(goal, position) > self._radius:
                tree = ShortestPathTree(self._scene, self._radius, position, goal)
                distances = np.hypot(*(tree.points[tree.reachable] - goal).T)
                if distances.min() < math.dist(goal, position) - tree.spacing / 2:
                    return tree.trace_path(tree.reachable[distances.argmin()])
                log.warning("the robot cannot get nearer to the waypoint (%g, %g), and skips it", *goal)
            self._waypoints.rotate(-1)
        return []
