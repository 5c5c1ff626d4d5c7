"""Calibrates a VEX robot from its log, and presents the result in LemLib's units."""

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from mcl_py.errors import RecordingError
from mcl_py.evaluation.calibration.drive import MIN_DURATION_S, DriveRecorder
from mcl_py.evaluation.calibration.estimation import DriveCalibration, Estimated, SensorCalibration, calibrate_drive
from mcl_py.evaluation.playback import ProgressCallback, read_events
from mcl_py.files import expand_user_path, stage_directory
from mcl_py.geometry import Pose
from mcl_py.localization.factory import localizer
from mcl_py.maps.load import load_map
from mcl_py.params import Params
from mcl_py.runtime.pipeline import Pipeline
from mcl_py.sources.load import open_recording
from mcl_py.sources.logs.vex_robot import INCH, VexRobot, from_lemlib, read_robot, to_lemlib

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
ROBOT_FILE = "robot.yaml"
VALUES_FILE = "calibration.json"
RESIDUALS_FILE = "residuals.png"
MILLISECONDS_PER_SECOND = 1000


@dataclass(frozen=True, eq=False)
class VexCalibration:
    """The result of `calibrate_log`."""

    given_robot: VexRobot
    calibration: DriveCalibration  # in meters and radians

    @property
    def robot(self) -> VexRobot:
        """The given robot, with every value that the drive determines replaced."""
        calibrated = {sensor.name: sensor for sensor in self.calibration.sensors}
        sensors = [
            sensor._replace(mount=result.mount, scale=sensor.scale * result.scale.value)
            if (result := calibrated.get(sensor.name))
            else sensor
            for sensor in self.given_robot.sensors
        ]
        return replace(self.given_robot, sensors=tuple(sensors))

    @property
    def failures(self) -> dict[str, str]:
        """For each sensor that could not be calibrated, the cause and the remedy."""
        failures = {sensor.name: sensor.failure for sensor in self.calibration.sensors}
        missing = "has no usable reading; check its port"
        return {each.name: text for each in self.given_robot.sensors if (text := failures.get(each.name, missing))}

    @property
    def sensor_values(self) -> dict[str, dict[str, Estimated]]:
        """By sensor: `scale`, `x` and `y` in inches, `heading` in degrees, and `latency_ms`."""
        given_scales = {sensor.name: sensor.scale for sensor in self.given_robot.sensors}
        return {each.name: _convert_sensor(each, given_scales[each.name]) for each in self.calibration.sensors}

    @property
    def odometry_values(self) -> dict[str, Estimated]:
        """True per logged distance and rotation, and the unlogged clockwise degrees per 100 inches driven."""
        calibration = self.calibration
        return {
            "distance_scale": calibration.distance_scale,
            "turn_scale": calibration.turn_scale,
            "veer_deg_per_100_in": calibration.turn_per_metre.convert_unit(-math.degrees(100 * INCH)),
        }

    def create_figure(self) -> "Figure":
        """Return the matplotlib figure of each sensor's residuals."""
        from mcl_py.evaluation.plots.calibration_figure import create_calibration_figure

        return create_calibration_figure(self.calibration)

    def save(self, directory: str | Path, *, plot: bool = True, overwrite: bool = False) -> None:
        """Write the result files into `directory`: all of them, or none if there is an error."""
        with stage_directory(expand_user_path(directory), overwrite=overwrite) as staging_directory:
            self.write_files(staging_directory, plot=plot)

    def write_files(self, directory: Path, *, plot: bool = True) -> None:
        """Write the result files into an empty staging `directory`."""
        (directory / ROBOT_FILE).write_text(self.robot.to_yaml(), encoding="utf-8")
        content = {
            "format_version": FORMAT_VERSION,
            "sensors": {name: _serialize_values(values) for name, values in self.sensor_values.items()},
            "odometry": _serialize_values(self.odometry_values),
            "failures": self.failures,
        }
        (directory / VALUES_FILE).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
        if plot:
            self.create_figure().savefig(directory / RESIDUALS_FILE)


def calibrate_log(
    path: str | Path, robot: str | Path, params: Params | None = None, *, on_progress: ProgressCallback | None = None
) -> VexCalibration:
    """Calibrate the robot of a VEX log on `params.map`, which defaults to the bare field."""
    path = expand_user_path(path)
    robot = expand_user_path(robot)
    params = params or Params()
    grid = load_map(params.map or "vex", params.landmarks)
    recorder = DriveRecorder(grid, params.updated({"range_scales": ""}))  # the new robot file needs no `range_scales`
    pipeline = Pipeline(localizer(grid, params), params)
    with open_recording(path, params.updated({"map": params.map or "vex"}), robot=robot) as recording:
        for event in read_events(recording, on_progress):
            recorder.add_event(event)
            if recorder.is_full:
                break
            for estimate in pipeline.push(event):
                recorder.add_estimate(estimate)
    drive = recorder.create_drive()
    if drive is None:
        raise RecordingError(f"{path} has no distances, or lasts under {MIN_DURATION_S:g} s; log a drive of about 60 s")
    return VexCalibration(read_robot(robot), calibrate_drive(drive))


def convert_mount(mount: Pose) -> tuple[float, float, float]:
    """Return a mount in the base frame as the x, y and heading of a robot file."""
    return to_lemlib(from_lemlib(0, 0, 0) @ mount)


def _convert_sensor(sensor: SensorCalibration, given_scale: float) -> dict[str, Estimated]:
    heading = sensor.yaw.convert_unit(-math.degrees(1))
    return {
        "scale": sensor.scale.convert_unit(given_scale),
        "x": sensor.y.convert_unit(-1 / INCH),
        "y": sensor.x.convert_unit(1 / INCH),
        "heading": heading._replace(estimate=heading.estimate % 360, given=round(heading.given, 3) % 360),
        "latency_ms": sensor.latency.convert_unit(MILLISECONDS_PER_SECOND),
    }


def _serialize_values(values: dict[str, Estimated]) -> dict[str, dict[str, float | bool]]:
    return {name: value._asdict() for name, value in values.items()}
