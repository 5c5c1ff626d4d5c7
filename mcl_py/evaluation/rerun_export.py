"""Writes a replay as a Rerun recording. It needs the optional package rerun-sdk."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import rerun as rr
import rerun.blueprint as rrb

from mcl_py.errors import OutputError
from mcl_py.evaluation.playback import CLOUD_PERIOD_NS, ReplayObserver
from mcl_py.evaluation.reading_geometry import project_reading
from mcl_py.events import Estimate, Event
from mcl_py.filters.estimator import Estimator
from mcl_py.filters.resampling import sample_cloud
from mcl_py.geometry import Array
from mcl_py.maps.grid import FREE, OCCUPIED, Grid

if TYPE_CHECKING:
    from mcl_py.evaluation.replay import ReplayResult

TIMELINE = "time"  # seconds from the recording's start
READING_PERIOD_NS = 80_000_000  # at least, for each sensor
MAX_CLOUD_SIZE = 500
MAX_IMAGE_SIDE = 8192  # the texture size that any graphics card supports
MAX_COORDINATE_M = 1e4  # Rerun stores float32, so a map farther out, as in UTM, is shown relative to its origin
LAYER_HEIGHT_M = 0.005  # above the map, so that the layers do not flicker
ESTIMATE_COLOR = 0, 114, 178
REFERENCE_COLOR = 79, 179, 114
READING_COLOR = 228, 65, 43
PARTICLE_COLOR = 204, 121, 167
TAG_COLOR = 140, 81, 10
STATUS_COLORS = {"tracking": ESTIMATE_COLOR, "ambiguous": (230, 159, 0), "lost": (209, 36, 90)}
_PARTICLES = "map/particles"


class RerunExporter(ReplayObserver):
    """Keeps the readings and the particle clouds of a replay, for `save`."""

    reads_estimator = True

    def __init__(self) -> None:
        self._point_sets = defaultdict[str, list[tuple[int, Array]]](list)  # by entity: stamps and (N, 3) points

    def start_replay(self, estimator: Estimator, grid: Grid | None) -> None:
        self._estimator = estimator
        self._offset = np.array(grid.origin[:2] if grid and grid.origin.length > MAX_COORDINATE_M else (0, 0))

    def observe_batch(self, events: Sequence[Event], estimates: Sequence[Estimate]) -> None:
        for estimate in estimates:
            assert estimate.reading
            entity = f"map/readings/{rr.escape_entity_path_part(estimate.reading.sensor)}"
            if self._is_due(entity, estimate.stamp, READING_PERIOD_NS):
                end_points, _ = project_reading(estimate.reading, estimate.pose)
                self._point_sets[entity].append((estimate.stamp, self._to_scene(end_points.T)))
            if self._is_due(_PARTICLES, estimate.stamp, CLOUD_PERIOD_NS):
                particles = sample_cloud(*self._estimator.cloud(), MAX_CLOUD_SIZE).T
                self._point_sets[_PARTICLES].append((estimate.stamp, self._to_scene(particles)))

    def save(self, path: Path, result: "ReplayResult") -> None:
        """Write the .rrd file of the replay that gave `result`."""
        stream = rr.RecordingStream("mcl_py")
        try:
            stream.save(path, self._create_blueprint(result))
            self._log_map(stream, result.grid)
            self._log_point_sets(stream, result.start_stamp)
            self._log_poses(stream, result)
            _log_time_series(stream, result)
            stream.flush()
        except RuntimeError as error:
            raise OutputError(f"cannot write {path.name} ({error}); free disk space") from None
        finally:
            stream.disconnect()

    def _is_due(self, entity: str, stamp: int, period_ns: int) -> bool:
        point_sets = self._point_sets[entity]
        return not point_sets or abs(stamp - point_sets[-1][0]) >= period_ns

    def _to_scene(self, positions: Array) -> Array:
        """Return (N, 2 or more) positions in the map frame as (N, 3) points of the scene."""
        heights = np.full(len(positions), LAYER_HEIGHT_M)
        return np.column_stack([positions[:, :2] - self._offset, heights]).astype(np.float32)

    def _create_blueprint(self, result: "ReplayResult") -> Any:
        """Return the layout: the map from above, beside the time series and the incidents."""
        run = result.run
        is_tracking = np.asarray(run.status == "tracking")
        positions = self._to_scene(run.poses[is_tracking] if is_tracking.any() else run.poses)
        center = (positions.min(axis=0) + positions.max(axis=0)) / 2
        height = 1.3 * np.ptp(positions, axis=0).max() + 10 * math.sqrt(result.grid.scale)
        eye = rrb.EyeControls3D(position=center + np.array([0, -0.2, 1]) * height, look_target=center, eye_up=[0, 0, 1])
        panels = rrb.Vertical(
            rrb.TimeSeriesView(origin="quality", name="Quality (%)"),
            rrb.TimeSeriesView(origin="position", name="Position (cm)"),
            rrb.TextLogView(origin="incidents", name="Incidents"),
        )
        return rrb.Blueprint(
            rrb.Horizontal(rrb.Spatial3DView(origin="map", name="Map", eye_controls=eye), panels, column_shares=[3, 2]),
            rrb.TimePanel(timeline=TIMELINE, state="collapsed"),
            rrb.BlueprintPanel(state="collapsed"),
            rrb.SelectionPanel(state="collapsed"),
        )

    def _log_map(self, stream: Any, grid: Grid) -> None:
        stride = math.ceil(max(grid.cells.shape) / MAX_IMAGE_SIDE)
        cells = grid.cells
        for axis in (0, 1):  # max-pooling preserves thin walls
            cells = np.maximum.reduceat(cells, np.arange(0, cells.shape[axis], stride), axis)
        grays = np.select([cells == OCCUPIED, cells == FREE], [np.uint8(30), np.uint8(255)], np.uint8(205))[::-1]
        image_format = rr.components.ImageFormat(*grays.shape[::-1], color_model="L", channel_datatype="U8")
        grid_map = rr.GridMap(
            data=grays.tobytes(),
            format=image_format,
            colormap=rr.components.Colormap.Grayscale,
            cell_size=stride * grid.resolution,
            translation=[*(grid.origin[:2] - self._offset), 0],
            rotation_axis_angle=rr.components.RotationAxisAngle([0, 0, 1], grid.origin.yaw),
        )
        stream.log("map/grid", grid_map, static=True)
        if len(grid.landmarks):
            labels = list(map(str, grid.landmarks.ids.tolist()))
            points = rr.Points3D(self._to_scene(grid.landmarks.positions), colors=TAG_COLOR, radii=-5, labels=labels)
            stream.log("map/landmarks", points, static=True)

    def _log_point_sets(self, stream: Any, start_stamp: int) -> None:
        for entity, point_sets in self._point_sets.items():
            stamps, points = zip(*point_sets, strict=True)
            color = PARTICLE_COLOR if entity == _PARTICLES else READING_COLOR
            stream.log(entity, rr.Points3D.from_fields(colors=color, radii=-2), static=True)  # negative: in pixels
            columns = rr.Points3D.columns(positions=np.vstack(points)).partition(list(map(len, points)))
            stream.send_columns(entity, _create_time_columns(np.array(stamps), start_stamp), columns)

    def _log_poses(self, stream: Any, result: "ReplayResult") -> None:
        """Log each trajectory as a static path, and as an arrow that follows the time slider."""
        run = result.run
        assert run.status is not None
        trajectories = {"estimate": (run.poses, np.array([STATUS_COLORS[status] for status in run.status], np.uint8))}
        if result.reference is not None:
            colors = np.full((len(run.stamps), 3), REFERENCE_COLOR, np.uint8)
            trajectories["reference"] = result.reference.interpolate_poses(run.stamps), colors
        arrow_length = 0.6 * math.sqrt(result.grid.scale)
        for name, (poses, colors) in trajectories.items():
            is_valid = np.isfinite(poses[:, 0])
            if not is_valid.any():
                continue
            positions = self._to_scene(poses[is_valid])
            stream.log(f"map/{name}/path", rr.Points3D(positions, colors=colors[is_valid], radii=-1), static=True)
            stream.log(f"map/{name}/pose", rr.Arrows3D.from_fields(radii=arrow_length / 8), static=True)
            yaws = poses[is_valid, 2]
            vectors = arrow_length * np.column_stack([np.cos(yaws), np.sin(yaws), np.zeros_like(yaws)])
            columns = rr.Arrows3D.columns(origins=positions, vectors=vectors, colors=colors[is_valid])
            times = _create_time_columns(run.stamps[is_valid], result.start_stamp)
            stream.send_columns(f"map/{name}/pose", times, columns)


def _log_time_series(stream: Any, result: "ReplayResult") -> None:
    run = result.run
    distances = None if result.reference is None else np.hypot(*run.compute_errors(result.reference)[:, :2].T)
    series = {
        "quality/estimate": (run.quality, ESTIMATE_COLOR),
        "quality/reference": (result.reference_quality, REFERENCE_COLOR),
        "position/standard_deviation": (run.compute_position_std(), ESTIMATE_COLOR),
        "position/distance_from_reference": (distances, REFERENCE_COLOR),
    }
    times = _create_time_columns(run.stamps, result.start_stamp)
    for entity, (values, color) in series.items():
        if values is not None:
            stream.log(entity, rr.SeriesLines(colors=color, names=entity.partition("/")[2]), static=True)
            stream.send_columns(entity, times, rr.Scalars.columns(scalars=100 * values))
    for incident in result.incidents:
        stream.set_time(TIMELINE, duration=incident.time)
        stream.log("incidents", rr.TextLog(f"{incident.kind}: {incident.cause}", level="WARN"))


def _create_time_columns(stamps: Array, start_stamp: int) -> list[Any]:
    return [rr.TimeColumn(TIMELINE, duration=(stamps - start_stamp).astype("timedelta64[ns]"))]
