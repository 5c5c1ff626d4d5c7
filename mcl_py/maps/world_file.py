"""World files: walls, circles and tags in a few lines of YAML."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from mcl_py.errors import MapError
from mcl_py.events import MAX_COORDINATE_M
from mcl_py.maps.landmarks import LandmarkMap
from mcl_py.maps.world import MAX_SHAPES, World
from mcl_py.yaml_files import read_yaml

FORMAT_VERSION = 1
SHAPE_KEYS = ("walls", "circles", "tags")
KEYS = ("version", "units", *SHAPE_KEYS, "floor", "resolution")
METERS_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}


def read_world(path: Path) -> World:
    """Return the world in a YAML file. Keys are case-insensitive."""
    fields = {str(name).lower(): value for name, value in read_yaml(path, "world", MapError).items()}
    try:
        return _parse_world(fields)
    except MapError as error:
        raise MapError(f"{path}: {error}") from None


def is_world_file(path: Path) -> bool:
    """Return whether a YAML file describes a world rather than a map_server map."""
    names = {str(name).lower() for name in read_yaml(path, "map", MapError)}
    return "image" not in names and not names.isdisjoint(SHAPE_KEYS)


def _parse_world(fields: dict[str, Any]) -> World:
    if fields.get("version", FORMAT_VERSION) not in (FORMAT_VERSION, str(FORMAT_VERSION)):
        raise MapError(f"version is unsupported; expected {FORMAT_VERSION}, or upgrade mcl_py")
    for name in fields:
        if name not in KEYS:
            raise MapError(f"a world has no {name!r} key; expected one of {', '.join(KEYS)}")
    units = fields.get("units", "m")
    scale = METERS_PER_UNIT.get(units.lower()) if isinstance(units, str) else None
    if scale is None:
        raise MapError(f"units is invalid; expected one of {', '.join(METERS_PER_UNIT)}")
    circles = [_parse_numbers(row, 3, scale, "a circle", "[x, y, radius]") for row in _get_rows(fields, "circles")]
    if any(radius <= 0 for *_, radius in circles):
        raise MapError("a circle's radius is not positive; write each as [x, y, radius]")
    floor = [_parse_numbers(row, 2, scale, "a floor point", "[x, y]") for row in _get_rows(fields, "floor")]
    resolution = None
    if "resolution" in fields:
        (resolution,) = _parse_numbers([fields["resolution"]], 1, scale, "the resolution", "a cell size, such as 0.05")
        if resolution <= 0:
            raise MapError("the resolution is not positive; write it as a cell size, such as 0.05")
    return World.of(_parse_segments(fields, scale), circles, _parse_tags(fields, scale), floor, resolution)


def _parse_segments(fields: dict[str, Any], scale: float) -> list[list[float]]:
    segments: list[list[float]] = []
    for number, wall in enumerate(_get_rows(fields, "walls"), 1):
        subject = f"wall {number}"
        expected = "two or more corners, such as [[0, 0], [2, 0]]"
        if not isinstance(wall, list) or len(wall) < 2:
            raise MapError(f"{subject} is invalid; expected {expected}")
        corners = [_parse_numbers(corner, 2, scale, subject, expected) for corner in wall]
        segments += [start + end for start, end in pairwise(corners)]
        if len(segments) > MAX_SHAPES:
            break  # World.of rejects this count, and YAML aliases could make the list arbitrarily long
    return segments


def _parse_tags(fields: dict[str, Any], scale: float) -> LandmarkMap:
    rows = _get_rows(fields, "tags")
    tags = np.array([_parse_numbers(row, 3, 1.0, "a tag", "[id, x, y]") for row in rows]).reshape(-1, 3)
    ids, counts = np.unique(tags[:, 0], return_counts=True)
    for tag_id, count in zip(ids, counts, strict=True):
        if tag_id < 0 or tag_id % 1 or count > 1:
            raise MapError(f"the tag id {tag_id:g} is invalid; expected a unique, non-negative integer")
    return LandmarkMap(tags[:, 0].astype(np.int64), tags[:, 1:] * scale)


def _get_rows(fields: dict[str, Any], name: str) -> list[Any]:
    rows = fields.get(name) or []
    if not isinstance(rows, list):
        raise MapError(f"'{name}' is not a list; put each entry on its own line, starting with '- '")
    return rows


def _parse_numbers(row: Any, count: int, scale: float, subject: str, expected: str) -> list[float]:
    """Return the `count` numbers in `row`, multiplied by `scale`. `subject` and `expected` describe an error."""
    try:
        numbers = [float(part) * scale for part in row] if isinstance(row, list) else []
    except (TypeError, ValueError, OverflowError):
        numbers = []
    if len(numbers) != count or not all(abs(number) < MAX_COORDINATE_M for number in numbers):
        raise MapError(f"{subject} is invalid; expected {expected}")
    return numbers
