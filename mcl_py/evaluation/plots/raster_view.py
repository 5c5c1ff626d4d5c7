"""Draws in the map frame on Pillow images with one fixed palette, which is fast and gives small GIF files."""

import math

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from mcl_py.evaluation.plots.map_view import STATUS_COLORS, TAG_COLOR, compute_known_bounds
from mcl_py.geometry import Array, Pose
from mcl_py.kernels.grid import STEPS_PER_CELL
from mcl_py.maps.grid import OCCUPIED, UNKNOWN, Grid

BAR_HEIGHT_PX = 28  # of the text bars above and below the map
MAX_WHOLE_MAP_M = 45.0  # of a larger map, only the visited part is shown
VIEW_MARGIN_M = 8.0
MAX_PATH_STEP_M = 1.0  # in a building; a path is broken at a longer step
MAX_OFFSET_PX = 1e4  # Pillow's coordinates overflow far outside the image

GRAY_COUNT = 16  # the palette starts with a ramp from white to near black, for the map and for text
COLORS = {
    "reference": "#74c991",
    "estimate": "#0072b2",
    "particles": "#cc79a7",
    "readings": "#e4412b",
    "hypotheses": "#7b3fbf",
    "unmapped": "#e69f00",
    "beams": "#f4b3aa",
    "tags": TAG_COLOR,
    **STATUS_COLORS,
}
PALETTE_INDEX = {name: GRAY_COUNT + offset for offset, name in enumerate(COLORS)}
TRANSPARENT_INDEX = GRAY_COUNT + len(COLORS)
_UNKNOWN_INDEX = 2
_WALL_INDEX = GRAY_COUNT - 3


class RasterView:
    """Maps the surroundings of the (N, 2) `visited_positions` to at most `width` by `height` pixels, plus two bars."""

    def __init__(self, grid: Grid, visited_positions: Array, width: int, height: int) -> None:
        low, high = np.reshape(compute_known_bounds(grid, visited_positions), (2, 2)).T
        if max(high - low) > MAX_WHOLE_MAP_M:
            visited_positions = visited_positions.clip(low, high)
            low = np.maximum(low, visited_positions.min(axis=0) - VIEW_MARGIN_M)
            high = np.minimum(high, visited_positions.max(axis=0) + VIEW_MARGIN_M)
        self.pixels_per_meter = float(min((width, height) / (high - low)))
        self.size = width, math.ceil(self.pixels_per_meter * (high - low)[1]) + 2 * BAR_HEIGHT_PX
        self._grid = grid
        self._center = (low + high) / 2

    def to_pixels(self, x: Array | float, y: Array | float) -> Array:
        """Return the (N, 2) columns and rows of points in the map frame."""
        offsets = (np.column_stack([x, y]) - self._center) * (self.pixels_per_meter, -self.pixels_per_meter)
        offsets /= np.maximum(abs(offsets).max(axis=1, keepdims=True) / MAX_OFFSET_PX, 1)
        return np.asarray(offsets + np.divide(self.size, 2) - 0.5).round()

    def render_map(self) -> Image.Image:
        """Return the map, supersampled twofold, with every wall at least one sample wide."""
        grid = self._grid
        rightward, downward = ((np.arange(2 * size) + 0.5 - size) / (2 * self.pixels_per_meter) for size in self.size)
        x = self._center[0] + rightward[None, :]
        y = self._center[1] - downward[:, None]
        height, width = grid.cells.shape
        columns, rows = grid.to_cells(x, y)
        cell = rows.clip(0, height - 1).astype(int), columns.clip(0, width - 1).astype(int)
        half_sample_steps = min(STEPS_PER_CELL / (4 * self.pixels_per_meter * grid.resolution), 254)
        grays = np.where(grid.cells[cell] == UNKNOWN, _UNKNOWN_INDEX, 0).astype(np.uint8)
        grays[(grid.cells[cell] == OCCUPIED) | (grid.field[cell] <= half_sample_steps)] = _WALL_INDEX
        grays[~grid.contains_points(x, y)] = _UNKNOWN_INDEX
        image = Image.fromarray(grays).reduce(2)
        ramp = np.linspace((255, 255, 255), (20, 24, 32), GRAY_COUNT).astype(int).ravel().tolist()
        channels = [channel for color in (*COLORS.values(), "magenta") for channel in ImageColor.getrgb(color)]
        image.putpalette(ramp + channels)
        return image

    def draw_path(self, canvas: ImageDraw.ImageDraw, positions: Array, color: str, width: int) -> None:
        """Draw a line through (N, 2) `positions`, broken at NaN and at jumps."""
        is_connected = np.hypot(*np.diff(positions, axis=0).T) <= MAX_PATH_STEP_M * self._grid.scale
        for piece in np.split(self.to_pixels(*positions.T), np.flatnonzero(~is_connected) + 1):
            if len(piece) > 1:
                canvas.line(piece.ravel().tolist(), PALETTE_INDEX[color], width)

    def draw_line(self, canvas: ImageDraw.ImageDraw, points: Array, color: str, width: int) -> None:
        """Draw a polyline through (2, N) `points`."""
        canvas.line(self.to_pixels(*points).ravel().tolist(), PALETTE_INDEX[color], width)

    def draw_points(self, canvas: ImageDraw.ImageDraw, points: Array, color: str, size: int) -> None:
        """Draw (2, N) `points` as squares of `size` pixels."""
        offsets = np.argwhere(np.ones((size, size))) - size // 2
        canvas.point((self.to_pixels(*points)[:, None] + offsets).ravel().tolist(), PALETTE_INDEX[color])

    def draw_circle(
        self, canvas: ImageDraw.ImageDraw, x: float, y: float, radius: float, color: str, fill: int | None = None
    ) -> None:
        """Draw a circle of `radius` pixels. `fill` is a palette index."""
        column, row = self.to_pixels(x, y)[0].tolist()
        canvas.ellipse((column - radius, row - radius, column + radius, row + radius), fill, PALETTE_INDEX[color], 2)

    def draw_robot(
        self, canvas: ImageDraw.ImageDraw, pose: Pose, radius: int, color: str, fill: int | None = None
    ) -> None:
        """Draw a circle of `radius` pixels with a heading line."""
        self.draw_circle(canvas, pose.x, pose.y, radius, color, fill)
        tip = pose @ Pose((radius + 6) / self.pixels_per_meter)
        self.draw_line(canvas, np.transpose([pose[:2], tip[:2]]), color, 2)
