import numpy as np
import pytest

from mcl_py.filters.resampling import sample_cloud


@pytest.mark.parametrize(
    ("weights", "max_count", "expected_x"),
    [
        ([0.25] * 4, 9, [0, 1, 2, 3]),
        ([1 / 6] * 6, 2, [1, 4]),
        ([0.0, 0.75, 0.25, 0.0], 4, [1, 1, 1, 2]),
        ([], 4, []),
    ],
)
def test_cloud_is_sampled_by_weight(weights, max_count, expected_x):
    poses = np.tile(np.arange(len(weights), dtype=float), (3, 1))
    assert sample_cloud(poses, np.array(weights), max_count)[0].tolist() == expected_x
