"""The localizer with a map or an initial pose that is incompatible with its sensors."""

import numpy as np
import pytest
from support.landmark_drives import LANDMARKS, observe_landmarks

from mcl_py.events import Range, Scan
from mcl_py.geometry import Pose
from mcl_py.localization.mcl import Mcl
from mcl_py.maps.load import load_map
from mcl_py.maps.world import create_landmark_world
from mcl_py.params import Params


@pytest.mark.parametrize("reading", [Scan(0, np.full(90, 3.0), 0.0, 0.07, 10.0), Range(0, 1.0, 2.0)])
def test_landmark_only_map_ignores_scans_and_ranges(reading, caplog):
    mcl = Mcl(create_landmark_world(LANDMARKS), Params(random_seed=1))
    truth = Pose()
    for _ in range(20):
        truth @= Pose(0.15, 0, 0.05)
        mcl.predict(Pose(0.15, 0, 0.05), 0.2)
        mcl.correct(reading)
        mcl.correct(observe_landmarks(truth))
    assert mcl.get_belief().status == "tracking"
    assert mcl.get_belief().pose == pytest.approx(truth, abs=0.05)
    assert caplog.text.count("no walls") == 1


@pytest.mark.parametrize(("x", "status"), [(1.0, "tracking"), (39.4, "ambiguous")])
def test_initial_pose_outside_the_map_is_not_tracked(x, status):
    mcl = Mcl(load_map("vex"), Params(set_initial_pose=True, initial_x=x, random_seed=1))
    for stamp in range(2):
        mcl.correct(Range(stamp, 0.783, 2.0))
    assert mcl.get_belief().status == status
