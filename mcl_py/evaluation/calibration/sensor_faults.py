"""Names the range sensors that are dead, stuck, misplaced or mis-scaled."""

import math
from collections.abc import Iterator

from mcl_py.evaluation.calibration.drive import Drive
from mcl_py.evaluation.calibration.estimation import Estimated, SensorCalibration, calibrate_drive
from mcl_py.evaluation.calibration.vex_calibration import convert_mount
from mcl_py.geometry import Pose
from mcl_py.sources.logs.vex_robot import VexRobot

# A deviation is a fault if it exceeds its tolerance and is significant.
SCALE_TOLERANCE = 0.04
POSITION_TOLERANCE_M = 0.035
RANGE_BIAS_TOLERANCE_M = 0.07
YAW_TOLERANCE_RAD = math.radians(4)
SIGNIFICANT_STD_COUNT = 5.0


def find_range_faults(drive: Drive, robot: VexRobot | None = None) -> Iterator[str]:
    """Yield each fault as a cause and a remedy. For the `robot` of a VEX log, values are in its file's units."""
    for sensor in calibrate_drive(drive).sensors:
        yield from [f"'{sensor.name}' {sensor.failure}"] if sensor.failure else _find_parameter_faults(sensor, robot)


def _find_parameter_faults(sensor: SensorCalibration, robot: VexRobot | None) -> list[str]:
    faults = [_describe_scale_fault(sensor, robot)] if _is_faulty(sensor.scale, SCALE_TOLERANCE) else []
    tolerances = (sensor.x, POSITION_TOLERANCE_M), (sensor.y, POSITION_TOLERANCE_M), (sensor.yaw, YAW_TOLERANCE_RAD)
    mount = Pose(*(each.estimate if _is_faulty(each, tolerance) else each.given for each, tolerance in tolerances))
    given_mount = Pose(sensor.x.given, sensor.y.given, sensor.yaw.given)
    if mount != given_mount:
        faults.append(_describe_mount_fault(sensor.name, given_mount, mount, robot))
    if not faults and _is_faulty(sensor.range_bias, RANGE_BIAS_TOLERANCE_M):
        bias = sensor.range_bias.estimate
        faults.append(
            f"'{sensor.name}' reads about {1000 * abs(bias):.0f} mm {'long' if bias > 0 else 'short'}, so its scale or"
            " its position is wrong; to tell which, record it facing walls from near and far"
        )
    return faults


def _is_faulty(parameter: Estimated, tolerance: float) -> bool:
    return abs(parameter.estimate - parameter.given) > max(tolerance, SIGNIFICANT_STD_COUNT * parameter.std)


def _describe_scale_fault(sensor: SensorCalibration, robot: VexRobot | None) -> str:
    scale = sensor.scale.estimate
    remedy = f"multiply its entry in range_scales by {scale:.3f}"
    if robot:
        given_scale = next(each.scale for each in robot.sensors if each.name == sensor.name)
        remedy = f"give it scale: {given_scale * scale:.3f} in the robot file, or run mcl_py calibrate"
    return f"'{sensor.name}' reads {abs(1 / scale - 1):.0%} {'long' if scale < 1 else 'short'}; {remedy}"


def _describe_mount_fault(name: str, given: Pose, estimated: Pose, robot: VexRobot | None) -> str:
    if robot:
        formats = "x: {:z.1f}", "y: {:z.1f}", "heading: {:.0f}"
        mounts = [(x, y, round(heading) % 360) for x, y, heading in map(convert_mount, (estimated, given))]
        values = zip(formats, *mounts, strict=True)
        remedy = "correct the robot file, or run mcl_py calibrate"
    else:
        values = zip(("x = {:z.2f} m", "y = {:z.2f} m", "yaw = {:z.2f} rad"), estimated, given, strict=True)
        remedy = "correct its transform"
    pairs = [(template.format(new), template.format(old)) for template, new, old in values]
    changes = " and ".join(f"{new} (not {old})" for new, old in pairs if new != old)
    return f"'{name}' is misplaced: its readings fit {changes}; {remedy}"
