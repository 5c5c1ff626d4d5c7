"""The interface between the particle filter and a sensor model."""

from typing import Protocol

from mcl_py.geometry import Array


class SensorModel[ReadingType](Protocol):
    """A measurement model, p(z | x, m) (Probabilistic Robotics, chapter 6)."""

    def log_likelihood(self, poses: Array, reading: ReadingType) -> Array:
        """Return the (N,) finite log-likelihoods of `reading` at (3, N) map poses; about 0 for a perfect fit."""
