"""Collision-free paths. Only a window around the robot is searched, so the cost is independent of the map's size."""

import math

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from mcl_py.geometry import Array
from mcl_py.sim.scene import Scene

Point = tuple[float, float]

WINDOW_STEPS = 120  # lattice steps from the robot to the window's edge
MAX_WINDOW_STEPS = 500  # the same, for a distant waypoint
NEIGHBOR_OFFSETS = np.array([(0, 1), (1, 0), (1, 1), (1, -1)])  # row and column offsets of the undirected edges
SPACING_RADII = 0.6  # below 1, so that no edge can cross a wall
PREFERRED_CLEARANCE_RADII = 3  # an edge with this clearance costs twice its length


class ShortestPathTree:
    """Shortest paths (Dijkstra, 1959) from `start` to each lattice point that a disc of `radius` can reach.

    `points` is (N, 2), `clearance` and `cost` are (N,). Cost is length, with a penalty for low clearance.
    """

    def __init__(self, scene: Scene, radius: float, start: Point, goal: Point | None = None) -> None:
        self.spacing = compute_lattice_spacing(radius)
        window_steps = min(WINDOW_STEPS + round(math.dist(start, goal or start) / self.spacing), MAX_WINDOW_STEPS)
        x, y = _create_lattice(scene, start, self.spacing, window_steps)
        clearance = scene.get_clearance(x, y)
        # A point between two neighbours is under one spacing from both, so it is collision-free too.
        passable = clearance >= radius + self.spacing / 2
        passable.flat[np.hypot(x - start[0], y - start[1]).argmin()] = True
        passable |= (np.hypot(x - start[0], y - start[1]) < 2 * radius) & (clearance >= radius)
        self.points = np.column_stack([x[passable], y[passable]])
        self.clearance = clearance[passable]
        cost_per_meter = 1 + (PREFERRED_CLEARANCE_RADII * radius / np.maximum(self.clearance, radius)) ** 2
        source = np.hypot(*(self.points - start).T).argmin()
        graph = _create_graph(passable, cost_per_meter * self.spacing)
        self.cost, self._predecessors = dijkstra(graph, directed=False, indices=source, return_predecessors=True)
        self.reachable = np.flatnonzero(np.isfinite(self.cost))

    def trace_path(self, node: int) -> list[Point]:
        """Return the points from the start to `points[node]`."""
        nodes = []
        while node >= 0:
            nodes.append(node)
            node = self._predecessors[node]
        return [(x, y) for x, y in self.points[nodes[::-1]].tolist()]


def compute_lattice_spacing(radius: float) -> float:
    """Return the distance between lattice points for a robot of `radius`, in metres."""
    return SPACING_RADII * radius


def _create_lattice(scene: Scene, center: Point, step: float, window_steps: int) -> tuple[Array, Array]:
    """Return map-frame x and y of a lattice through `center`, aligned with the grid and clipped to its bounds."""
    grid = scene.grid
    offsets = np.arange(-window_steps, window_steps + 1) * step / scene.grid.resolution
    cols, rows = (coordinate + offsets for coordinate in grid.to_cells(*center))
    height, width = grid.cells.shape
    return grid.to_map(*np.meshgrid(cols[(cols >= 0) & (cols <= width)], rows[(rows >= 0) & (rows <= height)]))


def _create_graph(passable: Array, step_cost: Array) -> csr_array:
    """Return the weighted adjacency matrix of the passable lattice points, which are numbered in row-major order."""
    rows, cols = np.nonzero(passable)
    node_indices = np.full((passable.shape[0] + 2, passable.shape[1] + 2), -1, np.int32)
    node_indices[rows + 1, cols + 1] = np.arange(len(rows))
    neighbors = node_indices[rows[:, None] + 1 + NEIGHBOR_OFFSETS[:, 0], cols[:, None] + 1 + NEIGHBOR_OFFSETS[:, 1]]
    has_edge = neighbors >= 0
    weights = (step_cost[:, None] + step_cost[neighbors]) / 2 * np.hypot(*NEIGHBOR_OFFSETS.T)
    row_offsets = np.concatenate([[0], has_edge.sum(axis=1).cumsum()]).astype(np.int32)
    return csr_array((weights[has_edge], neighbors[has_edge], row_offsets), shape=(len(rows), len(rows)))
