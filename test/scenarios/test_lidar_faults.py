"""End-to-end tests, from ROS messages to estimates, of lidar configurations, map variants and timing faults."""

import csv
import dataclasses
import math

import numpy as np
import pytest
from scipy import ndimage
from support.lidar_messages import (
    FRONT_MOUNT,
    GRID,
    START,
    MessagePlayer,
    compute_max_errors,
    create_lidar_messages,
    create_odometry_messages,
    get_circle_pose,
    sort_by_arrival,
)
from support.recordings import EPOCH, SECOND, create_initial_pose, write_bag

from mcl_py.cli.main import main
from mcl_py.geometry import Pose
from mcl_py.maps.grid import FREE, OCCUPIED, UNKNOWN, Grid
from mcl_py.maps.map_file import save_map
from mcl_py.models.lidar import extract_rays
from mcl_py.params import Params
from mcl_py.params.topics import TopicParams

ODOMETRY = create_odometry_messages(3)
SCANS = create_lidar_messages(3)
DRIVE = sort_by_arrival(ODOMETRY, SCANS)


def assert_accurate(estimates, truth=get_circle_pose, max_error_m=0.02):
    position_error, yaw_error_deg = compute_max_errors(estimates, truth)
    assert position_error < max_error_m and yaw_error_deg < 0.5


def get_poses(estimates):
    return [each.pose for each in estimates]


def test_max_beams_counts_valid_rays():
    invalid = np.random.default_rng(1).permutation(723)[283:]
    scans = create_lidar_messages(
        3, ray_count=723, corrupt_ranges=lambda ranges: np.where(np.isin(range(723), invalid), np.nan, ranges)
    )
    player = MessagePlayer(max_beams=60)
    estimates = player.play_messages(sort_by_arrival(ODOMETRY, scans))
    assert len(extract_rays(estimates[0].reading, player.params, player.params.max_beams)) == 60
    assert_accurate(estimates)


def create_two_lidar_streams(rear_topic):
    front = create_lidar_messages(3, frame="front", fov=math.pi)
    rear = create_lidar_messages(3, frame="rear", mount=Pose(-0.3, 0, math.pi), rate=15, fov=math.pi, topic=rear_topic)
    return front, rear


@pytest.mark.parametrize("rear_topic", ["/scan", "/rear_scan"])
def test_replay_uses_front_and_rear_lidars(rear_topic, tmp_path):
    save_map(GRID, tmp_path / "hall.yaml")
    bag = write_bag(tmp_path / "bag", sort_by_arrival(ODOMETRY, *create_two_lidar_streams(rear_topic)))
    options = ["--map", tmp_path / "hall.yaml", "--scan-topic", ",".join({"/scan", rear_topic}), "--seed", 1]
    assert main([str(each) for each in ("localize", bag, *options, "--no-plot", "--out", tmp_path / "out")]) == 0
    rows = list(csv.DictReader((tmp_path / "out/estimates.csv").read_text().splitlines()))
    assert len(rows) == 30 + 45
    for row in rows[2:]:
        truth = get_circle_pose(float(row["stamp"]) - EPOCH / SECOND)
        assert row["status"] == "tracking" and math.dist(truth[:2], (float(row["x"]), float(row["y"]))) < 0.02


@pytest.mark.parametrize("failed_index", [0, 1])
def test_tracking_continues_after_either_lidar_fails(failed_index):
    lidars = list(create_two_lidar_streams("/scan"))
    lidars[failed_index] = [each for each in lidars[failed_index] if each[0] < 1]
    estimates = MessagePlayer().play_messages(sort_by_arrival(ODOMETRY, *lidars))
    assert estimates[-1].reading.sensor == ["rear", "front"][failed_index]
    assert_accurate(estimates)


@pytest.mark.parametrize(
    "mounting",
    [
        {"mount": FRONT_MOUNT},
        {"mount": Pose(-0.3, 0.25, 2.4)},
        {"mount": Pose(0.1, -0.2, -0.7), "inverted": True},
        {"mount": lambda seconds: Pose(0.2, 0.1, math.sin(2 * seconds))},
    ],
    ids=["plain", "rotated", "inverted", "servo"],
)
def test_accuracy_is_independent_of_the_mount(mounting):
    estimates = MessagePlayer().play_messages(sort_by_arrival(ODOMETRY, create_lidar_messages(3, **mounting)))
    assert len(estimates) == 30
    assert_accurate(estimates)


@pytest.mark.parametrize("sweep", [0.1, 0.0, -0.1])
def test_scans_are_deskewed_during_rotation(sweep):
    def get_rotating_pose(seconds):
        return START @ Pose(yaw=1.7 * seconds)

    estimates = MessagePlayer().play_messages(
        sort_by_arrival(
            create_odometry_messages(2, get_rotating_pose),
            create_lidar_messages(2, truth=get_rotating_pose, sweep=sweep),
        )
    )
    # The first sweep may precede the first odometry message.
    position_error, yaw_error_deg = compute_max_errors(estimates[1:], get_rotating_pose)
    assert position_error < 0.03 and yaw_error_deg < 1


