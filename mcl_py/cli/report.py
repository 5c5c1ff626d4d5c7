"""The summary of a run that a command prints."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mcl_py.cli.console import format_table, replace_control_characters

LABEL_WIDTH = 11
MAX_LISTED_INCIDENTS = 10
MAX_LISTED_INTERVALS = 3
SKIP_REASONS = {
    "messages_skipped": "unusable",
    "readings_without_mount": "without a mount",
    "readings_outside_odometry": "outside the odometry",
    "readings_left_at_end": "after the last odometry",
}


def format_report(summary: Mapping[str, Any], output_directory: Path) -> str:
    """Return the labeled lines that describe `summary`. Lines with nothing to report are omitted."""
    estimate_count = summary["estimates"]
    pose = summary["final_pose"]
    near_wall_fraction = summary["points_near_walls_share"]
    vex_pose = summary.get("final_pose_vex")
    vex_drift = summary.get("drift_vex")
    lines = {
        "Estimates": f"{estimate_count:,} over {summary['duration_seconds']:.1f} s, seed {summary['seed']}",
        "Left out": ", ".join(f"{summary[key]:,} {text}" for key, text in SKIP_REASONS.items() if summary.get(key)),
        "Cut off": "the recording ends early; only its readable part was used" if summary.get("cut_off") else "",
        "Status": ", ".join(
            f"{status} {100 * fraction:.1f} %" for status, fraction in summary["status_shares"].items() if fraction
        ),
        "Last pose": f"x {pose['x']:.3f} m, y {pose['y']:.3f} m, yaw {pose['yaw']:.3f} rad ({summary['final_status']})",
        "In LemLib": vex_pose and "x {x_in:.1f} in, y {y_in:.1f} in, heading {heading_deg:.1f}°".format(**vex_pose),
        "Its drift": vex_drift
        and "{final_in:.1f} in and {final_heading_deg:+.1f}° at the end, at most {max_in:.1f} in".format(**vex_drift),
        "Scans": near_wall_fraction is not None
        and f"{100 * near_wall_fraction:.1f} % of points within 15 cm of a wall",
        "Quality": _format_quality(summary),
        "Difference" if "recorded_reference" in summary else "Error": _format_errors(summary.get("errors", {})),
        "Published": _format_published_errors(summary),
        "Reference": _format_comparison(summary),
        "By wheels": _format_errors(summary.get("odometry_errors", {})),
        "Odometry": format_odometry_calibration(summary["odometry_calibration"]),
        "Lidar": format_lidar_calibrations(summary.get("lidar_calibration", {})),
        "Filter": f"{1000 * summary['filter_cpu_seconds'] / estimate_count:.2f} ms of CPU per estimate",
        "Incidents": _format_incidents(summary["incidents"]) if "incidents" in summary else "",
        "Results": str(output_directory),
        "Map": _format_map(summary, output_directory) if "method" in summary else "",
        "New map": _format_map_update(summary["map_update"], output_directory) if "map_update" in summary else "",
    }
    indented_newline = "\n" + " " * LABEL_WIDTH
    return "\n".join(
        f"{label:<{LABEL_WIDTH}}{text}".replace("\n", indented_newline) for label, text in lines.items() if text
    )


def format_odometry_calibration(calibration: Mapping[str, float]) -> str:
    return (
        f"distance ×{calibration['distance_scale']:.3f}, turn ×{calibration['turn_scale']:.3f},"
        f" veer {math.degrees(calibration['turn_per_metre']):+.2f}°/m"
    )


def format_lidar_calibrations(calibrations: Mapping[str, dict[str, Any]]) -> str:
    from mcl_py.runtime.calibration_report import format_calibration

    return "\n".join(format_calibration(replace_control_characters(name), each) for name, each in calibrations.items())


def _format_quality(summary: Mapping[str, Any]) -> str:
    if summary.get("quality") is None:
        return ""
    quality, published_quality = (_format_percent(summary[key]) for key in ("quality", "published_quality"))
    is_different = summary["published_quality"] is not None and published_quality != quality
    return f"{quality} agreement with the map" + (
        f" ({published_quality} at the published pose)" if is_different else ""
    )


def _format_published_errors(summary: Mapping[str, Any]) -> str:
    """Return the errors of the pose that the node would publish, if they differ from the most probable pose's."""
    errors = summary.get("published_errors", {})
    if not errors.get("compared") or abs(errors["rmse_m"] - summary["errors"]["rmse_m"]) < 0.0005:
        return ""
    return _format_errors(errors)


