"""The `amcl` executable."""

import sys

from mcl_py.ros.run import run


def main() -> int:
    return run("mcl_py.ros.amcl_node:AmclNode")


if __name__ == "__main__":
    sys.exit(main())
