import json
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcl_py.errors import MclError
from mcl_py.geometry import Gaussian, Pose
from mcl_py.maps.grid import Grid
from mcl_py.runtime.saved_pose import SavedPose, compute_map_digest, read_saved_pose, write_saved_pose

SAVED = SavedPose(Gaussian.from_std(Pose(1.0, 2.0, np.pi / 2), 0.5, 0.25), Pose(10.0, 0.0, 0.0), 0.9, "abc")
VERSION_1 = (
    '{"format": "mcl_py saved pose", "version": 1, "node": "/amcl", "map": "abc", "pose": [1, 2, 0.5],'
    ' "covariance": [[1, 0, 0], [0, 2, 0], [0, 0, 3]], "odometry": [4, 5, 0.25], "fit": 0.75}'
)
JSON = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(max_size=3), lambda inner: st.lists(inner, max_size=3)
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("saved") / "pose.json"


def test_saved_pose_round_trips_for_the_same_node_only(tmp_path):
    path = tmp_path / "new/pose.json"
    for _ in range(2):
        write_saved_pose(path, SAVED, "/one/amcl")
    loaded = read_saved_pose(path, "/one/amcl")
    assert loaded[1:] == SAVED[1:] and loaded.tracked.pose == SAVED.tracked.pose
    assert (loaded.tracked.covariance == SAVED.tracked.covariance).all() and list(path.parent.iterdir()) == [path]
    with pytest.raises(MclError, match="saved by /one/amcl"):
        read_saved_pose(path, "/two/amcl")
    with pytest.raises(MclError, match="not a plain file"):
        write_saved_pose(tmp_path, SAVED, "/one/amcl")


def test_version_1_is_readable_and_any_truncation_is_rejected(path):
    path.write_text(VERSION_1)
    loaded = read_saved_pose(path, "/amcl")
    assert (loaded.tracked.pose, loaded.tracked.covariance.trace(), *loaded[1:]) == (
        (1, 2, 0.5),
        6,
        (4, 5, 0.25),
        0.75,
        "abc",
    )
    for text in [VERSION_1.replace('"version": 1', '"version": 2'), *(VERSION_1[:n] for n in range(len(VERSION_1)))]:
        path.write_text(text)
        with pytest.raises(MclError):
            read_saved_pose(path, "/amcl")


@given(st.sampled_from(list(json.loads(VERSION_1))), JSON)
def test_damaged_file_is_refused_or_gives_finite_numbers(path, key, value):
    path.write_text(json.dumps(json.loads(VERSION_1) | {key: value}))
    with suppress(MclError):
        loaded = read_saved_pose(path, "/amcl")
        assert np.isfinite(
            [*loaded.tracked.pose, *loaded.tracked.covariance.ravel(), *loaded.odometry, loaded.fit]
        ).all()


@pytest.mark.parametrize(
    ("odometry", "expected"),
    [
        (Pose(11.0, 0.0, 0.0), (1, 3)),  # odometry continued
        (Pose(0.0, 0.0, 2.0), (1, 2)),  # odometry restarted, with a compass heading
        (Pose(0.5, 0.0, 0.0), (1, 2.5)),  # odometry restarted, and the robot has moved since
    ],
)
def test_pose_is_propagated_by_odometry(odometry, expected):
    assert SAVED.predict_pose(odometry).pose == pytest.approx((*expected, np.pi / 2))


def test_map_digest_is_stable_and_depends_on_the_content():
    grid = Grid(np.array([[0, 100, -1], [0, 0, 0]]), 0.05, Pose(1.0, 2.0, 0.5))
    assert (
        compute_map_digest(grid)[:16]
        == compute_map_digest(replace(grid, origin=Pose(1.0, 2.0, 0.5 + 1e-12)))[:16]
        == "615e033147b1187d"
    )
    changes = [
        {"cells": grid.cells[::-1]},
        {"cells": grid.cells.reshape(3, 2)},
        {"resolution": 0.1},
        {"origin": Pose()},
    ]
    assert len({compute_map_digest(replace(grid, **change)) for change in [{}, *changes]}) == 5
