"""Saves a map that SLAM has built, in the formats that `load_map` reads."""

from contextlib import suppress
from pathlib import Path

from mcl_py.errors import OutputError
from mcl_py.files import create_unique_directory, expand_user_path
from mcl_py.maps.grid import Grid
from mcl_py.maps.landmark_file import save_landmarks
from mcl_py.maps.landmarks import LandmarkMap
from mcl_py.maps.map_file import save_map

GRID = "map.yaml"
GRID_IMAGE = "map.pgm"
LANDMARKS = "landmarks.csv"


def save_slam_map(slam_map: Grid | LandmarkMap, directory: Path) -> Path:
    """Write the map into `directory`, and return the file to pass to a localizer."""
    if isinstance(slam_map, Grid):
        save_map(slam_map, directory / GRID)
        return directory / GRID
    save_landmarks(slam_map, directory / LANDMARKS)
    return directory / LANDMARKS


def save_in_new_directory(slam_map: Grid | LandmarkMap, directory_name: str) -> Path:
    """Write the map into a new directory named after `directory_name`, and return the file to pass to a localizer."""
    requested_directory = expand_user_path(directory_name)
    if not requested_directory.name:
        requested_directory /= "map"
    output_directory = create_unique_directory(requested_directory.absolute())
    try:
        return save_slam_map(slam_map, output_directory)
    except OutputError:
        with suppress(OSError):
            output_directory.rmdir()
        raise
