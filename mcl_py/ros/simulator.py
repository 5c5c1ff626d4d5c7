"""The `simulator` executable."""

import sys

from mcl_py.ros.run import run


def main() -> int:
    return run("mcl_py.ros.simulator_node:SimulatorNode")


if __name__ == "__main__":
    sys.exit(main())
