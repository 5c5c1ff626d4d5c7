"""`python -m mcl_py`."""

import sys

from mcl_py.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
