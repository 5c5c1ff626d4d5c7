"""The inner loops, compiled by numba.

Each kernel has one signature. By default it is loaded (from numba's cache, or else by compiling it) when its module is
imported, and so never in the middle of a run. Within `process.defer_kernel_loading`, it is loaded by its first call
instead, and worker processes help to fill an empty cache. Kernels may assume finite input unless they say otherwise.
"""

import importlib
import logging
import re
import zlib
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

from llvmlite.binding import parse_bitcode
from numba import njit
from numba.core import config, event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import Signature
from numba.np import linalg

from mcl_py.kernels._workers import FIRST_SCAN_KERNELS, acquire_cache_lock, start_workers, wait_for_workers
from mcl_py.process import is_kernel_loading_deferred, kernel_load_timer

log = logging.getLogger(__name__)

# Every fastmath flag except nnan and ninf (assume no NaN or infinity), which give no speedup here.
_FASTMATH_FLAGS = {"nsz", "arcp", "contract", "afn", "reassoc"}
_JIT_OPTIONS = {"fastmath": _FASTMATH_FLAGS, "error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}

_kernels: dict[str, "Kernel"] = {}  # those that have been imported, by `Kernel.name`


class Kernel(CPUDispatcher):  # type: ignore[misc, unused-ignore]
    """A numba dispatcher for one signature. Once it is loaded, a call costs the same as that of any other."""

    def __init__(self, function: Callable[..., Any], signature: str | Signature) -> None:
        module = function.__module__.rpartition(".")[2]
        function.__qualname__ += f"_{_compute_digest(module):x}"
        super().__init__(function, targetoptions={"nopython": True, **_JIT_OPTIONS})
        self.name = f"{module}.{function.__name__}"
        self._signature = signature
        if can_cache():
            self.enable_caching()

    def load(self, *, wait: bool = True) -> None:
        """Load the machine code. If another process is compiling it, `wait` for that process, or else do nothing."""
        if self.signatures:
            return
        with (
            global_compiler_lock,
            kernel_load_timer.measure(),
            acquire_cache_lock(self.stats.cache_path, self.name, wait=wait) as is_acquired,
        ):
            if is_acquired and not self.signatures:
                self.compile(self._signature)
                self.disable_compile()

    def serialize_llvm_module(self) -> None:
        """Replace the LLVM module by its bitcode, an eighth of its size. It is needed only to compile a caller."""
        with global_compiler_lock:
            for library in (result.library for result in self.overloads.values()):
                if (module := getattr(library, "_shared_module", None)) is not None:
                    library._get_module_for_linking = cache(partial(parse_bitcode, module.as_bitcode()))
                    library._shared_module = None

    def _compile_for_args(self, *args: Any, **kwargs: Any) -> "Kernel":
        """Load at the first call from Python. Numba calls the result, which checks the types of `args`."""
        self.load()
        return self

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Load when a kernel that calls this one is compiled."""
        self.load()
        return super().get_call_template(args, kws)


class _CacheMissListener(event.Listener):  # type: ignore[misc, unused-ignore]
    """At the first compilation of a kernel, explains the delay and starts the worker processes."""

    has_missed = False

    def on_start(self, compilation: Any) -> None:
        kernel = compilation.data["dispatcher"]
        if isinstance(kernel, Kernel) and not self.has_missed:
            self.has_missed = True
            log.info("Compiling kernels for this machine. That takes a while, and is needed only once.")
            if is_kernel_loading_deferred.get() and can_cache():
                start_workers(kernel.stats.cache_path, list(_kernels))

    def on_end(self, _event: Any) -> None:
        pass


def _import_array_math() -> None:
    """Import numba's array functions without its test for BLAS, which loads `scipy.linalg` (13 MB) for no kernel.

    The test would pass, because SciPy is a dependency. A function that uses BLAS still imports it when compiled.
    """
    ensure_blas = linalg.ensure_blas
    linalg.ensure_blas = lambda: None
    try:
        importlib.import_module("numba.np.arraymath")
    finally:
        linalg.ensure_blas = ensure_blas


_import_array_math()
_cache_miss_listener = _CacheMissListener()
event.register("numba:compile", _cache_miss_listener)  # type: ignore[no-untyped-call, unused-ignore]


@cache
def _compute_digest(module: str) -> int:
    """Return a checksum of a kernel module and of the kernel modules that it imports.

    Numba's cache misses a change to a function that is inlined from another file, so this is part of the cache key.
    """
    source = Path(__file__).with_name(f"{module}.py").read_text(encoding="utf-8")
    imported_modules = re.findall(r"^from mcl_py\.kernels\.(\w+)", source, re.MULTILINE)
    return zlib.crc32(f"{source}{[_compute_digest(name) for name in imported_modules]}".encode())


@cache
def can_cache() -> bool:
    """Return whether numba has a writable cache directory, in the installation or in the user's home directory."""
    try:
        njit(cache=True)(lambda: None)  # locates the cache directory without compiling
    except RuntimeError:
        log.warning("numba has no writable cache directory, so kernels compile at every start; set NUMBA_CACHE_DIR")
        return False
    return True


def compile_kernel[F: Callable[..., Any]](signature: str | Signature) -> Callable[[F], F]:
    """Return a decorator that compiles a function for `signature`, to be called from Python."""

    def compile_function(function: F) -> F:
        if config.DISABLE_JIT:
            return function
        kernel = Kernel(function, signature)
        _kernels[kernel.name] = kernel
        if not is_kernel_loading_deferred.get():
            kernel.load()
        return cast(F, kernel)

    return compile_function


def load_kernels(excluded_prefixes: tuple[str, ...] = ()) -> None:
    """Load the imported kernels, except those whose `Kernel.name` starts with one of `excluded_prefixes`."""
    names = [name for name in list(_kernels) if not name.startswith(excluded_prefixes)]
    names.sort(key=lambda name: FIRST_SCAN_KERNELS.index(name) if name in FIRST_SCAN_KERNELS else -1)
    for wait in False, True:
        for name in names:
            _kernels[name].load(wait=wait)
            _kernels[name].serialize_llvm_module()  # at once, so that the next kernel reuses the memory


def load_kernels_after_workers() -> None:
    """Load the imported kernels once the workers have compiled them, so as to hold the GIL only briefly."""
    wait_for_workers()
    load_kernels()


def has_compiled() -> bool:
    """Return whether this process has had to compile a kernel."""
    return _cache_miss_listener.has_missed


def inline_kernel[F: Callable[..., Any]](function: F) -> F:
    """Decorate a function that only kernels call, so that it is inlined into them."""
    return cast(F, njit(forceinline=True, no_cpython_wrapper=True, **_JIT_OPTIONS)(function))


# Kernels take poses as plain tuples, and numba converts any integer in one. An alias saves a Python call per argument.
to_float_tuple: Callable[[Iterable[float]], Any] = tuple
