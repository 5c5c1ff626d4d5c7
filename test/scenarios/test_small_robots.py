"""The simulator's small robots: drives, range sensors, cameras and pose fixes."""

import math
from dataclasses import astuple
from itertools import pairwise

import numpy as np
import pytest
from support.simulated_runs import collect_events

from mcl_py.errors import ParameterError
from mcl_py.events import NO_ID, Heading, Landmarks, Odometry, PoseFix, Range
from mcl_py.geometry import Pose, wrap_angle
from mcl_py.maps.landmarks import LandmarkMap
from mcl_py.maps.load import load_map
from mcl_py.maps.world import World
from mcl_py.params.simulator import SimParams
from mcl_py.sim.scenario import load_scenario
from mcl_py.sim.simulator import Simulator
from mcl_py.sources.bags.writer import create_bag
from mcl_py.sources.load import open_recording

STATIONARY = {"legs": "", "route": "none"}


def create_simulator(name, grid=None, **overrides):
    scenario = load_scenario(name).updated(overrides)
    return Simulator(grid or load_map(scenario.world), scenario)


def collect_ranges(simulator, seconds, sensor="depth"):
    return np.array([event.range for event in collect_events(simulator, seconds, Range) if event.sensor == sensor])


@pytest.mark.parametrize("tick_rate", [50, 7])
def test_mat_drive_end_pose_and_gyro_drift(tick_rate):
    simulator = create_simulator("mat", tick_rate=tick_rate)
    headings = collect_events(simulator, 20, Heading)
    assert simulator.truth == pytest.approx((0.87, 0.7, -math.pi / 2), abs=0.002)
    assert 2 < math.degrees(wrap_angle(headings[-1].yaw - simulator.truth.yaw)) < 3


def test_mat_kidnap_displaces_robot_without_odometry():
    simulator = create_simulator("mat_kidnap")
    before = collect_events(simulator, 11.4, Odometry)[-1].pose
    assert collect_events(simulator, 1, Odometry)[-1].pose == before
    assert simulator.truth[:2] == pytest.approx((1.273, 1.603), abs=0.001)


def test_cone_shortens_range_at_oblique_incidence():
    simulator = create_simulator(
        "mat", start=f"1.5, 1.2, {math.pi - math.asin(0.8 / 1.67)}", cone_noise=0, **STATIONARY
    )
    assert collect_ranges(simulator, 0.2)[0] == pytest.approx(
        1.48, abs=0.01
    )  # as on the real mat, where one ray gives 1.67


def test_card_shortens_range_only_at_close_distance():
    simulator = create_simulator("mat_card", cone_noise=0)
    depths = collect_ranges(simulator, 12)
    assert (depths[0], depths[-1]) == pytest.approx((1.5, 0.5 - 0.09), abs=1e-3)


@pytest.mark.parametrize(("wall_distance", "expected_std"), [(0.15, 0.0075), (1.6, 0.04)])
def test_vex_sensor_rate_scale_and_noise(wall_distance, expected_std):
    simulator = create_simulator(
        "vex", start=f"{1.78308 - 0.1524 - wall_distance}, 0, 0", pieces=0, shove_times="", tick_rate=10, **STATIONARY
    )
    front = collect_ranges(simulator, 20, "front")
    assert len(front) == 606
    assert front.mean() == pytest.approx(wall_distance / 0.987, abs=expected_std / 8)
    assert front.std() == pytest.approx(expected_std, rel=0.1)


def test_vex_sensors_are_unsynchronized_and_limited_to_range_max():
    readings = collect_events(create_simulator("vex", start="-1, 0, 0", pieces=0, **STATIONARY), 1, Range)
    assert len({event.stamp for event in readings}) == len(readings)
    assert {event.range for event in readings if event.sensor == "front"} == {math.inf}


def test_game_piece_occludes_beam_and_is_pushed():
    simulator = create_simulator(
        "vex", start="0, 0, 0", legs="1, 0, 0, 0; 1, 0.8, 0, 0", cone_noise=0, cone_noise_share=0
    )
    simulator.scene.pieces = np.array([[0.7, 0.0508, 0.09]])
    assert collect_ranges(simulator, 1, "front")[0] == pytest.approx((0.7 - 0.09 - 0.1524) / 0.987)
    collect_events(simulator, 1, Range)
    assert simulator.truth.x == pytest.approx(0.8)
    assert math.dist(simulator.objects[0, :2], simulator.truth[:2]) >= 0.32 - 1e-9


