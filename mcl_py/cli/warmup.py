"""`mcl_py warmup`: fill numba's cache, so that a robot's first start is as fast as later ones."""

import argparse
import importlib
import pkgutil
import time
from typing import Any

from mcl_py.errors import OutputError


def add_parser(subparsers: Any) -> None:
    description = "compile the kernels now, so that the first run starts at once"
    subparsers.add_parser("warmup", help=description, description=description.capitalize() + ".")


def run_command(args: argparse.Namespace) -> None:
    from mcl_py import kernels

    if not kernels.can_cache():
        raise OutputError(
            "nothing was compiled, because there is no cache; set NUMBA_CACHE_DIR to a writable directory"
        )
    start_time = time.perf_counter()
    for module in pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}."):
        importlib.import_module(module.name)
    kernels.load_kernels()
    print(f"The kernels are ready ({time.perf_counter() - start_time:.1f} s).")
