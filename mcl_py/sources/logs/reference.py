"""Reference trajectories: TUM files (Sturm et al., 2012), and tables with a header."""

import math
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from mcl_py.errors import RecordingError
from mcl_py.events import MAX_COORDINATE_M, MAX_STAMP_S, SECOND
from mcl_py.geometry import Array, yaw_from_quaternion
from mcl_py.tables import (
    ANGLE_UNITS,
    LENGTH_UNITS,
    TIME_UNITS,
    Column,
    NumericTable,
    TableError,
    list_axis_aliases,
    open_table,
)

MAX_POSES = 10_000_000
FORMAT_HINT = "give TUM lines (stamp x y z qx qy qz qw), or a header with stamp, x, y and yaw"
TUM_COLUMNS = ("stamp", "x", "y", "z", "qx", "qy", "qz", "qw")
_POSITION_COLUMNS = (
    Column("stamp", ("t", "time", "timestamp"), TIME_UNITS, is_key=True),
    Column("x", ("tx", *list_axis_aliases("x")), LENGTH_UNITS),
    Column("y", ("ty", *list_axis_aliases("y")), LENGTH_UNITS),
)
LAYOUTS = (
    (*_POSITION_COLUMNS, Column("yaw", ("theta",), ANGLE_UNITS)),
    (*_POSITION_COLUMNS, *(Column(name) for name in TUM_COLUMNS[4:])),
)


def read_reference(path: Path) -> tuple[Array, Array]:
    """Return (N,) increasing stamps in nanoseconds, and (N, 3) poses. Raises RecordingError."""
    values = array("d")
    with open_table(path, "reference", RecordingError) as file:
        for sample in _read_samples(file):
            values.extend(sample)
            if len(values) > len(sample) * MAX_POSES:
                raise TableError(f"it has over {MAX_POSES:,} poses; downsample it")
    if not values:
        raise RecordingError(f"the reference {path} has no poses; {FORMAT_HINT}")
    table = np.array(values).reshape(-1, 4)
    stamps, indices = np.unique(np.rint(table[:, 0] * SECOND).astype(np.int64), return_index=True)
    return stamps, table[indices, 1:]


def _read_samples(lines: Iterable[str]) -> Iterator[tuple[float, float, float, float]]:
    """Yield seconds, x, y and yaw."""
    for line_number, (stamp, x, y, *rotation) in NumericTable(lines, LAYOUTS, TUM_COLUMNS).read_rows():
        is_yaw = len(rotation) == 1
        if not (math.isfinite(stamp + x + y + sum(rotation)) and (is_yaw or any(rotation))):
            continue  # a gap, as motion capture writes it
        if abs(stamp) > MAX_STAMP_S or abs(x) + abs(y) + sum(map(abs, rotation)) > MAX_COORDINATE_M:
            raise TableError(
                f"the numbers on line {line_number} are too large; give seconds, metres and radians,"
                " or put the unit in the header, as in stamp_ms"
            )
        yield stamp, x, y, rotation[0] if is_yaw else yaw_from_quaternion(*rotation)
