import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcl_py.errors import MessageError
from mcl_py.events import SECOND
from mcl_py.geometry import Pose, wrap_angle
from mcl_py.sources.messages.frame_tree import (
    MAX_FRAMES,
    MAX_SAMPLES,
    FrameTree,
    project_matrix,
    project_transform,
    to_matrix,
)

poses = st.builds(Pose, st.floats(-50, 50), st.floats(-50, 50), st.floats(-3.14, 3.14))


def to_transform(pose):
    return pose.x, pose.y, 0.0, math.cos(pose.yaw / 2), 0.0, 0.0, math.sin(pose.yaw / 2)


@given(poses, poses, poses)
def test_chain_passes_through_common_ancestor(left, right, tip):
    tree = FrameTree()
    for parent, child, pose in ("root", "left", left), ("root", "right", right), ("right", "tip", tip):
        tree.add_transform(parent, child, 0, to_transform(pose), static=True)
    left_from_tip = project_matrix(tree.find_chain("left", "tip").lookup_matrix(5))
    assert left_from_tip.to(left.to(right @ tip)) == pytest.approx((0, 0, 0), abs=1e-9)


@given(poses, st.sampled_from([1.0, -2.0]))
def test_planar_fast_path_matches_matrix_projection(pose, norm):
    transform = (*to_transform(pose)[:3], *(norm * value for value in to_transform(pose)[3:]))
    assert project_transform(transform) == pytest.approx(project_matrix(to_matrix(transform)), abs=1e-9)


def test_interpolation_takes_shorter_arc_for_out_of_order_samples():
    tree = FrameTree()
    tree.add_transform("a", "b", 100, to_transform(Pose(2, 0, -3.1)), static=False)
    tree.add_transform("a", "b", 0, to_transform(Pose(0, 0, 3.1)), static=False)
    x, y, yaw = project_matrix(tree.find_chain("a", "b").lookup_matrix(50))
    assert (x, y, wrap_angle(yaw - math.pi)) == pytest.approx((1, 0, 0))


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("abcd"), st.integers(0, 20), st.booleans())))
def test_arbitrary_edges_and_cycles_give_finite_transforms(edges):
    tree = FrameTree()
    for parent, child, seconds, static in edges:
        if parent != child:
            tree.add_transform(parent, child, seconds * SECOND, to_transform(Pose(seconds, 0, 1)), static)
            assert tree.find_chain(parent, child)
        if chain := tree.find_chain("a", "b"):
            assert np.isfinite(chain.lookup_matrix(3 * SECOND)).all()


@pytest.mark.parametrize("period", [SECOND // 50, 1000])
def test_history_length_is_bounded(period):
    tree = FrameTree()
    for index in range(10_000):
        tree.add_transform("a", "b", index * period, to_transform(Pose(index)), static=False)
    assert 400 < len(tree.edges["b"].stamps) <= MAX_SAMPLES + 2
    assert project_matrix(tree.find_chain("a", "b").lookup_matrix(9900 * period)).x == 9900


def test_frame_count_is_bounded():
    tree = FrameTree()
    for index in range(MAX_FRAMES):
        tree.add_transform("root", str(index), 0, to_transform(Pose()), static=True)
    with pytest.raises(MessageError, match="frames"):
        tree.add_transform("root", "more", 0, to_transform(Pose()), static=True)


@pytest.mark.parametrize(
    "transform", [(0, 0, 0, 0, 0, 0, 0), (math.nan, 0, 0, 1, 0, 0, 0), (0, 0, 0, math.inf, 0, 0, 0)]
)
def test_invalid_transform_is_rejected_and_not_stored(transform):
    tree = FrameTree()
    with pytest.raises(MessageError, match="from 'a' to 'b'"):
        tree.add_transform("a", "b", 0, transform, static=False)
    assert tree.find_chain("a", "b") is None
