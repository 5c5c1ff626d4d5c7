"""Point landmarks with integer ids."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcl_py.geometry import Array


@dataclass(frozen=True, eq=False)
class LandmarkMap:
    ids: Array  # (L,) of int64, unique
    positions: Array  # (L, 2), in the map frame
    covariances: Array | None = None  # (L, 2, 2), if the map was estimated

    def __len__(self) -> int:
        return len(self.ids)

    def get_rows(self, ids: Array) -> Array:
        """Return each id's row in `positions`, or -1 for an id that is not in the map."""
        return np.array([self._row_by_id.get(landmark_id, -1) for landmark_id in ids.tolist()], np.int64)

    @cached_property
    def _row_by_id(self) -> dict[int, int]:
        return {landmark_id: row for row, landmark_id in enumerate(self.ids.tolist())}


NO_LANDMARKS = LandmarkMap(np.empty(0, np.int64), np.empty((0, 2)))
