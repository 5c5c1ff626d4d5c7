"""A lidar's calibration as text and as data, for the diagnostics, the summaries and `check`."""

import math
from typing import Any

import numpy as np
from transforms3d.euler import euler2mat, mat2euler

from mcl_py.events import LidarCalibration

# An estimate with a larger standard deviation is reported as not yet observable.
MAX_CLOCK_STD_S = 0.03
MAX_POSITION_STD_M = 0.03
MAX_YAW_STD_RAD = 0.02

RAY_ORDER_TEXTS = {
    "declared": "as declared",
    "simultaneous": "simultaneous, contrary to time_increment; corrected",
    "reversed": "last ray first, contrary to time_increment; corrected",
}


def format_urdf_origin(calibration: LidarCalibration) -> str:
    """Return the <origin> of a joint from the base frame to the lidar, with the declared height, roll and pitch."""
    transform = calibration.base_from_sensor
    rotation = euler2mat(0.0, 0.0, calibration.declared_mount.yaw) if transform is None else transform[:3, :3]
    height = 0.0 if transform is None else transform[2, 3]
    yaw_error = calibration.mount.yaw - calibration.declared_mount.yaw
    angles = mat2euler(euler2mat(0.0, 0.0, yaw_error) @ np.asarray(rotation))
    position = calibration.mount.x, calibration.mount.y, height
    xyz, rpy = (" ".join(f"{value:z.4f}" for value in values) for values in (position, angles))
    return f'<origin xyz="{xyz}" rpy="{rpy}"/>'


def summarize_calibration(calibration: LidarCalibration) -> dict[str, Any]:
    """Return one lidar's entry in `summary.json`."""
    return {
        "clock_offset_s": calibration.clock_offset,
        "clock_offset_std_s": calibration.clock_offset_std,
        "clock_state": calibration.clock_state,
        "declared_mount": {name: float(value) for name, value in calibration.declared_mount._asdict().items()},
        "mount": calibration.mount._asdict(),
        "mount_std": calibration.mount_std._asdict(),
        "mount_state": calibration.mount_state,
        "urdf_origin": format_urdf_origin(calibration),
        "ray_order": calibration.ray_order,
    }


def format_diagnostic_values(calibration: LidarCalibration) -> dict[str, str]:
    """Return one lidar's key-value pairs for /diagnostics."""
    summary = summarize_calibration(calibration)
    values = {
        "clock_offset": _format_clock(summary),
        "mount_error": _format_mount_error(summary),
        "urdf_origin": summary["urdf_origin"],
        "ray_order": summary["ray_order"],
    }
    return {f"{calibration.sensor}/{key}": value for key, value in values.items()}


def format_calibration(sensor: str, summary: dict[str, Any]) -> str:
    """Return the lines that describe a result of `summarize_calibration`. The URDF line needs a significant error."""
    lines = [
        f"'{sensor}': clock offset {_format_clock(summary)}; ray order {RAY_ORDER_TEXTS[summary['ray_order']]}",
        f"mount error {_format_mount_error(summary)}",
    ]
    if summary["mount_state"] != "insignificant":
        lines.append(f"in the URDF, relative to the base frame: {summary['urdf_origin']}")
    return "\n".join(lines)


def _format_clock(summary: dict[str, Any]) -> str:
    if summary["clock_offset_std_s"] > MAX_CLOCK_STD_S and summary["clock_state"] == "insignificant":
        return "not observed"
    offset_ms = 1000 * summary["clock_offset_s"]
    return f"{offset_ms:+z.0f} ± {1000 * summary['clock_offset_std_s']:.0f} ms ({summary['clock_state']})"


def _format_mount_error(summary: dict[str, Any]) -> str:
    errors = {axis: summary["mount"][axis] - value for axis, value in summary["declared_mount"].items()}
    stds = summary["mount_std"]
    texts = {
        axis: f"{100 * errors[axis]:+z.1f} ± {100 * stds[axis]:.1f} cm"
        for axis in "xy"
        if stds[axis] < MAX_POSITION_STD_M
    }
    if stds["yaw"] < MAX_YAW_STD_RAD:
        yaw_error = math.remainder(errors["yaw"], math.tau)
        texts["yaw"] = f"{math.degrees(yaw_error):+z.2f} ± {math.degrees(stds['yaw']):.2f}°"
    if not texts and summary["mount_state"] == "insignificant":
        return "not observed"
    return ", ".join(f"{axis} {texts.get(axis, 'not observed')}" for axis in errors) + f" ({summary['mount_state']})"
