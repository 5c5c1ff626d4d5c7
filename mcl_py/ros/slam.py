"""The `slam` executable."""

import signal
import sys

from mcl_py.ros.nodes.process import run_node


def main() -> int:
    # Treat SIGHUP as SIGTERM, so that closing the terminal saves the map, unless nohup has set it to be ignored.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    return run_node("mcl_py.ros.nodes.slam:create_node")


if __name__ == "__main__":
    sys.exit(main())
