"""Maps, initial poses and saved poses that arrive in any order. ROOM is symmetric under a 180° rotation."""

import numpy as np
import pytest

from mcl_py.events import SECOND, InitialPose
from mcl_py.geometry import Gaussian, Pose
from mcl_py.maps.builtin import create_building
from mcl_py.maps.grid import FREE, OCCUPIED, Grid
from mcl_py.params import Params
from mcl_py.params.simulator import SimParams
from mcl_py.runtime.session import Session
from mcl_py.sim.simulator import Simulator

ROOM = Grid(np.pad(np.full((76, 116), FREE), 2, constant_values=OCCUPIED), 0.05)
PARAMS = Params(random_seed=1)
OUT_AND_BACK_ROUTE = {"true_start": "1.5, 1.2, 0", "route": "4.5, 1.2; 1.5, 1.2"}
RANGE_SENSORS = {
    "lidar": False,
    "cone_mounts": "front, 0.1, 0, 0; left, 0, 0.1, 1.57; right, 0, -0.1, -1.57; back, 0, 0, 3.14",
}


def create_simulator(grid=ROOM, **params):
    return Simulator(grid, SimParams(**params), 100 * SECOND)


def run_session(session, simulator, duration_s):
    """Simulate for `duration_s`, and return the position errors of the confirmed poses."""
    errors = []
    for _ in range(round(duration_s / simulator.dt)):
        estimates = [estimate for event in simulator.step() for estimate in session.push(event)]
        errors += [
            simulator.get_true_pose(estimate.stamp).to(estimate.confirmed.pose).length
            for estimate in estimates
            if estimate.confirmed
        ]
    return errors


def create_initial_pose(simulator):
    return InitialPose(0, Gaussian.from_std(simulator.truth, 0.0, 0.0))


def create_session(grid, params=PARAMS, resume=None):
    session = Session(params, resume)
    session.set_map(session.prepare_map(grid))
    return session


@pytest.mark.parametrize("by_parameter", [False, True])
def test_initial_pose_is_propagated_by_odometry_until_the_first_map(by_parameter):
    simulator = create_simulator(**OUT_AND_BACK_ROUTE)
    session = Session(Params(set_initial_pose=True, initial_x=1.5, initial_y=1.2) if by_parameter else PARAMS)
    run_session(session, simulator, 1)
    if not by_parameter:
        session.push(create_initial_pose(simulator))
    assert not run_session(session, simulator, 3)
    session.set_map(session.prepare_map(ROOM))
    assert max(run_session(session, simulator, 1)) < 0.05


def test_initial_pose_applies_to_the_next_map_until_it_expires():
    simulator = create_simulator(**OUT_AND_BACK_ROUTE)
    session = create_session(create_building())
    run_session(session, simulator, 1)
    session.push(create_initial_pose(simulator))
    run_session(session, simulator, 3)
    session.set_map(session.prepare_map(ROOM))
    assert max(run_session(session, simulator, 1)) < 0.05

    session.push(create_initial_pose(simulator))
    run_session(session, simulator, 33)
    assert session.set_map(session.prepare_map(Grid(np.pad(ROOM.cells, [(0, 1), (0, 0)], "edge"), 0.05)))
    assert max(run_session(session, simulator, 1)) < 0.05


def test_new_map_without_initial_pose_triggers_global_localization():
    session = create_session(ROOM)
    building = create_building()
    simulator = create_simulator(**OUT_AND_BACK_ROUTE)
    session.push(create_initial_pose(simulator))
    run_session(session, simulator, 31)
    session.set_map(session.prepare_map(building))
    assert run_session(session, Simulator(building, SimParams(), simulator.stamp), 3)[-1] < 0.05


@pytest.mark.parametrize("sensors", [{}, RANGE_SENSORS])
def test_saved_pose_is_confirmed_only_if_the_readings_agree(sensors):
    simulator = create_simulator(**OUT_AND_BACK_ROUTE, **sensors)
    first = create_session(ROOM)
    first.push(create_initial_pose(simulator))
    run_session(first, simulator, 2)
    run_session(Session(PARAMS), simulator, 1)  # the robot moves while no localizer is running
    second = create_session(ROOM, resume=first.resume_pose)
    assert second.resume_pose is first.resume_pose
    assert max(run_session(second, simulator, 2)) < 0.1

    simulator.kidnap(Pose(2.3, 2.6, 1.0))
    simulator.reset_odometry()
    third = create_session(ROOM, resume=second.resume_pose)
    assert not run_session(third, simulator, 1.5) and third.resume_pose is None
