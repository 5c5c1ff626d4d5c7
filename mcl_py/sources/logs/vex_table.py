"""Parses the CSV that a VEX robot writes to its SD card: time, LemLib's pose and the range sensors' readings."""

import math
import re
from array import array
from collections.abc import Callable, Iterable
from itertools import product
from typing import NamedTuple

import numpy as np

from mcl_py.events import MAX_STAMP_S, SECOND
from mcl_py.geometry import Array
from mcl_py.sources.logs.vex_robot import INCH, VexRobot
from mcl_py.tables import ANGLE_UNITS, LENGTH_UNITS, TIME_UNITS, Column, NumericTable, TableError, list_axis_aliases

MAX_ROWS = 2_000_000  # over five hours at 100 Hz
MAX_SKIPPED_PER_VALID_ROW = 4  # more than prints and torn rows explain
MAX_COORDINATE_IN = 1e5
RANGE_MAX_MM = 2000
NO_OBJECT_MM = 9999  # a larger value is an error code, as from an unplugged sensor
NO_OBJECT_TOLERANCE_MM = 50  # for its rounding in other units
MIN_CONFIDENCE_RANGE_MM = 200  # below this range, the sensor reports a constant confidence
MIN_FRACTIONAL_RANGE_MM = 10  # a smaller reading with decimals is in another unit
MAX_MILLISECOND_STEP = 2500  # a larger median step between rows is in microseconds

_DISTANCE_WORDS = ("dist", "distance", "d", "range", "sensor", "dist sensor", "distance sensor")
_CONFIDENCE_WORDS = ("conf", "confidence", "c")
_HEADING_NAMES = ("heading", "theta")
_COUNTERCLOCKWISE_WORDS = ("ccw", "counterclockwise", "anticlockwise")


class VexTable(NamedTuple):
    """A log's N valid rows, in LemLib's units, for a robot with S sensors."""

    stamps: Array  # (N,) of int64, in nanoseconds, strictly increasing
    poses: Array  # (N, 3): x and y in inches, and the heading in degrees clockwise from +y
    distances: Array  # (N, S), in millimeters; NaN where the cell is empty or the confidence too low


def read_vex_table(lines: Iterable[str], robot: VexRobot, on_invalid_row: Callable[[str], None]) -> VexTable:
    """Return the valid rows, and pass a description of each other row to `on_invalid_row`. Raises TableError."""
    names = [sensor.name for sensor in robot.sensors]
    columns = _list_columns(names)
    table = NumericTable(lines, [columns])
    rows = _read_valid_rows(table, len(columns), on_invalid_row)
    line_numbers, times, poses, distances, confidences = np.split(rows, [1, 2, 5, 5 + len(names)], axis=1)
    line_numbers = line_numbers.ravel()

    is_far = (abs(poses[:, :2]) > MAX_COORDINATE_IN).any(axis=1)
    _reject_rows(line_numbers, is_far, f"has a position over {MAX_COORDINATE_IN:,.0f} inches; correct or delete it")
    if table.header_cells["heading"].name.endswith(_COUNTERCLOCKWISE_WORDS):
        poses[:, 2] = 90 - poses[:, 2]  # LemLib's standard position, which is measured from +x
    for name, column in zip(names, distances.T, strict=True):
        _normalize_distances(column, table.header_cells[name].unit)
    is_fractional = (distances > 0) & (distances < MIN_FRACTIONAL_RANGE_MM) & (distances != distances.round())
    _reject_rows(
        line_numbers,
        is_fractional.any(axis=1) & all(table.header_cells[name].unit is None for name in names),
        f"has a distance that is not in millimetres; add the unit to the header, as in {names[0]}_in",
    )
    has_confidence = (distances >= MIN_CONFIDENCE_RANGE_MM) & (distances < RANGE_MAX_MM)
    distances[has_confidence & (confidences < robot.min_confidence)] = np.nan

    time_cell = table.header_cells["time"]
    has_time_unit = time_cell.unit is not None or time_cell.name in TIME_UNITS
    stamps, is_new = _convert_times(line_numbers, times.ravel(), has_time_unit)
    return VexTable(stamps[is_new], poses[is_new], distances[is_new])


