"""Renders the recorded frames of a replay as a GIF, or as a sheet of stills."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mcl_py.evaluation.plots.animation_recorder import Frame
from mcl_py.evaluation.plots.map_view import MAX_LABELS
from mcl_py.evaluation.plots.raster_view import BAR_HEIGHT_PX, GRAY_COUNT, PALETTE_INDEX, TRANSPARENT_INDEX, RasterView
from mcl_py.events import SECOND
from mcl_py.files import write_image
from mcl_py.geometry import Array, Pose

if TYPE_CHECKING:
    from mcl_py.evaluation.replay import ReplayResult

FRAME_MS = 80
PAUSE_MS = 800  # at both ends, and where the status changes
GIF_WIDTH_PX = 840
MAX_MAP_HEIGHT_PX = 640
SNAPSHOT_SIZE_PX = 300
SNAPSHOTS_PER_ROW = 3

Label = tuple[str, str]  # the name of a dot's color, or "" for no dot; and a text


class Animation:
    """The `frames` that an AnimationRecorder collected during the replay that gave `result`.

    `cards` is (N, 4): both ends of each flat obstacle that the map does not contain.
    """

    def __init__(self, result: "ReplayResult", frames: Sequence[Frame], cards: Array | None = None) -> None:
        run = result.run
        self._grid = result.grid
        self._start_stamp = result.start_stamp
        self._frames = frames
        self._cards = np.empty((0, 4)) if cards is None else cards
        self._font = ImageFont.load_default(15)
        self._tracked_positions = np.where(np.asarray(run.status == "tracking")[:, None], run.poses[:, :2], np.nan)
        self._reference_poses = np.full_like(run.poses, np.nan)
        if result.reference is not None:
            self._reference_poses = result.reference.interpolate_poses(run.stamps)
        positions = np.vstack([self._tracked_positions, self._reference_poses[:, :2]])
        positions = positions[np.isfinite(positions[:, 0])]
        self._visited_positions = positions if len(positions) else run.poses[:, :2]
        self._legend = ["reference"] * (result.reference is not None) + ["estimate", "particles", "readings"]
        self._legend += ["hypotheses"] + ["unmapped"] * (cards is not None)

    def save_gif(self, path: Path) -> None:
        statuses = [None, *(frame.estimate.status for frame in self._frames[:-1]), None]
        durations = [FRAME_MS if previous == status else PAUSE_MS for previous, status in pairwise(statuses)]
        images = _mask_unchanged_pixels(self._render_gif_frames())
        options = {"transparency": TRANSPARENT_INDEX, "disposal": 1, "optimize": False, "loop": 0}
        write_image(next(images), path, "GIF", save_all=True, append_images=images, duration=durations, **options)

    def save_snapshots(self, path: Path, times: Sequence[float]) -> None:
        """Write one PNG of the frames nearest to `times`, which are seconds from the start."""
        frame_times = np.array([self._get_time(frame) for frame in self._frames])
        frames = [self._frames[abs(frame_times - time).argmin()] for time in sorted(times)]
        snapshots = list(self._render_maps(frames, SNAPSHOT_SIZE_PX, SNAPSHOT_SIZE_PX))
        height = snapshots[0].height
        width = SNAPSHOT_SIZE_PX * SNAPSHOTS_PER_ROW
        montage = Image.new("P", (width, height * math.ceil(len(snapshots) / SNAPSHOTS_PER_ROW) + BAR_HEIGHT_PX))
        montage.putpalette(snapshots[0].getpalette() or [])
        margin = SNAPSHOT_SIZE_PX * max(SNAPSHOTS_PER_ROW - len(snapshots), 0) // 2
        for index, (snapshot, frame) in enumerate(zip(snapshots, frames, strict=True)):
            status = frame.estimate.status
            std_label = f"spread {_format_length(math.sqrt(frame.estimate.covariance[:2, :2].trace()))}"
            caption = ", ".join(filter(None, [self._format_error(frame), std_label]))
            snapshot.paste(
                self._render_bar([(status, f"{self._get_time(frame):.1f} s, {status}")], SNAPSHOT_SIZE_PX), (0, 0)
            )
            snapshot.paste(self._render_bar([("", caption)], SNAPSHOT_SIZE_PX), (0, height - BAR_HEIGHT_PX))
            row, column = divmod(index, SNAPSHOTS_PER_ROW)
            montage.paste(snapshot, (margin + column * SNAPSHOT_SIZE_PX, row * height))
        montage.paste(self._render_legend(width), (0, montage.height - BAR_HEIGHT_PX))
        write_image(montage, path, "PNG", optimize=True)

    def _render_gif_frames(self) -> Iterator[Image.Image]:
        legend = self._render_legend(GIF_WIDTH_PX)
        images = self._render_maps(self._frames, GIF_WIDTH_PX, MAX_MAP_HEIGHT_PX)
        for frame, image in zip(self._frames, images, strict=True):
            estimate = frame.estimate
            labels = [
                (estimate.status, estimate.status),
                ("", f"{self._get_time(frame):.1f} s"),
                ("", self._format_error(frame)),
                ("", f"fit {estimate.fit:.0%}"),
                ("", f"hypotheses {len(estimate.hypotheses)}"),
            ]
            image.paste(self._render_bar(labels, GIF_WIDTH_PX), (0, 0))
            image.paste(legend, (0, image.height - BAR_HEIGHT_PX))
            yield image

    def _render_maps(self, frames: Sequence[Frame], width: int, height: int) -> Iterator[Image.Image]:
        """Yield the map at each of the ordered `frames`, with space for a bar above and below."""
        view = RasterView(self._grid, self._visited_positions, width, height)
        background = view.render_map()
        canvas = ImageDraw.Draw(background)
        self._draw_landmarks(canvas, view)
        for first_index, frame in zip([0, *(frame.estimate_index for frame in frames)], frames, strict=False):
            new_part = slice(first_index, frame.estimate_index + 1)
            view.draw_path(canvas, self._reference_poses[new_part, :2], "reference", 6)
            view.draw_path(canvas, self._tracked_positions[new_part], "estimate", 2)
            image = background.copy()
            self._draw_frame(ImageDraw.Draw(image), view, frame)
            yield image

    def _draw_landmarks(self, canvas: ImageDraw.ImageDraw, view: RasterView) -> None:
        for card in self._cards:
            view.draw_line(canvas, card.reshape(2, 2).T, "unmapped", 3)
        tags = self._grid.landmarks
        for tag_id, (column, row) in zip(tags.ids.tolist(), view.to_pixels(*tags.positions.T).tolist(), strict=True):
            canvas.regular_polygon((column, row, 7), 4, 45, PALETTE_INDEX["tags"])
            if len(tags) <= MAX_LABELS:
                offset, anchor = (10, "lm") if column < view.size[0] / 2 else (-10, "rm")  # away from the nearer edge
                canvas.text((column + offset, row), str(tag_id), PALETTE_INDEX["tags"], self._font, anchor)

    def _draw_frame(self, canvas: ImageDraw.ImageDraw, view: RasterView, frame: Frame) -> None:
        for x, y, radius in frame.obstacles.tolist():
            view.draw_circle(
                canvas, x, y, max(radius * view.pixels_per_meter, 2), "unmapped", PALETTE_INDEX["unmapped"]
            )
        for beam in frame.beams:
            view.draw_line(canvas, beam, "beams", 2)
        view.draw_points(canvas, frame.end_points, "readings", 3)
        if reference_pose := self._get_reference_pose(frame):
            view.draw_robot(canvas, reference_pose, 11, "reference", fill=0)
        view.draw_points(canvas, frame.particles, "particles", 2)
        for hypothesis in frame.estimate.hypotheses[1:]:
            view.draw_robot(canvas, hypothesis.pose, round(6 + 20 * math.sqrt(hypothesis.weight)), "hypotheses")
        view.draw_robot(canvas, frame.estimate.pose, 8, "estimate")

    def _render_legend(self, width: int) -> Image.Image:
        return self._render_bar([(name, name) for name in self._legend], width)

    def _render_bar(self, labels: Sequence[Label], width: int) -> Image.Image:
        """Return a text bar with evenly spaced `labels`."""
        bar = Image.new("L", (width, BAR_HEIGHT_PX))
        canvas = ImageDraw.Draw(bar)
        middle = BAR_HEIGHT_PX // 2
        for left, (color, text) in zip(np.linspace(30, width, len(labels), False).tolist(), labels, strict=True):
            canvas.text((round(left), middle), text, GRAY_COUNT - 1, self._font, anchor="lm")
            if color:
                canvas.ellipse((left - 18, middle - 6, left - 6, middle + 6), PALETTE_INDEX[color])
        return Image.frombytes("P", bar.size, bar.tobytes())

    def _get_time(self, frame: Frame) -> float:
        return (frame.estimate.stamp - self._start_stamp) / SECOND

    def _get_reference_pose(self, frame: Frame) -> Pose | None:
        pose = Pose(*self._reference_poses[frame.estimate_index].tolist())
        return None if math.isnan(pose.x) else pose

    def _format_error(self, frame: Frame) -> str:
        reference_pose = self._get_reference_pose(frame)
        return f"error {_format_length(reference_pose.to(frame.estimate.pose).length)}" if reference_pose else ""


def _mask_unchanged_pixels(images: Iterator[Image.Image]) -> Iterator[Image.Image]:
    """Yield each image as a layer over the previous one. Pillow's `optimize` does the same, several times slower."""
    previous_pixels = None
    for image in images:
        pixels = np.asarray(image)
        if previous_pixels is not None:
            image.frombytes(np.where(pixels == previous_pixels, np.uint8(TRANSPARENT_INDEX), pixels).tobytes())
        previous_pixels = pixels
        yield image


def _format_length(meters: float) -> str:
    return f"{meters * 100:.1f} cm" if meters < 1 else f"{meters:.1f} m"
