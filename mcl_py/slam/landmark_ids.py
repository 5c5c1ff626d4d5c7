"""The confirmation and numbering of landmarks that are observed without an id."""

import numpy as np

from mcl_py.events import NO_ID
from mcl_py.geometry import Array

# Such a landmark is tentative for TENTATIVE_READING_COUNT readings. It is then deleted, unless it has been observed
# MIN_CONFIRMATION_COUNT times.
TENTATIVE_READING_COUNT = 20
MIN_CONFIRMATION_COUNT = 5


def assign_missing_ids(ids: Array) -> Array:
    """Return the (L,) `ids` with each NO_ID replaced by the next number above the largest id."""
    is_missing = ids == NO_ID
    return np.where(is_missing, ids.max(initial=NO_ID) + np.cumsum(is_missing), ids)
