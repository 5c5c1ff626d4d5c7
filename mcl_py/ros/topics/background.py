"""Runs tasks that are too slow for a callback: compiling kernels, loading maps and writing files."""

import threading
from collections.abc import Callable
from concurrent.futures import Future


def run_in_background[T](task: Callable[[], T]) -> "Future[T]":
    """Return the future result of `task`. It runs in a daemon thread; a `ThreadPoolExecutor` would delay the exit."""
    future: Future[T] = Future()

    def run_task() -> None:
        try:
            future.set_result(task())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run_task, daemon=True).start()
    return future
