"""Worker processes that fill numba's cache while the main process compiles the kernels that it needs next.

A lock for each kernel keeps any two processes that share a cache from compiling the same kernel.
"""

import atexit
import os
import pkgutil
import subprocess
import sys
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from mcl_py.process import configure_process, count_usable_cores, defer_kernel_loading

if sys.platform != "win32":
    import fcntl

MAX_WORKER_COUNT = 3  # each takes about 200 MB

# The kernels that a lidar's first pose needs, in the order of their first calls. The workers compile them from the end,
# so that they do not compete with the main process. An outdated list costs only time.
FIRST_SCAN_KERNELS = (
    "grid.compute_distance_field",
    "lidar.create_cost_table",
    "local_map.create_hash",
    "wall_alignment.measure_wall_thickness",
    "lattice_search.downsample_field",
    "matrices.invert_matrix",
    "lidar.create_rays",
    "surfels.extract_surfels",
    "visibility.create_range_image",
    "odometry_fusion.predict_priors",
    "local_map.match_surfels",
    "odometry_fusion.exchange_prior",
    "odometry_fusion.anchor_state",
    "odometry_fusion.compute_step_covariance",
    "local_map.insert_surfels",
    "lattice_search.select_uniform_points",
    "lattice_search.find_best_lattice_poses",
    "lattice_search.select_distinct_poses",
    "lidar.select_rays",
    "field_alignment.align_with_field",
    "ray_classes.classify_rays",
    "wall_alignment.align_with_walls",
    "matrices.replace_marginal",
    "motion.move_particles",
    "moment_matching.match_moments",
    "lidar.sum_endpoint_costs",
    "particles.compute_mean_likelihood",
    "particles.update_weights",
    "particles.compute_effective_size",
    "particles.find_heaviest_clusters",
    "particles.select_systematic",
    "particles.gather_poses",
    "visibility.compute_conflict_fractions",
    "motion.predict_state",
    "hand_eye.compute_pose_covariance",
    "map_agreement.sample_endpoints",
    "map_agreement.compare_scans",
)

_LOCK_FILE_NAME = "kernels.lock"
_WORKERS_LOCK_NAME = "workers"
_WORKER_SOURCE = "from mcl_py.kernels._workers import run_worker; run_worker()"

_workers: list[subprocess.Popen[bytes]] = []


@cache
def _open_lock_file(cache_directory: str) -> int:
    """Return a file descriptor that is never closed, because that would release every lock of this process."""
    return os.open(Path(cache_directory, _LOCK_FILE_NAME), os.O_RDWR | os.O_CREAT, 0o666)


def _lock_name(cache_directory: str | None, name: str, operation: int) -> bool:
    """Apply an `fcntl.lockf` `operation` to the byte that stands for `name`. Return False if another process holds it.

    Where locks are unavailable, this returns True, and processes may repeat each other's work.
    """
    if cache_directory is not None:
        with suppress(OSError):
            descriptor = _open_lock_file(cache_directory)
            try:
                fcntl.lockf(descriptor, operation, 1, zlib.crc32(name.encode()) >> 1)
            except (BlockingIOError, PermissionError):
                return False
    return True


@contextmanager
def acquire_cache_lock(cache_directory: str | None, kernel_name: str, *, wait: bool) -> Iterator[bool]:
    """Hold the lock of a kernel. Yield False if another process holds it, and `wait` is False."""
    if sys.platform == "win32":
        yield True
        return
    is_acquired = _lock_name(cache_directory, kernel_name, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    try:
        yield is_acquired or wait
    finally:
        _lock_name(cache_directory, kernel_name, fcntl.LOCK_UN)


def start_workers(cache_directory: str, kernel_names: Sequence[str]) -> None:
    """Start compiling `kernel_names` on the other cores, unless another process has started workers for this cache."""
    if sys.platform == "win32" or not _lock_name(cache_directory, _WORKERS_LOCK_NAME, fcntl.LOCK_EX | fcntl.LOCK_NB):
        return
    first_names = [name for name in reversed(FIRST_SCAN_KERNELS) if name in kernel_names]
    ordered_names = dict.fromkeys([*first_names, *reversed(kernel_names)])
    atexit.register(_stop_workers)
    for _ in range(min(count_usable_cores() - 1, MAX_WORKER_COUNT)):
        with suppress(OSError):  # the main process compiles whatever the workers do not
            _workers.append(
                subprocess.Popen(
                    [sys.executable, "-P", "-c", _WORKER_SOURCE, *ordered_names],
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
            )


def wait_for_workers() -> None:
    """Return when the workers that this process has started have compiled their kernels."""
    for worker in _workers:
        worker.wait()


def _stop_workers() -> None:
    for worker in _workers:
        worker.kill()
        worker.communicate()


def run_worker() -> None:
    """Compile the kernels that `sys.argv` names, and skip those that another process is compiling."""
    configure_process()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    for name in sys.argv[1:]:
        with defer_kernel_loading():  # otherwise the import would compile the whole module
            kernel = pkgutil.resolve_name(f"mcl_py.kernels.{name}")
        kernel.load(wait=False)
    os._exit(0)  # skips the final garbage collection


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end of the pipe is closed, however it has exited
    os._exit(0)
