import pytest

from mcl_py.evaluation.replay import replay_events
from mcl_py.evaluation.simulated_drive import SimulatedDrive
from mcl_py.events import SECOND, InitialPose
from mcl_py.geometry import Gaussian, Pose
from mcl_py.maps.load import load_map
from mcl_py.sim.scenario import load_scenario
from mcl_py.sim.simulator import Simulator


def list_incidents(name, edit_events=iter, **changes):
    scenario = load_scenario(name).updated({"seed": 1, "random_seed": 1, "duration": 12, **changes})
    simulator = Simulator(load_map(scenario.world), scenario)
    params = scenario.create_filter_params(simulator.truth)
    return replay_events(edit_events(SimulatedDrive(simulator).generate_events()), simulator.map, params).incidents


@pytest.mark.parametrize("name", ["tracking", "crowd", "kidnap", "vex"])
def test_clean_run_has_no_incident(name):
    assert list_incidents(name) == []


@pytest.mark.parametrize(
    ("name", "changes", "kind"),
    [
        ("tracking", {"kidnap_times": "6"}, "kidnap"),
        ("vex", {"kidnap_times": "6", "kidnap_move": "0.6, 0.5, 0", "heading_source": "odometry"}, "kidnap"),
        ("tracking", {"odom_reset_times": "6"}, "odometry_reset"),
        ("vex", {"odom_reset_times": "6"}, "odometry_reset"),
        ("tracking", {"lidar_outages": "6, 7"}, "sensor_gap"),
        ("tracking", {"lidar_outages": "6, 99"}, "sensor_gap"),
        ("tracking", {"odom_outages": "6, 7"}, "sensor_gap"),
    ],
)
def test_injected_fault_is_one_incident_within_a_second(name, changes, kind):
    (incident,) = list_incidents(name, **changes)
    assert incident.kind == kind and incident.time == pytest.approx(6, abs=1)


def test_wrong_initial_pose_is_not_called_a_kidnap():
    def insert_initial_pose(events):
        for event in events:
            yield event
            if event.stamp == 6 * SECOND:
                yield InitialPose(0, Gaussian.from_std(Pose(3, 3, 1), 0.1, 0.1))

    # The global search corrects the pose at the next scan, so the published pose jumps only without it.
    assert "kidnap" not in {incident.kind for incident in list_incidents("tracking", insert_initial_pose)}
    incidents = list_incidents("tracking", insert_initial_pose, global_search=False)
    assert "kidnap" not in {incident.kind for incident in incidents}
    assert any("an initial pose moved" in incident.cause and abs(incident.time - 6) < 1 for incident in incidents)


def test_run_on_the_wrong_map_has_a_long_incident():
    assert max(incident.duration for incident in list_incidents("wrong_floor")) > 3
