"""`mcl_py calibrate`: estimate a VEX robot's sensor and odometry parameters from a log."""

import argparse
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mcl_py.cli.console import format_table, replace_control_characters, show_progress
from mcl_py.cli.options import add_run_options, parse_params
from mcl_py.cli.output import stage_results
from mcl_py.cli.parameter_checks import warn_of_unused_params
from mcl_py.files import expand_user_path

if TYPE_CHECKING:
    from mcl_py.evaluation.calibration.estimation import Estimated
    from mcl_py.evaluation.calibration.vex_calibration import VexCalibration

# The heading and the decimals of each value.
SENSOR_COLUMNS = {
    "scale": ("scale", 3),
    "x": ("x (in)", 2),
    "y": ("y (in)", 2),
    "heading": ("heading (°)", 1),
    "latency_ms": ("latency (ms)", 0),
}
ODOMETRY_COLUMNS = {
    "distance_scale": ("distance scale", 3),
    "turn_scale": ("turn scale", 4),
    "veer_deg_per_100_in": ("veer (° per 100 in)", 2),
}
UNDETERMINED = "undetermined"


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "calibrate",
        help="estimate a VEX robot's sensor mounts and scales from a log",
        description="Estimate each distance sensor's scale, mount and latency, and the odometry's scales. The"
        " corrected robot file is saved with the results; the given one is never changed.",
    )
    add_option = parser.add_argument
    add_option("recording", type=expand_user_path, metavar="LOG", help="a VEX CSV of about 60 s of driving and turning")
    add_option(
        "--robot", type=expand_user_path, required=True, metavar="FILE", help="the sensors as measured with a tape"
    )
    add_option("--map", help="a world file with the field's fixed elements (default: vex, the bare field)")
    add_run_options(parser)


def run_command(args: argparse.Namespace) -> None:
    from mcl_py.evaluation.calibration.vex_calibration import RESIDUALS_FILE, ROBOT_FILE, VALUES_FILE, calibrate_log
    from mcl_py.sources.load import get_recording_name

    params = parse_params(args, map=args.map)
    warn_of_unused_params(args, [params])
    name = get_recording_name(args.recording)
    file_names = [ROBOT_FILE, VALUES_FILE] + [RESIDUALS_FILE] * (not args.no_plot)
    with (
        stage_results(args, f"{name}-calibration", file_names, [RESIDUALS_FILE]) as output,
        show_progress(name) as on_progress,
    ):
        result = calibrate_log(args.recording, args.robot, params, on_progress=on_progress)
        result.write_files(output.staging_directory, plot=not args.no_plot)
    print(_format_calibration(result))
    print(f"Corrected robot file: {output.directory / ROBOT_FILE}")


def _format_calibration(result: "VexCalibration") -> str:
    failures = result.failures
    sensors = {name: values for name, values in result.sensor_values.items() if name not in failures}
    odometry = {"odometry": result.odometry_values}
    lines = [_format_values(sensors, SENSOR_COLUMNS), "", _format_values(odometry, ODOMETRY_COLUMNS), ""]
    lines.append("Each value has its standard deviation. A scale is the true value divided by the logged one.")
    lines += [replace_control_characters(f"Not calibrated: '{name}' {text}.") for name, text in failures.items()]
    if not all(value.is_determined for row in (*sensors.values(), *odometry.values()) for value in row.values()):
        lines.append(
            f"The drive does not determine the values marked {UNDETERMINED}, so they stay as given. Drive for longer,"
            " turn both ways, and let each sensor face walls from near and far, squarely and at a slant."
        )
    return "\n".join(lines)


def _format_values(rows: Mapping[str, Mapping[str, "Estimated"]], columns: Mapping[str, tuple[str, int]]) -> str:
    table = [["", *(heading for heading, _ in columns.values())]]
    for name, values in rows.items():
        table.append([name, *(_format_value(values[key], decimals) for key, (_, decimals) in columns.items())])
    return format_table(table, str.rjust)


def _format_value(value: "Estimated", decimals: int) -> str:
    std = max(value.std, 10.0**-decimals)
    return f"{value.estimate:z.{decimals}f} ± {std:.{decimals}f}" if value.is_determined else UNDETERMINED
