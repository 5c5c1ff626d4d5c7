"""The entry point. Commands defer their slow imports until they run, so that `--help` is fast."""

import argparse
import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from mcl_py import __version__
from mcl_py.cli import calibrate, check, experiment, localize, simulate, slam, warmup
from mcl_py.cli.console import announce_compilation, redirect_warnings
from mcl_py.errors import MclError
from mcl_py.files import format_error, track_inputs
from mcl_py.process import SignalInterrupt, configure_process, defer_kernel_loading, interrupt_on_signals

# Each has `add_parser(subparsers)`, and `run_command(args)`, which returns an exit code or None for success.
COMMANDS = (localize, check, calibrate, simulate, experiment, slam, warmup)
EXIT_INTERRUPTED = 130  # as a shell reports SIGINT
EXIT_BROKEN_PIPE = 141  # as a shell reports SIGPIPE


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}; see {self.prog} --help\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, and return the exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as on stderr: a file name may not be valid UTF-8
    try:
        with interrupt_on_signals():
            exit_code = _parse_and_run(argv)
            print(end="", flush=True)
    except BrokenPipeError:  # the reader has closed the pipe, as `head` does
        _discard_output()
        return EXIT_BROKEN_PIPE
    except KeyboardInterrupt as interrupt:
        print("interrupted", file=sys.stderr)
        return interrupt.exit_code if isinstance(interrupt, SignalInterrupt) else EXIT_INTERRUPTED
    except MemoryError:
        return _report_error("out of memory; raise the memory limit, or use a smaller map or fewer particles")
    except OSError as error:  # for example from stdout, numba's cache or the loader of a shared library
        cause = f"{error.filename}: {format_error(error)}" if error.filename else format_error(error)
        return _report_error(f"{cause}; check the free disk space, the free memory and the limits (ulimit -a)")
    except MclError as error:
        return _report_error(str(error))
    gc.freeze()  # otherwise the collection at exit spends 0.2 s on numba's objects
    return exit_code


def _report_error(message: str) -> int:
    """Print `message` as one line on stderr, and return the exit code."""
    print(f"error: {' '.join(message.splitlines())}", file=sys.stderr)
    try:
        print(end="", flush=True)
    except OSError:
        _discard_output()
    return 1


def _discard_output() -> None:
    """Redirect stdout and stderr to the null device, because Python flushes both again as it exits."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _parse_and_run(argv: Sequence[str] | None) -> int:
    configure_process()
    parser = _ArgumentParser(
        prog="mcl_py", description="Find where a robot is on a map, from a recording or in simulation."
    )
    parser.add_argument("--version", action="version", version=f"mcl_py {__version__}")
    subparsers = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    for command in COMMANDS:
        command.add_parser(subparsers)
        list(subparsers.choices.values())[-1].set_defaults(run=command.run_command)
    try:
        args = parser.parse_args(argv)
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    if "run" not in args:
        parser.print_help()
        return 2
    with redirect_warnings(), announce_compilation(), defer_kernel_loading(), track_inputs():
        return int(args.run(args) or 0)
