"""The motion and sensor models of classroom and competition filters."""

import math
from dataclasses import replace

import numpy as np

from mcl_py.events import Range
from mcl_py.geometry import Array, Pose
from mcl_py.maps.grid import Grid
from mcl_py.models.motion import MotionModel, MotionStd, create_motion_model, decompose_rotation
from mcl_py.models.range_sensor import RangeSensorModel
from mcl_py.params import Params

MIN_BEARING_DISTANCE_M = 1e-3  # a shorter step has no meaningful bearing
RAY_CAST_RANGE_M = 1000.0  # these filters cast rays beyond the sensor's maximum range

# QUARTIC_PEAK / (1 + QUARTIC_COEFFICIENT z⁴) approximates the standard normal density, with heavier tails.
QUARTIC_PEAK = 0.3989
QUARTIC_COEFFICIENT = 0.5942


class FixedNoiseMotionModel(MotionModel):
    """Constant noise on x and y at every update, independent of the step's length."""

    heavy_tailed = False

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self._std = params.plain_motion_std

    def compute_std(self, step: Pose) -> MotionStd:
        return MotionStd(first_rotation=0.0, along_track=self._std, cross_track=self._std, second_rotation=0.0)


class LinearNoiseMotionModel(MotionModel):
    """The odometry motion model with standard deviations proportional to the step.

    The noise per meter therefore falls as the update rate rises.
    """

    heavy_tailed = False

    def compute_std(self, step: Pose) -> MotionStd:
        params = self.params
        distance = step.length
        first, second = map(abs, decompose_rotation(step, MIN_BEARING_DISTANCE_M))
        return MotionStd(
            first_rotation=params.alpha1 * first + params.alpha2 * distance,
            along_track=params.alpha3 * distance + params.alpha4 * (first + second),
            cross_track=0.0,
            second_rotation=params.alpha1 * second + params.alpha2 * distance,
        )


def create_textbook_motion_model(params: Params, scale: float) -> MotionModel:
    """Return the model that `plain_motion` selects."""
    if params.plain_motion == "usual":
        return create_motion_model(params, scale)
    return FixedNoiseMotionModel(params) if params.plain_motion == "fixed" else LinearNoiseMotionModel(params)


class TextbookRangeModel:
    """A `SensorModel`. With the Gaussian or the quartic likelihood, it assumes that every return is from a wall."""

    def __init__(self, grid: Grid, params: Params) -> None:
        self._sensor_model = RangeSensorModel(grid, params)
        self._params = params

    def log_likelihood(self, poses: Array, reading: Range) -> Array:
        model = self._sensor_model
        params = self._params
        field_of_view = reading.field_of_view if params.plain_cone else 0.0
        if params.plain_score == "mixture":
            return model.log_likelihood(poses, replace(reading, field_of_view=field_of_view))
        measured = model.get_measured_range(reading)
        if math.isfinite(measured):
            std = model.compute_std(measured)
        elif measured > 0 and params.plain_no_return_range:
            measured = params.plain_no_return_range
            std = params.plain_no_return_std
        else:
            return np.zeros(poses.shape[1])
        max_range = max(RAY_CAST_RANGE_M, reading.range_max)
        expected = model.compute_expected_ranges(
            poses, replace(reading, field_of_view=field_of_view, range_max=max_range)
        )
        squared_errors = np.square((np.minimum(expected, max_range) - measured) / std)
        if params.plain_score == "gaussian":
            return np.asarray(-0.5 * squared_errors)
        return np.asarray(np.log(QUARTIC_PEAK / (1 + QUARTIC_COEFFICIENT * np.square(squared_errors))))
