"""Parameters of Nav2's AMCL that are accepted, so that its files load, and have no effect."""

from dataclasses import dataclass

from mcl_py.params.schema import Parameters, declare_param

_NO_SKIPPING = "Rays that the map does not explain are always discounted, so none needs skipping"
_NO_INTROSPECTION = "The services publish no introspection events"


@dataclass(frozen=True)
class UnusedParams(Parameters):
    """Accepted for Nav2's sake, without effect"""

    initial_z: float = declare_param(0.0, "Poses are planar", "m", name="initial_pose.z")
    do_beamskip: bool = declare_param(False, _NO_SKIPPING)
    beam_skip_distance: float = declare_param(0.5, _NO_SKIPPING, "m")
    beam_skip_threshold: float = declare_param(0.3, _NO_SKIPPING)
    beam_skip_error_threshold: float = declare_param(0.9, _NO_SKIPPING)
    freespace_downsampling: bool = declare_param(False, "No list of free cells is kept, so there is no memory to save")
    allow_parameter_qos_overrides: bool = declare_param(
        True, "Subscriptions need no override to match their publishers"
    )
    introspection_mode: str = declare_param("disabled", _NO_INTROSPECTION)
    service_introspection_mode: str = declare_param("disabled", _NO_INTROSPECTION)
