"""Landmark files: tables with the columns id, x and y. Other columns are ignored."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mcl_py.errors import MapError
from mcl_py.events import MAX_COORDINATE_M
from mcl_py.files import expand_user_path, register_input, write_atomically
from mcl_py.maps.landmarks import LandmarkMap
from mcl_py.tables import LENGTH_UNITS, Column, NumericTable, TableError, list_axis_aliases, open_table

MAX_LANDMARKS = 1_000_000
MAX_ID = 2**53  # the largest range of integers that floats represent exactly
COLUMNS = (
    Column("id", ("tag", "tag id", "landmark", "landmark id", "marker", "marker id"), is_key=True),
    Column("x", list_axis_aliases("x"), LENGTH_UNITS),
    Column("y", list_axis_aliases("y"), LENGTH_UNITS),
)


def load_landmarks(path: str | Path) -> LandmarkMap:
    """Return the landmarks in the file's order, in meters. Raises MapError."""
    path = expand_user_path(path)
    register_input(path)
    with open_table(path, "landmark file", MapError) as file:
        positions = _read_positions(file)
    if not positions:
        raise MapError(f"the landmark file {path} has no landmarks; add a row with id, x and y for each")
    return LandmarkMap(np.array(list(positions), np.int64), np.array(list(positions.values())))


def save_landmarks(landmarks: LandmarkMap, path: str | Path, *, overwrite: bool = False) -> None:
    """Write the landmarks sorted by id, with the columns cov_xx, cov_xy and cov_yy if they have covariances."""
    lines = ["id,x,y" if landmarks.covariances is None else "id,x,y,cov_xx,cov_xy,cov_yy"]
    for row in np.argsort(landmarks.ids):
        covariance = () if landmarks.covariances is None else landmarks.covariances[row][np.triu_indices(2)]
        cells = [f"{value:.6f}" for value in landmarks.positions[row]] + [f"{value:.7e}" for value in covariance]
        lines.append(",".join([str(landmarks.ids[row]), *cells]))
    with write_atomically(Path(path), overwrite=overwrite) as temporary_path:
        temporary_path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _read_positions(lines: Iterable[str]) -> dict[int, tuple[float, float]]:
    positions: dict[int, tuple[float, float]] = {}
    for line_number, (landmark_id, x, y) in NumericTable(lines, [COLUMNS]).read_rows():
        if math.isnan(landmark_id) and math.isnan(x) and math.isnan(y):
            continue  # only another column, such as a remark, has a value
        if not (landmark_id.is_integer() and 0 <= landmark_id <= MAX_ID):
            raise TableError(f"the id on line {line_number} is {landmark_id:g}; make it a whole number, 0 or more")
        if not abs(x) + abs(y) < MAX_COORDINATE_M:
            raise TableError(f"line {line_number} lacks x or y, or they are too large; give both in metres")
        if positions.setdefault(int(landmark_id), (x, y)) != (x, y):
            raise TableError(f"line {line_number} gives id {int(landmark_id)} a second position; make the ids unique")
        if len(positions) > MAX_LANDMARKS:
            raise TableError(f"it has over {MAX_LANDMARKS:,} landmarks; remove some")
    return positions
