import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from support.recordings import EPOCH, create_room

from mcl_py.evaluation.plots import create_run_figure, draw_grid, save_picture
from mcl_py.evaluation.results import read_run, write_results, write_trajectory
from mcl_py.evaluation.run import Run, RunRecorder, Trajectory
from mcl_py.events import SECOND, Calibration, Estimate, Hypothesis
from mcl_py.geometry import Gaussian, Pose
from mcl_py.maps.grid import FREE, OCCUPIED, Grid
from mcl_py.params import Params
from mcl_py.sources.logs.reference import read_reference

COVARIANCE = np.array([[4e-4, 1e-4, 0], [1e-4, 9e-4, 0], [0, 0, 1e-6]])
VERSION_0_1_HEADER = "stamp,x,y,yaw,cov_xx,cov_xy,cov_yy,cov_yawyaw,status,fit,hypotheses,confirmed"


@pytest.fixture
def directory(tmp_path):
    recorder = RunRecorder()
    for stamp, status, poses, confirmed in (
        (EPOCH + 7, "ambiguous", [Pose(1, 2, 3), Pose(5, 1)], None),
        (EPOCH + SECOND, "tracking", [Pose(1.2, 2, -3)], Gaussian(Pose(4, 5, 1), COVARIANCE)),
    ):
        hypotheses = tuple(Hypothesis(pose, COVARIANCE, 1 / len(poses)) for pose in poses)
        recorder.add_estimate(
            Estimate(poses[0], COVARIANCE, status, 0.75, hypotheses, confirmed, Calibration(), stamp, Pose())
        )
    run = recorder.create_run()
    write_results(tmp_path, run, Params(), {})
    write_trajectory(tmp_path, run.stamps, run.poses)
    return tmp_path


def test_estimates_round_trip(directory):
    run = read_run(directory)
    assert run.poses.tolist() == [[1, 2, 3], [1.2, 2, -3]]
    assert run.covariances[1] == pytest.approx(COVARIANCE)
    assert run.status.tolist() == ["ambiguous", "tracking"] and run.fit.tolist() == [0.75] * 2
    assert run.alternative_positions.tolist() == [[5, 1]]
    assert np.isnan(run.published_poses[0]).all() and run.published_poses[1].tolist() == [4, 5, 1]
    header, first_row, _ = (directory / "estimates.csv").read_text().splitlines()
    assert header.startswith(VERSION_0_1_HEADER) and first_row.startswith("1700000000.000000007,")
    assert len((directory / "hypotheses.csv").read_text().splitlines()) == 3


def test_results_of_version_0_1_are_read_and_drawn(directory):
    row = "12.500000000,1.000000,2.000000,3.000000,4.0e-04,1.0e-04,9.0e-04,1.0e-06,lost,0.7500,1,0"
    (directory / "estimates.csv").write_text(f"{VERSION_0_1_HEADER}\n{row}\n")
    run = read_run(directory)
    assert (run.poses.tolist(), run.status.tolist(), run.published_poses) == ([[1, 2, 3]], ["lost"], None)
    assert len(create_run_figure(create_room(), run).axes) == 4


@pytest.mark.parametrize("name", ["trajectory.tum", "estimates.csv"])
def test_results_are_accepted_as_a_reference(name, directory):
    assert read_reference(directory / name)[1] == pytest.approx(read_run(directory).poses, abs=1e-6)


def test_trajectory_has_the_last_pose_of_each_stamp_in_order(tmp_path):
    stamps = EPOCH + np.array([0, 0, 2 * SECOND, SECOND, 2 * SECOND + 1])
    write_trajectory(tmp_path, stamps, np.arange(15.0).reshape(5, 3))
    assert (np.loadtxt(tmp_path / "trajectory.tum")[:, :2] - [EPOCH / SECOND, 0]).tolist() == [[0, 3], [1, 9], [2, 12]]


def test_figure_has_a_panel_for_each_quantity(directory):
    run = read_run(directory)
    map_axes, *panels = create_run_figure(create_room(), run, Trajectory(run.stamps, run.poses + 0.01)).axes
    assert [axes.get_title("left").split()[0] for axes in panels] == ["Distance", "Standard", "Fit:", "Status"]
    assert panels[0].lines[0].get_ydata() == pytest.approx([2**0.5] * 2)
    assert {"reference", "other hypotheses", "tracking", "ambiguous"} < set(map_axes.get_legend_handles_labels()[1])


@pytest.mark.parametrize("pose_count", [0, 1])
def test_minimal_run_with_a_formula_as_its_title_is_drawn(pose_count, tmp_path):
    run = Run(np.zeros(pose_count, int), np.ones((pose_count, 3)))
    save_picture(tmp_path / "a.png", create_room(), run, Trajectory.from_samples([]), r"$\x$")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_rotated_grid_is_drawn_in_the_map_frame():
    cells = np.full((10, 20), FREE)
    cells[1:4, 15:18] = OCCUPIED
    grid = Grid(cells, 0.5, Pose(3, 1, 2.0))
    canvas = FigureCanvasAgg(Figure())
    axes = canvas.figure.subplots()
    draw_grid(axes, grid)
    canvas.draw()
    red = np.asarray(canvas.buffer_rgba())[::-1, :, 0]
    wall, floor = axes.transData.transform([grid.to_map(16.5, 2.5), grid.to_map(16.5, 7.5)]).astype(int)
    assert red[wall[1], wall[0]] < 60
    assert red[floor[1], floor[0]] == 255
