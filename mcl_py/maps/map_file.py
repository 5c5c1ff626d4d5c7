"""Maps in map_server's format: a YAML file and an image."""

import logging
import math
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import yaml
from PIL import Image

from mcl_py.errors import MapError
from mcl_py.files import format_error, register_input, stage_directory, write_image
from mcl_py.geometry import Array, Pose
from mcl_py.maps.grid import FREE, OCCUPIED, UNKNOWN, Grid, check_size
from mcl_py.yaml_files import read_yaml

log = logging.getLogger(__name__)

MODES = ("trinary", "scale", "raw")
IMAGE_FORMATS = ("PPM", "PNG", "BMP", "JPEG", "TIFF", "GIF", "WEBP")
DRAWING_SUFFIXES = (".dxf", ".dwg", ".svg", ".pdf")
OPAQUE = 255
FREE_GRAY = 254
OCCUPIED_GRAY = 0
UNKNOWN_GRAY = 205
OCCUPIED_THRESH = 0.65
FREE_THRESH = 0.196  # just below UNKNOWN_GRAY's occupancy probability, 0.19608


def read_map(path: Path) -> Grid:
    """Load a map by the rules of Nav2's map_server since Jazzy. Raises MapError."""
    fields = {str(name).lower(): value for name, value in read_yaml(path, "map", MapError).items()}
    try:
        (resolution,) = _parse_numbers(fields, "resolution", 1)
        origin = Pose(*_parse_numbers(fields, "origin", 3))
        occupancy_by_gray = _create_occupancy_table(fields)
        image_path = _find_image(fields, path.parent)
        gray, alpha = _read_image(image_path)
        occupancy = occupancy_by_gray[gray]
        if alpha is not None and _parse_mode(fields) != "raw":
            _apply_transparency(occupancy, alpha, image_path)
        grid = Grid.from_occupancy(occupancy[::-1], resolution, origin)
        if grid.is_inverted:
            log.warning("%s is mostly walls, with thin lines of free space; its 'negate' is probably wrong", path)
        return grid
    except MapError as error:
        raise MapError(f"{path}: {error}") from None


def save_map(grid: Grid, path: str | Path, *, overwrite: bool = False) -> None:
    """Write the YAML file `path`, and a PGM image with the same stem in the same directory."""
    path = Path(path)
    if path.suffix.lower() not in (".yaml", ".yml"):
        path = path.with_name(f"{path.name}.yaml")
    image_name = path.with_suffix(".pgm").name
    gray = np.full(grid.cells.shape, UNKNOWN_GRAY, np.uint8)
    gray[grid.cells == FREE] = FREE_GRAY
    gray[grid.cells == OCCUPIED] = OCCUPIED_GRAY
    fields = {
        "image": image_name,
        "mode": "trinary",
        "resolution": float(grid.resolution),
        "origin": [float(value) for value in grid.origin],
        "negate": 0,
        "occupied_thresh": OCCUPIED_THRESH,
        "free_thresh": FREE_THRESH,
    }
    with stage_directory(path.parent, overwrite=overwrite) as staging_directory:
        write_image(Image.fromarray(gray[::-1]), staging_directory / image_name, "PPM")
        text = yaml.safe_dump(fields, sort_keys=False, default_flow_style=None, allow_unicode=True)
        (staging_directory / path.name).write_text(text, encoding="utf-8")


def reject_drawing(path: Path) -> None:
    """Raise MapError if `path` is named as a vector drawing."""
    if path.suffix.lower() in DRAWING_SUFFIXES:
        raise MapError(
            f"{path} is a drawing in {path.suffix[1:].upper()} format, which is not read; export it as a PNG with black"
            " walls on white and name that in a map YAML file, or list its walls in a world file"
        )


def _parse_numbers(fields: dict[str, Any], name: str, count: int) -> list[float]:
    value = _get_required(fields, name)
    try:
        numbers = [float(_to_text(item)) for item in (value if isinstance(value, list) else [value])]
    except ValueError:
        numbers = []
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        expected = "a number, such as 0.05" if count == 1 else "[x, y, yaw]"
        raise MapError(f"{name} cannot be read; make it {expected}")
    return numbers


def _get_required(fields: dict[str, Any], name: str) -> Any:
    if fields.get(name) is None:
        raise MapError(f"there is no '{name}'; add it, or give the YAML file that the map's saver wrote")
    return fields[name]


