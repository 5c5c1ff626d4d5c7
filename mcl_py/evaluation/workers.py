"""Runs independent tasks in worker processes, and forwards their log records to the parent process."""

import gc
import logging
import multiprocessing
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from logging.handlers import QueueHandler
from queue import SimpleQueue
from typing import Any

from mcl_py.errors import MclError
from mcl_py.process import TERMINATION_SIGNALS, count_usable_cores, is_kernel_loading_deferred

_worker_log_records = SimpleQueue[logging.LogRecord]()


def map_in_processes[Result](
    function: Callable[..., Result], tasks: Sequence[tuple[Any, ...]], job_count: int | None = None
) -> Iterator[Result]:
    """Yield `function(*task)` for each task, in order, using at most `job_count` processes and one per core.

    With one job or one task, everything runs in the calling process.
    """
    core_count = count_usable_cores()
    job_count = min(job_count or core_count, core_count, len(tasks))
    if job_count <= 1:
        yield from (function(*task) for task in tasks)
        return
    other_children = set(multiprocessing.active_children())
    log_level = logging.getLogger("mcl_py").getEffectiveLevel()
    worker_settings = log_level, gc.get_threshold(), is_kernel_loading_deferred.get()
    pool = ProcessPoolExecutor(job_count, initializer=_initialize_worker, initargs=worker_settings)
    try:
        for result, records in pool.map(partial(_run_task, function), tasks):
            for record in records:
                logging.getLogger(record.name).handle(record)
            yield result
    except BrokenProcessPool:
        raise MclError("a worker process was killed, perhaps for lack of memory; give fewer --jobs") from None
    except BaseException:
        for worker in set(multiprocessing.active_children()) - other_children:
            worker.kill()  # otherwise `shutdown` waits for the running tasks
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _initialize_worker(log_level: int, gc_threshold: tuple[int, int, int], defers_kernels: bool) -> None:
    """Give a worker the same state under every start method: fork inherits the parent's, and forkserver does not."""
    for signal_number in TERMINATION_SIGNALS:
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, signal.SIG_DFL)  # a signal to the process group ends it without a traceback
    gc.set_threshold(*gc_threshold)
    is_kernel_loading_deferred.set(defers_kernels)
    logger = logging.getLogger("mcl_py")
    logger.handlers = [QueueHandler(_worker_log_records)]
    logger.propagate = False
    logger.setLevel(log_level)


def _run_task[Result](function: Callable[..., Result], task: tuple[Any, ...]) -> tuple[Result, list[logging.LogRecord]]:
    """Return the task's result with its log records, which the parent process passes to its own handlers."""
    result = function(*task)
    return result, [_worker_log_records.get() for _ in range(_worker_log_records.qsize())]
