"""`python -m mcl_py.ros.demo`."""

import sys

from mcl_py.ros.demo.runner import main

if __name__ == "__main__":
    sys.exit(main())
