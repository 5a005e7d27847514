"""Train SAC: the same program as `rltf train sac`."""

import sys

from rltf.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", "sac", *sys.argv[1:]]))
