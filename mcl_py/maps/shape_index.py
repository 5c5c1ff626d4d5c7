"""A spatial index of a world's shapes, so that the cost of a ray hardly depends on their number."""

import math
from typing import NamedTuple

import numpy as np

from mcl_py.geometry import Array

BUCKET_REACH = 0.71  # in bucket sides: just over the distance from a bucket's center to its corners
PADDING_M = 1e-3  # keeps the outermost shapes off the grid's boundary


class ShapeIndex(NamedTuple):
    """The arrays that `kernels.shape_index` describes."""

    frame: Array
    starts: Array
    shape_ids: Array


def build_shape_index(segments: Array, circles: Array) -> ShapeIndex:
    """Return an index of (S, 4) `segments` and (C, 3) `circles`, with about one bucket per shape."""
    # Each shape is a capsule: the points within a radius of a segment.
    ends = np.concatenate([segments.reshape(-1, 2, 2), circles[:, None, :2].repeat(2, axis=1)])
    radii = np.concatenate([np.zeros(len(segments)), circles[:, 2]])
    lows = ends.min(axis=1) - radii[:, None] - PADDING_M
    highs = ends.max(axis=1) + radii[:, None] + PADDING_M
    corner = lows.min(axis=0)
    side_count = math.isqrt(len(ends))
    bucket_side = (highs - corner).max() / side_count
    first_buckets, last_buckets = np.minimum((np.array([lows, highs]) - corner) // bucket_side, side_count - 1).astype(
        int
    )

    bucket_lists = []
    for (start, end), radius, first, last in zip(
        (ends - corner) / bucket_side, radii / bucket_side, first_buckets, last_buckets, strict=True
    ):
        cols = np.arange(first[0], last[0] + 1)
        rows = np.arange(first[1], last[1] + 1)[:, None]
        buckets = rows * side_count + cols
        if min(buckets.shape) > 2:  # most of a long diagonal's bounding box is empty
            buckets = buckets[_compute_distances(cols + 0.5, rows + 0.5, start, end) <= radius + BUCKET_REACH]
        bucket_lists.append(buckets.ravel())
    all_buckets = np.concatenate(bucket_lists)
    shape_ids = np.arange(len(ends), dtype=np.int32).repeat([len(buckets) for buckets in bucket_lists])
    starts = np.concatenate([[0], np.bincount(all_buckets, minlength=side_count**2).cumsum()])
    return ShapeIndex(np.array([*corner, bucket_side]), starts, shape_ids[all_buckets.argsort()])


def _compute_distances(x: Array, y: Array, start: Array, end: Array) -> Array:
    """Return the distances of the points (x, y) from the line through `start` and `end`, or from that one point."""
    span_x, span_y = end - start
    dx = x - start[0]
    dy = y - start[1]
    length = math.hypot(span_x, span_y)
    distances: Array = np.abs(dx * span_y - dy * span_x) / length if length else np.hypot(dx, dy)
    return distances
