"""Loading of a map by built-in name or by path."""

import os
from dataclasses import replace
from pathlib import Path

from mcl_py.errors import MapError
from mcl_py.files import expand_user_path
from mcl_py.maps.builtin import WORLDS
from mcl_py.maps.grid import Grid
from mcl_py.maps.landmark_file import load_landmarks
from mcl_py.maps.map_file import read_map, reject_drawing
from mcl_py.maps.world import create_landmark_world
from mcl_py.maps.world_file import is_world_file, read_world

IMAGE_SUFFIXES = (".pgm", ".png", ".bmp", ".jpg", ".jpeg", ".tif", ".tiff", ".gif", ".webp")


def load_map(name_or_path: str | Path, landmarks: str | Path = "") -> Grid:
    """Return a built-in world by name, or the map in a world file or a map_server YAML file.

    The landmarks in the file `landmarks` replace the map's own. Without a map, they are surrounded by free space.
    """
    if not landmarks:
        return _load_grid(name_or_path)
    landmark_map = load_landmarks(landmarks)
    if not name_or_path:
        return create_landmark_world(landmark_map)
    return replace(_load_grid(name_or_path), landmarks=landmark_map)


def _load_grid(name_or_path: str | Path) -> Grid:
    if isinstance(name_or_path, str) and name_or_path.lower() in WORLDS:
        return WORLDS[name_or_path.lower()]()
    path = expand_user_path(name_or_path)
    reject_drawing(path)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise MapError(f"{path} is only a map's image; give its YAML file, which has the resolution and the origin")
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on names that are too long or forbidden
        raise MapError(f"there is no map file {path}; give a YAML file or a built-in world ({', '.join(WORLDS)})")
    return read_world(path) if is_world_file(path) else read_map(path)


def resolve_map_name(name_or_path: str) -> str:
    """Return a name or absolute path that `load_map` resolves to the same map from any working directory."""
    return name_or_path if name_or_path.lower() in ("", *WORLDS) else str(expand_user_path(name_or_path).absolute())