def test_reversed_sweep_that_ends_at_the_stamp_is_corrected():
    def get_oscillating_pose(seconds):
        return START @ Pose(yaw=0.6 * (1 - math.cos(2.5 * seconds)))

    scans = create_lidar_messages(6, truth=get_oscillating_pose, sweep=0.1, is_reversed=True)
    estimates = MessagePlayer().play_messages(
        sort_by_arrival(create_odometry_messages(6, lambda seconds: get_oscillating_pose(seconds / 1.02)), scans)
    )
    position_error, yaw_error_deg = compute_max_errors(estimates[35:], get_oscillating_pose)
    assert position_error < 0.02 and yaw_error_deg < 0.5
    (calibration,) = estimates[-1].lidar_calibrations
    assert calibration.ray_order == "reversed"
    assert calibration.clock_offset == pytest.approx(0.1, abs=0.005)


def test_all_no_return_encodings_give_identical_poses():
    def play_with_no_return_value(no_return_value):
        scans = create_lidar_messages(
            2, range_max=4.7, corrupt_ranges=lambda ranges: np.where(np.isinf(ranges), no_return_value, ranges)
        )
        return MessagePlayer().play_messages(sort_by_arrival(ODOMETRY, scans))

    baseline = play_with_no_return_value(math.inf)
    assert np.isinf(baseline[0].reading.ranges).mean() > 0.2
    assert_accurate(baseline, max_error_m=0.03)
    for no_return_value in (math.nan, -math.inf, 0.0, -1.0, 4.7, 5.7, 65.535):
        assert get_poses(play_with_no_return_value(no_return_value)) == get_poses(baseline), no_return_value


def create_map_variants():
    walls = GRID.cells == OCCUPIED
    outside = GRID.cells == UNKNOWN
    thick_cells = np.where(ndimage.binary_dilation(walls, iterations=5) & outside, OCCUPIED, GRID.cells)
    percentages = np.random.default_rng(1).integers([[[70]], [[0]]], [[[100]], [[20]]], (2, *walls.shape))
    probabilities = np.select([walls, outside], [percentages[0], 50], percentages[1])
    return {
        "thick walls": Grid(thick_cells, 0.05, GRID.origin),
        "probabilities": Grid.from_occupancy(probabilities, 0.05, GRID.origin),
    }


@pytest.mark.parametrize("variant", ["thick walls", "probabilities"])
def test_accuracy_on_thick_walled_and_probabilistic_maps(variant):
    assert_accurate(
        MessagePlayer(create_map_variants()[variant], start=None).play_messages(DRIVE),
        max_error_m=0.03 if variant == "thick walls" else 0.02,
    )


@pytest.mark.parametrize("map_transform", [Pose(-7.0, 3.0, 0.6), Pose(5e5, 6e6, -2.0)], ids=["rotated", "in UTM"])
def test_rotated_and_distant_map_origins(map_transform):
    estimates = MessagePlayer(dataclasses.replace(GRID, origin=map_transform @ GRID.origin), start=None).play_messages(
        DRIVE
    )
    assert_accurate(estimates, lambda seconds: map_transform @ get_circle_pose(seconds))


def test_tracking_just_inside_unknown_space():
    cells = GRID.cells.copy()
    for seconds in np.arange(0, 3.2, 0.1):
        col, row = map(int, GRID.to_cells(*get_circle_pose(seconds)[:2]))
        patch = cells[row - 4 : row + 5, col - 4 : col + 5]
        patch[patch == FREE] = UNKNOWN
    assert_accurate(MessagePlayer(dataclasses.replace(GRID, cells=cells)).play_messages(DRIVE))


@pytest.mark.parametrize("map_first", [True, False])
def test_map_switch_and_initial_pose_in_either_order(map_first):
    map_transform = Pose(40.0, -9.0, 1.0)
    player = MessagePlayer()
    player.play_messages(sort_by_arrival(*([each for each in stream if each[0] <= 1] for stream in (ODOMETRY, SCANS))))
    steps = [
        lambda: player.pipeline.estimator.set_map(dataclasses.replace(GRID, origin=map_transform @ GRID.origin)),
        lambda: player.play_messages([("/initialpose", create_initial_pose(1, map_transform @ get_circle_pose(1)))]),
    ]
    for step in steps if map_first else reversed(steps):
        step()
    remainder = sort_by_arrival(*([each for each in stream if each[0] > 1] for stream in (ODOMETRY, SCANS)))
    assert_accurate(player.play_messages(remainder), lambda seconds: map_transform @ get_circle_pose(seconds))


def test_odometry_latency_of_200_ms_drops_no_scan():
    delayed_estimates = MessagePlayer().play_messages(
        sort_by_arrival([(seconds + 0.2, *remainder) for seconds, *remainder in ODOMETRY], SCANS)
    )
    assert len(delayed_estimates) == 30 and get_poses(delayed_estimates) == get_poses(
        MessagePlayer().play_messages(DRIVE)
    )


