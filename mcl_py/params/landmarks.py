"""Parameters of landmark sightings."""

from dataclasses import dataclass

from mcl_py.params.schema import Parameters, declare_param


@dataclass(frozen=True)
class LandmarkParams(Parameters):
    """Landmarks"""

    landmark_range_std: float = declare_param(
        0.05, "Deviation of a sighting's range, close up", "m", low=1e-4, high=1e3
    )
    landmark_range_share: float = declare_param(0.03, "What each metre of range adds to that deviation", low=0, high=10)
    landmark_bearing_std: float = declare_param(0.03, "Deviation of a sighting's bearing", "rad", low=1e-5, high=10)
    association_gate: float = declare_param(
        4.0, "Deviations within which a sighting can belong to a landmark (Kalman filters and SLAM)", low=1, high=100
    )
    odometry_noise_share: float = declare_param(
        0.05, "Share of the alphas' variance that the Kalman filters and landmark SLAM begin with", low=1e-6, high=100
    )
