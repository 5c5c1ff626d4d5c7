"""The interfaces between the pipeline and an estimator."""

from typing import TYPE_CHECKING, Protocol, runtime_checkable

from mcl_py.events import Belief, Reading
from mcl_py.geometry import Array, Gaussian, Pose
from mcl_py.params import Params

if TYPE_CHECKING:  # importing it compiles kernels, which a node defers until it has started
    from mcl_py.maps.grid import Grid


class Estimator(Protocol):
    """A recursive Bayes filter over the robot's pose (Probabilistic Robotics, table 2.1)."""

    params: Params  # with the seed and the derived defaults resolved

    def configure(self, params: Params) -> None:
        """Change the parameters and keep the belief."""

    def reset(self, start: Gaussian | None) -> None:
        """Replace the belief with `start` or, if that is None, with a uniform distribution over the map."""

    def predict(self, step: Pose, seconds: float) -> None:
        """Apply an odometry `step`, given in the base frame, that took `seconds`."""

    def correct(self, reading: Reading) -> Reading | None:
        """Apply a reading taken at the current pose. If the estimator modified it first, return the version used."""

    def get_belief(self) -> Belief:
        """Return the current estimate, in the map frame."""

    def cloud(self) -> tuple[Array, Array]:
        """Return (3, N) poses in the map frame, and (N,) weights that sum to 1."""


@runtime_checkable
class Localizer(Estimator, Protocol):
    """An estimator with a known map."""

    def set_map(self, grid: "Grid") -> None:
        """Replace the map and keep the pose. Global localization starts if the next readings do not fit."""

    def request_update(self) -> None:
        """Use the next reading of each sensor, even if the robot has not moved."""