def _to_text(value: Any) -> str:
    """Return a scalar as text, or "" for a collection, whose aliases could make its text arbitrarily long."""
    return "" if isinstance(value, list | dict) else str(value).strip()


def _parse_mode(fields: dict[str, Any]) -> str:
    mode = _to_text(fields.get("mode") or "trinary").lower()
    if mode not in MODES:
        raise MapError(f"mode is {mode!r}; make it one of {', '.join(MODES)}")
    return mode


def _create_occupancy_table(fields: dict[str, Any]) -> Array:
    """Return the `OccupancyGrid` value for each of the 256 gray levels."""
    gray = np.arange(256)
    mode = _parse_mode(fields)
    if mode == "raw":
        return np.where(gray <= OCCUPIED, gray, UNKNOWN).astype(np.int8)
    negate = _to_text(_get_required(fields, "negate")).lower()
    if negate not in ("0", "1", "false", "true"):
        raise MapError(f"negate is {negate!r}; make it 0 or 1")
    (free_thresh,) = _parse_numbers(fields, "free_thresh", 1)
    (occupied_thresh,) = _parse_numbers(fields, "occupied_thresh", 1)
    if not 0 <= free_thresh <= occupied_thresh <= 1:
        raise MapError(
            f"free_thresh is {free_thresh} and occupied_thresh {occupied_thresh}; make them rise from 0 to 1"
        )
    probability = ((gray if negate in ("1", "true") else 255 - gray) / 255).astype(np.float32)
    scaled = np.rint(OCCUPIED * (probability - free_thresh) / max(occupied_thresh - free_thresh, 1e-6))
    conditions = [probability <= np.float32(free_thresh), probability >= np.float32(occupied_thresh)]
    return np.select(conditions, [FREE, OCCUPIED], scaled if mode == "scale" else UNKNOWN).astype(np.int8)


def _apply_transparency(occupancy: Array, alpha: Array, image_path: Path) -> None:
    """Mark the pixels that are not opaque as unknown, in place, unless that leaves no wall or no free space."""
    had_walls = (occupancy == OCCUPIED).any()
    occupancy[alpha != OPAQUE] = UNKNOWN
    if had_walls and not (occupancy == OCCUPIED).any():
        raise MapError(
            f"all walls in {image_path} are transparent, and so count as unknown; flatten the image onto white"
        )
    if not (occupancy == FREE).any() and not alpha.all():
        log.warning("%s has no opaque free pixel, so its transparent background is taken as free space", image_path)
        occupancy[alpha == 0] = FREE


def _find_image(fields: dict[str, Any], directory: Path) -> Path:
    name = _to_text(_get_required(fields, "image"))
    image_path = directory / name
    reject_drawing(image_path)
    sibling = directory / PureWindowsPath(name).name  # splits at both kinds of slash
    try:
        if image_path.is_file():
            return image_path
        remedy = (
            f"{sibling} does, so write 'image: {sibling.name}'" if sibling.is_file() else "correct the 'image' line"
        )
    except OSError as error:
        raise MapError(
            f"cannot access the image {image_path} ({format_error(error)}); correct the 'image' line"
        ) from None
    raise MapError(f"the image {image_path} does not exist; {remedy}")


def _read_image(path: Path) -> tuple[Array, Array | None]:
    """Return the 8-bit gray levels, top row first, and the alpha channel if there is one."""
    register_input(path)
    pillow_limit = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = None  # it is lower than the limit in `check_size`
    try:
        with Image.open(path, formats=IMAGE_FORMATS) as image:
            check_size(*image.size)
            if image.mode.startswith("I"):  # 16 bits, which `convert` would clip instead of scaling
                return (np.asarray(image) >> 8).astype(np.uint8), None
            if "A" in image.mode or "transparency" in image.info:
                pixels = np.asarray(image.convert("RGBA").convert("LA"))
                return pixels[..., 0], pixels[..., 1]
            return np.asarray(image.convert("L")), None
    except (OSError, ValueError, SyntaxError) as error:
        raise MapError(f"cannot read the image {path} ({format_error(error)}); save it again as PGM or PNG") from None
    finally:
        Image.MAX_IMAGE_PIXELS = pillow_limit
