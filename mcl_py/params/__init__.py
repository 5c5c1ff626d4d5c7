"""Every parameter, defined once. ROS declarations, files, `--set` and the reference page all derive from here."""

from mcl_py.params.localizer import Params
from mcl_py.params.schema import Parameters, ParameterSpec, declare_param

__all__ = ["ParameterSpec", "Parameters", "Params", "declare_param"]
