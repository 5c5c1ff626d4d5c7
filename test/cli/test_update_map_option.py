"""`localize --update-map`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.recordings import create_drive_messages, create_room, get_true_pose, write_bag

from mcl_py.api import load_map, save_map
from mcl_py.cli.main import main
from mcl_py.maps.grid import FREE, OCCUPIED


@pytest.fixture(autouse=True)
def create_inputs(tmp_path, monkeypatch):
    """Write a bag, and a map with an obstacle that the bag's room lacks."""
    monkeypatch.chdir(tmp_path)
    write_bag(tmp_path / "drive", create_drive_messages(60))
    room = create_room()
    cells = room.cells.copy()
    column, row = map(int, room.to_cells(*get_true_pose(5)[:2]))
    cells[row - 2 : row + 2, column - 2 : column + 2] = OCCUPIED
    save_map(replace(room, cells=cells), "site/map.yaml")


def run_update(*arguments):
    start = map(str, get_true_pose(0))
    return main(["localize", "drive", "--map", "site/map.yaml", "--initial-pose", *start, "--update-map", *arguments])


def test_updated_map_and_its_picture_are_saved(capsys):
    assert run_update("--seed", "1", "--out", "out") == 0
    assert np.array_equal(load_map("out/map.yaml").cells == FREE, create_room().cells == FREE)
    update = json.loads(Path("out/summary.json").read_text())["map_update"]
    assert update["removed_m2"] == pytest.approx(16 * create_room().resolution ** 2) and update["added_m2"] == 0
    assert "out/map.yaml" in capsys.readouterr().out
    with Image.open("out/map_changes.png") as picture:
        assert picture.width > 1000


def test_input_map_is_never_replaced_even_if_it_is_an_earlier_result(capsys):
    assert run_update("--no-plot", "--out", "out") == 0
    contents = {path: path.read_bytes() for path in Path().glob("*/map.*")}
    for directory in ("site", "out"):
        assert run_update("--map", f"{directory}/map.yaml", "--no-plot", "--out", directory, "--overwrite") != 0
        assert "choose another --out" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().glob("*/map.*")} == contents
