"""`python -m rltf` is the `rltf` command."""

import sys

from rltf.cli import main

if __name__ == "__main__":
    sys.exit(main())
