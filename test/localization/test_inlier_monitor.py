import pytest

from mcl_py.events import MAX_SENSORS, Range
from mcl_py.localization.sparse.inlier_monitor import InlierMonitor


def record_readings(monitor, sensor_indices, is_occluded):
    """Record an outlier for each occluded sensor, or else an inlier without a return."""
    distance, fit = (0.3, 0.0) if is_occluded else (float("inf"), 1.0)
    for index in sensor_indices:
        monitor.record_fit(Range(0, distance, range_max=2.0, sensor=f"sensor_{index}"), fit, time_s=1.0)


@pytest.mark.parametrize("is_occluded", [False, True])
def test_known_sensors_are_updated_at_sensor_limit(is_occluded):
    monitor = InlierMonitor(needs_verification=False)
    record_readings(monitor, range(MAX_SENSORS), not is_occluded)
    record_readings(monitor, range(MAX_SENSORS), is_occluded)
    assert monitor.is_verified(1.0) != is_occluded


def test_sensors_beyond_limit_are_not_counted_as_occluded():
    monitor = InlierMonitor(needs_verification=False)
    record_readings(monitor, range(MAX_SENSORS), is_occluded=False)
    record_readings(monitor, range(MAX_SENSORS, 5 * MAX_SENSORS), is_occluded=True)
    assert monitor.is_verified(1.0)
