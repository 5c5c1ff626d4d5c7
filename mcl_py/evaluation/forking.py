"""Runs parts of a replay in forked processes, which start at once with the parent's modules and open files."""

import logging
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import Any, BinaryIO

from mcl_py.errors import MclError
from mcl_py.process import count_usable_cores, defer_signals

if sys.platform == "linux":
    import fcntl

PIPE_SIZE_BYTES = 1 << 20  # bounds how far a child runs ahead; Linux's default limit


def can_fork() -> bool:
    """Return whether a forked child is safe, which other threads' locks would prevent, and has a core to run on."""
    return sys.platform == "linux" and _count_threads() == 1 and count_usable_cores() > 1


def _count_threads() -> int:
    """Return the number of threads, including those of extension modules, or 0 if /proc is not mounted."""
    return len(list(Path("/proc/self/task").glob("*")))


@contextmanager
def open_pipe() -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """Yield the reading end and the writing end of a new pipe."""
    read_descriptor, write_descriptor = os.pipe()
    with suppress(OSError):
        fcntl.fcntl(write_descriptor, fcntl.F_SETPIPE_SZ, PIPE_SIZE_BYTES)
    with os.fdopen(read_descriptor, "rb") as reader, os.fdopen(write_descriptor, "wb") as writer:
        yield reader, writer


@contextmanager
def iterate_in_child[T](generate_items: Callable[[], Iterable[T]]) -> Iterator[Iterator[T]]:
    """Call `generate_items` in a child process now, and yield an iterator over its items. Requires `can_fork`.

    The iterator also replays the child's log records and raises its exception. The child is killed after the block.
    """
    with open_pipe() as (reader, writer):
        process_id = 0
        try:
            with defer_signals():  # an exception in the child would run the parent's cleanup code
                process_id = os.fork()
                if not process_id:
                    try:
                        reader.close()  # so that a write fails once the parent has exited
                        _send_items(generate_items, writer)
                    finally:
                        os._exit(0)
            writer.close()
            yield _receive_items(reader)
        finally:
            if process_id:
                with suppress(ProcessLookupError, ChildProcessError):  # if SIGCHLD is ignored
                    os.kill(process_id, signal.SIGKILL)
                    os.waitpid(process_id, 0)


def _send_items(generate_items: Callable[[], Iterable[Any]], writer: BinaryIO) -> None:
    """Write each item, and then the exception that ended the iteration, each with the preceding log records."""
    records = SimpleQueue[logging.LogRecord]()
    logger = logging.getLogger("mcl_py")
    logger.handlers = [QueueHandler(records)]
    logger.propagate = False

    def send_message(item: Any, error: Exception | None) -> None:
        pending_records = [records.get() for _ in range(records.qsize())]
        writer.write(pickle.dumps((pending_records, item, error), pickle.HIGHEST_PROTOCOL))
        writer.flush()

    try:
        for item in generate_items():
            send_message(item, None)
    except Exception as error:
        if not isinstance(error, MclError):
            error.add_note(f"In the child process:\n{traceback.format_exc()}")
        send_message(None, error)
    else:
        send_message(None, StopIteration())


def _receive_items(reader: BinaryIO) -> Iterator[Any]:
    while True:
        try:
            records, item, error = pickle.load(reader)
        except (EOFError, pickle.UnpicklingError):
            raise MclError("a child process was killed, perhaps for lack of memory; run the command again") from None
        for record in records:
            logging.getLogger(record.name).handle(record)
        if isinstance(error, StopIteration):
            return
        if error:
            raise error
        yield item
