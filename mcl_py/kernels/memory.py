"""Frees the memory that only the loading of kernels needed. It is for long-running processes."""

import ctypes
import mmap
import re
import sys
from pathlib import Path

from mcl_py.kernels import _kernels

# In /proc/self/smaps: a read-only mapping of LLVM's library, and the sizes of its modified pages in RAM and in swap.
_LLVM_MAPPING_PATTERN = re.compile(
    r"^([0-9a-f]+)-([0-9a-f]+) r-.p .*/libllvmlite\.so$(?s:.*?)^Anonymous: +(\d+) kB(?s:.*?)^Swap: +(\d+) kB",
    re.MULTILINE,
)


def release_compiler_memory() -> None:
    """Reduce the resident memory once the kernels are loaded. Kernels can still be loaded and compiled afterwards."""
    for kernel in list(_kernels.values()):
        kernel.serialize_llvm_module()
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        if hasattr(libc, "malloc_trim"):  # glibc only
            libc.malloc_trim(0)
        _unmap_llvm_pages(libc)


def find_unmodified_llvm_mappings(smaps: str) -> list[tuple[int, int]]:
    """Return the start and end addresses of LLVM's read-only mappings that the dynamic linker has not modified."""
    return [
        (int(start, 16), int(end, 16))
        for start, end, anonymous_kb, swap_kb in _LLVM_MAPPING_PATTERN.findall(smaps)
        if int(anonymous_kb) == int(swap_kb) == 0
    ]


def _unmap_llvm_pages(libc: ctypes.CDLL) -> None:
    """Drop the unmodified pages of LLVM's library from the process. An access maps them again from the file."""
    try:
        smaps = Path("/proc/self/smaps").read_text(encoding="utf-8", errors="replace")
    except OSError:
        return
    for start, end in find_unmodified_llvm_mappings(smaps):
        libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
