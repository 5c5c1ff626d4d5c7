"""The options that several commands share, and their conversion to parameters."""

import argparse
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcl_py.cli.parameter_checks import reject_unknown_name
from mcl_py.errors import ParameterError
from mcl_py.files import expand_user_path

if TYPE_CHECKING:
    from mcl_py.params import Params

log = logging.getLogger(__name__)

DEFAULT_RESULTS_DIRECTORY = Path("results")
MAX_OPTION_VALUE = 1e9


def add_input_options(parser: argparse.ArgumentParser, recording_count: str | None = None) -> None:
    """Add the recording, of which there are `recording_count` in argparse's `nargs` notation, and its map."""
    add_option = parser.add_argument
    add_option(
        "recording",
        nargs=recording_count,
        type=expand_user_path,
        metavar="RECORDING",
        help="a ROS 2 bag, a ROS 1 bag, a CARMEN log or a VEX CSV",
    )
    add_option("--map", help="a map_server YAML file, a world file, or a built-in world such as vex or mat")
    add_option("--landmarks", metavar="FILE", help="a CSV of id, x and y; with it, --map is optional")
    add_option("--robot", type=expand_user_path, metavar="FILE", help="the sensors of a VEX log; --map defaults to vex")
    add_topic_options(parser)
    add_option("--method", help="mcl, the particle filter (default); or ekf, for landmarks and pose fixes")


def add_topic_options(parser: argparse.ArgumentParser) -> None:
    add_option = parser.add_argument
    add_option("--scan-topic", metavar="TOPIC", help="needed only if the bag has several LaserScan topics")
    add_option("--odom-topic", metavar="TOPIC", help="needed only if TF has no odometry and several topics do")


def add_filter_options(parser: argparse.ArgumentParser) -> None:
    add_option = parser.add_argument_group("filter").add_argument
    add_option("--initial-pose", nargs=3, metavar=("X", "Y", "YAW"), help="an approximate start, in metres and radians")
    add_option("--preset", metavar="NAME", help="mat_textbook or vex_classic; all other settings override it")
    add_option(
        "--params",
        type=expand_user_path,
        metavar="FILE",
        help="a ROS 2 parameter file, or plain YAML; options override it",
    )
    add_option("--set", action="append", default=[], metavar="NAME=VALUE", help="set one parameter; may be repeated")
    add_option("--seed", type=int, metavar="N", help="the random seed (default: a new one, saved in params.yaml)")


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """Add the filter's options and the output options."""
    add_filter_options(parser)
    add_option = parser.add_argument_group("output").add_argument
    add_option(
        "--out",
        type=parse_output_directory,
        metavar="DIR",
        help=f"the output directory (default: a new one in {DEFAULT_RESULTS_DIRECTORY}/)",
    )
    add_option("--overwrite", action="store_true", help="replace the unmodified results of an earlier run in --out")
    add_option("--no-plot", action="store_true", help="draw no picture")


def parse_output_directory(text: str) -> Path:
    if not text.strip():  # typically an unset shell variable, which Path would take as the working directory
        raise argparse.ArgumentTypeError("the path is empty; give a directory, or . for the working directory")
    return expand_user_path(text)


def require_positive(args: argparse.Namespace, *names: str) -> None:
    """Raise ParameterError if one of the options `names` was given and is not a positive, finite number."""
    for name in names:
        value = getattr(args, name)
        if value is not None and not 0 < value < MAX_OPTION_VALUE:
            raise ParameterError(f"--{name} cannot be {value}; give a positive number")


def warn_if_unused(args: argparse.Namespace, context: str, *names: str) -> None:
    """Log a warning that lists those of the options `names` that were given, although they have no effect."""
    given_names = [name for name in names if not any(getattr(args, name) is unset for unset in (None, False))]
    if options := [f"--{name.replace('_', '-')}" for name in given_names if getattr(args, name) != []]:
        log.warning("%s %s no effect %s", ", ".join(options), "has" if len(options) == 1 else "have", context)


def parse_input_params(args: argparse.Namespace) -> "Params":
    """Return the parameters of a command that has `add_input_options`, for one recording."""
    overrides = {name: getattr(args, name) for name in ("map", "method", "landmarks", "scan_topic", "odom_topic")}
    params = parse_params(args, **overrides)
    if not params.map and (args.robot or args.recording.suffix.lower() == ".csv"):
        params = params.updated({"map": "vex"})
    return params


def parse_params(args: argparse.Namespace, defaults: "Params | None" = None, **overrides: Any) -> "Params":
    """Return `defaults` updated by `--preset`, `--params`, `--set` and the `overrides` that are not None, in order."""
    from mcl_py.params import Params
    from mcl_py.params.files import load_params

    params = defaults or Params()
    if args.preset:
        params = params.updated({"preset": args.preset})
    if args.params:
        params = load_params(args.params, params)
    changes: dict[str, Any] = parse_assignments(args.set)
    if args.initial_pose:
        x, y, yaw = args.initial_pose
        changes |= {"initial_pose.x": x, "initial_pose.y": y, "initial_pose.yaw": yaw, "set_initial_pose": True}
    elif any(name.startswith("initial_pose.") for name in changes):
        changes.setdefault("set_initial_pose", True)
    changes |= {name: value for name, value in {**overrides, "random_seed": args.seed}.items() if value is not None}
    unknown_names = [name for name in changes if name not in params.get_specs()]
    params = params.updated({name: value for name, value in changes.items() if name not in unknown_names})
    if unknown_names:
        reject_unknown_name(args, params, unknown_names[0])
    return params


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Return the values of the `--set` options by name."""
    values = {}
    for assignment in assignments:
        name, separator, value = assignment.partition("=")
        if not separator:
            raise ParameterError(f"--set {assignment} has no value; write it as NAME=VALUE, such as max_beams=90")
        values[name.removesuffix(":").strip()] = value.strip()  # ROS users type name:=value
    return values
