"""Reports the parameters that a command was given and does not know or does not use."""

import argparse
import logging
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from mcl_py.errors import ParameterError

if TYPE_CHECKING:
    from mcl_py.evaluation.parameter_usage import RunProfile
    from mcl_py.params import Params

log = logging.getLogger(__name__)


def create_run_profile(
    args: argparse.Namespace, params: "Params", reading_types: Iterable[str] | None = None
) -> "RunProfile":
    """Return the profile of the command's run. `reading_types` are those of a recording, once it has been read."""
    from mcl_py.evaluation.parameter_usage import READING_TYPES, RunProfile
    from mcl_py.params.simulator import SimParams
    from mcl_py.sources.load import is_bag

    is_slam = args.command == "slam" or (args.command == "experiment" and params.slam_method is not None)
    if isinstance(params, SimParams):
        return RunProfile.from_scenario(params, is_slam)
    if reading_types is None:
        reading_types = ["Range"] if getattr(args, "robot", None) else READING_TYPES
    return RunProfile(params, "bag" if is_bag(args.recording) else "log", frozenset(reading_types), is_slam)


def reject_unknown_name(args: argparse.Namespace, params: "Params", name: str) -> None:
    """Raise ParameterError for the unknown `name`, and suggest a parameter that a run with `params` uses."""
    from mcl_py.evaluation.parameter_usage import suggest_name

    suggestion = suggest_name(name, create_run_profile(args, params))
    remedy = f"did you mean {suggestion}?" if suggestion else "docs/parameters.md lists them all"
    raise ParameterError(f"there is no parameter {name!r}; {remedy}")


def warn_of_unused_params(
    args: argparse.Namespace,
    all_params: Sequence["Params"],
    reading_types: Iterable[str] | None = None,
    swept_names: Iterable[str] = (),
) -> list[str]:
    """Warn of each parameter on the command line that no run with one of `all_params` uses. Return their names."""
    from mcl_py.cli.options import parse_assignments
    from mcl_py.evaluation.parameter_usage import describe_unused

    option_names = ["preset"] if args.preset else []
    profiles = [create_run_profile(args, params, reading_types) for params in all_params]
    unused_names = []
    for name in dict.fromkeys([*option_names, *parse_assignments(args.set), *swept_names]):
        if all(describe_unused(name, profile) for profile in profiles):
            log.warning("%s", describe_unused(name, profiles[0]))
            unused_names.append(name)
    return unused_names
