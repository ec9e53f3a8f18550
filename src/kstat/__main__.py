"""`python -m kstat` is the `kstat` command."""

import sys

from kstat.cli import main

if __name__ == "__main__":
    sys.exit(main())
