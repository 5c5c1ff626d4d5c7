from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageColor

from mcl_py.evaluation.plots import animation_recorder
from mcl_py.evaluation.plots.animation import Animation
from mcl_py.evaluation.plots.raster_view import BAR_HEIGHT_PX, COLORS
from mcl_py.evaluation.run import RunRecorder, Trajectory
from mcl_py.events import SECOND, Calibration, Estimate, Hypothesis, Scan
from mcl_py.geometry import Pose
from mcl_py.maps.grid import OCCUPIED, Grid

# 10 m along x by 6 m along y, in a grid that is rotated by 90°.
ROOM = Grid(np.pad(np.zeros((98, 58)), 1, constant_values=OCCUPIED), 0.1, Pose(10, 0, np.pi / 2))


def render_gif(path, step_count, expected_duration_s):
    recorder = animation_recorder.AnimationRecorder(expected_duration_s, lambda: np.array([[9, 1, 0.3]]))
    recorder.start_replay(SimpleNamespace(cloud=lambda: (np.array([[7.0], [3.0], [0.0]]), np.ones(1))), ROOM)
    run_recorder = RunRecorder()
    hypotheses = Hypothesis(Pose(2, 1), np.eye(3), 0.7), Hypothesis(Pose(8, 5), np.eye(3), 0.3)
    for stamp in range(0, step_count * SECOND // 10, SECOND // 10):
        scan = Scan(stamp, np.array([np.inf, 3.0]), 0, np.pi / 2, 12, mount=Pose(1, 0, 0))
        estimate = Estimate(
            Pose(2, 1), np.eye(3), "ambiguous", 0.5, hypotheses, None, Calibration(), stamp, Pose(), scan
        )
        recorder.observe_batch([scan], [estimate])
        run_recorder.add_estimate(estimate)
    run = run_recorder.create_run()
    reference = Trajectory(run.stamps, np.tile([5.0, 2.0, 0.0], (step_count, 1)))
    Animation(SimpleNamespace(run=run, grid=ROOM, start_stamp=0, reference=reference), recorder.frames).save_gif(path)
    return Image.open(path)


def test_each_layer_is_drawn_at_its_position(tmp_path):
    with render_gif(tmp_path / "run.gif", 10, 1.0) as gif:
        assert gif.n_frames == 5
        gif.seek(4)
        pixels = np.array(gif.convert("RGB"))[BAR_HEIGHT_PX:-BAR_HEIGHT_PX]
    wall_rows, wall_columns = np.nonzero(pixels.max(axis=2) < 70)
    expected_positions = {"estimate": (2, 1), "reference": (5, 2), "particles": (7, 3), "hypotheses": (8, 5)}
    expected_positions |= {"readings": (3, 4), "unmapped": (9, 1)}
    for name, expected in expected_positions.items():
        rows, columns = np.nonzero((pixels == ImageColor.getrgb(COLORS[name])).all(axis=2))
        x = 10 * (columns.mean() - wall_columns.min()) / np.ptp(wall_columns)
        y = 6 * (wall_rows.max() - rows.mean()) / np.ptp(wall_rows)
        assert (x, y) == pytest.approx(expected, abs=0.08), name


@pytest.mark.parametrize(("expected_duration_s", "frame_counts"), [(50, [8]), (0, range(5, 11))])
def test_frame_count_of_a_long_run_is_bounded(expected_duration_s, frame_counts, tmp_path, monkeypatch):
    monkeypatch.setattr(animation_recorder, "MAX_FRAMES", 8)
    with render_gif(tmp_path / "run.gif", 500, expected_duration_s) as gif:
        assert gif.n_frames in frame_counts
