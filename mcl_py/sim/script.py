"""Open-loop motion, given as timed legs."""

import numpy as np

from mcl_py.geometry import Pose

VELOCITY_DECIMALS = 12  # rounding removes the interpolation's floating-point noise


class MotionScript:
    """Each leg is a duration in seconds, then the metres forward, metres left and radians at constant velocity."""

    def __init__(self, legs: list[list[float]]) -> None:
        self._times, *self._cumulative_motion = np.cumsum([[0.0] * 4, *legs], axis=0).T

    def compute_velocity(self, elapsed: float, dt: float) -> Pose:
        """Return the mean base-frame velocity over the next `dt` seconds, which is zero after the last leg.

        Averaging lets a leg last a fractional number of ticks.
        """
        bounds = (np.interp((elapsed, elapsed + dt), self._times, axis).tolist() for axis in self._cumulative_motion)
        return Pose(*(round((after - before) / dt, VELOCITY_DECIMALS) for before, after in bounds))