def _format_comparison(summary: Mapping[str, Any]) -> str:
    """Return a comparison of the published poses and the recorded ones, and a table of both."""
    source = summary.get("recorded_reference")
    comparison = summary.get("comparison")
    if not source or not comparison or not comparison["compared"]:
        return ""
    names = {"estimate": "mcl_py", "reference": source["source"]}
    better = comparison["better"]
    conclusion = f"{names[better]} agrees better with the map" if better else "neither agrees better with the map"
    if source["aligned"]:
        conclusion += f" ({source['source']} is in the frame '{source['frame']}', and was aligned)"
    rows = [["", "Quality", "Has a pose", "Jumps", "Clearly better at"]]
    for key, name in names.items():
        scores = comparison[key]
        jumps = scores["jumps"]
        largest = max(jumps, key=lambda jump: jump["distance_m"], default=None)
        jump_text = f"{len(jumps)}, up to {largest['distance_m']:.2f} m at {largest['time']:.1f} s" if largest else "0"
        intervals = sorted(scores["better_intervals"], key=lambda interval: interval[0] - interval[1])
        interval_texts = [f"{first:z.0f}-{last:.0f} s" for first, last in sorted(intervals[:MAX_LISTED_INTERVALS])]
        if len(intervals) > MAX_LISTED_INTERVALS:
            interval_texts.append(f"{len(intervals) - MAX_LISTED_INTERVALS} more")
        percentages = [_format_percent(scores[field]) for field in ("quality", "available_share")]
        rows.append([name, *percentages, jump_text, ", ".join(interval_texts)])
    return f"{replace_control_characters(conclusion)}\n{format_table(rows)}"


def _format_incidents(incidents: Sequence[Mapping[str, Any]]) -> str:
    rows = [
        [
            f"{number}.",
            f"{incident['time']:z.1f} s",
            f"for {incident['duration']:.1f} s" if incident["duration"] else "",
            f"x {incident['x']:z.1f}, y {incident['y']:z.1f}",
            f"{incident['kind'].replace('_', ' ')}: {incident['cause']}",
        ]
        for number, incident in enumerate(incidents[:MAX_LISTED_INCIDENTS], 1)
    ]
    remainder = f"\nand {len(incidents) - len(rows):,} more, in summary.json" if len(incidents) > len(rows) else ""
    return format_table(rows) + remainder if rows else "none"


def _format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f} %"


def _format_map(summary: Mapping[str, Any], output_directory: Path) -> str:
    area = summary.get("map_free_area_m2")
    size = f"{summary['map_landmarks']:,} landmarks" if area is None else f"{area:,.0f} m² of floor"
    return f"{output_directory / summary['map']} ({size}, by {summary['method']})"


def _format_map_update(update: Mapping[str, Any], output_directory: Path) -> str:
    areas = "{added_m2:.2f} m² of obstacles added, {removed_m2:.2f} m² removed, {explored_m2:,.1f} m² of new floor"
    return f"{output_directory / update['map']} ({areas.format_map(update)})"


def _format_errors(errors: Mapping[str, float]) -> str:
    if not errors.get("compared"):
        return ""
    text = f"{100 * errors['rmse_m']:.1f} cm and {math.degrees(errors['yaw_rmse_rad']):.2f}° RMS"
    if errors.get("tracking_rmse_m", errors["rmse_m"]) != errors["rmse_m"]:
        text += f" ({100 * errors['tracking_rmse_m']:.1f} cm while tracking)"
    return f"{text}, median {100 * errors['median_m']:.1f} cm, worst {100 * errors['max_m']:.1f} cm"
