"""Whether recent readings have fitted the estimate at all."""

from mcl_py.events import MAX_SENSORS, Range, Reading

MIN_INLIER_FIT = 0.03  # a reading's likelihood, relative to that of a perfect one
FULL_FIT = 0.2
FIT_SMOOTHING = 0.1
TIMEOUT_S = 2.0
TIMEOUT_OUTLIER_COUNT = 5
# When every range sensor is occluded, obstacles are indistinguishable from a kidnap, so the timeout is short.
RANGE_TIMEOUT_S = 0.15
RANGE_TIMEOUT_OUTLIER_COUNT = 2
# The same holds if most sensors are occluded and the others have no return, which fits many poses.
MIN_OCCLUDED_SENSOR_COUNT = 3
MIN_OCCLUDED_SENSOR_FRACTION = 0.75


class InlierMonitor:
    """Counts consecutive outliers, over all sensors."""

    def __init__(self, needs_verification: bool, mean_fit: float = 0.0) -> None:
        self.mean_fit = mean_fit  # about the fraction of inliers among the recent readings
        self._needs_verification = needs_verification
        self._inlier_sensors: set[str] = set()
        self._last_inlier_time = 0.0
        self._outlier_count = 0
        self._range_outlier_count = 0
        self._last_return_time = 0.0  # of the last inlier that had a return
        self._outlier_flags: dict[str, bool] = {}  # of each range sensor's newest reading, if it is after that time

    def record_fit(self, reading: Reading, fit: float, time_s: float) -> None:
        self.mean_fit += (FIT_SMOOTHING if self.mean_fit else 1.0) * (min(fit / FULL_FIT, 1.0) - self.mean_fit)
        has_return = not isinstance(reading, Range) or reading.range < reading.range_max
        if has_return and fit > MIN_INLIER_FIT:
            self._last_return_time = time_s
            self._outlier_flags.clear()
        elif isinstance(reading, Range):
            flags = self._outlier_flags
            if reading.sensor in flags or len(flags) < MAX_SENSORS:
                flags[reading.sensor] = fit <= MIN_INLIER_FIT
        if fit <= MIN_INLIER_FIT:
            self._outlier_count += 1
            self._range_outlier_count += isinstance(reading, Range)
            return
        self._last_inlier_time = time_s
        self._outlier_count = 0
        self._range_outlier_count = 0
        if self._needs_verification and has_return:  # by a sensor's second inlier, the others have reported too
            self._needs_verification = reading.sensor not in self._inlier_sensors
            self._inlier_sensors.add(reading.sensor)

    def has_timed_out(self, time_s: float) -> bool:
        """Return whether no reading has been an inlier for TIMEOUT_S."""
        return self._outlier_count >= TIMEOUT_OUTLIER_COUNT and time_s - self._last_inlier_time > TIMEOUT_S

    def _is_occluded(self, time_s: float) -> bool:
        """Return whether, for RANGE_TIMEOUT_S, obstacles have occluded the range sensors."""
        if time_s - self._last_return_time <= RANGE_TIMEOUT_S:
            return False
        flags = self._outlier_flags
        if sum(flags.values()) >= max(MIN_OCCLUDED_SENSOR_COUNT, MIN_OCCLUDED_SENSOR_FRACTION * len(flags)):
            return True
        return (
            self._range_outlier_count >= RANGE_TIMEOUT_OUTLIER_COUNT
            and time_s - self._last_inlier_time > RANGE_TIMEOUT_S
        )

    def is_verified(self, time_s: float) -> bool:
        """Return whether the readings have agreed with the estimate, both since its start and recently."""
        return not (self._needs_verification or self._is_occluded(time_s) or self.has_timed_out(time_s))
