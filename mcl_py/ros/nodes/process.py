"""Start-up, signal handling and shutdown of a node's process. Slow imports wait until the handlers are installed."""

import faulthandler
import gc
import importlib.util
import logging
import os
import pkgutil
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from mcl_py.errors import MclError
from mcl_py.process import configure_process

NO_RCLPY_MESSAGE = (
    "rclpy is not installed; source a ROS 2 installation, or run `make setup` in a checkout and use its .venv"
)
SHUTDOWN_TIMEOUT_S = 4.0  # for the middleware to close, after the pose or the map has been saved
SPIN_TIMEOUT_S = 0.2  # bounds the delay between a signal and the shutdown
# With the default of 5 ms, each callback waits many times that long for the GIL while another thread compiles kernels.
THREAD_SWITCH_INTERVAL_S = 0.0005


def run_node(factory_name: str) -> int:
    """Spin the node that `factory_name` (`module:function`) creates until SIGINT or SIGTERM. Return the exit code."""
    # Start-up may compile kernels, which is slow, cannot be interrupted by an exception and leaves nothing to clean up.
    _set_interrupt_handler(lambda *_: os._exit(0))
    if not importlib.util.find_spec("rclpy"):
        print(f"error: {NO_RCLPY_MESSAGE}", file=sys.stderr)
        return 1
    configure_process()
    # Until `forward_logs` replaces this handler, the notice of a first compilation goes to stderr.
    package_logger = logging.getLogger("mcl_py")
    package_logger.addHandler(logging.StreamHandler())
    package_logger.setLevel(logging.INFO)
    sys.setswitchinterval(THREAD_SWITCH_INTERVAL_S)
    try:
        _spin_node(pkgutil.resolve_name(factory_name))
    except MclError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    finally:
        # The interpreter removes Python handlers as it exits, after which a second Ctrl-C would kill the process.
        _set_interrupt_handler(signal.SIG_IGN)
    if threading.active_count() > 1:
        os._exit(0)  # the interpreter cannot finalize while a thread is compiling
    gc.freeze()  # skips the final collections of numba's objects, which are most of the exit's CPU time
    return 0


def _set_interrupt_handler(handler: Any) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handler)


def _spin_node(create_node: Callable[[], Any]) -> None:
    import rclpy
    from rclpy.experimental import EventsExecutor
    from rclpy.signals import SignalHandlerOptions

    from mcl_py.files import format_error

    try:
        # rclpy's handlers shut the context down immediately, even during a callback that is about to publish.
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise MclError(f"ROS cannot start ({format_error(error)}); check what follows --ros-args") from None
    try:
        node = create_node()
        executor = EventsExecutor()  # a third of the default executor's cost per message
        received_signals: list[int] = []
        # The executor installs its own handlers, so this must follow its construction.
        _set_interrupt_handler(lambda signal_number, _: received_signals.append(signal_number))
        executor.add_node(node)
        with node.handle:  # defers closing the middleware to the end of this block
            try:
                while not received_signals:
                    # In the PyPI wheels, `spin` busy-waits and runs no callback.
                    executor.spin_once(timeout_sec=SPIN_TIMEOUT_S)
            finally:
                executor.shutdown()
                node.destroy_node()  # saves the pose or the map
                # The wheels' Fast DDS can loop indefinitely, holding the GIL, if another node exits at the same time
                # (eProsima/Fast-DDS#6513). No Python signal handler or thread would run then.
                faulthandler.dump_traceback_later(SHUTDOWN_TIMEOUT_S, exit=True)
    finally:
        rclpy.shutdown()
        faulthandler.cancel_dump_traceback_later()