def _list_columns(sensor_names: list[str]) -> list[Column]:
    """Return the columns for time, pose, each sensor's distance and each sensor's confidence."""
    heading_aliases = [
        f"{prefix} {name} {direction}"
        for prefix, name, direction in product(
            ("", "pose", "pos", "odom", "robot"), _HEADING_NAMES, ("", "cw", "clockwise", *_COUNTERCLOCKWISE_WORDS)
        )
    ]
    time_aliases = ("t", "timestamp", "stamp", "millis", "ms", "elapsed", "elapsed time")
    return [
        Column("time", time_aliases, TIME_UNITS, TIME_UNITS["ms"], is_key=True),
        Column("x", list_axis_aliases("x"), LENGTH_UNITS, INCH),
        Column("y", list_axis_aliases("y"), LENGTH_UNITS, INCH),
        Column("heading", heading_aliases, ANGLE_UNITS, ANGLE_UNITS["deg"]),
        *(
            Column(name, _list_sensor_aliases(name, ("", *_DISTANCE_WORDS)), LENGTH_UNITS, LENGTH_UNITS["mm"])
            for name in sensor_names
        ),
        *(
            Column(f"{name}_conf", _list_sensor_aliases(name, _CONFIDENCE_WORDS), is_optional=True)
            for name in sensor_names
        ),
    ]


def _list_sensor_aliases(name: str, words: Iterable[str]) -> list[str]:
    """Return `name` with each of `words` before or after it. A name such as `left_sensor` also stands for `left`."""
    stems = {name, re.sub(r"(?<=\w)[ _]?(sensor|distance|dist)$", "", name)}
    return [alias for stem, word in product(stems, words) for alias in (f"{stem} {word}", f"{word} {stem}")]


def _read_valid_rows(table: NumericTable, column_count: int, on_invalid_row: Callable[[str], None]) -> Array:
    """Return rows of the line number and the columns' values, without prints, torn rows and rows that lack a pose."""
    values = array("d")
    skip_count = 0
    first_reason = ""

    def skip_row(reason: str) -> None:
        nonlocal skip_count, first_reason
        skip_count += 1
        first_reason = first_reason or reason
        on_invalid_row(reason)

    for line_number, row in table.read_rows(skip_row):
        if math.isfinite(sum(row[:4])):
            values.extend((line_number, *row))
        else:
            skip_row(f"line {line_number} lacks its time or pose; correct or delete it")
        if len(values) > MAX_ROWS * (1 + column_count):
            raise TableError(f"it has over {MAX_ROWS:,} rows; split it")
    rows = np.array(values).reshape(-1, 1 + column_count)
    if skip_count > MAX_SKIPPED_PER_VALID_ROW * len(rows):
        raise TableError(f"{skip_count:,} of its rows are invalid, and the first is that {first_reason}")

    # A torn row may have the right number of cells. Its time is then out of order, while its neighbors' are not.
    before = rows[:-2, 1]
    times = rows[1:-1, 1]
    after = rows[2:, 1]
    out_of_order_indices = 1 + np.flatnonzero((before <= after) & ((times < before) | (times > after)))
    for line_number in rows[out_of_order_indices, 0]:
        on_invalid_row(f"line {line_number:.0f} has a time that is out of order; correct or delete it")
    return np.delete(rows, out_of_order_indices, axis=0)


def _normalize_distances(distances: Array, unit: float | None) -> None:
    """Restore, in place, the "no object" code in a column that was converted from another unit than millimeters."""
    if unit and unit != LENGTH_UNITS["mm"]:
        unconverted_code = NO_OBJECT_MM * unit / LENGTH_UNITS["mm"]
        for code in (NO_OBJECT_MM, unconverted_code):
            distances[abs(distances - code) < NO_OBJECT_TOLERANCE_MM] = NO_OBJECT_MM


def _convert_times(line_numbers: Array, times: Array, has_unit: bool) -> tuple[Array, Array]:
    """Return stamps in nanoseconds, and a mask of the rows in which the time has advanced.

    `times` are milliseconds if the header `has_unit`. Otherwise the median step between rows determines their unit.
    """
    steps = np.diff(times, prepend=-np.inf)
    _reject_rows(line_numbers, steps < 0, "goes back in time; if the file holds several runs, put each in its own")
    is_new = steps > 0
    if np.count_nonzero(is_new) < 2:
        raise TableError("it has under two rows with a time and a pose; give a longer log")
    median_step = np.median(steps[is_new][1:])
    unit_name = "ms" if has_unit or 1 <= median_step <= MAX_MILLISECOND_STEP else "s" if median_step < 1 else "us"
    seconds = times * TIME_UNITS[unit_name]
    is_out_of_range = (seconds < 0) | (seconds > MAX_STAMP_S)
    _reject_rows(line_numbers, is_out_of_range, "has a time that is negative or too large; give milliseconds")
    return np.rint(seconds * SECOND).astype(np.int64), is_new


def _reject_rows(line_numbers: Array, is_invalid: Array, description: str) -> None:
    if is_invalid.any():
        raise TableError(f"line {line_numbers[is_invalid.argmax()]:.0f} {description}")
