import pytest

from mcl_py.api import Params, Pipeline, Simulator, load_map, load_scenario, localizer
from mcl_py.runtime.consistency_monitor import ConsistencyMonitor

GRID = load_map("building")


def drive_and_list_faults(robot, pipeline, monitor):
    for _ in range(round(0.8 / robot.dt)):
        for event in robot.step():
            for estimate in pipeline.push(event):
                monitor.add_estimate(estimate)
    return monitor.list_faults()


@pytest.mark.parametrize(("radius", "fault_count"), [(0.17, 0), (1.2, 1), (17.0, 1)])
def test_oversized_radius_is_reported_until_it_is_corrected(radius, fault_count):
    robot = Simulator(GRID, load_scenario("tracking"))
    params = Params(robot_radius=radius, random_seed=1)
    pipeline = Pipeline(localizer(GRID, params), params)
    monitor = ConsistencyMonitor(params, GRID)
    faults = drive_and_list_faults(robot, pipeline, monitor)
    assert [fault.split()[0] for fault in faults] == [f"robot_radius={radius:g}"] * fault_count

    monitor.params = params.updated({"robot_radius": 0.17})
    pipeline.configure(monitor.params)
    assert drive_and_list_faults(robot, pipeline, monitor) == []
