"""ROS parameters, derived from a `Parameters` dataclass."""

import logging
from collections.abc import Callable
from math import isfinite
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult

from mcl_py.errors import MclError, ParameterError
from mcl_py.params import Parameters, ParameterSpec

log = logging.getLogger(__name__)


def declare_parameters[P: Parameters](
    node: Any, params_type: type[P], *, read_only: bool = False, defaults: P | None = None
) -> P:
    """Declare every parameter of `params_type` on `node`, and return the values that it was started with."""
    defaults = defaults or params_type()
    specs = params_type.get_specs()
    overrides = node._parameter_overrides  # rclpy has no public list of the overrides of undeclared parameters
    if "preset" in specs and "preset" in overrides:  # a preset changes the defaults of the other parameters
        defaults = defaults.updated({"preset": overrides["preset"].value})
    declared = node.declare_parameters(
        "", [(name, value, _create_descriptor(specs[name], read_only)) for name, value in defaults.get_values().items()]
    )
    for name in overrides:
        if not node.has_parameter(name) and not name.startswith("qos_overrides."):
            try:
                defaults.updated({name: None})
            except ParameterError as error:
                log.warning("%s", error)  # not fatal: a file's `/**` section holds other nodes' parameters too
    return defaults.apply_startup_changes(_get_values(declared))


def add_change_callback(
    node: Any, params_type: type[Parameters], apply_changes: Callable[[dict[str, Any]], None]
) -> None:
    """Call `apply_changes` when parameters of `params_type` are set. It rejects them by raising an MclError."""

    def on_set_parameters(parameters: list[Any]) -> Any:
        changes = {name: value for name, value in _get_values(parameters).items() if name in params_type.get_specs()}
        try:
            if changes:
                apply_changes(changes)
        except MclError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(on_set_parameters)


def _get_values(parameters: list[Any]) -> dict[str, Any]:
    """Return the values by name, with rclpy's `array.array` values converted to lists."""
    return {
        parameter.name: parameter.value.tolist() if hasattr(parameter.value, "tolist") else parameter.value
        for parameter in parameters
    }


def _create_descriptor(spec: ParameterSpec, read_only: bool) -> Any:
    """Return a dynamically typed descriptor, because rclpy would reject `1` for a float and `auto` for a number.

    `ParameterSpec.parse_value` validates the type instead.
    """
    limits = [
        f"{label} {limit:g}" for label, limit in (("at least", spec.low), ("at most", spec.high)) if isfinite(limit)
    ]
    return ParameterDescriptor(
        description=f"{spec.help} ({spec.unit})" if spec.unit else spec.help,
        additional_constraints=", ".join(spec.choices or limits),
        dynamic_typing=True,
        read_only=read_only or spec.name == "preset",
    )
