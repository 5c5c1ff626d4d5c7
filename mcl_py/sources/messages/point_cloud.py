"""Converts a `sensor_msgs/PointCloud2`, from a 3D lidar or a depth camera, to a planar scan."""

import math
from typing import Any, NamedTuple

import numpy as np

from mcl_py.errors import MessageError
from mcl_py.events import MAX_SWEEP_DURATION_S, SECOND, Scan
from mcl_py.geometry import Array, Pose
from mcl_py.params import Params
from mcl_py.sources.messages.frame_tree import normalize_frame_name
from mcl_py.sources.messages.parsing import get_stamp

MAX_POINTS = 10_000_000
MAX_USED_POINTS = 40_000  # a larger cloud is subsampled, which leaves about 50 points for each bin
BIN_COUNT = 720
RANGE_MIN_M = 0.05
RANGE_MAX_M = 100.0
SURFACE_DEPTH_M = 0.06  # returns this close behind a bin's nearest one are averaged with it, to cancel the noise
DEFAULT_MIN_HEIGHT_M = 0.15
DEFAULT_MAX_HEIGHT_M = 1.8
MAX_HEIGHT_ABOVE_SENSOR_M = 1.0
FLOOR_SLOPE = 0.01  # by which the minimum height rises with the range, for an error of the mount's pitch
TIME_FIELDS = ("time", "t", "timestamp")  # of Velodyne, of Ouster, and of Hesai and RoboSense
TIME_SAMPLE_COUNT = 250  # spread by the golden ratio, so that they do not share a column of an organized cloud
MAX_SWEEP_RESIDUAL_RAD = 0.2
_FIELD_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 8: "f8"}  # by `PointField.datatype`


class PointCloud(NamedTuple):
    stamp: int
    sensor: str
    points: Array  # (N,) records with x, y, z and perhaps a time field; a view of the message's data


class _Sweep(NamedTuple):
    """The rotation of a spinning lidar, in the base frame. The default is a cloud that was taken at one instant."""

    start_offset_s: float = 0.0  # from the stamp
    start_angle: float = -math.pi
    angle_increment: float = math.tau / BIN_COUNT
    time_increment: float = 0.0


def cloud_from_message(msg: Any) -> PointCloud:
    """Return a view of the message's points. Raises MessageError if its layout is invalid."""
    sensor = normalize_frame_name(msg.header.frame_id)
    fields = {field.name: field for field in msg.fields if field.name in ("x", "y", "z", *TIME_FIELDS)}
    fields = {name: field for name, field in fields.items() if field.datatype in _FIELD_TYPES}
    if not fields.keys() >= {"x", "y", "z"}:
        raise MessageError(f"a cloud from '{sensor}' lacks a numeric x, y or z field; check the sensor's driver")
    if not 0 < msg.height * msg.width <= MAX_POINTS:
        raise MessageError(
            f"a cloud from '{sensor}' has {msg.height * msg.width:,} points, expected 1 to {MAX_POINTS:,};"
            " check the sensor's driver"
        )
    byte_order = ">" if msg.is_bigendian else "<"
    layout: Any = {
        "names": list(fields),
        "formats": [byte_order + _FIELD_TYPES[field.datatype] for field in fields.values()],
        "offsets": [field.offset for field in fields.values()],
        "itemsize": msg.point_step,
    }
    strides = max(msg.row_step, msg.width * msg.point_step), msg.point_step
    try:
        # np.frombuffer checks the size, which np.ndarray does not if the buffer is empty.
        data = np.frombuffer(msg.data, np.uint8, (msg.height - 1) * strides[0] + msg.width * max(msg.point_step, 1))
        points: Array = np.ndarray((msg.height, msg.width), np.dtype(layout), data, strides=strides)
    except (TypeError, ValueError, OverflowError):
        raise MessageError(
            f"a cloud from '{sensor}' has {len(msg.data):,} bytes, which do not hold its fields for {msg.height} by"
            f" {msg.width} points with point_step {msg.point_step}; check the sensor's driver"
        ) from None
    stride = math.ceil(points.size / MAX_USED_POINTS)
    while math.gcd(stride, points.size) > 1:  # so that every ring and every column keeps some of its points
        stride += 1
    return PointCloud(get_stamp(msg), sensor, points.reshape(-1)[::stride])


