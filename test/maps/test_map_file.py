import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from mcl_py.errors import MapError, OutputError
from mcl_py.geometry import Pose
from mcl_py.maps.grid import FREE, OCCUPIED, UNKNOWN, Grid
from mcl_py.maps.load import load_map
from mcl_py.maps.map_file import save_map

GRAYS = np.array([[0, 205, 254], [254, 254, 0]], np.uint8)
CELLS = [[FREE, FREE, OCCUPIED], [OCCUPIED, UNKNOWN, FREE]]  # the image's top row is the grid's last
FIELDS = {"resolution": 0.05, "origin": [1, 2, 0.5], "negate": 0, "occupied_thresh": 0.65, "free_thresh": 0.196}


def write_and_load(directory, pixels=GRAYS, name="map.png", **changes):
    if isinstance(pixels, bytes):
        (directory / name).write_bytes(pixels)
    else:
        (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(directory / name)
    (directory / "map.yaml").write_text(yaml.safe_dump({"image": name, **FIELDS, **changes}))
    return load_map(directory / "map.yaml")


@pytest.mark.parametrize(
    ("pixels", "name"),
    [
        (GRAYS, "map.pgm"),
        (b"P2\n# from GIMP\n3 2\n255\n0 205 254\n254 254 0\n", "map.pgm"),
        (GRAYS.astype(np.uint16) * 257, "map.png"),
        (Image.fromarray(GRAYS).convert("RGB"), "map.bmp"),
        *((Image.fromarray(GRAYS).convert(mode), "map.png") for mode in ("L", "LA", "P", "RGBA")),
    ],
)
def test_all_image_formats_give_the_same_grid(pixels, name, tmp_path):
    grid = write_and_load(tmp_path, pixels, name)
    assert (grid.cells.tolist(), grid.resolution, grid.origin) == (CELLS, 0.05, (1, 2, 0.5))


@pytest.mark.parametrize(
    ("grays", "changes", "cells"),
    [
        ([0, 205, 254], {"free_thresh": 0.25}, [OCCUPIED, FREE, FREE]),
        ([0, 128, 254], {"negate": True, "resolution": "5e-2"}, [FREE, UNKNOWN, OCCUPIED]),
        ([0, 204, 255], {"occupied_thresh": 1.0, "free_thresh": 0.2}, [OCCUPIED, FREE, FREE]),
        ([110, 150, 190], {"mode": "Scale"}, [OCCUPIED, UNKNOWN, FREE]),
        ([0, 100, 101], {"mode": "raw", "negate": 1}, [FREE, OCCUPIED, UNKNOWN]),
    ],
)
def test_modes_and_thresholds(grays, changes, cells, tmp_path):
    assert write_and_load(tmp_path, np.array([grays], np.uint8), **changes).cells.tolist() == [cells]


def test_one_bit_and_transparent_pixels(tmp_path):
    assert write_and_load(tmp_path, np.array([[True, False]])).cells.tolist() == [[FREE, OCCUPIED]]
    translucent = np.array([[[0, 255], [0, 254]]], np.uint8)
    assert write_and_load(tmp_path, translucent).cells.tolist() == [[OCCUPIED, UNKNOWN]]
    assert write_and_load(tmp_path, translucent, mode="raw").cells.tolist() == [[FREE, FREE]]


@pytest.mark.parametrize("image", ["/home/somebody/maps/map.png", r"C:\maps\map.png"])
def test_missing_image_path_is_reported_with_its_sibling(image, tmp_path):
    with pytest.raises(MapError) as error_info:
        write_and_load(tmp_path, image=image)
    assert image in str(error_info.value)
    assert str(tmp_path / "map.png") in str(error_info.value)


def test_oversized_image_is_rejected_from_its_header(tmp_path):
    with pytest.raises(MapError, match="50000 by 50000"):
        write_and_load(tmp_path, b"P5\n50000 50000\n255\n", "map.pgm")


@pytest.mark.parametrize("content", [b"", b"P5\n30 30\n255\nshort", b"\x89PNG\r\n\x1a\n"])
def test_corrupt_image_is_reported(content, tmp_path):
    with pytest.raises(MapError, match="cannot read the image"):
        write_and_load(tmp_path, content)


@pytest.mark.parametrize(("name", "remedy"), [("nowhere.yaml", "building"), ("map.pgm", "YAML"), ("plan.DXF", "DXF")])
def test_non_map_path_is_rejected_with_remedy(name, remedy):
    with pytest.raises(MapError, match=remedy):
        load_map(name)


values = st.none() | st.floats() | st.text(max_size=5) | st.lists(st.floats() | st.none(), max_size=4) | st.booleans()


@given(st.sampled_from([*FIELDS, "image", "mode"]), values)
def test_arbitrary_field_value_gives_grid_or_error(tmp_path_factory, name, value):
    try:
        assert write_and_load(tmp_path_factory.getbasetemp(), **{name: value}).cells.shape == (2, 3)
    except MapError as error:
        assert "map.yaml" in str(error)


@given(arrays(np.int8, array_shapes(min_dims=2, max_dims=2), elements=st.sampled_from([FREE, OCCUPIED, UNKNOWN])))
def test_saved_map_round_trip(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "floor 1.yaml"
    save_map(Grid(cells, 0.03, Pose(-1.5, 2e-7, 0.3)), path, overwrite=True)
    grid = load_map(path)
    assert (grid.cells.tolist(), grid.resolution, grid.origin) == (cells.tolist(), 0.03, (-1.5, 2e-7, 0.3))


def test_save_does_not_overwrite_existing_image(tmp_path):
    (tmp_path / "map.pgm").write_text("mine")
    with pytest.raises(OutputError, match=r"map\.pgm"):
        save_map(Grid(np.array(CELLS), 0.05), tmp_path / "map.yaml")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("map.pgm", "mine")]


def test_walls_on_transparent_background_keep_their_free_space(tmp_path, caplog):
    pixels = np.array([[[0, 255], [0, 0]]], np.uint8)
    assert write_and_load(tmp_path, pixels).cells.tolist() == [[OCCUPIED, FREE]]
    assert "transparent background" in caplog.text


def test_transparent_walls_are_rejected(tmp_path):
    with pytest.raises(MapError, match=r"all walls in .* are transparent"):
        write_and_load(tmp_path, np.array([[[0, 128], [254, 255]]], np.uint8))


@pytest.mark.parametrize(("outside", "negate", "expected"), [(205, 0, False), (0, 0, False), (205, 1, True)])
def test_wrong_negate_is_reported(outside, negate, expected, tmp_path, caplog):
    pixels = np.full((100, 100), outside, np.uint8)
    pixels[28:72, 28:72] = 0
    pixels[30:70, 30:70] = 254
    write_and_load(tmp_path, pixels, negate=negate)
    assert ("'negate' is probably wrong" in caplog.text) == expected
