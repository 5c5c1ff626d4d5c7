"""Sensors that measure instantaneously at a fixed rate: range sensors, a gyro, a tag camera and pose fixes."""

import math
from abc import ABC, abstractmethod

import numpy as np

from mcl_py.events import MAX_OBSERVATIONS, NO_ID, SECOND, Event, Heading, Landmarks, PoseFix, Range
from mcl_py.geometry import Gaussian, Pose, wrap_angle
from mcl_py.params.simulator import RangeSensorSpec, SimParams
from mcl_py.sim.scene import Scene
from mcl_py.sim.sensors import Lidar, PoseHistory, Sensor

RAY_SPACING_RAD = 0.02  # between the rays that approximate a cone
OUTLIER_ERROR_M = 20.0
TAG_WALL_TOLERANCE_CELLS = 2  # a tag may be mounted on a wall


def create_sensors(params: SimParams, start_stamp: int, start: Pose) -> list[Sensor]:
    """Return the sensors that `params` enables."""
    sensors: list[Sensor] = [Lidar(params, start_stamp)] if params.lidar else []
    specs = params.range_sensor_specs
    # Real range sensors are not synchronised, so their phases differ.
    sensors += [RangeSensor(params, start_stamp, spec, index / len(specs)) for index, spec in enumerate(specs)]
    if params.gyro_rate:
        sensors.insert(0, Gyro(params, start_stamp, start.yaw))
    if params.camera_rate:
        sensors.append(Camera(params, start_stamp, params.camera_rate))
    if params.gps_rate:
        sensors.append(Gps(params, start_stamp, params.gps_rate))
    return sensors


class PeriodicSensor(ABC):
    """Measures at `rate` hertz, offset by the fraction `phase` of a period, `latency` seconds before each stamp."""

    def __init__(
        self, params: SimParams, start_stamp: int, rate: float, phase: float = 0.0, latency: float = 0.0
    ) -> None:
        self._params = params
        self._latency_ns = round(latency * SECOND)
        self._period = round(SECOND / max(rate, 1e-6))
        self._next_stamp = start_stamp + round((1 + phase) * self._period)

    def read(self, stamp: int, history: PoseHistory, scene: Scene, rng: np.random.Generator) -> list[Event]:
        events = []
        while self._next_stamp <= stamp:
            if event := self._create_reading(
                self._next_stamp, history.interpolate_pose(self._next_stamp - self._latency_ns), scene, rng
            ):
                events.append(event)
            self._next_stamp += self._period
        return events

    @abstractmethod
    def _create_reading(self, stamp: int, truth: Pose, scene: Scene, rng: np.random.Generator) -> Event | None: ...


class RangeSensor(PeriodicSensor):
    """Reports the shortest range in a cone, so at oblique incidence it reads less than a single ray."""

    def __init__(self, params: SimParams, start_stamp: int, spec: RangeSensorSpec, phase: float) -> None:
        super().__init__(params, start_stamp, params.cone_rate, phase, params.cone_latency)
        self._spec = spec
        self._true_mount = spec.true_mount
        # Rounded to float32 as in a Range message, so that a bag or a node receives an identical reading.
        self._limits = np.array([params.cone_range_max, params.cone_range_min, params.cone_fov], np.float32).tolist()
        self._offsets = (
            np.linspace(-0.5, 0.5, 1 + 2 * math.ceil(params.cone_fov / (2 * RAY_SPACING_RAD))) * params.cone_fov
        )

    def _create_reading(self, stamp: int, truth: Pose, scene: Scene, rng: np.random.Generator) -> Range:
        range_max, range_min, fov = self._limits
        params = self._params
        reading = scene.cast_cone(truth @ self._true_mount, self._offsets, 2 * range_max) / self._spec.scale
        reading += rng.normal(0, max(params.cone_noise, params.cone_noise_share * min(reading, 2 * range_max)))
        reading = math.inf if reading > range_max else -math.inf if reading < range_min else float(np.float32(reading))
        return Range(stamp, reading, range_max, range_min, fov, self._spec.mount, self._spec.name)


class Gyro(PeriodicSensor):
    """Unlike the wheel odometry, it measures rotation during slips and kidnaps too."""

    def __init__(self, params: SimParams, start_stamp: int, yaw: float) -> None:
        super().__init__(params, start_stamp, params.gyro_rate)
        self._true_yaw = yaw
        self._yaw = yaw

    def _create_reading(self, stamp: int, truth: Pose, scene: Scene, rng: np.random.Generator) -> Heading:
        drift = rng.normal(0, self._params.gyro_noise * math.sqrt(self._period / SECOND))
        self._yaw = wrap_angle(self._yaw + self._params.gyro_scale * wrap_angle(truth.yaw - self._true_yaw) + drift)
        self._true_yaw = truth.yaw
        return Heading(stamp, self._yaw)


class Camera(PeriodicSensor):
    """Observes the tags that are in range, in the field of view and not occluded. An empty frame gives no event."""

    def __init__(self, params: SimParams, start_stamp: int, rate: float) -> None:
        super().__init__(params, start_stamp, rate)
        self._mount = params.parse_pose("camera_mount")

    def _create_reading(self, stamp: int, truth: Pose, scene: Scene, rng: np.random.Generator) -> Landmarks | None:
        params = self._params
        grid = scene.visible_grid
        camera = truth @ self._mount
        x, y = camera.inverse().transform_points(*grid.landmarks.positions.T)
        ranges = np.hypot(x, y)
        bearings = np.arctan2(y, x)
        visible = np.flatnonzero((ranges <= params.camera_range_max) & (abs(bearings) <= params.camera_fov / 2))
        wall_ranges = grid.cast(camera.x, camera.y, camera.yaw + bearings[visible], params.camera_range_max)
        visible = visible[wall_ranges >= ranges[visible] - TAG_WALL_TOLERANCE_CELLS * grid.resolution][
            :MAX_OBSERVATIONS
        ]
        if not len(visible):
            return None
        unmeasured = np.full(len(visible), np.nan)
        ranges = abs(rng.normal(ranges[visible], params.camera_range_noise))
        bearings = wrap_angle(rng.normal(bearings[visible], params.camera_bearing_noise))
        return Landmarks(
            stamp,
            grid.landmarks.ids[visible] if params.camera_ids else np.full(len(visible), NO_ID, np.int64),
            ranges if "range" in params.camera_measures else unmeasured,
            bearings if "bearing" in params.camera_measures else unmeasured,
            self._mount,
            "camera",
        )


class Gps(PeriodicSensor):
    """Any external system that measures the pose."""

    def _create_reading(self, stamp: int, truth: Pose, scene: Scene, rng: np.random.Generator) -> PoseFix:
        position_std = self._params.gps_noise
        yaw_std = self._params.gps_yaw_noise
        x, y, yaw = rng.normal(truth, (position_std, position_std, yaw_std)).tolist()
        if rng.random() < self._params.gps_wild_share:
            x, y = Pose(x, y, rng.uniform(0, math.tau)).transform_points(OUTLIER_ERROR_M, 0.0)
        return PoseFix(stamp, Gaussian.from_std(Pose(x, y, wrap_angle(yaw)), position_std, yaw_std))
