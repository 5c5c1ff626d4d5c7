"""The particles' ancestry, so that resampling copies neither paths nor maps (after Eliazar and Parr, 2003)."""

from array import array

import numpy as np

from mcl_py.events import ORIGIN
from mcl_py.geometry import Array, Pose

MIN_PRUNE_DEPTH = 32  # generations


class AncestryTree:
    """Each resampling begins a generation. Generations up to the latest common ancestor are pruned to its lineage."""

    def __init__(self, particle_count: int) -> None:
        self._particle_indices = np.arange(particle_count)
        self._common_ancestors = array("q")  # per pruned generation, the only particle that has descendants
        self._common_path = array("d")  # the flattened poses of those particles
        self._parents: list[Array] = []  # per unpruned generation, the parent indices of the next one
        self._pose_records: list[list[tuple[Array, Pose]]] = [[]]  # per unpruned generation; see `record_poses`
        self._prune_depth = MIN_PRUNE_DEPTH

    @property
    def generation(self) -> int:
        return len(self._common_ancestors) + len(self._parents)

    def record_poses(self, poses: Array, step: Pose = ORIGIN) -> None:
        """Append the (3, N) `poses`, composed with `step`, to the paths. `poses` must not be modified afterwards."""
        self._pose_records[-1].append((poses, step))

    def add_generation(self, parents: Array) -> None:
        """Begin a generation in which particle i descends from `parents[i]`. `parents` must be sorted."""
        self._parents.append(parents)
        self._pose_records.append([])
        if len(self._parents) >= self._prune_depth:
            self._prune_generations()

    def get_ancestors(self, generation: int) -> Array:
        """Return the (N,) index of each particle's ancestor in `generation`."""
        if generation < len(self._common_ancestors):
            return np.full(len(self._particle_indices), self._common_ancestors[generation])
        ancestors = self._particle_indices
        for parents in reversed(self._parents[generation - len(self._common_ancestors) :]):
            ancestors = parents[ancestors]
        return ancestors

    def get_lineage(self, particle: int) -> Array:
        """Return the index of one particle's ancestor in each generation, ending with its own."""
        lineage = self._trace_lineage(particle, len(self._parents))
        return np.concatenate([np.array(self._common_ancestors, np.int64), lineage])

    def get_path(self, particle: int) -> Array:
        """Return the (T, 3) poses of one particle and its ancestors."""
        lineage = self._trace_lineage(particle, len(self._parents))
        return np.concatenate([self._common_path, self._collect_poses(lineage)]).reshape(-1, 3)

    def _trace_lineage(self, particle: int, depth: int) -> list[int]:
        """Return the ancestors of `particle` in the unpruned generations up to its own at `depth`, oldest first."""
        lineage = [particle]
        for parents in reversed(self._parents[:depth]):
            lineage.append(int(parents[lineage[-1]]))
        return lineage[::-1]

    def _collect_poses(self, lineage: list[int]) -> list[float]:
        """Return the flattened poses that were recorded along `lineage`."""
        return [
            coordinate
            for particle, records in zip(lineage, self._pose_records, strict=False)
            for poses, step in records
            for coordinate in Pose(*poses[:, particle].tolist()) @ step
        ]

    def _prune_generations(self) -> None:
        # Parents are sorted, so a common ancestor of the first and last particles is an ancestor of all.
        first = 0
        last = len(self._particle_indices) - 1
        for depth in reversed(range(len(self._parents))):
            first = self._parents[depth][first]
            last = self._parents[depth][last]
            if first == last:
                lineage = self._trace_lineage(int(first), depth)
                self._common_path.extend(self._collect_poses(lineage))
                self._common_ancestors.extend(lineage)
                del self._parents[: depth + 1]
                del self._pose_records[: depth + 1]
                break
        self._prune_depth = max(MIN_PRUNE_DEPTH, 2 * len(self._parents))
