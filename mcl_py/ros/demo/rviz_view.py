"""Adapts config/demo.rviz to a map, and to a simulated or a real robot."""

from typing import Any

import numpy as np

from mcl_py.geometry import Array
from mcl_py.maps.grid import FREE, OCCUPIED, Grid
from mcl_py.ros.demo.scenario_parameters import ScenarioParameters

VIEW_SIZE_PX = (980, 720)  # the usable part of the view, in the configuration's window
REFERENCE_SCALE = 45  # pixels per metre, for which the configuration's sizes were chosen
SIZE_PROPERTIES = {
    "Size (m)",
    "Arrow Length",
    "Shaft Length",
    "Shaft Radius",
    "Head Length",
    "Head Radius",
    "Line Width",
}
LANDMARK_MARGIN_FRACTION = 0.08  # of the landmarks' extent, on each side
SLAM_TOPICS = {"/amcl_pose": "/pose", "/estimated_path": "/slam_path"}
SIMULATOR_TOPICS = {"/true_path", "/true_bodies", "/true_landmarks", "/kidnap_pose"}


def adapt_to_scenario(config: dict[str, Any], setup: ScenarioParameters) -> None:
    """Fit the view of `config` to the scenario's world, and keep the displays that its nodes publish."""
    manager = config["Visualization Manager"]
    scenario = setup.scenario
    unused_topics = set()
    if not scenario.lidar:
        unused_topics.add("/scan")
    if not scenario.camera_rate:
        unused_topics.add("/landmarks")
    if not len(setup.grid.landmarks):
        unused_topics |= {"/map_landmarks", "/true_landmarks"}
    if setup.executable == "slam":
        _rename_topics(manager, SLAM_TOPICS)
        if setup.get_estimator_params()["slam_method"] != "grid":
            unused_topics.add("/map")
    _remove_topics(manager, unused_topics)
    _fit_view(manager, setup.grid)


def adapt_to_localizer(config: dict[str, Any], grid: Grid) -> None:
    """Fit the view of `config` to `grid`, for a localiser that loads it from a file. Topics become relative."""
    manager = config["Visualization Manager"]
    _remove_topics(manager, SIMULATOR_TOPICS)
    relative_topics = {topic["Value"]: topic["Value"].lstrip("/") for topic in _list_topic_properties(manager)}
    _rename_topics(manager, relative_topics | {"/map": "localization_map"})
    _fit_view(manager, grid)


def _list_topic_properties(manager: dict[str, Any]) -> list[dict[str, Any]]:
    return [item["Topic"] for item in (*manager["Displays"], *manager["Tools"]) if "Topic" in item]


def _rename_topics(manager: dict[str, Any], new_names: dict[str, str]) -> None:
    for topic in _list_topic_properties(manager):
        topic["Value"] = new_names.get(topic["Value"], topic["Value"])


def _remove_topics(manager: dict[str, Any], topics: set[str]) -> None:
    for section in ("Displays", "Tools"):
        manager[section] = [item for item in manager[section] if item.get("Topic", {}).get("Value") not in topics]


def _fit_view(manager: dict[str, Any], grid: Grid) -> None:
    """Center and scale the view on `grid`, and scale the displays so that they keep their size in pixels."""
    lower, upper = _compute_bounds(grid)
    scale = float((VIEW_SIZE_PX / (upper - lower)).min())
    x, y = ((lower + upper) / 2).tolist()
    manager["Views"]["Current"] |= {"Scale": scale, "X": x, "Y": y}
    for display in manager["Displays"]:
        display |= {name: display[name] * REFERENCE_SCALE / scale for name in SIZE_PROPERTIES & display.keys()}


def _compute_bounds(grid: Grid) -> tuple[Array, Array]:
    """Return the lower and upper (x, y) corners of the free space, or of the landmarks in a world without walls."""
    positions = grid.landmarks.positions
    if len(positions) > 1 and OCCUPIED not in grid.cells and (extent := np.ptp(positions, axis=0).max()):
        margin = LANDMARK_MARGIN_FRACTION * extent
        return positions.min(axis=0) - margin, positions.max(axis=0) + margin
    rows, columns = (np.flatnonzero((grid.cells == FREE).any(axis))[[0, -1]] + [0, 1] for axis in (1, 0))
    corners = np.column_stack(grid.to_map(*(indices.ravel() for indices in np.meshgrid(columns, rows))))
    return corners.min(axis=0), corners.max(axis=0)