@pytest.mark.parametrize(
    ("stamp", "pose_time"), [(-EPOCH / SECOND, 2.5), (2.5, 2.5), (0.5, 0.5)], ids=["0", "now", "old"]
)
def test_initial_pose_is_propagated_from_its_stamp(stamp, pose_time, caplog):
    initial_pose_messages = [(2.505, "/initialpose", create_initial_pose(stamp, get_circle_pose(pose_time)))]
    scans = [each for each in SCANS if not 0 < each[0] < 2.505]
    estimates = MessagePlayer(start=None, global_search=False).play_messages(
        sort_by_arrival(ODOMETRY, scans, initial_pose_messages)
    )
    assert_accurate(estimates)
    assert not caplog.records


def test_clock_reset_drops_at_most_two_scans(caplog):
    def get_delayed_pose(seconds):
        return get_circle_pose(seconds - 100)

    player = MessagePlayer()
    scans = [(seconds, topic, shift_stamps(msg, 100)) for seconds, topic, msg in SCANS]
    first_pass = player.play_messages(
        sort_by_arrival([(seconds, topic, shift_stamps(msg, 100)) for seconds, topic, msg in ODOMETRY], scans)
    )
    assert_accurate(first_pass, get_delayed_pose)
    second_pass = player.play_messages(sort_by_arrival(ODOMETRY, SCANS[1:]))  # omits the static transform
    assert len(second_pass) >= 28 and all(each.map_from_odom for each in second_pass)
    assert_accurate(second_pass[-25:])
    assert sum("clock went back" in record.message for record in caplog.records) == 1


def shift_stamps(msg, seconds):
    if hasattr(msg, "transforms"):
        return dataclasses.replace(msg, transforms=[shift_stamps(each, seconds) for each in msg.transforms])
    stamp = dataclasses.replace(msg.header.stamp, sec=msg.header.stamp.sec + seconds)
    return dataclasses.replace(msg, header=dataclasses.replace(msg.header, stamp=stamp))


def get_alternative_values(spec, default):
    if spec.choices or spec.kind is bool:
        return [each for each in spec.choices or (True, False) if each != default]
    return [spec.kind(min(max(factor * (default or 1), spec.low), spec.high)) for factor in (0.3, 3)]


def test_dynamic_parameter_changes_preserve_accuracy():
    """The excluded parameters need a restart, so the node rejects changes to them."""
    dynamic_specs = [
        spec
        for name, spec in Params.get_specs().items()
        if name not in {*TopicParams.get_specs(), "method", "heading_source"} and (spec.kind is not str or spec.choices)
    ]
    changes = [{spec.name: value} for spec in dynamic_specs for value in get_alternative_values(spec, spec.default)]
    seconds = len(changes) // 10 + 2
    player = MessagePlayer()
    estimates = []
    for topic, message in sort_by_arrival(create_odometry_messages(seconds), create_lidar_messages(seconds)):
        if topic == "/scan" and changes and len(estimates) > 3:
            player.pipeline.configure(player.params.updated(changes.pop()))
        estimates += player.play_messages([(topic, message)])
    assert not changes
    assert_accurate(estimates, max_error_m=0.02)
    errors = np.array([get_circle_pose((each.stamp - EPOCH) / SECOND).to(each.pose)[:2] for each in estimates])
    assert np.hypot(*np.diff(errors, axis=0).T).max() < 0.02


def test_seed_determines_the_output_and_a_generated_seed_is_logged(caplog):
    def play_with_seed(seed):
        player = MessagePlayer(start=None, random_seed=seed)
        return get_poses(player.play_messages(DRIVE)), player.pipeline.estimator.cloud()[0].tolist()

    with caplog.at_level("INFO"):
        unseeded_output = play_with_seed(-1)
    (seed,) = {record.args[0] for record in caplog.records if "seed" in record.message}
    assert play_with_seed(seed) == unseeded_output != play_with_seed(seed + 1)


@pytest.mark.parametrize(
    "changes",
    [
        {f"alpha{number}": 0 for number in range(1, 6)},
        {"max_beams": 30, "max_particles": 50},
        {"sigma_hit": 0.2, "z_hit": 0.05, "z_rand": 0.95},
    ],
    ids=["no noise", "few particles", "wide model"],
)
def test_degenerate_parameters_preserve_accuracy_and_kidnap_recovery(changes):
    def get_kidnapped_pose(seconds):
        return get_circle_pose(seconds + 6 * (seconds > 1))

    player = MessagePlayer(start=None, recovery_alpha_slow=0, recovery_alpha_fast=0, **changes)
    estimates = player.play_messages(
        sort_by_arrival(create_odometry_messages(6), create_lidar_messages(6, truth=get_kidnapped_pose))
    )
    assert_accurate(estimates[:10], get_kidnapped_pose)
    assert_accurate(estimates[35:], get_kidnapped_pose)