def test_odometry_does_not_measure_push():
    simulator = create_simulator("vex", start="0, 0, 1", shove_times=0.5, **STATIONARY)
    assert collect_events(simulator, 2, Odometry)[-1].pose == Pose()
    assert (simulator.truth.length, simulator.truth.yaw) == pytest.approx((0.15, 1))


def test_camera_observes_only_unoccluded_tags_in_view_and_range():
    tags = LandmarkMap(np.arange(5), np.array([[2, 0.5], [-1, 0], [9, 0], [2.5, -1], [2, -0.6]]))
    simulator = create_simulator(
        "mat", World.of([(2, -0.5, 2, -2)], landmarks=tags), start="0, 0, 0", camera_rate=50, **STATIONARY
    )
    frames = collect_events(simulator, 4, Landmarks)
    assert {tuple(event.ids) for event in frames} == {(0, 4)}
    assert np.mean([event.ranges[0] for event in frames]) == pytest.approx(math.hypot(2, 0.5), abs=0.01)
    assert np.isnan(frames[0].bearings).all()


def test_fastslam_scenario_odometry_noise():
    simulator = create_simulator("fastslam")
    poses = [event.pose for event in collect_events(simulator, 200, Odometry)]
    speed, _, turn_rate = 10 * np.array([a.to(b) for a, b in pairwise(poses)]).T
    assert (speed.std(), math.degrees(turn_rate.std())) == pytest.approx((0.5, 10), rel=0.05)
    assert math.dist(simulator.truth[:2], (0, 10)) == pytest.approx(10)


def test_pose_fix_outlier_fraction_and_noise():
    simulator = create_simulator("mat", gps_rate=50, gps_wild_share=0.2, **STATIONARY)
    errors = np.array([simulator.truth.to(event.fix.pose).length for event in collect_events(simulator, 10, PoseFix)])
    assert np.mean(errors > 19) == pytest.approx(0.2, abs=0.05)
    assert np.sqrt(np.mean(errors[errors < 19] ** 2)) == pytest.approx(0.05 * math.sqrt(2), rel=0.1)


@pytest.mark.parametrize(
    "overrides",
    [
        {"legs": "1, 2, 3"},
        {"legs": "0, 1, 0, 0"},
        {"cone_mounts": "0, 0, 0"},
        {"cone_mounts": "a, 0, 0, 0; a, 1, 0, 0"},
        {"cone_mounts": "a, 0, 0, 0, 0"},
        {"cone_mounts": "odom, 0, 0, 0"},
        {"kidnap_move": "1"},
        {"cone_range_min": 5},
    ],
)
def test_invalid_list_parameter_error_names_parameter(overrides):
    with pytest.raises(ParameterError, match=next(iter(overrides))):
        SimParams().updated(overrides)


def test_scenario_extends_builtin_scenario(tmp_path):
    (tmp_path / "own.yaml").write_text("extends: vex\npieces: 3")
    scenario = load_scenario(str(tmp_path / "own.yaml"))
    assert (scenario.pieces, scenario.world, len(scenario.range_sensor_specs)) == (3, "vex", 4)


@pytest.mark.parametrize("measures", ["range_bearing", "range", "bearing"])
def test_bag_round_trip_preserves_every_sensor_type(tmp_path, measures):
    overrides = {"camera_mount": "0.05, 0.02, 0.3", "camera_fov": 6, "camera_measures": measures, "gps_rate": 3}
    simulator = create_simulator("mat_tags", camera_ids=measures != "bearing", **overrides)
    written = []
    with create_bag(tmp_path / "bag") as bag:
        for _ in range(80):
            for event in simulator.step():
                bag.write_event(simulator.stamp, event)
                written.append(event)
    with open_recording(tmp_path / "bag", simulator.params.create_filter_params(simulator.truth)) as recording:
        read = list(recording.events())

    def flatten_values(value):
        return (
            [part for item in value for part in flatten_values(item)]
            if isinstance(value, list | tuple | np.ndarray)
            else [value]
        )

    for event_type in (Range, Heading, Landmarks, PoseFix):
        before, after = (
            [astuple(event) for event in events if isinstance(event, event_type)] for events in (written, read)
        )
        assert len(before) >= 4
        assert flatten_values(after) == pytest.approx(flatten_values(before), abs=1e-9, rel=0, nan_ok=True)
    assert (next(event for event in read if isinstance(event, Landmarks)).ids == NO_ID).all() == (measures == "bearing")
