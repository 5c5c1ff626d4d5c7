import sys
from pathlib import Path

import numpy as np
import pytest
from numba import njit

from mcl_py.kernels.memory import find_unmodified_llvm_mappings, release_compiler_memory
from mcl_py.kernels.particles import compute_effective_size


def read_llvm_resident_kb():
    mappings = Path("/proc/self/smaps").read_text().split("/libllvmlite.so\n")[1:]
    return sum(int(mapping.partition("Rss:")[2].split()[0]) for mapping in mappings)


def test_kernel_runs_and_links_after_the_release():
    weights = np.full(4, 0.25)
    expected = compute_effective_size(weights)
    release_compiler_memory()
    assert compute_effective_size(weights) == expected
    assert njit(lambda values: compute_effective_size(values))(weights) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_release_unmaps_most_of_llvm():
    release_compiler_memory()
    assert 0 < read_llvm_resident_kb() < 20_000


@pytest.mark.parametrize(("anonymous_kb", "swap_kb", "expected"), [(0, 0, [(0x1000, 0x3000)]), (8, 0, []), (0, 8, [])])
def test_relocated_pages_are_kept_in_ram_and_in_swap(anonymous_kb, swap_kb, expected):
    smaps = (
        "1000-3000 r--p 00000000 08:01 42    /usr/lib/llvmlite/binding/libllvmlite.so\n"
        f"Size:        8 kB\nAnonymous:   {anonymous_kb} kB\nLazyFree:    0 kB\nSwap:        {swap_kb} kB\n"
    )
    assert find_unmodified_llvm_mappings(smaps) == expected
