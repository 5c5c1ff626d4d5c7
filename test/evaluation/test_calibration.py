"""The batch calibration and the diagnosis of range sensors, on simulated VEX drives."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from mcl_py.api import SECOND, Odometry, Pose, Simulator, load_map, load_scenario
from mcl_py.evaluation.calibration.drive import DriveRecorder
from mcl_py.evaluation.calibration.estimation import calibrate_drive
from mcl_py.evaluation.calibration.sensor_faults import find_range_faults
from mcl_py.events import Estimate
from mcl_py.sources.logs.vex_robot import VexRobot, VexSensor


@cache
def record_drive(**changes):
    """Return a simulated drive. Its initial path is the drifting odometry, so that no localizer has to run."""
    scenario = load_scenario("vex").updated({"tick_rate": 50, "shove_times": "20", **changes})
    simulator = Simulator(load_map("vex"), scenario)
    start = simulator.truth
    recorder = DriveRecorder(simulator.map, scenario.create_filter_params(start))
    for _ in range(round(scenario.duration / simulator.dt)):
        for event in simulator.step():
            recorder.add_event(event)
            if isinstance(event, Odometry) and event.stamp % (SECOND // 10) == 0:
                recorder.add_estimate(Estimate(start @ event.pose, *[None] * 6, event.stamp, event.pose))
    return recorder.create_drive()


def find_faults_with(sensor_name, change_sensor):
    """Return the faults of a 25 s drive in which `change_sensor` gives the changed fields of one sensor."""
    drive = record_drive(duration=25)
    sensors = tuple(
        replace(each, **change_sensor(each)) if each.name == sensor_name else each for each in drive.sensors
    )
    robot = VexRobot(tuple(VexSensor(each.name, each.mount) for each in sensors))
    return list(find_range_faults(replace(drive, sensors=sensors), robot))


def test_calibration_recovers_scale_mount_latency_and_odometry():
    range_scales = f"front={0.987 * 1.08}, left=0.979, back=0.983, right=0.985"
    drive = record_drive(range_scales=range_scales, cone_mount_errors="left, 0, 0.05, 0", cone_latency=0.04)
    calibration = calibrate_drive(drive)
    sensors = {sensor.name: sensor for sensor in calibration.sensors}
    assert 1 / sensors["front"].scale.value == pytest.approx(1.08, abs=0.01)
    assert sensors["left"].y.value - sensors["left"].y.given == pytest.approx(0.05, abs=0.01)
    assert [sensor.latency.value for sensor in sensors.values()] == pytest.approx([0.04] * 4, abs=0.005)
    assert calibration.distance_scale.value == pytest.approx(1 / 1.03, abs=0.01)
    correct_values = [value for name in ("back", "right") for value in (sensors[name].x, sensors[name].y)]
    assert all(abs(value.estimate - value.given) < 4 * value.std for value in correct_values)


def test_parked_robot_determines_nothing_and_has_no_fault():
    drive = record_drive(duration=4, route="none")
    calibration = calibrate_drive(drive)
    values = [value for each in calibration.sensors for value in (each.scale, each.x, each.y, each.yaw, each.latency)]
    assert not any(value.is_determined for value in [*values, calibration.distance_scale, calibration.turn_scale])
    assert [sensor.mount for sensor in calibration.sensors] == [sensor.mount for sensor in drive.sensors]
    assert list(find_range_faults(drive)) == []


def test_correct_sensors_have_no_fault():
    assert find_faults_with("", dict) == []


@pytest.mark.parametrize(
    ("change_sensor", "expected"),
    [
        (lambda sensor: {"ranges": np.full_like(sensor.ranges, np.inf)}, "is dead"),
        (lambda sensor: {"ranges": np.full_like(sensor.ranges, 0.512)}, "is stuck at 512 mm"),
        (lambda sensor: {"ranges": np.where(sensor.times > 15, 0.7, sensor.ranges)}, "is stuck at 700 mm from 15.0"),
        (lambda sensor: {"ranges": 0.06 + 0.003 * np.sin(1000 * sensor.times)}, "is stuck at about 60 mm"),
        (lambda sensor: {"ranges": 1.08 * sensor.ranges}, "% long; give it scale: 0.9"),
        (lambda sensor: {"mount": sensor.mount._replace(x=-sensor.mount.x)}, "(not y: 6.5)"),
        (lambda sensor: {"mount": sensor.mount @ Pose(yaw=np.pi)}, "(not heading: 0)"),
    ],
    ids=["dead", "stuck", "stuck_later", "blocked", "scale", "offset_sign", "reversed"],
)
def test_faulty_sensor_is_named_alone(change_sensor, expected):
    (fault,) = find_faults_with("back", change_sensor)
    assert fault.startswith("'back' ")
    assert expected in fault
