import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcl_py.errors import MapError, ParameterError
from mcl_py.events import Range
from mcl_py.geometry import Pose
from mcl_py.maps.grid import Grid
from mcl_py.maps.load import load_map
from mcl_py.matching.wall_reset import Walls, blend, wall_reset

FIELD = load_map("vex")
WALLS = Walls.of(FIELD)
MOUNTS = {"front": Pose(0.16, 0.05), "left": Pose(-0.04, 0.15, math.pi / 2), "back": Pose(-0.17, 0, math.pi)}
TRUE_POSE = Pose(0.4, -0.7, 0.1)
PRIOR_POSE = Pose(0.5, -0.8, 0.1)


def simulate_readings(true_pose=TRUE_POSE, field_of_view=0.0, **range_errors):
    readings = []
    for name, mount in MOUNTS.items():
        sensor_pose = true_pose @ mount
        distance = min(
            FIELD.cast(sensor_pose.x, sensor_pose.y, sensor_pose.yaw + ray_index * field_of_view / 100, 9)
            for ray_index in range(-50, 51)
        )
        readings.append(Range(0, float(distance) + range_errors.get(name, 0), 4.0, 0.02, field_of_view, mount, name))
    return readings


def test_walls_are_extracted_from_world_and_grid():
    assert pytest.approx((-1.78308, -1.78308, 1.78308, 1.78308)) == WALLS
    assert Walls.of(Grid(FIELD.cells, FIELD.resolution, FIELD.origin)) == pytest.approx(WALLS, abs=FIELD.resolution)


@pytest.mark.parametrize("grid", [load_map("building"), load_map("fastslam"), Grid(FIELD.cells, 0.02, Pose(yaw=0.5))])
def test_non_rectangular_map_raises_map_error(grid):
    with pytest.raises(MapError, match="rectangle"):
        Walls.of(grid)


@given(st.floats(-0.7, 0.7), st.floats(-0.7, 0.7), st.integers(0, 3), st.floats(-0.25, 0.25), st.sampled_from([0, 0.1]))
def test_exact_readings_give_the_true_position(x, y, quadrant, incidence_angle, field_of_view):
    true_pose = Pose(x, y, quadrant * math.pi / 2 + incidence_angle)
    reset = wall_reset(WALLS, Pose(x + 0.1, y - 0.1, true_pose.yaw), simulate_readings(true_pose, field_of_view))
    assert reset.pose == pytest.approx(true_pose, abs=1e-5)
    assert (set(reset.used), reset.dropped, reset.axes) == (set(MOUNTS), {}, {"x", "y"})


def test_scales_and_confidences_are_applied():
    unscaled_readings = [replace(reading, range=reading.range / 0.98) for reading in simulate_readings()]
    assert wall_reset(WALLS, PRIOR_POSE, unscaled_readings, scales=dict.fromkeys(MOUNTS, 0.98)).pose == pytest.approx(
        TRUE_POSE
    )
    reset = wall_reset(
        WALLS, PRIOR_POSE, simulate_readings(front=-0.04), confidences={"front": 60, "back": 20, "left": 0}
    )
    assert reset.pose == pytest.approx((0.4 + 0.03 * math.cos(0.1), PRIOR_POSE.y, 0.1))
    assert "left was dropped: it has no confidence" in str(reset)


@pytest.mark.parametrize(
    ("distance", "reason"),
    [(math.nan, "no reading"), (0, "zero"), (9.999, "nothing"), (math.inf, "nothing"), (0.3, "way"), (3.9, "outside")],
)
def test_invalid_reading_is_dropped_with_reason(distance, reason):
    front, *other_readings = simulate_readings()
    reset = wall_reset(WALLS, PRIOR_POSE, [replace(front, range=distance), *other_readings])
    assert reason in reset.dropped["front"]
    assert reset.pose == pytest.approx(TRUE_POSE)


def test_oblique_and_corner_readings_are_dropped():
    oblique_pose = Pose(0, 0, 0.6)
    corner_pose = Pose(1.0, 1.53, 0.3)
    reset = wall_reset(WALLS, oblique_pose, simulate_readings(oblique_pose))
    assert (reset.pose, reset.used, reset.dropped["left"]) == (
        oblique_pose,
        {},
        "its angle of incidence on the wall is 34°",
    )
    assert "side wall" in wall_reset(WALLS, corner_pose, simulate_readings(corner_pose)).dropped["front"]


def test_prior_position_resolves_conflicting_sensors():
    blocked_readings = simulate_readings(front=-0.28)
    assert wall_reset(WALLS, Pose(0.45, -0.7, 0.1), blocked_readings).pose == pytest.approx(TRUE_POSE)
    unconstrained_reset = wall_reset(WALLS, Pose(yaw=0.1), blocked_readings, max_shift=math.inf)
    assert (set(unconstrained_reset.dropped), unconstrained_reset.axes, unconstrained_reset.pose.y) == (
        {"front", "back"},
        {"y"},
        pytest.approx(TRUE_POSE.y),
    )


def test_blend_changes_position_but_not_heading():
    assert blend(Pose(1, 2, 7), Pose(2, 0, 1), 0.25) == (1.25, 1.5, 7)
    with pytest.raises(ParameterError, match="0 to 1"):
        blend(Pose(), Pose(), 20)
