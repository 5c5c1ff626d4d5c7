"""Process-wide settings and signal handling, for the command line and the nodes. The library applies none of them."""

import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

TERMINATION_SIGNALS = tuple(member for member in signal.Signals if member.name in ("SIGINT", "SIGTERM", "SIGHUP"))
SIGNAL_RETRY_DELAY_S = 1.0

is_kernel_loading_deferred = ContextVar("is_kernel_loading_deferred", default=False)


class SignalInterrupt(KeyboardInterrupt):
    """One of TERMINATION_SIGNALS was received. `exit_code` is the one that a shell reports for it."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_code = 128 + signal_number


class CpuTimer:
    """Sums the CPU time that threads spend in `measure` blocks. The blocks may be nested, but not concurrent."""

    total_ns = 0

    @contextmanager
    def measure(self) -> Iterator[None]:
        offset_ns = self.total_ns - time.thread_time_ns()
        try:
            yield
        finally:
            self.total_ns = offset_ns + time.thread_time_ns()


kernel_load_timer = CpuTimer()


def get_cpu_time_ns() -> int:
    """Return the CPU time of the process, without that of loading and compiling kernels."""
    return time.process_time_ns() - kernel_load_timer.total_ns


@contextmanager
def defer_kernel_loading() -> Iterator[None]:
    """Let the kernels that this thread imports in the block load at their first call. Unused ones then cost nothing."""
    token = is_kernel_loading_deferred.set(True)
    try:
        yield
    finally:
        is_kernel_loading_deferred.reset(token)


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def configure_process() -> None:
    """Configure BLAS and the garbage collector. Call this before numpy is imported."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are small, and idle BLAS threads spin
    gc.set_threshold(50_000)  # a full collection takes 50 ms with numba loaded, and there are few reference cycles


@contextmanager
def interrupt_on_signals() -> Iterator[None]:
    """Raise SignalInterrupt on a termination signal, so that cleanup code runs."""
    received: list[int] = []
    retries = ExitStack()

    def raise_interrupt(signal_number: int, _: object) -> None:
        received.append(signal_number)
        if not isinstance(sys.exception(), KeyboardInterrupt):  # a repeated signal must not abort the cleanup
            # Python discards an exception in a finalizer or in a callback from C, so the signal is sent again.
            retry = threading.Timer(SIGNAL_RETRY_DELAY_S, _signal_main_thread, (signal_number,))
            retries.callback(retry.cancel)
            retry.start()
            raise SignalInterrupt(signal_number)

    with _install_signal_handler(raise_interrupt), retries:
        try:
            yield
        except Exception:
            if received:  # numba and other extension modules wrap the interrupt in SystemError or ImportError
                raise SignalInterrupt(received[0]) from None
            raise


def _signal_main_thread(signal_number: int) -> None:
    if sys.platform == "win32":
        signal.raise_signal(signal_number)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, signal_number)  # which also ends a blocking call


@contextmanager
def defer_signals() -> Iterator[None]:
    """Deliver termination signals only after the block has ended."""
    received: list[int] = []
    try:
        with _install_signal_handler(lambda signal_number, _: received.append(signal_number)):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


@contextmanager
def _install_signal_handler(handler: Callable[[int, object], None]) -> Iterator[None]:
    """Signals that are ignored, as under nohup, stay ignored. Only the main thread can install a handler."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for signal_number in TERMINATION_SIGNALS:
                if signal.getsignal(signal_number) not in (signal.SIG_IGN, None):
                    stack.callback(signal.signal, signal_number, signal.signal(signal_number, handler))
        yield
