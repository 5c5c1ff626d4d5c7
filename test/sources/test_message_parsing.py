import math

import numpy as np
import pytest
from support.recordings import create_header, create_initial_pose, create_message, create_pose_with_covariance, to_stamp

from mcl_py.errors import MapError, MessageError
from mcl_py.geometry import Pose
from mcl_py.sources.messages.parsing import grid_from_message, initial_pose_from_message


def create_grid_message(data):
    header = create_header(0, "map")
    origin = create_pose_with_covariance(Pose(1, 2, 0.5)).pose
    info = create_message("nav_msgs/MapMetaData", header.stamp, float(np.float32(0.05)), 3, 2, origin)
    return create_message("nav_msgs/OccupancyGrid", header, info, data)


def test_grid_keeps_rows_origin_and_resolution():
    grid = grid_from_message(create_grid_message([0, 100, -1, 10, 90, 50]))
    assert grid.cells.tolist() == [[0, 100, -1], [0, 100, -1]]
    assert grid.resolution == 0.05
    assert grid.origin == pytest.approx((1, 2, 0.5))


def test_unset_map_orientation_is_identity():
    message = create_grid_message([0] * 6)
    message.info.origin.orientation = create_message("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, 0.0)
    assert grid_from_message(message).origin == (1, 2, 0)


def test_grid_with_wrong_cell_count_is_rejected():
    with pytest.raises(MapError, match="5 cells, not 3 by 2"):
        grid_from_message(create_grid_message([0] * 5))


def test_initial_pose_with_unnormalized_quaternion_is_accepted():
    message = create_initial_pose(3, Pose(1, 2), "/map")
    message.pose.pose.orientation = create_message("geometry_msgs/Quaternion", 0.0, 0.0, 0.383, 0.924)
    message.pose.covariance[[0, 1, 6, 7, 35]] = 0.25, -0.1, -0.1, 0.2, 0.07
    initial_pose = initial_pose_from_message(message, "map")
    assert initial_pose.stamp == to_stamp(3)
    assert initial_pose.start.pose == pytest.approx((1, 2, math.pi / 4), abs=1e-3)
    assert initial_pose.start.covariance.tolist() == [[0.25, -0.1, 0], [-0.1, 0.2, 0], [0, 0, 0.07]]


@pytest.mark.parametrize(
    ("w", "frame", "reason"), [(0.0, "map", "zeros"), (math.nan, "map", "finite"), (1.0, "odom", "odom")]
)
def test_invalid_initial_pose_is_rejected_with_cause(w, frame, reason):
    message = create_initial_pose(0, Pose(), frame)
    message.pose.pose.orientation.w = w
    with pytest.raises(MessageError, match=reason):
        initial_pose_from_message(message, "map")
