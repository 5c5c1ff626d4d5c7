"""The `localizer` executable."""

import sys

from mcl_py.ros.nodes.process import run_node


def main() -> int:
    return run_node("mcl_py.ros.nodes.localizer:create_node")


if __name__ == "__main__":
    sys.exit(main())
