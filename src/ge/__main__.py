"""`python -m ge` is the `ge` command."""

import sys

from ge.cli import main

if __name__ == "__main__":
    sys.exit(main())
