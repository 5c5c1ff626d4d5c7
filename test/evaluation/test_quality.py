"""The quality measure and the map review, on readings from plain geometry."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support.recordings import MOUNT, compute_ranges, create_room, get_true_pose

from mcl_py.evaluation.map_review import review_map
from mcl_py.evaluation.quality import ReadingSamples
from mcl_py.evaluation.run import Run
from mcl_py.events import SECOND, Range, Scan
from mcl_py.geometry import Pose
from mcl_py.maps.grid import FREE, OCCUPIED, Grid

ANGLES = np.radians(np.arange(360))
STAMPS = np.arange(60) * SECOND // 5
POSES = np.array([get_true_pose(stamp / SECOND) for stamp in STAMPS])
RUN = Run(STAMPS, POSES, status=np.full(len(STAMPS), "tracking"))


def sample_readings(readings, grid=None):
    samples = ReadingSamples(grid or create_room(), {})
    samples.observe_batch([], [SimpleNamespace(reading=reading) for reading in readings])
    return samples


def create_scans(clutter_fraction=0.0):
    rng = np.random.default_rng(1)
    for stamp, pose in zip(STAMPS.tolist(), POSES, strict=True):
        ranges = compute_ranges(Pose(*pose) @ MOUNT, ANGLES)
        ranges *= np.where(rng.random(360) < clutter_fraction, rng.uniform(0.2, 0.8, 360), 1)
        yield Scan(stamp, ranges, 0.0, ANGLES[1], 12.0, mount=MOUNT)


def create_range_readings():
    for index, (stamp, pose) in enumerate(zip(STAMPS.tolist(), POSES, strict=True)):
        mount = Pose(0.1, 0.0, index % 4 * math.pi / 2)
        distance = float(compute_ranges(Pose(*pose) @ mount, np.zeros(1))[0])
        yield Range(stamp, distance, 4.0, mount=mount, sensor=str(index % 4))


def test_points_are_near_a_wall_only_at_the_true_pose_and_with_the_sweep_corrected():
    pose = get_true_pose(2)
    sweep = Pose(0.1, 0, 0.3)
    ranges = [
        compute_ranges(pose @ Pose().interpolate_to(sweep, ray / 359) @ MOUNT, ANGLES[[ray]])[0] for ray in range(360)
    ]
    ranges[:3] = math.nan, math.inf, 0.0
    samples = sample_readings([Scan(0, np.array(ranges), 0.0, ANGLES[1], 12.0, mount=MOUNT, sweep=sweep)])
    assert samples.score_run(Run(STAMPS[:1], np.array([pose])))[1] == 1.0
    assert samples.score_run(Run(STAMPS[:1], np.array([Pose(0.3, 0.3) @ pose])))[1] < 0.3


def test_clutter_costs_little_and_a_wrong_pose_much_at_the_same_fraction_near_walls():
    crowd, crowd_near_walls = sample_readings(create_scans(0.6)).score_run(RUN)
    wrong, wrong_near_walls = sample_readings(create_scans()).score_run(replace(RUN, poses=POSES - [0.6, 0, 0]))
    assert crowd_near_walls < wrong_near_walls
    assert crowd.compute_total() > 0.75 and wrong.compute_total() < 0.65


@pytest.mark.parametrize("create_readings", [create_scans, lambda: create_scans(0.4), create_range_readings])
def test_quality_decreases_with_the_pose_error(create_readings):
    samples = sample_readings(create_readings())
    direction = np.array([0.6, -0.8, 0.2])
    qualities = [samples.score_poses(POSES + error * direction).compute_total() for error in (0, 0.05, 0.1, 0.3, 1)]
    assert qualities == sorted(qualities, reverse=True) and qualities[0] > 0.85 and qualities[-1] < 0.4


def test_quality_is_undefined_without_a_pose_and_covers_only_the_preceding_second():
    poses = POSES.copy()
    poses[:10] = np.nan
    poses[30:] += 1
    quality = sample_readings(create_scans()).score_poses(poses).compute_quality(RUN.elapsed_s)
    assert np.isnan(quality[:10]).all() and quality[10:30].min() > 0.95 and quality[35:].max() < 0.4


def test_review_marks_a_removed_obstacle_and_nothing_on_an_exact_map():
    assert not any(map(len, review_map(sample_readings(create_scans(0.1)), RUN)[:2]))
    room = create_room()
    cells = room.cells.copy()
    cells[20:50, 140:143] = OCCUPIED  # at x = 6.5 m
    cells[70:130, 110] = FREE  # the wall at x = 5 m
    review = review_map(sample_readings(create_scans(), replace(room, cells=cells)), RUN)
    assert len(review.missing_walls) > 2 and review.missing_walls[:, 0] == pytest.approx(6.5, abs=0.15)
    assert len(review.unmapped_obstacles) > 2 and review.unmapped_obstacles[:, 0] == pytest.approx(5, abs=0.1)


def test_corridor_is_weak_except_near_its_end():
    corridor = Grid(np.pad(np.zeros((40, 800)), 2, constant_values=OCCUPIED), 0.05, Pose(0, 0, 0.4))
    poses = np.array([corridor.origin @ Pose(x, 1.1) for x in (2, 20)])
    scans = [
        Scan(index * SECOND, corridor.cast(x, y, yaw + ANGLES, 8.0), 0.0, ANGLES[1], 8.0)
        for index, (x, y, yaw) in enumerate(poses)
    ]
    review = review_map(sample_readings(scans, corridor), Run(STAMPS[:2], poses, status=RUN.status[:2]))
    assert review.weak_positions.tolist() == [poses[1, :2].tolist()]
