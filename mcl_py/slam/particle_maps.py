"""The landmark maps of all of FastSLAM's particles.

Each landmark has one slot, which holds every particle's Kalman filter for it. Resampling is applied lazily: a slot is
synchronized with the ancestry tree when it is next observed, so the copying does not grow with the size of the map.
"""

import logging
from collections import deque

import numpy as np

from mcl_py.events import NO_ID
from mcl_py.geometry import Array
from mcl_py.kernels.fastslam import FILTER_SIZE, INLIER_COUNT, UNMATCHED, XX, XY, YY, X, Y
from mcl_py.kernels.landmark_bounds import RADIUS, compute_bounds, copy_from_ancestors
from mcl_py.maps.landmarks import LandmarkMap
from mcl_py.slam.ancestry_tree import AncestryTree
from mcl_py.slam.landmark_ids import MIN_CONFIRMATION_COUNT, TENTATIVE_READING_COUNT, assign_missing_ids

log = logging.getLogger(__name__)

MAX_FILTERS = 20_000_000  # particles times landmarks: about a gigabyte
MIN_SLOT_COUNT = 16


class ParticleMaps:
    """Allocates slots. A landmark without an id is tentative, and is removed unless it is confirmed in time."""

    def __init__(self, ancestry: AncestryTree, particle_count: int) -> None:
        # See `kernels.fastslam`. A slot is valid only after `synchronize_slots`.
        self.landmarks = np.zeros((0, particle_count, FILTER_SIZE))
        self.bounds = np.empty((0, 3))  # see `kernels.landmark_bounds`
        self._ancestry = ancestry
        self._ids = np.empty(0, np.int64)
        self._generations = np.empty(0, np.int64)  # the generation to which each slot's filters belong
        self._slot_by_id: dict[int, int] = {}
        self._free_slots: list[int] = []
        self._tentative_slots: deque[tuple[int, int]] = deque()  # (deadline as a reading count, slot)
        self._reading_count = 0
        self._has_warned_full = False

    def get_slots(self, ids: Array) -> Array:
        """Return the slot of each id, or UNMATCHED for one that is not in the map."""
        return np.array([self._slot_by_id.get(landmark_id, UNMATCHED) for landmark_id in ids.tolist()], np.int64)

    def synchronize_slots(self, slots: Array) -> None:
        """Apply to `slots`, which must be distinct, every resampling since they were last synchronized."""
        generations = self._generations[slots]
        current_generation = self._ancestry.generation
        for generation in set(generations.tolist()) - {current_generation}:
            ancestors = self._ancestry.get_ancestors(generation)
            copy_from_ancestors(self.landmarks, slots[generations == generation], ancestors)
        self._generations[slots] = current_generation

    def add_landmark(self, landmark_id: int) -> int:
        """Return an empty slot for `landmark_id`, or UNMATCHED if it has one already or the map is full."""
        if landmark_id in self._slot_by_id or not (self._free_slots or self._allocate_slots()):
            return UNMATCHED
        slot = self._free_slots.pop()
        self._ids[slot] = landmark_id
        self._generations[slot] = self._ancestry.generation
        if landmark_id == NO_ID:
            self._tentative_slots.append((self._reading_count + TENTATIVE_READING_COUNT, slot))
        else:
            self._slot_by_id[landmark_id] = slot
        return slot

    def finish_reading(self, changed_slots: Array, gate: float) -> None:
        """Update the bounds of `changed_slots`, and remove tentative landmarks that were not confirmed in time."""
        compute_bounds(self.landmarks, changed_slots, gate, self.bounds)
        self._reading_count += 1
        expired_slots = []
        while self._tentative_slots and self._tentative_slots[0][0] <= self._reading_count:
            expired_slots.append(self._tentative_slots.popleft()[1])
        if expired_slots:
            slots = np.array(expired_slots)
            self.synchronize_slots(slots)
            self.landmarks[slots, :, INLIER_COUNT] *= self.landmarks[slots, :, INLIER_COUNT] >= MIN_CONFIRMATION_COUNT
            compute_bounds(self.landmarks, slots, gate, self.bounds)
            self._free_slots += slots[self.bounds[slots, RADIUS] < 0].tolist()

    def get_map(self, particle: int) -> LandmarkMap:
        """Return one particle's confirmed landmarks, with their covariances."""
        ancestors = self._ancestry.get_lineage(particle)[self._generations]
        filters = self.landmarks[np.arange(len(self._ids)), ancestors]
        is_confirmed = filters[:, INLIER_COUNT] >= np.where(self._ids == NO_ID, MIN_CONFIRMATION_COUNT, 1)
        filters = filters[is_confirmed]
        covariances = filters[:, [XX, XY, XY, YY]].reshape(-1, 2, 2)
        return LandmarkMap(assign_missing_ids(self._ids[is_confirmed]), filters[:, [X, Y]], covariances)

    def _allocate_slots(self) -> bool:
        """Double the number of slots, within MAX_FILTERS. Return whether any was added."""
        slot_count, particle_count, _ = self.landmarks.shape
        added_count = min(max(slot_count, MIN_SLOT_COUNT), MAX_FILTERS // particle_count - slot_count)
        if not added_count:
            if not self._has_warned_full:
                log.warning(
                    "the map is full at %d landmarks, so new ones are ignored; reduce fastslam_particles", slot_count
                )
            self._has_warned_full = True
            return False
        self.landmarks = np.pad(self.landmarks, ((0, added_count), (0, 0), (0, 0)))
        self.bounds = np.concatenate([self.bounds, np.full((added_count, 3), -np.inf)])
        self._ids = np.pad(self._ids, (0, added_count), constant_values=NO_ID)
        self._generations = np.pad(self._generations, (0, added_count))
        self._free_slots = list(reversed(range(slot_count, slot_count + added_count)))
        return True
