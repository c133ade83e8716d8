"""`python -m csaol_torch` is the `csaol` command."""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())