def project_cloud(cloud: PointCloud, params: Params, base_from_sensor: Array, floor_normal: Array) -> Scan:
    """Return the nearest obstacle at each bearing, of the points between the floor and the ceiling.

    The floor passes through the base frame's origin, with the (3,) unit `floor_normal` in that frame.
    """
    with np.errstate(all="ignore"):  # drivers mark invalid points with NaN or infinity
        points = np.array([cloud.points[axis] for axis in "xyz"], np.float32)
        axes = np.array([*base_from_sensor[:2, :3], floor_normal @ base_from_sensor[:3, :3]], np.float32)
        x, y, z = axes @ points  # relative to the sensor; z is along the floor's normal
        ranges = np.sqrt(x * x + y * y)
        is_kept = (ranges > RANGE_MIN_M) & (ranges < RANGE_MAX_M)
        sweep = _fit_sweep(cloud, x, y, is_kept)
        if (abs(points[2]) > 0).any():  # otherwise it is the scan of a planar lidar
            min_z, max_z = _get_height_limits(params, float(floor_normal @ base_from_sensor[:3, 3]))
            is_kept &= (z > min_z + FLOOR_SLOPE * ranges) & (z < max_z)
    indices = np.flatnonzero(is_kept)
    bins = (np.arctan2(y[indices], x[indices]) - sweep.start_angle) / sweep.angle_increment
    return Scan(
        stamp=cloud.stamp + round(sweep.start_offset_s * SECOND),
        ranges=_compute_nearest_ranges(np.rint(bins).astype(np.intp) % BIN_COUNT, ranges[indices]),
        angle_min=sweep.start_angle,
        angle_increment=sweep.angle_increment,
        range_max=RANGE_MAX_M,
        range_min=RANGE_MIN_M,
        time_increment=sweep.time_increment,
        mount=Pose(*base_from_sensor[:2, 3].tolist()),
        sensor=cloud.sensor,
        base_from_sensor=base_from_sensor,
    )


def _get_height_limits(params: Params, sensor_height: float) -> tuple[float, float]:
    """Return the minimum and the maximum height of an obstacle, relative to the sensor."""
    max_height = params.cloud_max_height
    if max_height is None:
        max_height = max(min(DEFAULT_MAX_HEIGHT_M, sensor_height + MAX_HEIGHT_ABOVE_SENSOR_M), sensor_height)
    min_height = DEFAULT_MIN_HEIGHT_M if params.cloud_min_height is None else params.cloud_min_height
    return min_height - sensor_height, max_height - sensor_height


def _compute_nearest_ranges(bins: Array, ranges: Array) -> Array:
    """Return the range of the nearest surface in each bin, or NaN for an empty bin."""
    nearest = np.full(BIN_COUNT, np.inf, np.float32)
    np.minimum.at(nearest, bins, ranges)
    is_on_surface = ranges < nearest[bins] + SURFACE_DEPTH_M
    sums = np.bincount(bins, ranges * is_on_surface, BIN_COUNT)
    counts = np.bincount(bins, is_on_surface, BIN_COUNT)
    return np.asarray(np.divide(sums, counts, out=np.full(BIN_COUNT, np.nan), where=counts > 0), np.float32)


def _fit_sweep(cloud: PointCloud, x: Array, y: Array, is_valid: Array) -> _Sweep:
    """Return the sweep, if the points have times and their bearing is linear in time."""
    name = next((name for name in TIME_FIELDS if name in (cloud.points.dtype.names or ())), None)
    if name is None or len(valid := np.flatnonzero(is_valid)) < TIME_SAMPLE_COUNT:
        return _Sweep()
    samples = valid[(np.arange(TIME_SAMPLE_COUNT) * (math.sqrt(5) - 1) / 2 % 1 * len(valid)).astype(np.intp)]
    times = cloud.points[name][samples].astype(float)
    if cloud.points.dtype[name].kind != "f":
        times /= SECOND
    if abs(times[0]) > MAX_SWEEP_DURATION_S:  # absolute
        times -= cloud.stamp / SECOND
    if not (abs(times).max() <= MAX_SWEEP_DURATION_S and np.ptp(times) > 1e-3):
        return _Sweep()
    order = np.argsort(times)
    elapsed = times[order] - times[order[0]]
    bearings = np.unwrap(np.arctan2(y[samples], x[samples])[order].astype(float))
    turn_rate, start_angle = np.polyfit(elapsed, bearings, 1).tolist()
    is_linear = np.std(bearings - turn_rate * elapsed) < MAX_SWEEP_RESIDUAL_RAD
    if not is_linear or abs(turn_rate) * MAX_SWEEP_DURATION_S < math.tau:
        return _Sweep()
    angle_increment = math.copysign(math.tau / BIN_COUNT, turn_rate)
    return _Sweep(float(times.min()), start_angle, angle_increment, angle_increment / turn_rate)
